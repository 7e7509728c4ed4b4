//! Confining the process in which a world runs commands and touches files.

#[cfg(feature = "sandbox")]
pub use crate::kits::sandbox::covers::Cover;

use crate::host::{Launch, Mount};
use crate::service;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Says how to start a process under a policy. The member is the sandbox's name, and its
/// registration has a number: they are tried from the lowest up, until one has no gaps.
#[derive(Serialize, Deserialize)]
pub struct Confine {
    /// The policy.
    pub policy: Policy,
    /// How it would start unconfined.
    pub launch: Launch,
}
service!(Confine = "sandbox/" -> Confined);

/// Mounts a row in the call's scope, under the best sandbox that works on this machine.
/// [`Context::mount_sandboxed`](crate::Context::mount_sandboxed) makes the call for you.
#[derive(Serialize, Deserialize)]
pub struct StartSandboxed {
    /// The row, with its library named.
    pub mount: Mount,
    /// Without one, the row only gets a process.
    pub policy: Option<Policy>,
}
service!(StartSandboxed = "sandboxes/start" -> Enforcement);

/// What the chosen sandbox does.
#[derive(Default, Serialize, Deserialize)]
pub struct Enforcement {
    /// Phrases that programs print when it refuses them.
    pub denials: Vec<String>,
    /// What it does not enforce.
    pub gaps: Vec<Gap>,
}

/// Tells how each sandbox does with a row.
#[derive(Serialize, Deserialize)]
pub struct TrySandboxes {
    /// The row, with its library named.
    pub mount: Mount,
    /// The policy.
    pub policy: Policy,
}
service!(TrySandboxes = "sandboxes/try" -> Vec<crate::world::Trial>);

/// Adds to a launch what keeps it from named sockets, for a sandbox that cannot do that itself.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct FilterSockets(pub Confine);
service!(FilterSockets = "sandbox-sockets/filter" -> Launch);

/// How the C library and common programs word a refusal, under any sandbox.
pub const USUAL_DENIALS: [&str; 11] = [
    "Read-only file system",
    "read-only file system",
    "Permission denied",
    "permission denied",
    "Operation not permitted",
    "Device or resource busy",
    "Network is unreachable",
    "Could not resolve",
    "failure in name resolution",
    "EAI_AGAIN",
    "ENETUNREACH",
];

/// What a confined process may do. It can read all that is neither hidden nor private. Where one
/// path lies in another, the inner one decides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    /// Where it can write.
    pub writable: Vec<PathBuf>,
    /// What stays read-only inside those.
    pub protected: Vec<PathBuf>,
    /// What it cannot read.
    pub hidden: Vec<PathBuf>,
    /// Folders in which it sees only what is writable or readable, whatever else appears there.
    pub private: Vec<PathBuf>,
    /// What it can read although it lies in a hidden or private folder. A link stands for itself,
    /// and not for where it leads.
    pub readable: Vec<PathBuf>,
    /// For a private file, a copy to show in its place, if the sandbox can do that.
    pub stand_ins: BTreeMap<PathBuf, PathBuf>,
    /// A writable folder to show as `/tmp`, if the sandbox can do that.
    pub tmp: Option<PathBuf>,
    /// Whether it can reach this machine's network.
    pub network: bool,
    /// A file of port numbers, which may change. If the process shares this machine's loopback, it
    /// can connect to these beside its own.
    pub open_ports: Option<PathBuf>,
}

impl Policy {
    /// Whether the process can read what this machine has at a path without links.
    pub fn can_read(&self, path: &Path) -> bool {
        let open = innermost(self.writable.iter().chain(&self.readable), path);
        open >= innermost(self.hidden.iter().chain(&self.private), path)
    }

    /// Whether it can write there.
    pub fn can_write(&self, path: &Path) -> bool {
        let closed = self.hidden.iter().chain(&self.private).chain(&self.protected);
        let open = innermost(&self.writable, path);
        open.is_some() && open >= innermost(closed, path)
    }
}

/// How deep the innermost of these lies that holds `path`.
fn innermost<'a>(among: impl IntoIterator<Item = &'a PathBuf>, path: &Path) -> Option<usize> {
    let holders = among.into_iter().filter(|folder| path.starts_with(folder));
    holders.map(|folder| folder.components().count()).max()
}

/// A way to start a confined process.
#[derive(Serialize, Deserialize)]
pub struct Confined {
    /// The way. A prelude in it may report further gaps.
    pub launch: Launch,
    /// What it is known not to enforce.
    #[serde(default)]
    pub gaps: Vec<Gap>,
    /// Phrases that programs print when this sandbox refuses them.
    pub denials: Vec<String>,
}

/// A part of the policy that a sandbox does not enforce on this machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct Gap {
    /// What is left open.
    pub what: String,
    /// What the person can do about it.
    pub remedy: String,
}

impl Gap {
    /// A gap and its remedy.
    pub fn new(what: impl Into<String>, remedy: &str) -> Self {
        Self { what: what.into(), remedy: remedy.into() }
    }
}
