//! Sessions: an append-only log, and the state that is folded from it.

mod handle;
mod history;

pub use handle::Log;
pub use history::{History, HistoryPage, ReadHistory};

use crate::log::{EndReason, LogEvent, Position, Queue, Record};
use crate::message::{Message, Usage};
use crate::models::CallConfig;
use crate::prompt::Assemble;
use crate::world::{Restriction, SandboxMode};
use crate::{Result, event, service};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The version of the log format that this SDK describes.
pub const FORMAT_VERSION: u32 = 1;

/// No session has that id.
pub const NOT_FOUND: &str = "SESSION_NOT_FOUND";

/// The first line of a log.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename = "session", rename_all = "camelCase")]
pub struct SessionHeader {
    /// The format's version.
    pub version: u32,
    /// The session's id.
    pub id: String,
    /// Milliseconds since the epoch.
    pub created_at: u64,
    /// The workspace.
    pub cwd: PathBuf,
    /// The commit that the workspace was at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git_commit: Option<String>,
    /// For a fork: the session that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_session: Option<String>,
    /// For a fork: how many events it inherited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed_length: Option<u64>,
    /// For a subagent, whose parent is `parentSession`: how many parents it has.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub delegation_depth: u32,
}

impl SessionHeader {
    /// That of a session that begins now.
    pub fn new(cwd: PathBuf) -> Self {
        let id = crate::message::new_id();
        let created_at = now();
        Self {
            version: FORMAT_VERSION,
            id,
            created_at,
            cwd,
            git_commit: None,
            parent_session: None,
            seed_length: None,
            delegation_depth: 0,
        }
    }

    /// Reads a log's first line, and refuses another format.
    pub fn parse(line: &str) -> Result<Self> {
        let header: Self = serde_json::from_str(line)
            .map_err(|error| crate::store::damaged(format_args!("its header: {error}")))?;
        if header.version != FORMAT_VERSION {
            crate::bail!(
                "it has format {}, and this host reads format {FORMAT_VERSION}; upgrade the host",
                header.version
            );
        }
        Ok(header)
    }
}

/// Milliseconds since the epoch.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Stores a whole log that was made elsewhere, once it is known to fold. Queued input is thrown
/// away, since it was meant for the session that it was sent to.
#[derive(Serialize, Deserialize)]
pub struct Restore {
    /// Its first line.
    pub header: SessionHeader,
    /// Its events, numbered from 0.
    pub events: Vec<Record>,
    /// It takes the place of a damaged log with this id, and the result says where that is kept.
    #[serde(default)]
    pub replace: bool,
}
service!(Restore = "session/restore" -> Option<String>);

/// Makes a session, and gives its id.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Create {
    /// Its workspace.
    pub cwd: PathBuf,
    /// For a subagent: the session that delegates to it.
    pub parent: Option<String>,
    /// Its id, if that is not to be a random one.
    pub id: Option<String>,
}

service!(Create = "session/create" -> String);

/// Gets what this host has appended to the store. A session that it has not open is left alone.
#[derive(Serialize, Deserialize)]
pub struct Flush {
    /// The session.
    pub session: String,
}

service!(Flush = "session/flush" -> ());

/// Copies a session up to the end of a turn, and gives the copy's id.
#[derive(Serialize, Deserialize)]
pub struct Fork {
    /// The session.
    pub session: String,
    /// The turn, or 0 for none. The default is the last one that has ended.
    pub turn: Option<u32>,
}

service!(Fork = "session/fork" -> String);

/// This session is a copy of another, up to the end of a turn.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Forked {
    /// The original.
    pub from: String,
    /// The last turn that they share.
    pub turn: u32,
    /// The original went on and ran tools, so the workspace may hold what the copy knows nothing of.
    pub files_differ: bool,
}

impl LogEvent for Forked {
    const TYPE: &'static str = "session/forked";
}

/// Gives what a session and its subagents have used, by `PROVIDER/MODEL`.
#[derive(Serialize, Deserialize)]
pub struct Used {
    /// The session.
    pub session: String,
}

service!(Used = "session/used" -> BTreeMap<String, Usage>);

/// Background work has begun or ended. What a resumed agent still had is reported to it as lost.
#[derive(Serialize, Deserialize)]
pub struct Underway {
    /// What the model knows it as.
    pub name: String,
    /// Whether it runs from here on.
    pub running: bool,
}

impl LogEvent for Underway {
    const TYPE: &'static str = "background/underway";
}

/// Where commands and relative paths start from here on. What the agent may do stays the same.
#[derive(Serialize, Deserialize)]
pub struct WorkingDirectory {
    /// The folder.
    pub cwd: PathBuf,
}

impl LogEvent for WorkingDirectory {
    const TYPE: &'static str = "session/working-directory";
}

/// Writes a session out and lets go of it, so that another process can go on with it.
#[derive(Serialize, Deserialize)]
pub struct Close {
    /// The session.
    pub session: String,
}

service!(Close = "session/close" -> ());

/// In a subagent's log: what it is for.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SubagentPurpose {
    /// A few words, which are also its title.
    pub description: String,
    /// Its kind.
    pub agent: Option<String>,
}

impl LogEvent for SubagentPurpose {
    const TYPE: &'static str = "subagent/descriptor";
}

/// What a subagent has used, which counts against the limits of its parent's turn.
#[derive(Serialize, Deserialize)]
pub struct Delegated {
    /// The subagent.
    pub session: String,
    /// By `PROVIDER/MODEL`.
    pub usage: BTreeMap<String, Usage>,
}

impl LogEvent for Delegated {
    const TYPE: &'static str = "subagent/usage";
}

/// Appends events, all or none. Gives the length of the log.
#[derive(Serialize, Deserialize)]
pub struct Append {
    /// The session.
    pub session: String,
    /// The events.
    pub events: Vec<Record>,
    /// Return only when the whole log has reached the operating system.
    #[serde(default)]
    pub flush: bool,
}
service!(Append = "session/append" -> u64);

/// Events were appended.
#[derive(Serialize, Deserialize)]
pub struct Appended {
    /// The session.
    pub session: String,
    /// The events.
    pub events: Vec<Record>,
}
event!(Appended = "session/appended");

/// Gives every open tool call a result and closes the open step, if there is one.
#[derive(Default, Serialize, Deserialize)]
pub struct Settle {
    /// The session.
    pub session: String,
    /// Also ends the open turn, for this reason.
    pub end_turn: Option<EndReason>,
    /// By call: the end of what it had printed, for its result.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub printed: BTreeMap<String, String>,
}
service!(Settle = "session/settle" -> ());

/// Tells where a session stands. Like every call here, it opens a stored session for writing.
#[derive(Serialize, Deserialize)]
pub struct GetState {
    /// The session.
    pub session: String,
}
service!(GetState = "session/state" -> State);

/// Where a session stands.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// The session's id.
    pub id: String,
    /// How many parents its agent has.
    #[serde(skip_serializing_if = "super::is_default")]
    pub depth: u32,
    /// For a subagent: the session that delegates to it.
    #[serde(skip_serializing_if = "super::is_default")]
    pub parent: Option<String>,
    /// The model that was last chosen or asked.
    pub model: CallConfig,
    /// How many turns in a row the person did not start. For limits, they continue the turn before.
    #[serde(skip_serializing_if = "super::is_default")]
    pub unprompted_turns: u32,
    /// The steps of the turns that the latest one continues.
    #[serde(skip_serializing_if = "super::is_default")]
    pub earlier_steps: u32,
    /// The workspace.
    pub cwd: PathBuf,
    /// Where relative paths start, if that is elsewhere.
    #[serde(skip_serializing_if = "super::is_default")]
    pub working_directory: Option<PathBuf>,
    /// The background work that has begun and not ended.
    #[serde(skip_serializing_if = "super::is_default")]
    pub underway: BTreeSet<String>,
    /// The agent's sandbox mode.
    pub mode: SandboxMode,
    /// What the person has approved for the session.
    #[serde(skip_serializing_if = "super::is_default")]
    pub granted: BTreeSet<String>,
    /// What applies because the person has approved it for good.
    #[serde(skip_serializing_if = "super::is_default")]
    pub standing: BTreeSet<String>,
    /// When the latest turn began, in milliseconds since the epoch.
    pub turn_started: u64,
    /// What it has used so far, by `PROVIDER/MODEL`, side requests included.
    pub turn_usage: BTreeMap<String, Usage>,
    /// How many of its steps in a row have made the same calls, with the same results.
    pub repeats: u32,
    /// About how many tokens the next request will have: the last count, and an estimate of the rest.
    pub context_tokens: u64,
    /// The number of events.
    pub length: u64,
    /// The latest step, with `step` 0 before a turn's first.
    pub at: Position,
    /// Whether that turn has yet to end.
    pub turn_open: bool,
    /// The loop that ran the latest step.
    pub last_loop: String,
    /// Whether that loop has given the model instructions of its own since it took over.
    #[serde(skip_serializing_if = "super::is_default")]
    pub loop_instructed: bool,
    /// How many of the latest steps in this turn have had no reply from the model.
    #[serde(skip_serializing_if = "super::is_default")]
    pub silent_steps: u32,
    /// How many messages wait for a turn of their own.
    #[serde(skip_serializing_if = "super::is_default")]
    pub queued_turns: usize,
    /// How many messages wait for the next step.
    #[serde(skip_serializing_if = "super::is_default")]
    pub queued_steps: usize,
    /// For each type that [`Latest`] keeps and that not every step logs: the `seq` of its latest event.
    #[serde(skip_serializing_if = "super::is_default")]
    pub latest: Option<BTreeMap<String, u64>>,
}

impl State {
    /// The `seq` of the latest event of a type that not every step logs.
    pub fn seq_of<E: LogEvent>(&self) -> Option<u64> {
        self.latest.as_ref()?.get(E::TYPE).copied()
    }

    /// What a prompt is made from.
    pub fn assemble(&self) -> Assemble {
        Assemble {
            agent: self.id.clone(),
            turn: self.at.turn,
            cwd: self.cwd.clone(),
            mode: self.mode,
        }
    }

    /// The agent's base grant.
    pub fn grant(&self) -> Restriction {
        let mut grant = Restriction {
            mode: Some(self.mode),
            workspace: Some(self.cwd.clone()),
            owner: Some(self.id.clone()),
            cwd: self.working_directory.clone(),
            ..Restriction::default()
        };
        for permission in self.granted.iter().chain(&self.standing) {
            grant.widen(permission);
        }
        grant
    }
}

/// Fails, and names those that it did show, unless the latest request showed this tool.
#[derive(Serialize, Deserialize)]
pub struct CheckOffered {
    /// The session.
    pub session: String,
    /// The tool.
    pub tool: String,
}

service!(CheckOffered = "session/check-offered" -> ());

/// Gives the messages that the next step would take from the inbox.
#[derive(Serialize, Deserialize)]
pub struct PeekInbox {
    /// The session.
    pub session: String,
}
service!(PeekInbox = "session/inbox" -> Inbox);

/// The front of an inbox.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inbox {
    /// All that wait for the next step.
    pub next_step: Vec<Message>,
    /// The first that waits for a turn.
    pub next_turn: Option<Message>,
}

/// Tells how a session stands, and leaves a stored one closed.
#[derive(Serialize, Deserialize)]
pub struct Peek {
    /// The session.
    pub session: String,
}
service!(Peek = "session/peek" -> Peeked);

/// What a [`Peek`] gives.
#[derive(Serialize, Deserialize)]
pub struct Peeked {
    /// Its state.
    pub state: State,
    /// All of its inbox, in the order in which it will be read.
    pub queued: Vec<(Queue, Message)>,
    /// What it and its subagents have used, by `PROVIDER/MODEL`.
    pub used: BTreeMap<String, Usage>,
}

/// Gives the latest event of a type. Messages and chunks are not kept in this way.
#[derive(Serialize, Deserialize)]
pub struct Latest {
    /// The session.
    pub session: String,
    /// The type.
    pub kind: String,
}
service!(Latest = "session/latest" -> Option<Record>);

/// A plugin provides the member named after a log event type of its own that is not ignorable.
/// It is never called.
#[derive(Serialize, Deserialize)]
pub struct EventType {}
service!(EventType = "session/event-type/" -> ());

/// The former name of [`SubagentPurpose`].
#[deprecated = "use `SubagentPurpose`"]
pub type Descriptor = SubagentPurpose;
