//! Copies a template, with the SDK beside it, since the SDK is in no registry.

use crate::bundle::Bundle;
use crate::layers;
use dsh_abi::{Result, ResultExt, bail};
use std::collections::BTreeMap;
use std::path::Path;

/// What stands for the plugin's name in a template. Its other spelling has underscores.
const PLACEHOLDER: &str = "plugin-template";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Language {
    #[default]
    Rust,
    C,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Kind {
    #[default]
    Tool,
    Loop,
    Model,
    Guard,
}

/// What makes a template's package stand by itself.
const STANDALONE: &str = r#"
[workspace]

# Without debug info a rebuild takes about half as long.
[profile.dev]
debug = false

[profile.release]
lto = true
strip = true
"#;

pub fn create(dir: &Path, language: Language, kind: Kind, bundle: &Bundle) -> Result<()> {
    let name = plugin_name(dir, bundle)?;
    let files = template_files(&name, language, kind, bundle)?;
    if let Some(taken) = files.keys().map(|path| dir.join(path)).find(|path| path.exists()) {
        bail!("{} exists; name a new or empty folder", taken.display());
    }
    for (path, text) in files {
        let path = dir.join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(dir)).context(|| path.display())?;
        std::fs::write(&path, text).context(|| path.display())?;
    }
    let dir = dir.display();
    let build = if language == Language::C { "make" } else { "cargo build" };
    super::print(format!(
        "Created the plugin `{name}` in {dir}. There, next:\n  \
         {build:20} build it\n  dsh-host plugin dev  run it in an agent, and rebuild on every save\n  \
         dsh-host plugin add .  install it"
    ))
}

/// The bundled sources below a folder, by their paths from it.
fn sources_below(folder: &str, bundle: &Bundle) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for file in bundle.sources {
        if let Some(path) = file.name.strip_prefix(folder) {
            files.insert(path.to_owned(), String::from_utf8_lossy(file.bytes).into_owned());
        }
    }
    files
}

fn lock_file(bundle: &Bundle) -> Option<String> {
    let file = bundle.sources.iter().find(|file| file.name == "Cargo.lock")?;
    Some(String::from_utf8_lossy(file.bytes).into_owned())
}

/// The text of each file of a new plugin, by its path.
fn template_files(
    name: &str,
    language: Language,
    kind: Kind,
    bundle: &Bundle,
) -> Result<BTreeMap<String, String>> {
    let variant = match (language, kind) {
        (Language::Rust, Kind::Tool) => "",
        (Language::Rust, Kind::Loop) => "loop",
        (Language::Rust, Kind::Model) => "model",
        (Language::Rust, Kind::Guard) => "guard",
        (Language::C, Kind::Tool) => "c",
        (Language::C, _) => {
            bail!(dsh_abi::code::USAGE => "the C template is a tool; leave out --kind")
        }
    };
    let mut files = sources_below("plugin-template/", bundle);
    files.retain(|path, _| !path.starts_with("kinds/"));
    files.retain(|path, _| language == Language::Rust || path == ".gitignore");
    files.extend(sources_below(&format!("plugin-template/kinds/{variant}/"), bundle));
    for text in files.values_mut() {
        for placeholder in [format!("{PLACEHOLDER}-{variant}"), PLACEHOLDER.into()] {
            *text = text
                .replace(&placeholder.replace('-', "_"), &name.replace('-', "_"))
                .replace(&placeholder, name);
        }
    }
    if let Some(manifest) = files.get_mut("Cargo.toml") {
        *manifest =
            manifest.replace("\"../../../abi\"", "\"sdk\"").replace("\"../abi\"", "\"sdk\"")
                + STANDALONE;
        for (path, text) in sources_below("abi/", bundle) {
            files.insert(format!("sdk/{path}"), text);
        }
        // The versions that the SDK was tested with. Cargo drops the rest on the first build.
        if let Some(lock) = lock_file(bundle) {
            files.insert("Cargo.lock".into(), lock);
        }
    } else {
        files.extend(sources_below("abi/raw/include/", bundle));
    }
    Ok(files)
}

fn plugin_name(dir: &Path, bundle: &Bundle) -> Result<String> {
    let whole = dir.canonicalize().or_else(|_| std::path::absolute(dir))?;
    let folder = whole.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> = folder
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .collect();
    let name = words.join("-");
    // Cargo cannot tell a package from a dependency or a standard crate of the same name.
    let lock = lock_file(bundle).unwrap_or_default();
    let taken = lock.contains(&format!("name = \"{name}\"\n")) && !name.starts_with(PLACEHOLDER);
    // The name is also the id of its row.
    let sources = layers::Sources { profile: "headless".into(), ..Default::default() };
    let rows = layers::compose(&sources, bundle, dir, &mut |_| Ok(None))?;
    let reserved = taken
        || rows.iter().any(|row| row.id.value == name)
        || ["std", "core", "alloc", "test", "deps", "build"].contains(&&*name);
    if reserved || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Ok(format!("my-{name}").trim_end_matches('-').into());
    }
    Ok(name)
}
