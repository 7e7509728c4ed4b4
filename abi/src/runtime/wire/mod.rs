//! Owned forms of the raw ABI's types, which the host and the SDK share.

mod bytes;
mod frame;
mod message;

pub use bytes::{Bytes, lossy_text};
pub use dsh_abi_raw as raw;
pub use frame::Frame;
pub use message::{Descriptor, Message, pack, unpack};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::PathBuf;

/// The message of a start frame.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Start {
    pub row: String,
    pub config: Value,
    pub home: PathBuf,
    /// The host's private copy of the plugin's library.
    pub library: PathBuf,
    /// The most verbose level that the host shows, from 1 to 5.
    pub log_level: u64,
    /// Set when the library is started as a prelude of a child process.
    pub prelude: Option<Value>,
}
