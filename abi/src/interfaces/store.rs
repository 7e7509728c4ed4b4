//! Where logs are kept. A store sees a log as lines of JSON, the first of which is its header.

use crate::message::Usage;
use crate::session::SessionHeader;
use crate::{Bytes, Descriptor, Error, Result, ResultExt, service};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Another process is writing to the session.
pub const LOCKED: &str = "SESSION_LOCKED";
/// The stored log is damaged.
pub const DAMAGED: &str = "SESSION_DAMAGED";

/// Starts a log, with this process as its writer.
#[derive(Serialize, Deserialize)]
pub struct Create {
    /// Its first line.
    pub header: SessionHeader,
}
service!(Create = "store/create" -> ());

/// Makes this process the writer of a stored log, and mends an end that a crash tore.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    /// The session.
    pub session: String,
}
service!(Claim = "store/claim" -> ());

/// Gives up a claim, after a write with `rest`.
#[derive(Serialize, Deserialize)]
pub struct Release {
    /// The session.
    pub session: String,
}

service!(Release = "store/release" -> ());

/// Adds lines to a claimed log. They have reached the operating system when this returns.
#[derive(Serialize, Deserialize)]
pub struct Write {
    /// The session.
    pub session: String,
    /// Whole lines.
    pub lines: Bytes,
    /// No more are expected for a while, so the store should seal, sync and free what it can.
    #[serde(default)]
    pub rest: bool,
    /// What [`List`] is to say of the session from now on.
    #[serde(default)]
    pub summary: Option<Summary>,
}
service!(Write = "store/write" -> ());

/// Yields a log in pieces of whole lines. It never writes.
#[derive(Serialize, Deserialize)]
pub struct Read {
    /// The session.
    pub session: String,
    /// Leave out what is damaged, in place of failing.
    #[serde(default)]
    pub salvage: bool,
    /// Only so many of the last bytes are wanted. The store may give more, and leave out the header.
    #[serde(default)]
    pub tail: Option<usize>,
}
service!(Read = "store/read" -> (), yields Bytes);

/// Replaces a damaged log, keeps the original, and says where.
#[derive(Serialize, Deserialize)]
pub struct Replace {
    /// The session.
    pub session: String,
    /// The whole new log.
    pub lines: Bytes,
}
service!(Replace = "store/replace" -> String);

/// Deletes a session, unless another process is writing to it.
#[derive(Serialize, Deserialize)]
pub struct Delete {
    /// The session.
    pub session: String,
}
service!(Delete = "store/delete" -> ());

/// Describes the stored sessions, the most recently written first, without reading their logs.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct List {
    /// Only those of this workspace.
    pub cwd: Option<PathBuf>,
    /// Only those whose id starts with this.
    pub prefix: String,
}
service!(List = "store/list" -> Vec<Summary>);

/// A session at a glance, as of its last turn's start or end.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    /// Its id.
    pub id: String,
    /// The start of its first task.
    pub title: String,
    /// Its workspace.
    pub cwd: PathBuf,
    /// When it was last written, in milliseconds since the epoch.
    pub updated_at: u64,
    /// For a subagent: the session that delegated to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// How many turns it has.
    pub turns: u32,
    /// What it has used itself, by `PROVIDER/MODEL`.
    pub usage: BTreeMap<String, Usage>,
    /// What its subagents have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub delegated: BTreeMap<String, Usage>,
}

impl Summary {
    /// What it and its subagents have used.
    pub fn used(&self) -> BTreeMap<String, Usage> {
        let mut all = self.usage.clone();
        crate::budget::add_to(&mut all, &self.delegated);
        all
    }

    /// Whether nothing has been said in it.
    pub fn is_blank(&self) -> bool {
        self.turns == 0 && self.title.is_empty()
    }

    /// That of a log with no events.
    pub fn of(header: &SessionHeader) -> Self {
        Self {
            id: header.id.clone(),
            cwd: header.cwd.clone(),
            updated_at: header.created_at,
            parent: header.parent_session.clone().filter(|_| header.delegation_depth > 0),
            ..Self::default()
        }
    }
}

/// Whether this can be a session's id, which is also a file's name.
pub fn is_id(id: &str) -> bool {
    (1..=128).contains(&id.len())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// For a store: locks `path` for as long as the descriptor lives, or says who holds the session.
pub fn lock(path: &Path, session: &str) -> Result<Descriptor> {
    let file = File::options().create(true).truncate(false).write(true).mode(0o600).open(path)?;
    match file.try_lock() {
        Ok(()) => file.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0)?,
        Err(TryLockError::Error(error)) => {
            return Err(error).context(|| format!("cannot lock {}", path.display()));
        }
        Err(TryLockError::WouldBlock) => crate::bail!(LOCKED =>
            "session {session} is in use by process {}; let it finish, or go on in a copy: dsh-host session fork {session}",
            std::fs::read_to_string(path).unwrap_or_default().trim()
        ),
    }
    Ok(file.into())
}

/// The error for a log that cannot be read to its end.
pub fn damaged(how: impl std::fmt::Display) -> Error {
    Error::new(
        DAMAGED,
        format_args!(
            "the log is damaged ({how}); `dsh-host session repair` saves the rest, and keeps the original"
        ),
    )
}
