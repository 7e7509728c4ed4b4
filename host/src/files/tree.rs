//! A source folder as one archive, so that it can be compared, held and built like one file.

use super::snapshot::short_hex;
use dsh_abi::{Result, ResultExt, bail};
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 20_000;

/// In a [`dev_folder`], the link to the source.
pub const SOURCE_LINK: &str = "source";

/// Where `plugin dev` builds a source folder.
pub fn dev_folder(home: &Path, source: &Path) -> PathBuf {
    home.join("dev").join(short_hex(&Sha256::digest(source.as_os_str().as_encoded_bytes())))
}

/// The source folders that any `plugin dev` of this home builds.
pub fn under_development(home: &Path) -> impl Iterator<Item = PathBuf> {
    let dev_folders = home.join("dev").read_dir().into_iter().flatten().flatten();
    dev_folders.filter_map(|entry| entry.path().join(SOURCE_LINK).read_link().ok())
}

/// A file in an archive.
#[derive(PartialEq)]
pub struct Entry {
    /// From the archive's root.
    pub path: PathBuf,
    pub mode: u32,
    pub bytes: Vec<u8>,
}

/// Everything below `root` but build products and what editors leave lying around.
pub fn walk(root: &Path) -> Result<Vec<PathBuf>> {
    let mut found = vec![root.to_owned()];
    let mut next = 0;
    while let Some(path) = found.get(next).cloned() {
        if path.is_dir() && (next == 0 || !path.is_symlink()) {
            let children = path.read_dir()?.flatten().map(|entry| entry.path());
            found.extend(children.filter(|path| is_source(path)));
        }
        if found.len() > MAX_ENTRIES {
            bail!("it has over {MAX_ENTRIES} files; name the plugin's own folder");
        }
        next += 1;
    }
    found.sort();
    Ok(found)
}

pub fn is_source(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let endings = [".so", ".dylib", ".o", ".tar.gz", ".swp", ".log", "~"];
    !["target", ".git"].contains(&&*name) && !endings.iter().any(|ending| name.ends_with(ending))
}

pub fn pack(root: &Path) -> Result<Vec<u8>> {
    let mut total = 0;
    let files = walk(root)?.into_iter().filter_map(|path| {
        let about = path.metadata().ok()?;
        if about.is_file() { Some((about, path)) } else { None }
    });
    archive(files.map(|(about, path)| {
        total += about.len();
        if total > MAX_BYTES {
            bail!("it has over {} MiB; name the plugin's own folder", MAX_BYTES >> 20);
        }
        Ok(Entry {
            path: path.strip_prefix(root)?.into(),
            mode: about.permissions().mode() & 0o777,
            bytes: fs::read(&path).context(|| path.display())?,
        })
    }))
}

/// The same entries always give the same bytes.
pub fn archive(entries: impl Iterator<Item = Result<Entry>>) -> Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for entry in entries {
        let Entry { path, mode, bytes } = entry?;
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(mode);
        builder.append_data(&mut header, path, &bytes[..])?;
    }
    Ok(builder.into_inner()?)
}

pub fn entries(archive: impl Read) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        let path = entry.path()?;
        let path = path.strip_prefix(".").unwrap_or(&path).into();
        entries.push(Entry { path, mode: entry.header().mode()?, bytes });
    }
    Ok(entries)
}

/// Makes `folder` equal to an archive from `pack`. Files that are unchanged since the last time
/// are not touched, so that a build system does not redo them.
pub fn mirror(archive: &Path, before: &[Entry], folder: &Path) -> Result<Vec<Entry>> {
    let entries = entries(fs::File::open(archive)?)?;
    fs::create_dir_all(folder)?;
    let wanted: BTreeSet<_> = entries.iter().map(|entry| folder.join(&entry.path)).collect();
    for stale in walk(folder)?.iter().filter(|path| path.is_file() && !wanted.contains(*path)) {
        fs::remove_file(stale)?;
    }
    for Entry { path, mode, bytes } in entries.iter().filter(|entry| !before.contains(entry)) {
        let path = folder.join(path);
        if !fs::read(&path).is_ok_and(|there| there == *bytes) {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(&path, bytes)?;
        }
        fs::set_permissions(&path, PermissionsExt::from_mode(mode | 0o600))?;
    }
    Ok(entries)
}
