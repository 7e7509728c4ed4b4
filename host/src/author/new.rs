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
    let below = |prefix: String| {
        let files = bundle
            .sources
            .iter()
            .filter_map(move |file| Some((file.name.strip_prefix(&prefix)?, file.bytes)));
        files.map(|(path, bytes)| (path.to_owned(), String::from_utf8_lossy(bytes).into_owned()))
    };
    let mut files: BTreeMap<_, _> =
        below("plugin-template/".into()).filter(|(path, _)| !path.starts_with("kinds/")).collect();
    files.retain(|path, _| language == Language::Rust || path == ".gitignore");
    files.extend(below(format!("plugin-template/kinds/{variant}/")));
    for text in files.values_mut() {
        for placeholder in [format!("{PLACEHOLDER}-{variant}"), PLACEHOLDER.into()] {
            *text = text
                .replace(&placeholder.replace('-', "_"), &name.replace('-', "_"))
                .replace(&placeholder, &name);
        }
    }
    if let Some(manifest) = files.get_mut("Cargo.toml") {
        *manifest =
            manifest.replace("\"../../../abi\"", "\"sdk\"").replace("\"../abi\"", "\"sdk\"")
                + STANDALONE;
        files.extend(below("abi/".into()).map(|(path, text)| (format!("sdk/{path}"), text)));
        // The versions that the SDK was tested with. Cargo drops the rest on the first build.
        files.extend(below(String::new()).filter(|(path, _)| path == "Cargo.lock"));
    } else {
        files.extend(below("abi/raw/include/".into()));
    }
    if let Some(taken) = files.keys().map(|path| dir.join(path)).find(|path| path.exists()) {
        bail!("{} exists; name a new or empty folder", taken.display());
    }
    for (path, text) in files {
        let path = dir.join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| std::fs::write(&path, text))
            .context(|| path.display())?;
    }
    let dir = dir.display();
    let build = if language == Language::C { "make" } else { "cargo build" };
    super::print(format!(
        "Created the plugin `{name}` in {dir}. There, next:\n  \
         {build:20} build it\n  dsh-host plugin dev  run it in an agent, and rebuild on every save\n  \
         dsh-host plugin add .  install it"
    ))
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
    let lock = bundle
        .sources
        .iter()
        .find(|file| file.name == "Cargo.lock")
        .map_or(&[][..], |file| file.bytes);
    let taken = String::from_utf8_lossy(lock).contains(&format!("name = \"{name}\"\n"))
        && !name.starts_with(PLACEHOLDER);
    // The name is also the id of its row.
    let sources = layers::Sources { profile: "headless".into(), ..Default::default() };
    let rows = layers::compose(&sources, bundle, dir, &mut |_| Ok(None))?;
    let reserved = taken
        || rows.iter().any(|row| row.id.value == name)
        || ["std", "core", "alloc", "test", "deps", "build"].contains(&&*name);
    Ok(match name.starts_with(|c: char| c.is_ascii_alphabetic()) && !reserved {
        true => name,
        false => format!("my-{name}").trim_end_matches('-').into(),
    })
}
