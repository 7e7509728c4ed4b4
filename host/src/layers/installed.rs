//! The index of installed plugins, each of which brings a layer.

use dsh_abi::{Result, ResultExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::path::{Path, PathBuf};

#[derive(Clone, Serialize, Deserialize)]
pub struct Installed {
    pub name: String,
    /// Without it, every profile that extends `base`.
    pub profiles: Option<Vec<String>>,
    pub current: Version,
    pub previous: Option<Version>,
}

impl Installed {
    /// The names by which rows get its plugins.
    pub fn plugins(&self) -> &[String] {
        if self.current.plugins.is_empty() {
            std::slice::from_ref(&self.name)
        } else {
            &self.current.plugins
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub version: String,
    /// From the index's folder.
    pub file: PathBuf,
    /// For a library that holds several plugins: their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<String>,
    /// What the person gave with `--set`, which the next version gets too.
    pub settings: Map<String, Value>,
    /// With the settings applied.
    pub layer: Value,
}

pub fn index_path(home: &Path) -> PathBuf {
    home.join("plugins/installed.json")
}

pub fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<Installed>> {
    serde_json::from_slice(bytes)
        .context(|| format!("{} is damaged; delete it, and add the plugins again", path.display()))
}
