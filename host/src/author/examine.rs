//! Finds out what a library holds.

use crate::files::Snapshot;
use crate::link::Child;
use crate::loader::{Library, Loaded, Manifest, split_member};
use dsh_abi::{Result, ResultExt};
use serde_json::Value;
use std::path::Path;

/// A plugin that loads.
pub struct Examined {
    pub library: Library,
    pub manifest: Manifest,
    pub schema: Value,
}

/// Makes a private copy in `folder`.
pub fn copy(path: &Path, folder: &Path) -> Result<Library> {
    let file = std::fs::File::open(path).context(|| path.display())?;
    Snapshot::of_file(file, folder).map(Library::copied).context(|| path.display())
}

/// The same, for a name that may pick one of the library's plugins.
pub fn copy_named(name: &str, folder: &Path) -> Result<Library> {
    let (file, member) = split_member(name);
    Ok(copy(file.as_ref(), folder)?.with_member(member))
}

/// Gives at least one plugin. Each is loaded in a child first, where a crash is harmless.
pub async fn examine(library: &Library) -> Result<Vec<Examined>> {
    library.check_file()?;
    let members = library.members()?;
    for member in &members {
        Child::try_loading(member).await?;
    }
    let loaded = Loaded::open(&library.path)?;
    let mut plugins = Vec::new();
    for library in members {
        let plugin = loaded.plugin(library.member.as_deref(), &library.path)?;
        plugins.push(Examined { schema: plugin.schema(), manifest: plugin.manifest, library });
    }
    Ok(plugins)
}

/// What a library is shipped and installed as: its plugin's name, or with several that of its file.
pub fn name_of(plugins: &[Examined], file: &Path) -> String {
    if let [only] = plugins {
        return only.manifest.name.clone();
    }
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    stem.strip_prefix("lib").unwrap_or(&stem).replace('_', "-")
}
