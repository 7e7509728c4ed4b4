//! What a call may read, write and reach.

use super::DENIED;
use crate::interfaces::is_default;
use crate::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// A plugin built for the first SDK refuses a restriction with a field that it does not know. So a
/// [`Permission`] travels among the writable paths, behind this start, where no file can be.
const NOT_A_PATH: &str = "/dev/null/";

/// How much an agent may do, from least to most.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    /// Writes only in a private temporary folder.
    ReadOnly,
    /// Also writes in the workspace.
    #[default]
    WorkspaceWrite,
    /// No sandbox.
    DangerFullAccess,
}

impl SandboxMode {
    /// Each of them, from least to most.
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::WorkspaceWrite, Self::DangerFullAccess];

    /// What it allows, for a person who chooses.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::ReadOnly => "Reads files, and changes none",
            Self::WorkspaceWrite => "Also writes in the workspace; asks for anything else",
            Self::DangerFullAccess => "No sandbox: it can do all that you can",
        }
    }
}

impl fmt::Display for SandboxMode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl FromStr for SandboxMode {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

/// Something that the person can open to an agent beyond its mode, the whole network and writing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Permission {
    /// `read:PATH`: reading a file or folder that the sandbox keeps private.
    Read(PathBuf),
    /// `net:HOST` or `net:HOST:PORT`: one host, for commands. `*.` stands for any subdomain.
    Net(String, Option<u16>),
    /// `packages`: the registries that the person's settings name.
    Packages,
}

impl Permission {
    /// Reads one as `--allow` takes it.
    pub fn parse(word: &str) -> Option<Self> {
        if word == "packages" {
            return Some(Self::Packages);
        }
        if let Some(path) = word.strip_prefix("read:") {
            return (!path.is_empty()).then(|| Self::Read(Path::new(path).components().collect()));
        }
        let address = word.strip_prefix("net:")?.to_lowercase();
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (&*address, None),
        };
        let valid = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) => inner.parse::<std::net::Ipv6Addr>().is_ok(),
            None => {
                let name = host.strip_prefix("*.").unwrap_or(host);
                let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
                !name.is_empty() && name.chars().all(is_allowed)
            }
        };
        valid.then(|| Self::Net(host.into(), port))
    }

    /// Whether this opens all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Net(pattern, only_port), Self::Net(host, port)) => {
                let fits = match pattern.strip_prefix('*') {
                    Some(ending) => host.ends_with(ending),
                    None => host == pattern,
                };
                fits && (only_port.is_none() || only_port == port)
            }
            _ => self == other,
        }
    }

    fn in_disguise(path: &Path) -> Option<Self> {
        Self::parse(path.to_str()?.strip_prefix(NOT_A_PATH)?)
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(out, "read:{}", path.display()),
            Self::Net(host, None) => write!(out, "net:{host}"),
            Self::Net(host, Some(port)) => write!(out, "net:{host}:{port}"),
            Self::Packages => out.write_str("packages"),
        }
    }
}

/// One entry of a grant. A call may do only what every entry allows, so a world refuses a grant
/// with an entry that it does not understand.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Restriction {
    /// At most this mode, and the two additions below.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<SandboxMode>,
    /// Beyond the mode: the network.
    #[serde(skip_serializing_if = "is_default")]
    pub network: bool,
    /// Beyond the mode: writing in these paths. Add to them with [`widen`](Self::widen).
    #[serde(skip_serializing_if = "is_default")]
    pub writable: BTreeSet<PathBuf>,
    /// At most this workspace.
    #[serde(skip_serializing_if = "is_default")]
    pub workspace: Option<PathBuf>,
    /// The agent that owns the processes. The last entry that names one counts.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// Where relative paths start. It allows nothing, and the last entry that names one counts.
    #[serde(skip_serializing_if = "is_default")]
    pub cwd: Option<PathBuf>,
}

impl Restriction {
    /// Widens an agent's base grant by what the person has approved: a [`Permission`], `network`,
    /// `path:PATH` or a mode. Gives whether that changed anything, or nothing for any other word.
    pub fn widen(&mut self, word: &str) -> Option<bool> {
        let unconfined = self.mode == Some(SandboxMode::DangerFullAccess);
        let changed = if let Some(path) = word.strip_prefix("path:") {
            let workspace = self.workspace.clone().unwrap_or_default();
            let path: PathBuf = workspace.join(path).components().collect();
            if path.starts_with(NOT_A_PATH) {
                return None;
            }
            self.writable.insert(path)
        } else if let Some(permission) = Permission::parse(word) {
            let needs_network = !matches!(permission, Permission::Read(_));
            let mut held = self.writable.iter().filter_map(|path| Permission::in_disguise(path));
            let covered = (needs_network && self.network) || held.any(|it| it.covers(&permission));
            !covered && self.writable.insert(format!("{NOT_A_PATH}{permission}").into())
        } else if word == "network" {
            !std::mem::replace(&mut self.network, true)
        } else {
            let wider = self.mode.max(Some(word.parse().ok()?));
            std::mem::replace(&mut self.mode, wider) != wider
        };
        Some(changed && !unconfined)
    }
}

/// What all the restrictions of a call leave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    /// The narrowest mode.
    pub mode: SandboxMode,
    /// Whether every entry allows the network.
    pub network: bool,
    /// What else every entry allows: see [`paths`](Self::paths) and
    /// [`permissions`](Self::permissions).
    pub writable: BTreeSet<PathBuf>,
    /// The innermost workspace.
    pub workspace: PathBuf,
    /// The agent that owns the processes, if any does.
    pub owner: String,
    /// Where relative paths start, itself from the workspace.
    #[serde(skip_serializing_if = "is_default")]
    pub cwd: PathBuf,
}

impl Grant {
    /// Resolves the grant of the call that `ctx` serves.
    pub fn of(ctx: &Context) -> Result<Self> {
        Self::left_by(&ctx.grant::<Restriction>()?)
    }

    /// What these restrictions leave.
    pub fn left_by(restrictions: &[Restriction]) -> Result<Self> {
        let refuse = |why: &str| Error::new(DENIED, why);
        let folders = || restrictions.iter().filter_map(|entry| entry.workspace.as_ref());
        let workspace = folders()
            .max_by_key(|folder| folder.components().count())
            .ok_or_else(|| refuse("the call has no grant; reach the world from a tool's call"))?;
        if !folders().all(|folder| workspace.starts_with(folder)) {
            return Err(refuse("the call's grant names workspaces that do not overlap"));
        }
        let mode = restrictions.iter().filter_map(|entry| entry.mode).min().unwrap_or_default();
        let confining = || {
            restrictions
                .iter()
                .filter(|it| it.mode.is_some_and(|mode| mode != SandboxMode::DangerFullAccess))
        };
        let network = confining().map(|entry| entry.network).min().unwrap_or_default();
        let writable = confining()
            .map(|entry| entry.writable.clone())
            .reduce(|a, b| &a & &b)
            .unwrap_or_default();
        let owner = restrictions.iter().rev().find_map(|it| it.owner.clone()).unwrap_or_default();
        let cwd = restrictions.iter().rev().find_map(|it| it.cwd.clone()).unwrap_or_default();
        Ok(Self { mode, network, writable, workspace: workspace.clone(), owner, cwd })
    }

    /// The further paths that it may write in.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.writable.iter().filter(|path| !path.starts_with(NOT_A_PATH))
    }

    /// What else it may read and reach.
    pub fn permissions(&self) -> impl Iterator<Item = Permission> {
        self.writable.iter().filter_map(|path| Permission::in_disguise(path))
    }

    /// The one restriction that leaves just this.
    pub fn restriction(self) -> Restriction {
        let Self { mode, network, writable, workspace, owner, cwd } = self;
        Restriction {
            mode: Some(mode),
            network,
            writable,
            workspace: Some(workspace),
            owner: Some(owner),
            cwd: Some(cwd).filter(|cwd| !is_default(cwd)),
        }
    }

    /// Whether this allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let paths = other.paths().all(|path| self.writable.contains(path));
        let permissions = other.permissions().all(|wanted| {
            (self.network && !matches!(wanted, Permission::Read(_)))
                || self.permissions().any(|held| held.covers(&wanted))
        });
        let additions = self.network >= other.network && paths && permissions;
        self.mode == SandboxMode::DangerFullAccess || (self.mode >= other.mode && additions)
    }
}
