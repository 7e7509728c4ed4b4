//! What the front asks of the pool.

use crate::protocol::Signs;
use dsh_abi::world::Grant;
use dsh_abi::{Scope, event, service};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Gives the scope of a worker that fits the grant and the machine as it is now.
#[derive(Serialize, Deserialize)]
pub struct Borrow {
    pub ticket: String,
    pub grant: Grant,
    pub purpose: Use,
}
service!(Borrow = "world-local/borrow" -> Scope);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Use {
    Read,
    Write,
    Run,
    /// It starts a process that outlives the call.
    Keep,
}

/// Answers with what the model should be told about the call.
#[derive(Serialize, Deserialize)]
pub struct GiveBack {
    pub ticket: String,
    pub state: Return,
    pub attempt: Option<Attempt>,
}
event!(GiveBack = "world-local/give-back" -> Option<String>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Return {
    /// No process runs in the worker.
    Quiet,
    StartedNothing,
    MayBeBusy,
    Crashed,
}

/// What a call has tried. Relative paths start from the workspace.
#[derive(Serialize, Deserialize)]
pub enum Attempt {
    Command { text: String, cwd: PathBuf, signs: Signs },
    Reading(PathBuf),
    Writing { path: PathBuf, failed: bool },
}

/// Gives what the model should be told about something that it did in a worker.
#[derive(Serialize, Deserialize)]
pub struct Explain {
    pub worker: Scope,
    pub attempt: Attempt,
}
service!(Explain = "world-local/explain" -> Option<String>);

/// Gives the workers that keep processes of an agent, each with its grant.
#[derive(Serialize, Deserialize)]
pub struct Keepers {
    pub owner: String,
}
service!(Keepers = "world-local/keepers" -> Vec<(Scope, Grant)>);

/// Counts an agent's processes of one kind.
#[derive(Serialize, Deserialize)]
pub struct Number {
    pub owner: String,
    pub kind: String,
}
service!(Number = "world-local/number" -> u64);

/// An agent may use a workspace's temporary files, also those that its subagents leave.
#[derive(Serialize, Deserialize)]
pub struct WorksIn {
    pub owner: String,
    pub workspace: PathBuf,
}
event!(WorksIn = "world-local/works-in");

/// Gives the way from a worker to a host's port.
#[derive(Serialize, Deserialize)]
pub struct Route {
    pub worker: Scope,
    pub host: String,
    pub port: u16,
}
service!(Route = "world-local/route" -> Way);

#[derive(Serialize, Deserialize)]
pub enum Way {
    Worker(Scope),
    Out {
        is_registry: bool,
    },
    /// With the permission that would open it.
    Refused(String),
}

/// Gives the worker in which an agent's server listens, and whether that has this machine's loopback.
#[derive(Serialize, Deserialize)]
pub struct FindServer {
    pub owner: String,
    pub port: u16,
}
service!(FindServer = "world-local/find-server" -> Option<(Scope, bool)>);
