//! `dsh-host ctl`, and the socket in the running host that answers it.

mod client;
mod server;

pub use client::{ask, swap_everywhere};
pub use server::serve;

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Commands of the bundled plugins:
  send TASK                        Queue a task for the host's agent
  tail [--json]                    Follow what its agents do
  cancel                           Stop its turn
  model [PROVIDER/MODEL] [EFFORT]  Show or switch its model
  compact                          Summarise the history before the next request
  call TOOL [KEY=VALUE|JSON]       Call a tool, with no model
  approve [--session|--workspace]  Allow the oldest call that waits
  refuse [REASON]                  Refuse it
  grants [revoke PERMISSION]       List what is approved, or take one back
  answer ANSWER...                 Answer the oldest questions

Examples:
  dsh-host ctl set loop loop-plan
  dsh-host ctl call bash command='make test'")]
pub struct Ctl {
    /// Which host, if several are running
    #[arg(long, global = true)]
    pid: Option<u32>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand, Serialize, Deserialize)]
enum Command {
    /// Show each row with its state and effects, and the last reloads
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Apply changes to layers and libraries now, held ones included
    Reload,
    /// Give a row another plugin, until a layer changes that row or the host ends
    Set {
        row: String,
        /// A bundled name or a path
        name: String,
    },
    /// Bring back what a row ran before its last change
    Rollback { row: String },
    #[command(skip)]
    Swap { library: PathBuf },
    #[command(external_subcommand)]
    Other(Vec<String>),
}

/// The one line that a client sends.
#[derive(Serialize, Deserialize)]
struct Request {
    command: Command,
    cwd: PathBuf,
}

/// Each line that it gets back.
#[derive(Serialize, Deserialize)]
enum Response {
    Line(String),
    Exit { code: u8, complaint: Option<String> },
}
