//! Confining the process in which a world runs commands and touches files.

use crate::host::Launch;
use crate::service;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Says how to start a process under a policy.
#[derive(Serialize, Deserialize)]
pub struct Confine {
    /// The policy.
    pub policy: Policy,
    /// How it would start unconfined.
    pub launch: Launch,
}
service!(Confine = "sandbox/confine" -> Confined);

/// What a confined process may do. It can read all that is not hidden, and has no network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// Where it can write.
    pub writable: Vec<PathBuf>,
    /// What stays read-only inside those.
    pub protected: Vec<PathBuf>,
    /// What it cannot read.
    pub hidden: Vec<PathBuf>,
    /// Files among those that the process itself must be able to load.
    pub libraries: Vec<PathBuf>,
}

/// A way to start a confined process.
#[derive(Serialize, Deserialize)]
pub struct Confined {
    /// The way. A prelude in it reports an [`Enforcement`].
    pub launch: Launch,
    /// Phrases that programs print when this sandbox refuses them.
    pub denials: Vec<String>,
}

/// What a sandbox really enforces on this machine.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Enforcement {
    /// The parts of the policy that it does not. None means full enforcement.
    pub gaps: Vec<String>,
}
