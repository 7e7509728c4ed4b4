//! Files and processes. Every call must carry a grant that names a workspace, from which relative
//! paths start.

mod grant;

pub use grant::{Grant, Permission, Restriction, SandboxMode};

use crate::{Bytes, service};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

/// The file or folder does not exist.
pub const NOT_FOUND: &str = "FS_NOT_FOUND";
/// The file has changed since it was read.
pub const STALE: &str = "FS_STALE_VERSION";
/// The sandbox refused.
pub const DENIED: &str = "SANDBOX_DENIED";
/// The sandbox could not start, so nothing ran.
pub const UNAVAILABLE: &str = "SANDBOX_UNAVAILABLE";

/// Runs a program with no terminal, until it exits.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Where. The default is the workspace.
    pub cwd: Option<PathBuf>,
    /// After this long its process group is told to stop, and soon after killed.
    pub timeout_ms: Option<u64>,
    /// A stream that has more bytes than this is also saved to a file, up to 64 MiB.
    pub spill_over: Option<usize>,
    /// Its standard input. The default is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Bytes>,
}
service!(Exec = "world/exec" -> Exit, yields Printed);

/// Something that a program printed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Printed {
    /// On standard output.
    Stdout(Bytes),
    /// On standard error.
    Stderr(Bytes),
}

/// How a program ended. The three facts are independent.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exit {
    /// Its exit code.
    pub code: Option<i32>,
    /// The signal that killed it.
    pub signal: Option<String>,
    /// Whether its time ran out.
    pub timed_out: bool,
    /// What the sandbox refused or took back, and what to ask for.
    pub denial: Option<String>,
    /// The files that standard output and error were saved to.
    pub spills: [Option<PathBuf>; 2],
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.signal {
            Some(signal) => write!(out, "killed by signal: {signal}"),
            None => write!(out, "exit code: {}", self.code.unwrap_or_default()),
        }
    }
}

/// Gives those of these programs that are installed.
#[derive(Serialize, Deserialize)]
pub struct Which {
    /// Names to look for in `PATH`, or absolute paths.
    pub programs: Vec<String>,
}

service!(Which = "world/which" -> BTreeSet<String>);

/// Gives how many folders the workspace lies below the root of its git repository, or 0 if it has none.
#[derive(Serialize, Deserialize)]
pub struct RepositoryDepth {}

service!(RepositoryDepth = "world/repository-depth" -> usize);

/// Gives the names in a folder, up to 10,000.
#[derive(Serialize, Deserialize)]
pub struct ReadFolder {
    /// The folder.
    pub path: PathBuf,
}

service!(ReadFolder = "world/read-folder" -> BTreeSet<String>);

/// Makes a port of the sandbox reachable on this machine's loopback, for as long as its server
/// runs. Gives the port there.
#[derive(Serialize, Deserialize)]
pub struct Publish {
    /// The port that a command listens on.
    pub port: u16,
}
service!(Publish = "world/publish" -> u16);

/// Saves bytes in the private temporary folder, and gives the file.
#[derive(Serialize, Deserialize)]
pub struct Spill {
    /// The bytes.
    pub content: Bytes,
}
service!(Spill = "world/spill" -> PathBuf);

/// Gives what the call's grant means on this machine, for a row that is to run under it too. A world
/// that is elsewhere does not provide this.
#[derive(Serialize, Deserialize)]
pub struct Confinement {}
service!(Confinement = "world/confinement" -> Limits);

/// What a [`Confinement`] gives.
#[derive(Serialize, Deserialize)]
pub struct Limits {
    /// None for full access.
    pub policy: Option<crate::sandbox::Policy>,
    /// The variables that commands get.
    pub env: std::collections::BTreeMap<String, String>,
}

/// Gives the secret values in the workspace's `.env` files, each with what to show in its place.
#[derive(Serialize, Deserialize)]
pub struct Masks {}
service!(Masks = "world/masks" -> Vec<crate::secrets::Mask>);

/// Files and folders of the person's that a row's config names for the sandbox to use. The
/// registration has their paths. See [`Context::declare_readable`].
#[derive(Serialize, Deserialize)]
pub struct Readable {}
service!(Readable = "world/readable/" -> ());

/// Gives the names of the variables that commands do not get, because they look secret.
#[derive(Serialize, Deserialize)]
pub struct Withheld {}
service!(Withheld = "world/withheld" -> BTreeSet<String>);

/// Tries each sandbox under the call's grant.
#[derive(Serialize, Deserialize)]
pub struct Diagnose {}
service!(Diagnose = "world/diagnose" -> Vec<Trial>);

/// How one sandbox does on this machine.
#[derive(Serialize, Deserialize)]
pub struct Trial {
    /// Its name.
    pub sandbox: String,
    /// Why it cannot start.
    pub failure: Option<String>,
    /// What it does not enforce.
    pub gaps: Vec<crate::sandbox::Gap>,
    /// Whether it is the one that is used.
    pub chosen: bool,
}

/// Tells where a path really leads, and what is there.
#[derive(Serialize, Deserialize)]
pub struct Stat {
    /// The path, which need not exist.
    pub path: PathBuf,
}
service!(Stat = "world/stat" -> Located);

/// Where a path leads.
#[derive(Serialize, Deserialize)]
pub struct Located {
    /// The absolute path, with no links in it.
    pub path: PathBuf,
    /// The version of the regular file there, if there is one.
    pub version: Option<String>,
}

/// Yields a regular file's bytes, and gives its version.
#[derive(Serialize, Deserialize)]
pub struct Read {
    /// The file.
    pub path: PathBuf,
}
service!(Read = "world/read" -> String, yields Bytes);

/// Replaces or creates a file, and the folders above it. Gives its new version.
#[derive(Serialize, Deserialize)]
pub struct Write {
    /// The file.
    pub path: PathBuf,
    /// All of its bytes.
    pub content: Bytes,
    /// Fail unless the file still has this version. An empty one means that it must not exist.
    #[serde(default)]
    pub expect: Option<String>,
}
service!(Write = "world/write" -> String);

/// Finds files by name, the most recently changed first.
#[derive(Serialize, Deserialize)]
pub struct Glob {
    /// A pattern. One without a `/` matches names at any depth.
    pub pattern: String,
    /// The folder to search.
    pub path: PathBuf,
    /// The most paths to give.
    pub limit: usize,
    /// Leave out what git ignores.
    #[serde(default, rename = "obeyGit")]
    pub obey_git: bool,
}
service!(Glob = "world/glob" -> Found<String>);

/// Finds lines by a regular expression, in files that are neither binary nor ignored by git.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grep {
    /// The expression, in ripgrep's syntax.
    pub pattern: String,
    /// The file or folder to search.
    pub path: PathBuf,
    /// Only files that match this pattern.
    pub include: Option<String>,
    /// The most lines to give.
    pub limit: usize,
    /// Longer lines are cut.
    pub line_bytes: usize,
}
service!(Grep = "world/grep" -> Found<Match>);

/// What a search found.
#[derive(Serialize, Deserialize)]
pub struct Found<T> {
    /// The results, up to the limit.
    pub results: Vec<T>,
    /// Whether there were more.
    pub more: bool,
    /// How many files or folders could not be read.
    #[serde(default)]
    pub unreadable: usize,
}

/// A line that [`Grep`] found.
#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Match {
    /// Its file.
    pub path: String,
    /// Its number, from 1.
    pub line: u64,
    /// The line, or the part of it around the match.
    pub text: String,
    /// Whether it was cut.
    pub cut: bool,
}
