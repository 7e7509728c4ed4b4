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
//!
//! The crate has four parts:
//!
//! - The runtime turns the host's frames into async functions: [`Context`], [`Service`], [`Event`].
//! - The interfaces are the messages that plugins exchange, such as those in [`tools`] and [`agents`].
//! - Shortcuts are methods of [`Context`] for the usual uses of those, such as [`Context::tool`].
//! - Kits serve one kind of plugin, and each needs its feature: `adapter` for model adapters, `ui`
//!   for interfaces, `rpc` for JSON-RPC, `sandbox` for sandboxes and worlds, and `files`.

#![warn(missing_docs)]
#![deny(unsafe_code)]
#![deny(clippy::undocumented_unsafe_blocks)]

mod interfaces;
mod kits;
mod runtime;
mod shortcuts;
pub mod testing;
mod text;

pub use interfaces::secrets::Secret;
pub use interfaces::*;
pub use runtime::error::{Error, Result, ResultExt, code};
pub use runtime::wire::{Bytes, Descriptor, pack, unpack};
pub use runtime::{
    Call, Context, Effect, Event, Handover, Memo, Next, Notify, OtherVersion, Pending, Pin,
    Received, Scope, Service, StateHold, Stateful, Unread,
};
#[doc(hidden)]
pub use runtime::{gate, wire};
pub use shortcuts::{Sandboxed, SandboxedRow};
pub use text::{in_home, plain};

#[cfg(feature = "adapter")]
pub use kits::adapter;
#[cfg(feature = "files")]
pub use kits::files::save_privately;
#[cfg(feature = "rpc")]
pub use kits::rpc;
#[cfg(feature = "sandbox")]
pub use kits::sandbox::listeners;
#[cfg(feature = "ui")]
pub use kits::ui::{entry, options, transcript};

/// The former name of [`SandboxedRow`].
#[deprecated = "use `SandboxedRow`"]
pub type Enclosure = SandboxedRow;
