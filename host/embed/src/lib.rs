//! Finds the files that the binary carries, while it is being compiled.
//!
//! Cargo links each `cdylib` among the host's dependencies before it compiles the host, but a build
//! script does not wait for them. So this is a macro, which runs inside the compiler, and reads the
//! compiler's own arguments to learn where they are.

use proc_macro::TokenStream;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};

/// A release carries these compressed. The others are unpacked on the way to a new home's first request.
const COMPRESSED: [&str; 2] = ["dsh-extras", "dsh-interfaces"];

/// An array of `Embedded`, with each bundled library.
#[proc_macro]
pub fn libraries(_: TokenStream) -> TokenStream {
    let arguments: Vec<_> = std::env::args().collect();
    // Under `cargo check` nothing was linked, and nothing will run.
    if !arguments.iter().any(|word| word.starts_with("--emit") && word.contains("link")) {
        return array([]);
    }
    let folders: Vec<_> =
        arguments.iter().filter_map(|word| word.strip_prefix("dependency=")).collect();
    let mut files = Vec::new();
    for (name, _) in bundled_dependencies(&package()) {
        let file = built_file(&name, &folders);
        files.push((name, file));
    }
    array(files)
}

/// An array of `BundledPlugin`. A library is either one plugin, or links several.
#[proc_macro]
pub fn plugins(_: TokenStream) -> TokenStream {
    let mut elements = String::new();
    for (library, folder) in bundled_dependencies(&package()) {
        let mut names: Vec<_> = bundled_dependencies(&folder).into_iter().map(|it| it.0).collect();
        if names.is_empty() {
            names.push(library.clone());
        }
        for name in names {
            elements +=
                &format!("dsh_host::BundledPlugin {{ name: {name:?}, library: {library:?} }},");
        }
    }
    format!("[{elements}]").parse().expect("the array is valid Rust")
}

/// The name and the folder of each plugin or shared library that a package depends on.
fn bundled_dependencies(package: &Path) -> Vec<(String, PathBuf)> {
    let manifest =
        std::fs::read_to_string(package.join("Cargo.toml")).expect("the manifest is readable");
    let mut found = Vec::new();
    for line in manifest.lines() {
        if let Some((name, rest)) = line.split_once(" = { path = \"")
            && let Some((path, _)) = rest.split_once('"')
            && (path.contains("/plugins/") || path.starts_with("libraries/"))
        {
            found.push((name.into(), package.join(path)));
        }
    }
    found
}

fn built_file(package: &str, folders: &[&str]) -> PathBuf {
    let stem = format!("lib{}", package.replace('-', "_"));
    for folder in folders {
        for ending in ["so", "dylib"] {
            let file = Path::new(folder).join(&stem).with_extension(ending);
            if file.exists() {
                return file;
            }
        }
    }
    panic!("`{stem}` is in none of {folders:?}")
}

/// An array of `Embedded`, with each file in `profiles/`.
#[proc_macro]
pub fn profiles(_: TokenStream) -> TokenStream {
    let folder = package().join("../profiles").read_dir().expect("the profiles are readable");
    let mut files: Vec<_> = folder.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|ending| ending == "yml"));
    files.sort();
    array(
        files
            .into_iter()
            .map(|file| (file.file_stem().unwrap_or_default().display().to_string(), file)),
    )
}

/// An array of `Embedded`, with the SDK, the templates and the lock file.
#[proc_macro]
pub fn sources(_: TokenStream) -> TokenStream {
    let root = package().join("..");
    let mut ahead = ["abi", "plugin-template", "Cargo.lock"].map(|name| root.join(name)).to_vec();
    let mut files = Vec::new();
    while let Some(path) = ahead.pop() {
        let is_built = path.ends_with("target")
            || path.extension().is_some_and(|ending| ending == "so" || ending == "dylib");
        match path.read_dir() {
            _ if is_built => {}
            Ok(entries) => ahead.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => files.push((
                path.strip_prefix(&root).expect("it lies below").display().to_string(),
                path,
            )),
        }
    }
    files.sort();
    array(files)
}

fn package() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").expect("cargo runs the compiler").into()
}

/// The names and hashes are cut from one string. Apart, each would lie beside its file, and reading
/// them would map those.
fn array(files: impl IntoIterator<Item = (String, PathBuf)>) -> TokenStream {
    let mut labels = String::new();
    let mut label = |text: &str| {
        let start = labels.len();
        labels += text;
        format!("LABELS.split_at({start}).1.split_at({}).0", text.len())
    };
    let is_release = std::env::args().any(|word| word.starts_with("opt-level="));
    let element = |(name, mut path): (String, PathBuf)| {
        let content = std::fs::read(&path).expect("the file is readable");
        let size = content.len();
        if is_release && COMPRESSED.contains(&&*name) {
            path.add_extension("zst");
            let compressed = zstd::bulk::compress(&content, 3).expect("there is memory");
            std::fs::write(&path, compressed).expect("the build folder is writable");
        }
        let name = label(&name);
        let hash = label(&hex::encode(&Sha256::digest(content)[..16]));
        format!(
            "dsh_host::Embedded {{ name: {name}, hash: {hash}, size: {size}, bytes: include_bytes!({path:?}) }},"
        )
    };
    let elements: String = files.into_iter().map(element).collect();
    format!("{{ const LABELS: &str = {labels:?}; [{elements}] }}")
        .parse()
        .expect("the array is valid Rust")
}
