//! The files and processes of this machine.
//!
//! The row itself is only a front. For each grant it mounts its own library again, in a confined
//! process, and passes calls on to that worker. So a command costs a plain spawn, and the file
//! tools are held by the same kernel rules as the shell.

mod front;
mod git;
mod network;
mod paths;
mod policy;
mod pool;
mod processes;
mod prompt;
mod protocol;
mod refusal;
mod settings;
mod stamps;
mod survey;
mod worker;

use dsh_abi::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// Further folders that the agent can write in, unless it is read-only. `~/` is the user's home.
    writable: Vec<PathBuf>,
    /// Further files and folders that the agent cannot read.
    hidden: Vec<PathBuf>,
    /// Files and folders that it can read although they are hidden, or lie in your home or in `/tmp`.
    readable: Vec<PathBuf>,
    /// Variables that commands get although their names look secret.
    pass_env: Vec<String>,
    /// Makes this instance the worker for that workspace.
    #[schemars(skip)]
    worker_for: Option<PathBuf>,
}

async fn apply(ctx: Context, mut config: Config) -> Result<()> {
    match config.worker_for.take() {
        Some(workspace) => worker::start(&ctx, &workspace),
        None => front::start(&ctx, config),
    }
}

dsh_abi::plugin!(apply, shared);
