//! The person's settings for git and package tools, as copies without their credentials.

mod clean;
mod git;
mod registries;

use crate::paths::{read_small, real};
use clean::{Cleaned, Format};
use dsh_abi::world::Permission;
use dsh_abi::{Result, in_home};
use registries::{Ecosystem, Registries};
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 1 << 20;
/// Starts each copy that a variable leads to. No such copy equals its original, so no sandbox
/// opens the original in its place.
const HEADING: &str = "# The user's settings, without their credentials.\n";
/// What the files that settings name have in their keys, such as `cafile`.
const FILE_KEYS: [&str; 4] = ["cafile", "cert", "cainfo", "ssl_verify"];

#[derive(Default)]
pub struct Settings {
    pub copies: Vec<CleanCopy>,
    /// Every file that was looked for.
    pub sources: Vec<PathBuf>,
    /// Files that the settings name, such as an authority's certificate.
    pub named: Vec<PathBuf>,
    /// What `packages` opens.
    pub registries: Vec<Permission>,
    /// Whether one of them names a proxy, which would win over the usual variables.
    pub names_proxy: bool,
}

/// A settings file without its credentials.
pub struct CleanCopy {
    pub original: PathBuf,
    /// Where the copy is.
    pub file: PathBuf,
    /// The variable that sends its tool to another file.
    pub variable: Option<&'static str>,
}

pub fn variable_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub fn config_home() -> PathBuf {
    variable_path("XDG_CONFIG_HOME").unwrap_or_else(|| in_home("~/.config"))
}

pub fn cargo_home() -> PathBuf {
    variable_path("CARGO_HOME").unwrap_or_else(|| in_home("~/.cargo"))
}

/// The files of package tools, each with the variable that sends its tool to another, if any.
fn known() -> Vec<(PathBuf, Format, Ecosystem, Option<&'static str>)> {
    use {Ecosystem::*, Format::*};
    let config = config_home();
    let npmrc = variable_path("NPM_CONFIG_USERCONFIG").or(variable_path("npm_config_userconfig"));
    let mut files = vec![
        (npmrc.unwrap_or_else(|| in_home("~/.npmrc")), Lines, Npm, Some("npm_config_userconfig")),
        (in_home("~/.yarnrc"), Lines, Npm, None),
        (in_home("~/.yarnrc.yml"), Lines, Npm, None),
        (in_home("~/.bunfig.toml"), Toml, Npm, None),
        (config.join("pnpm/rc"), Lines, Npm, None),
        ("/etc/pip.conf".into(), Lines, Python, None),
        (in_home("~/.pip/pip.conf"), Lines, Python, Some("PIP_CONFIG_FILE")),
        (config.join("pip/pip.conf"), Lines, Python, Some("PIP_CONFIG_FILE")),
        (config.join("uv/uv.toml"), Toml, Python, None),
        (in_home("~/.condarc"), Lines, Other, None),
        (cargo_home().join("config"), Toml, Cargo, None),
        (cargo_home().join("config.toml"), Toml, Cargo, None),
        (variable_path("GOENV").unwrap_or_else(|| config.join("go/env")), Lines, Go, Some("GOENV")),
        (in_home("~/.m2/settings.xml"), Xml, Maven, None),
    ];
    if let Some(file) = variable_path("PIP_CONFIG_FILE") {
        files.push((file, Lines, Python, Some("PIP_CONFIG_FILE")));
    }
    files
}

impl Settings {
    /// Writes the copies into `folder`. A file that the agent could have written is not the person's
    /// word, and is passed over.
    pub fn copy_to(folder: &Path, is_agents: &impl Fn(&Path) -> bool) -> Result<Self> {
        let mut settings = Self::default();
        let mut registries = Registries::from_variables();
        for (number, (original, format, ecosystem, variable)) in known().into_iter().enumerate() {
            let Some(text) = settings.read(&original, is_agents) else { continue };
            let Cleaned { mut text, pairs } = clean::file(&text, format);
            for (key, value) in &pairs {
                registries.add(ecosystem, key, value);
                settings.names_proxy |= key.ends_with("proxy") && key != "goproxy";
                if FILE_KEYS.contains(&&**key) {
                    settings.named.push(in_home(value));
                }
            }
            if variable.is_some() {
                text.insert_str(0, HEADING);
            }
            let name = original.file_name().unwrap_or_default().to_string_lossy();
            let file = folder.join(format!("{number}-{name}"));
            std::fs::write(&file, text)?;
            settings.copies.push(CleanCopy { original, file, variable });
        }
        settings.copy_git(folder, is_agents)?;
        settings.registries = registries.hosts();
        Ok(settings)
    }

    fn read(&mut self, file: &Path, is_agents: &impl Fn(&Path) -> bool) -> Option<String> {
        self.sources.push(file.into());
        let bytes = read_small(file, MAX_BYTES)?;
        if is_agents(file) {
            return None;
        }
        let target = real(file);
        if target != file {
            self.sources.push(target);
        }
        Some(String::from_utf8_lossy(&bytes).into())
    }
}
