//! The hosts that `packages` opens: those that the person's settings name, or else the public ones.

use dsh_abi::secrets::without_credentials;
use dsh_abi::world::Permission;

#[derive(Clone, Copy, PartialEq)]
pub enum Ecosystem {
    Npm,
    Python,
    Cargo,
    Go,
    Maven,
    Other,
}

/// With the keys that replace the public registry, those that add another, and the public hosts.
const KNOWN: [(Ecosystem, &str, &str, &str); 5] = [
    (
        Ecosystem::Npm,
        "registry npmregistryserver npm_config_registry yarn_registry",
        ":registry url corepack_npm_registry",
        "registry.npmjs.org registry.yarnpkg.com",
    ),
    (
        Ecosystem::Python,
        "index-url index_url pip_index_url",
        "extra-index-url extra_index_url find-links url pip_extra_index_url pip_find_links uv_index \
         uv_index_url uv_default_index uv_extra_index_url",
        "pypi.org files.pythonhosted.org",
    ),
    (Ecosystem::Cargo, "registry", "index", "index.crates.io static.crates.io crates.io"),
    (Ecosystem::Go, "goproxy", "gosumdb", "proxy.golang.org sum.golang.org"),
    (
        Ecosystem::Maven,
        "mirror",
        "repository pluginrepository",
        "repo.maven.apache.org repo1.maven.org",
    ),
];

#[derive(Default)]
pub struct Registries {
    named: Vec<Permission>,
    replaced: Vec<Ecosystem>,
}

impl Registries {
    pub fn from_variables() -> Self {
        let mut registries = Self::default();
        for (name, value) in crate::policy::variables() {
            let name = name.to_lowercase();
            let (ecosystem, key) = match name.split('_').next() {
                Some("npm" | "yarn" | "corepack") => (Ecosystem::Npm, &*name),
                Some("pip" | "uv") => (Ecosystem::Python, &*name),
                Some("goproxy" | "gosumdb") => (Ecosystem::Go, &*name),
                Some("cargo") if name.ends_with("_index") => (Ecosystem::Cargo, "index"),
                _ => continue,
            };
            registries.add(ecosystem, key, &without_credentials(&value));
        }
        registries
    }

    pub fn add(&mut self, ecosystem: Ecosystem, key: &str, value: &str) {
        let Some((_, replacing, adding, public)) = KNOWN.iter().find(|it| it.0 == ecosystem) else {
            return;
        };
        let fits = |word: &str| word == key || (word.starts_with(':') && key.ends_with(word));
        let replaces = replacing.split_whitespace().any(fits);
        if !replaces && !adding.split_whitespace().any(fits) {
            return;
        }
        let hosts: Vec<_> = value.split([' ', ',', '|']).filter_map(host_of).collect();
        let is_public = |it: &Permission| public_hosts(public).any(|host| host == *it);
        if replaces && !hosts.is_empty() && !hosts.iter().any(is_public) {
            self.replaced.push(ecosystem);
        }
        self.named.extend(hosts);
    }

    pub fn hosts(mut self) -> Vec<Permission> {
        for (ecosystem, _, _, public) in KNOWN {
            if !self.replaced.contains(&ecosystem) {
                self.named.extend(public_hosts(public));
            }
        }
        self.named
    }
}

fn public_hosts(names: &str) -> impl Iterator<Item = Permission> {
    names.split(' ').map(|host| Permission::Net(host.into(), Some(443)))
}

fn host_of(address: &str) -> Option<Permission> {
    let (host, port, _) = crate::network::split_address(address)?;
    Some(Permission::Net(host, Some(port)))
}
