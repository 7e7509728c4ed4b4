//! Bundles: a gzipped tar with `bundle.json`, `layer.yml`, and a library for each platform.

use super::build;
use super::examine::{self, Examined};
use crate::files::tree;
use crate::loader;
use dsh_abi::wire::raw::DSH_ABI_MAJOR;
use dsh_abi::{Error, Result, ResultExt, bail};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
const CONTENTS: &str = "bundle.json";
pub const LAYER: &str = "layer.yml";
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    name: String,
    version: String,
    abi: u32,
    /// By platform, such as `linux-x86_64`.
    libraries: BTreeMap<String, Build>,
}

#[derive(Serialize, Deserialize)]
struct Build {
    file: String,
    sha256: String,
    /// The oldest that it runs on.
    glibc: Option<String>,
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The layer of a library that brings none: a row for each plugin.
pub fn default_layer(plugins: &[Examined]) -> Vec<u8> {
    let mut layer = String::from("- insert:\n");
    for name in plugins.iter().map(|plugin| &plugin.manifest.name) {
        layer += &format!("    - id: '{name}'\n      name: '{name}'\n");
    }
    layer.into()
}

pub async fn pack(dir: &Path, others: Vec<PathBuf>, output: Option<PathBuf>) -> Result<()> {
    let own = build::build(dir, true, false)?;
    let scratch = tempfile::tempdir()?;
    let plugins =
        examine::examine(&examine::copy(&own, scratch.path())?).await.context(|| own.display())?;
    let name = examine::name_of(&plugins, &own);
    let version = plugins[0].manifest.version.clone();
    super::install::check_name(&name)?;
    let layer =
        crate::layers::read_file(&dir.join(LAYER))?.unwrap_or_else(|| default_layer(&plugins));
    let mut files = vec![(LAYER.to_owned(), layer)];
    let mut libraries = BTreeMap::new();
    for path in [own].into_iter().chain(others) {
        let bytes = fs::read(&path).context(|| path.display())?;
        let (platform, glibc) = loader::platform_of(&bytes).context(|| path.display())?;
        let file = format!("lib/{platform}/{}", path.file_name().unwrap_or_default().display());
        let build = Build { file: file.clone(), sha256: sha256(&bytes), glibc };
        if libraries.insert(platform.clone(), build).is_some() {
            bail!(
                "{} is a second library for {platform}; give one for each platform",
                path.display()
            );
        }
        files.push((file, bytes));
    }
    let output =
        output.unwrap_or_else(|| format!("{name}-{}.tar.gz", version.replace('/', "-")).into());
    let needs = |(platform, build): (&String, &Build)| match &build.glibc {
        Some(glibc) => format!("{platform} (glibc {glibc} or later)"),
        None => platform.clone(),
    };
    let platforms = libraries.iter().map(needs).collect::<Vec<_>>().join(", ");
    let contents = Contents { format: FORMAT, name, version, abi: DSH_ABI_MAJOR, libraries };
    files.insert(0, (CONTENTS.into(), serde_json::to_vec_pretty(&contents)?));
    write(&output, files)?;
    super::print(format!("Packed {} for {platforms}.", output.display()))
}

fn write(output: &Path, files: Vec<(String, Vec<u8>)>) -> Result<()> {
    let entry = |(path, bytes): (String, _)| tree::Entry { path: path.into(), mode: 0o644, bytes };
    let packed = tree::archive(files.into_iter().map(entry).map(Ok))?;
    let file = File::create(output).context(|| output.display())?;
    let mut compressed = GzEncoder::new(file, Compression::default());
    compressed.write_all(&packed).context(|| output.display())?;
    compressed.try_finish().context(|| output.display())
}

pub fn is_bundle(path: &Path) -> bool {
    let mut magic = [0; 2];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == [0x1f, 0x8b]
}

/// What a bundle has for this machine.
pub struct Unpacked {
    /// The library's path in the archive.
    pub file: PathBuf,
    pub library: Vec<u8>,
    pub layer: Option<Vec<u8>>,
}

/// No path in the archive is ever written to.
pub fn open(path: &Path) -> Result<Unpacked> {
    let unpacked = GzDecoder::new(File::open(path)?).take(MAX_UNPACKED_BYTES);
    let files = tree::entries(unpacked)
        .context(|| "the bundle is damaged, or has over 1 GiB; fetch it again")?;
    let mut files: BTreeMap<_, _> =
        files.into_iter().map(|entry| (entry.path, entry.bytes)).collect();
    let mut take = |name: &str| files.remove(Path::new(name));
    let missing = |name: &str| {
        Error::msg(format_args!("it has no {name}; make bundles with `dsh-host plugin pack`"))
    };
    let Contents { format, abi, libraries, .. } =
        serde_json::from_slice(&take(CONTENTS).ok_or_else(|| missing(CONTENTS))?)?;
    if (format, abi) != (FORMAT, DSH_ABI_MAJOR) {
        bail!(
            "it has format {format} and ABI version {abi}, and this host has format {FORMAT} and ABI version {DSH_ABI_MAJOR}"
        );
    }
    let platform = format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH);
    let Some(build) = libraries.get(&platform) else {
        let there = libraries.into_keys().collect::<Vec<_>>().join(", ");
        bail!("it has no library for {platform}, only for {there}; add the plugin from its source");
    };
    if let (Some(needed), Some(here)) = (&build.glibc, crate::os::glibc_version())
        && loader::version_numbers(needed) > loader::version_numbers(&here)
    {
        bail!(
            "it needs glibc {needed}, and this machine has {here}; add the plugin from its source"
        );
    }
    let library = take(&build.file).ok_or_else(|| missing(&build.file))?;
    if sha256(&library) != build.sha256 {
        bail!("its library does not have the checksum that it states; fetch it again");
    }
    Ok(Unpacked { file: build.file.clone().into(), library, layer: take(LAYER) })
}
