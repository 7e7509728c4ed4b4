//! The host: it composes layers into rows, loads each row's library, routes calls between them,
//! and replaces them when files change. It knows nothing of agents, models or tools.

mod author;
mod cli;
mod completion;
mod control;
mod home;
mod kernel;
mod layers;
mod link;
mod loader;
mod logging;
mod os;
mod run;
mod suggest;
mod supervisor;

pub use cli::main;
pub use loader::{Bundle, Embedded};

/// One thread runs the kernel and every row, so a call between rows never waits for a hop.
fn runtime() -> std::io::Result<tokio::runtime::LocalRuntime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default())
}
