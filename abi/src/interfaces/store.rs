//! Where logs are kept. A store sees a log as lines of JSON, the first of which is its header.

use crate::session::SessionHeader;
use crate::{Bytes, service};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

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
}
service!(Write = "store/write" -> ());

/// Yields a log in pieces of whole lines. It never writes.
#[derive(Serialize, Deserialize)]
pub struct Read {
    /// The session.
    pub session: String,
}
service!(Read = "store/read" -> (), yields Bytes);

/// Gives the ids of stored sessions, the most recently written first.
#[derive(Serialize, Deserialize)]
pub struct List {
    /// Only those of this workspace.
    pub cwd: Option<PathBuf>,
}
service!(List = "store/list" -> Vec<String>);
