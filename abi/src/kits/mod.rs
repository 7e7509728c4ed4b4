//! Code that only some kinds of plugin need. A kit is compiled only with the feature of its name.

#[cfg(feature = "adapter")]
pub mod adapter;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "rpc")]
pub mod rpc;
#[cfg(feature = "sandbox")]
pub mod sandbox;
#[cfg(feature = "ui")]
pub mod ui;
