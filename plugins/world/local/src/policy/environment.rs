//! The variables that commands get.

use super::{Plan, Scratch};
use crate::Config;
use crate::settings::{CleanCopy, Settings, cargo_home};
use dsh_abi::secrets::{is_secret, without_credentials};
use dsh_abi::world::{Grant, Permission, SandboxMode};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Stands for a port that only the worker will know.
pub const PROXY_PORT: &str = "{proxy-port}";

/// Nothing may wait for a terminal. An editor that changes nothing keeps a prepared commit message,
/// and makes git give up on an empty one.
const QUIET: [(&str, &str); 11] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DSH_SHELL", "1"),
    // A look for a newer version would be reported as a refusal.
    ("npm_config_update_notifier", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
];
/// Git refuses to run with only a part of its numbered settings, whose values can be tokens.
const NEVER_PASSED: [&str; 6] = [
    "DSH_",
    "GIT_CONFIG_COUNT",
    "GIT_CONFIG_KEY_",
    "GIT_CONFIG_VALUE_",
    "GIT_CONFIG_PARAMETERS",
    "BASH_ENV",
];
/// Without these, an install would look for private packages on the public registry.
const REGISTRY_STARTS: [&str; 6] =
    ["PIP_", "UV_", "NPM_CONFIG_", "YARN_", "GOPROXY", "CARGO_REGISTRIES_"];
/// Most tools keep their caches below `XDG_CACHE_HOME`, unless the person has set one of these.
const CACHES: [&str; 6] = [
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "POETRY_CACHE_DIR",
    "GOCACHE",
    "CCACHE_DIR",
    "YARN_CACHE_FOLDER",
];
/// These do not go by that.
const OWN_CACHES: [(&str, &str); 6] = [
    ("XDG_CACHE_HOME", ""),
    ("npm_config_cache", "npm"),
    ("pnpm_config_store_dir", "pnpm-store"),
    ("PNPM_HOME", "pnpm-home"),
    ("YARN_GLOBAL_FOLDER", "yarn-global"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
];

/// The host's own.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

fn is_never_passed(name: &str) -> bool {
    NEVER_PASSED.iter().any(|start| name.starts_with(start))
}

/// The value that commands get, if any.
fn passed(name: &str, value: &str, config: &Config, declared: &BTreeSet<String>) -> Option<String> {
    if config.pass_env.iter().any(|it| it == name) {
        return Some(value.into());
    }
    let names_registry = REGISTRY_STARTS.iter().any(|it| name.to_uppercase().starts_with(it));
    let value = if names_registry { without_credentials(value) } else { value.into() };
    let is_withheld = declared.contains(name) || is_secret(name, &value) || is_never_passed(name);
    if is_withheld { None } else { Some(value) }
}

pub fn inherited(config: &Config, declared: &BTreeSet<String>) -> BTreeMap<String, String> {
    // Bash looks the user up in every command if it is not told this.
    let mut env = BTreeMap::from([("SHELL".into(), "/bin/bash".into())]);
    for (name, value) in variables() {
        if let Some(value) = passed(&name, &value, config, declared) {
            env.insert(name, value);
        }
    }
    env.extend(QUIET.map(|(name, value)| (name.into(), value.into())));
    env
}

/// The names of those that commands do not get for being secret.
pub fn withheld(config: &Config, declared: &BTreeSet<String>) -> BTreeSet<String> {
    let is_withheld = |(name, value): &(String, String)| {
        passed(name, value, config, declared).is_none() && !is_never_passed(name)
    };
    variables().filter(is_withheld).map(|(name, _)| name).collect()
}

fn reaches_out(grant: &Grant) -> bool {
    grant.network || grant.permissions().any(|it| !matches!(it, Permission::Read(_)))
}

/// Every command gets a proxy, since one that refuses can say what to ask for.
pub fn for_proxy(
    grant: &Grant,
    overrides_settings: bool,
    env: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut names = vec!["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
    if overrides_settings {
        names.extend([
            "npm_config_proxy",
            "npm_config_https_proxy",
            "PIP_PROXY",
            "CARGO_HTTP_PROXY",
        ]);
    }
    let address = format!("http://127.0.0.1:{PROXY_PORT}");
    let mut proxy: BTreeMap<_, _> =
        names.iter().map(|it| (it.to_string(), address.clone())).collect();
    for name in ["no_proxy", "NO_PROXY"] {
        proxy.insert(name.into(), "localhost,127.0.0.1,::1,0.0.0.0".into());
    }
    if reaches_out(grant) {
        proxy.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        let mut options = env.get("MAVEN_OPTS").cloned().unwrap_or_default();
        for scheme in ["http", "https"] {
            options +=
                &format!(" -D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}");
        }
        options += " -Daether.connector.http.useSystemProperties=true";
        proxy.insert("MAVEN_OPTS".into(), options);
    }
    proxy
}

impl Plan {
    pub(super) fn set_path(&mut self, name: &str, path: &Path) {
        self.env.retain(|other, _| !other.eq_ignore_ascii_case(name));
        self.env.insert(name.into(), path.display().to_string());
    }

    /// Package tools get caches that last, which the person's own tools know nothing of.
    pub(super) fn use_cache(
        &mut self,
        grant: &Grant,
        cache: PathBuf,
        scratch: &Scratch,
        settings: &Settings,
    ) {
        let is_writable = grant.mode != SandboxMode::ReadOnly;
        let downloads = if is_writable { cache.clone() } else { scratch.temporary().join("cache") };
        self.env.retain(|name, _| !CACHES.contains(&&**name));
        for (name, folder) in OWN_CACHES {
            self.set_path(name, &downloads.join(folder).components().collect::<PathBuf>());
        }
        for name in ["XDG_STATE_HOME", "CHROME_CONFIG_HOME"] {
            self.set_path(name, &scratch.temporary().join("state"));
        }
        // A link from the workspace into the cache would be broken, or run by the person.
        self.env.insert("UV_LINK_MODE".into(), "copy".into());

        self.use_stores(&cache, is_writable && reaches_out(grant), settings);
        self.anchors.follow(&cache);
        self.cache = Some(cache.clone());
        if is_writable {
            self.policy.writable.push(cache);
        } else {
            self.policy.readable.push(cache);
        }
    }

    /// Cargo, Go and Maven build straight from what they have downloaded. Until the agent can
    /// download, the person's own stores serve it better than empty ones.
    fn use_stores(&mut self, cache: &Path, can_download: bool, settings: &Settings) {
        if self.choose_store(&cache.join("cargo/registry"), can_download) {
            self.set_path("CARGO_HOME", &cache.join("cargo"));
            let is_cargos = |copy: &&CleanCopy| copy.original.parent() == Some(&cargo_home());
            if let Some(config) = settings.copies.iter().find(is_cargos) {
                self.copies.push((config.file.clone(), cache.join("cargo/config.toml")));
            }
        }
        let modules = cache.join("go-modules");
        if self.choose_store(&modules, can_download) {
            self.set_path("GOMODCACHE", &modules);
            self.set_path("GOPATH", &cache.join("go"));
        }
        let maven = cache.join("maven");
        // Maven's launcher splits its options at spaces.
        if self.choose_store(&maven, can_download) && !cache.to_string_lossy().contains(' ') {
            let options = self.env.entry("MAVEN_OPTS".into()).or_default();
            *options += &format!(" -Dmaven.repo.local={}", maven.display());
        }
    }

    /// Gives whether to use the agent's own store, and follows it if that depends on its existence.
    fn choose_store(&mut self, store: &Path, can_download: bool) -> bool {
        if can_download {
            return true;
        }
        self.anchors.follow(store);
        store.exists()
    }
}
