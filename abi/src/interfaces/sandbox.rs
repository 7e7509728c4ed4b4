//! Confining the process in which a world runs commands and touches files.

use crate::host::Launch;
use crate::service;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Says how to start a process under a policy. The member is the sandbox's name, and its
/// registration has a number: a world tries them from the lowest up, until one has no gaps.
#[derive(Serialize, Deserialize)]
pub struct Confine {
    /// The policy.
    pub policy: Policy,
    /// How it would start unconfined.
    pub launch: Launch,
}
service!(Confine = "sandbox/" -> Confined);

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

/// What a confined process may do. It can read all that is not hidden.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// Where it can write.
    pub writable: Vec<PathBuf>,
    /// What stays read-only inside those.
    pub protected: Vec<PathBuf>,
    /// What it cannot read.
    pub hidden: Vec<PathBuf>,
    /// What it can read although it lies in a hidden folder, such as the process's own library.
    pub readable: Vec<PathBuf>,
    /// Whether it can reach this machine's network.
    pub network: bool,
}

impl Policy {
    /// The folders between a writable one and what is guarded in it, outermost first. A sandbox
    /// must keep them from being renamed, or the guard could be moved aside with them.
    pub fn pinned(&self) -> BTreeSet<&Path> {
        let within = |path: &&Path| {
            self.writable.iter().any(|folder| path.starts_with(folder) && path != folder)
        };
        let guarded = self.protected.iter().chain(&self.hidden).filter(|path| path.exists());
        guarded.flat_map(|path| path.ancestors().skip(1)).filter(within).collect()
    }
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
