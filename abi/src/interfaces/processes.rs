//! Processes that outlive the call that starts them: jobs, terminals and servers. The world keeps
//! them and their output, so they survive any reload. They belong to the agent that the call's
//! grant names, and end when it is closed.

use crate::world::Exit;
use crate::{Bytes, Context, Result, bail, service};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The agent has no such process, or not any more.
pub const UNKNOWN: &str = "PROCESS_UNKNOWN";
/// How much of a process's latest output is kept.
pub const KEPT_BYTES: usize = 4 << 20;

/// Fails for the id of a process of another kind, which has tools of its own.
pub fn check_kind(id: &str, kind: &str) -> Result<()> {
    if id.rsplit_once('-').is_none_or(|(start, _)| start != kind) {
        bail!(UNKNOWN => "there is no `{id}` here; this tool takes ids such as {kind}-1");
    }
    Ok(())
}

/// Starts a process, and gives its id: the kind, a dash, and a number that counts from 1.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spawn {
    /// What it is, such as `bash`. An agent may run 10 of a kind at once.
    pub kind: String,
    /// What [`List`] says of it.
    pub label: String,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Where. The default is the workspace.
    pub cwd: Option<PathBuf>,
    /// Further variables.
    pub env: BTreeMap<String, String>,
    /// How it is connected.
    pub io: Io,
}

service!(Spawn = "world/spawn" -> String);

/// How a process is connected.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Io {
    /// No input. Its output is both streams, and the oldest is dropped if nobody reads it.
    #[default]
    Job,
    /// Input and output are a protocol, of which no byte is dropped unread. Errors are kept apart.
    Server,
    /// A terminal, with its rows and columns.
    Terminal(u16, u16),
}

/// Describes the processes of a kind, oldest first. The last 20 that have ended are among them.
#[derive(Serialize, Deserialize)]
pub struct List {
    /// The kind.
    pub kind: String,
}

service!(List = "world/processes" -> Vec<Process>);

/// A process at a glance.
#[derive(Serialize, Deserialize)]
pub struct Process {
    /// Its id.
    pub id: String,
    /// Its label.
    pub label: String,
    /// How it ended.
    pub exit: Option<Exit>,
}

/// Gives what a process has printed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Read {
    /// The process.
    pub id: String,
    /// The number of bytes to pass over. Without it, reading goes on where it last ended.
    pub from: Option<u64>,
    /// How long to wait, while it runs and there is nothing to give.
    pub wait_ms: u64,
}

service!(Read = "world/process/read" -> Output);

/// All that a process has printed from some place on.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// The bytes.
    pub bytes: Bytes,
    /// How many before them were no longer kept.
    pub lost: u64,
    /// The place after them.
    pub end: u64,
    /// How it ended.
    pub exit: Option<Exit>,
    /// For a server: the end of its standard error.
    pub errors: String,
    /// For a terminal: its program takes each key as it is typed, as prompts and editors do.
    pub takes_keys: bool,
    /// What the sandbox refused or took back, and what to ask for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denial: Option<String>,
}

/// Gives a process input. The call's grant must allow all that the process may do.
#[derive(Serialize, Deserialize)]
pub struct Write {
    /// The process.
    pub id: String,
    /// The input.
    pub bytes: Bytes,
}

service!(Write = "world/process/write" -> ());

/// Signals a process's group, or the group that has its terminal.
#[derive(Serialize, Deserialize)]
pub struct Signal {
    /// The process.
    pub id: String,
    /// Such as `SIGINT`.
    pub signal: String,
}

service!(Signal = "world/process/signal" -> ());

/// Waits until a process has ended.
#[derive(Serialize, Deserialize)]
pub struct Wait {
    /// The process.
    pub id: String,
    /// First tell it and all that it started to stop, and soon after kill them.
    #[serde(default)]
    pub stop: bool,
}

service!(Wait = "world/process/wait" -> Exit);

/// Reads the output of a [server](Io::Server), as far as is needed.
#[derive(Default)]
pub struct Pipe {
    /// The process.
    pub id: String,
    /// What has come, and has not been taken.
    pub unread: Vec<u8>,
    end: u64,
}

impl Pipe {
    const MAX_UNREAD_BYTES: usize = 64 << 20;

    /// Starts a server.
    pub async fn open(spawn: Spawn, ctx: &Context) -> Result<Self> {
        Ok(Self { id: ctx.call(&Spawn { io: Io::Server, ..spawn }).await?, ..Self::default() })
    }

    /// Sends it bytes. If it has ended, the next [`fill`](Self::fill) says why.
    pub async fn send(&self, bytes: impl Into<Bytes>, ctx: &Context) -> Result<()> {
        match ctx.call(&Write { id: self.id.clone(), bytes: bytes.into() }).await {
            Err(error) if error.is(crate::code::FAILED) => Ok(()),
            sent => sent,
        }
    }

    /// Waits for more output, and fails with the server's last words if it has ended.
    pub async fn fill(&mut self, ctx: &Context) -> Result<()> {
        let output =
            ctx.call(&Read { id: self.id.clone(), from: Some(self.end), wait_ms: 60_000 }).await?;
        if let Some(exit) = output.exit.filter(|_| output.bytes.is_empty()) {
            bail!("it has ended ({exit}). {}", output.errors.trim());
        }
        self.unread.extend_from_slice(&output.bytes);
        self.end = output.end;
        if self.unread.len() > Self::MAX_UNREAD_BYTES {
            bail!("it sent a message of over {} MiB", Self::MAX_UNREAD_BYTES >> 20);
        }
        Ok(())
    }
}
