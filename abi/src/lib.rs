//! Write plugins for `dsh-host`.
//!
//! A plugin is a `cdylib` with one function, which registers what the plugin offers:
//!
//! ```
//! use dsh_abi::{Context, Result};
//! use schemars::JsonSchema;
//! use serde::Deserialize;
//!
//! #[derive(Deserialize, JsonSchema)]
//! struct Greet {
//!     /// Who to greet.
//!     name: String,
//! }
//!
//! async fn apply(ctx: Context, _config: ()) -> Result<()> {
//!     ctx.tool("greet", "Greet someone by name.", async |args: Greet, _call| {
//!         Ok(format!("Hello, {}!", args.name))
//!     })
//! }
//!
//! dsh_abi::plugin!(apply);
//! ```
//!
//! All of a plugin's async code runs on the host's one thread, so nothing needs to be `Send`, and
//! nothing may block: see [`Context::blocking`]. A cancelled call's future is dropped.

#![warn(missing_docs)]
#![deny(unsafe_code)]
#![deny(clippy::undocumented_unsafe_blocks)]

pub mod adapter;
mod error;
mod files;
mod interfaces;
#[cfg(feature = "listeners")]
pub mod listeners;
mod open_enum;
pub mod options;
pub mod rpc;
mod sdk;
pub mod testing;
#[doc(hidden)]
pub mod wire;

pub use error::{Error, Result, ResultExt, code};
pub use files::{in_home, save_privately};
pub use interfaces::secrets::Secret;
pub use interfaces::*;
#[doc(hidden)]
pub use sdk::gate;
pub use sdk::{
    Call, Context, Effect, Enclosure, Event, Handover, Memo, Next, Notify, Pending, Pin, Received,
    Sandboxed, Scope, Service, StateHold, Stateful, Unread,
};
pub use wire::{Bytes, Descriptor, pack, unpack};
