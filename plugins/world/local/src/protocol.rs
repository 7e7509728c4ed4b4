//! What the front asks of a worker.

use dsh_abi::world::{self, Exit, Found, Match, Printed};
use dsh_abi::{Bytes, processes, service};
use serde::{Deserialize, Serialize};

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
    /// The end of what it printed.
    pub last_words: String,
}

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
service!(Spill = "worker/spill" -> std::path::PathBuf);

/// Passes each connection to a listener outside on to a port inside.
#[derive(Serialize, Deserialize)]
pub struct Bridge {
    pub listener: dsh_abi::Descriptor,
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
service!(ReadFolder = "worker/read-folder" -> std::collections::BTreeSet<String>);

/// With the id that the process is to have.
#[derive(Serialize, Deserialize)]
pub struct Spawn(pub String, pub processes::Spawn);
service!(Spawn = "worker/spawn" -> ());

#[derive(Serialize, Deserialize)]
pub struct List(pub processes::List);
service!(List = "worker/process/list" -> Vec<processes::Process>);

#[derive(Serialize, Deserialize)]
pub struct ReadOutput(pub processes::Read);
service!(ReadOutput = "worker/process/read" -> processes::Output);

#[derive(Serialize, Deserialize)]
pub struct WriteInput(pub processes::Write);
service!(WriteInput = "worker/process/write" -> ());

#[derive(Serialize, Deserialize)]
pub struct Signal(pub processes::Signal);
service!(Signal = "worker/process/signal" -> ());

#[derive(Serialize, Deserialize)]
pub struct Wait(pub processes::Wait);
service!(Wait = "worker/process/wait" -> Exit);
