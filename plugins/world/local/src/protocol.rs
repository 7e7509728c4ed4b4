//! What the front asks of a worker.

use dsh_abi::world::{self, Exit, Found, Match, Printed};
use dsh_abi::{Bytes, Descriptor, processes, service};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// All that a worker may register or call.
pub const NAMES: &str = "worker/*";

#[derive(Serialize, Deserialize)]
pub struct Exec(pub world::Exec);
service!(Exec = "worker/exec" -> Ended, yields Printed);

#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub exit: Exit,
    /// Some process of the worker's still runs.
    pub busy: bool,
    pub signs: Signs,
}

/// What suggests that the sandbox has refused something.
#[derive(Default, Serialize, Deserialize)]
pub struct Signs {
    /// The last lines of output that have a phrase of refusal.
    pub lines: Vec<String>,
    /// Whether they are surely a program's complaint, and not some text that it shows.
    pub failed: bool,
    /// The permissions that the proxy has missed.
    pub refused: Vec<String>,
}

/// The first call to a worker, before any command has run there.
#[derive(Serialize, Deserialize)]
pub struct Prepare {
    /// What programs print when this sandbox refuses them.
    pub denials: Vec<String>,
    /// If there are any, the worker starts its proxy.
    pub proxy_env: BTreeMap<String, String>,
    /// Files to copy, each with where to.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// The folder that should show as `/tmp`. This and the next two are tried, for [`Situation`].
    pub tmp: Option<PathBuf>,
    /// A file that the worker should not be able to read.
    pub canary: PathBuf,
    /// Paths that it should not be able to write.
    pub protected: Vec<PathBuf>,
}
service!(Prepare = "worker/prepare" -> Situation);

/// What a worker finds its sandbox to do.
#[derive(Clone, Serialize, Deserialize)]
pub struct Situation {
    /// It has a `/tmp` of its own.
    pub has_tmp: bool,
    /// It cannot read the canary.
    pub keeps_private: bool,
    /// The protected paths that it really cannot write.
    pub protected: Vec<PathBuf>,
    /// See [`network_id`].
    pub network: Option<PathBuf>,
}

/// The same for processes that share a loopback.
pub fn network_id() -> Option<PathBuf> {
    std::fs::read_link("/proc/self/ns/net").ok()
}

/// The one thing that a worker asks of the front: a connection that it cannot make itself.
#[derive(Serialize, Deserialize)]
pub struct Dial {
    pub host: String,
    pub port: u16,
}
service!(Dial = "worker/dial" -> Descriptor);

/// Connects to a port of the worker's own loopback.
#[derive(Serialize, Deserialize)]
pub struct Connect {
    pub port: u16,
}
service!(Connect = "worker/connect" -> Descriptor);

/// Gives the ports on which the worker's processes listen.
#[derive(Serialize, Deserialize)]
pub struct Ports {}
service!(Ports = "worker/ports" -> BTreeSet<u16>);

/// Makes just these ports of the worker's loopback lead to where [`Dial`] finds them.
#[derive(Serialize, Deserialize)]
pub struct Forward {
    pub ports: BTreeSet<u16>,
}
service!(Forward = "worker/forward" -> ());

#[derive(Serialize, Deserialize)]
pub struct Read(pub world::Read);
service!(Read = "worker/read" -> String, yields Bytes);

#[derive(Serialize, Deserialize)]
pub struct Write(pub world::Write);
service!(Write = "worker/write" -> String);

#[derive(Serialize, Deserialize)]
pub struct Stat(pub world::Stat);
service!(Stat = "worker/stat" -> world::Located);

#[derive(Serialize, Deserialize)]
pub struct Spill(pub world::Spill);
service!(Spill = "worker/spill" -> PathBuf);

/// Passes each connection to a listener outside on to a port inside.
#[derive(Serialize, Deserialize)]
pub struct Bridge {
    pub listener: Descriptor,
    pub port: u16,
}
service!(Bridge = "worker/bridge" -> ());

#[derive(Serialize, Deserialize)]
pub struct Glob(pub world::Glob);
service!(Glob = "worker/glob" -> Found<String>);

#[derive(Serialize, Deserialize)]
pub struct Grep(pub world::Grep);
service!(Grep = "worker/grep" -> Found<Match>);

#[derive(Serialize, Deserialize)]
pub struct IsBusy {}
service!(IsBusy = "worker/is-busy" -> bool);

#[derive(Serialize, Deserialize)]
pub struct ReadFolder(pub world::ReadFolder);
service!(ReadFolder = "worker/read-folder" -> BTreeSet<String>);

/// With the id that the process is to have.
#[derive(Serialize, Deserialize)]
pub struct Spawn(pub String, pub processes::Spawn);
service!(Spawn = "worker/spawn" -> ());

#[derive(Serialize, Deserialize)]
pub struct List(pub processes::List);
service!(List = "worker/process/list" -> Vec<processes::Process>);

#[derive(Serialize, Deserialize)]
pub struct ReadOutput(pub processes::Read);
service!(ReadOutput = "worker/process/read" -> (processes::Output, Signs));

#[derive(Serialize, Deserialize)]
pub struct WriteInput(pub processes::Write);
service!(WriteInput = "worker/process/write" -> ());

#[derive(Serialize, Deserialize)]
pub struct Signal(pub processes::Signal);
service!(Signal = "worker/process/signal" -> ());

#[derive(Serialize, Deserialize)]
pub struct Wait(pub processes::Wait);
service!(Wait = "worker/process/wait" -> Exit);
