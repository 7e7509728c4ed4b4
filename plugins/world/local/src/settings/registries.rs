//! The hosts that `packages` opens: those that the person's settings name, or else the public ones.

use crate::network::{Address, split_address};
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

/// How an ecosystem names its registries. Each text is a list of words.
struct Known {
    ecosystem: Ecosystem,
    /// The keys that replace the public registry.
    replacing: &'static str,
    /// The keys that add another. A word that starts with a colon is the end of a key.
    adding: &'static str,
    /// The hosts of the public registry.
    public: &'static str,
}

const KNOWN: [Known; 5] = [
    Known {
        ecosystem: Ecosystem::Npm,
        replacing: "registry npmregistryserver npm_config_registry yarn_registry",
        adding: ":registry url corepack_npm_registry",
        public: "registry.npmjs.org registry.yarnpkg.com",
    },
    Known {
        ecosystem: Ecosystem::Python,
        replacing: "index-url index_url pip_index_url",
        adding: "extra-index-url extra_index_url find-links url pip_extra_index_url pip_find_links uv_index \
            uv_index_url uv_default_index uv_extra_index_url",
        public: "pypi.org files.pythonhosted.org",
    },
    Known {
        ecosystem: Ecosystem::Cargo,
        replacing: "registry",
        adding: "index",
        public: "index.crates.io static.crates.io crates.io",
    },
    Known {
        ecosystem: Ecosystem::Go,
        replacing: "goproxy",
        adding: "gosumdb",
        public: "proxy.golang.org sum.golang.org",
    },
    Known {
        ecosystem: Ecosystem::Maven,
        replacing: "mirror",
        adding: "repository pluginrepository",
        public: "repo.maven.apache.org repo1.maven.org",
    },
];

#[derive(Default)]
pub struct Registries {
    named: Vec<Permission>,
    /// Those whose public registry the person does not use.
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
        let Some(known) = KNOWN.iter().find(|it| it.ecosystem == ecosystem) else {
            return;
        };
        let fits = |word: &str| word == key || (word.starts_with(':') && key.ends_with(word));
        let replaces = known.replacing.split_whitespace().any(fits);
        if !replaces && !known.adding.split_whitespace().any(fits) {
            return;
        }
        let hosts: Vec<_> = value.split([' ', ',', '|']).filter_map(host_of).collect();
        let is_public = |it: &Permission| public_hosts(known.public).any(|host| host == *it);
        if replaces && !hosts.is_empty() && !hosts.iter().any(is_public) {
            self.replaced.push(ecosystem);
        }
        self.named.extend(hosts);
    }

    pub fn hosts(mut self) -> Vec<Permission> {
        for Known { ecosystem, public, .. } in KNOWN {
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
    let Address { host, port, .. } = split_address(address)?;
    Some(Permission::Net(host, Some(port)))
}
