//! The host: it composes layers into rows, loads each row's library, routes calls between them,
//! and replaces them when files change. It knows nothing of agents, models or tools.
//!
//! The modules are in layers, lowest first. Each uses only those before it.

mod os;
mod output;
mod suggest;

mod home;
mod logging;

mod bundle;

mod layers;

mod files;

mod loader;

mod link;

mod kernel;

mod supervisor;

mod control;

mod author;

mod cli;

pub use bundle::{Bundle, BundledPlugin, Embedded};
pub use cli::main;
