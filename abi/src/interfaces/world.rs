//! Files and processes. Every call must carry a grant that names a workspace, from which relative
//! paths start.

use super::is_default;
use crate::{Bytes, Context, Error, Result, service};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// The file or folder does not exist.
pub const NOT_FOUND: &str = "FS_NOT_FOUND";
/// The file has changed since it was read.
pub const STALE: &str = "FS_STALE_VERSION";
/// The sandbox refused.
pub const DENIED: &str = "SANDBOX_DENIED";
/// The sandbox could not start, so nothing ran.
pub const UNAVAILABLE: &str = "SANDBOX_UNAVAILABLE";

/// How much an agent may do, from least to most.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    /// Writes only in a private temporary folder.
    ReadOnly,
    /// Also writes in the workspace.
    #[default]
    WorkspaceWrite,
    /// No sandbox.
    DangerFullAccess,
}

impl SandboxMode {
    /// Each of them, from least to most.
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::WorkspaceWrite, Self::DangerFullAccess];

    /// What it allows, for a person who chooses.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::ReadOnly => "Reads files, and changes none",
            Self::WorkspaceWrite => "Also writes in the workspace; asks for anything else",
            Self::DangerFullAccess => "No sandbox: it can do all that you can",
        }
    }
}

impl fmt::Display for SandboxMode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl FromStr for SandboxMode {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

/// One entry of a grant. A call may do only what every entry allows, so a world refuses a grant
/// with an entry that it does not understand.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Restriction {
    /// At most this mode, and the two additions below.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<SandboxMode>,
    /// Beyond the mode: the network.
    #[serde(skip_serializing_if = "is_default")]
    pub network: bool,
    /// Beyond the mode: writing in these paths.
    #[serde(skip_serializing_if = "is_default")]
    pub writable: BTreeSet<PathBuf>,
    /// At most this workspace.
    #[serde(skip_serializing_if = "is_default")]
    pub workspace: Option<PathBuf>,
    /// The agent that owns the processes. The last entry that names one counts.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// Where relative paths start. It allows nothing, and the last entry that names one counts.
    #[serde(skip_serializing_if = "is_default")]
    pub cwd: Option<PathBuf>,
}

impl Restriction {
    /// Widens an agent's base grant by a permission that the person has approved: `network`,
    /// `path:PATH` or a mode. Gives whether that changed anything, or nothing for any other word.
    pub fn widen(&mut self, permission: &str) -> Option<bool> {
        let unconfined = self.mode == Some(SandboxMode::DangerFullAccess);
        let changed = match permission.strip_prefix("path:") {
            Some(path) => self.writable.insert(
                self.workspace.clone().unwrap_or_default().join(path).components().collect(),
            ),
            None if permission == "network" => !std::mem::replace(&mut self.network, true),
            None => {
                let wider = self.mode.max(Some(permission.parse().ok()?));
                std::mem::replace(&mut self.mode, wider) != wider
            }
        };
        Some(changed && !unconfined)
    }
}

/// What all the restrictions of a call leave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    /// The narrowest mode.
    pub mode: SandboxMode,
    /// Whether every entry allows the network.
    pub network: bool,
    /// The further paths that every entry allows.
    pub writable: BTreeSet<PathBuf>,
    /// The innermost workspace.
    pub workspace: PathBuf,
    /// The agent that owns the processes, if any does.
    pub owner: String,
    /// Where relative paths start, itself from the workspace.
    #[serde(skip_serializing_if = "is_default")]
    pub cwd: PathBuf,
}

impl Grant {
    /// Resolves the grant of the call that `ctx` serves.
    pub fn of(ctx: &Context) -> Result<Self> {
        let restrictions = ctx.grant::<Restriction>()?;
        let refuse = |why: &str| Error::new(DENIED, why);
        let folders = || restrictions.iter().filter_map(|entry| entry.workspace.as_ref());
        let workspace = folders()
            .max_by_key(|folder| folder.components().count())
            .ok_or_else(|| refuse("the call has no grant; reach the world from a tool's call"))?;
        if !folders().all(|folder| workspace.starts_with(folder)) {
            return Err(refuse("the call's grant names workspaces that do not overlap"));
        }
        let mode = restrictions.iter().filter_map(|entry| entry.mode).min().unwrap_or_default();
        let confining = || {
            restrictions
                .iter()
                .filter(|it| it.mode.is_some_and(|mode| mode != SandboxMode::DangerFullAccess))
        };
        let network = confining().map(|entry| entry.network).min().unwrap_or_default();
        let writable = confining()
            .map(|entry| entry.writable.clone())
            .reduce(|a, b| &a & &b)
            .unwrap_or_default();
        let owner = restrictions.iter().rev().find_map(|it| it.owner.clone()).unwrap_or_default();
        let cwd = restrictions.iter().rev().find_map(|it| it.cwd.clone()).unwrap_or_default();
        Ok(Self { mode, network, writable, workspace: workspace.clone(), owner, cwd })
    }

    /// The one restriction that leaves just this.
    pub fn restriction(self) -> Restriction {
        let Self { mode, network, writable, workspace, owner, cwd } = self;
        Restriction {
            mode: Some(mode),
            network,
            writable,
            workspace: Some(workspace),
            owner: Some(owner),
            cwd: Some(cwd).filter(|cwd| !is_default(cwd)),
        }
    }

    /// Whether this allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let additions = self.network >= other.network && self.writable.is_superset(&other.writable);
        self.mode == SandboxMode::DangerFullAccess || (self.mode >= other.mode && additions)
    }
}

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
    /// What the sandbox allows, if the output looks as if it refused something.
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

impl Context {
    /// The same context, with relative paths that start from the workspace wherever the agent works.
    pub fn at_workspace(&self) -> Result<Self> {
        self.restricted(&Restriction { cwd: Some(PathBuf::new()), ..Restriction::default() })
    }

    /// The workspace and each folder above it in its repository, from the workspace: an empty path, `../`
    /// and so on.
    pub async fn up_to_repository(&self) -> Vec<PathBuf> {
        let depth = self.call(&RepositoryDepth {}).await.unwrap_or_default();
        (0..=depth).map(|up| "../".repeat(up).into()).collect()
    }

    /// Reads a whole file, and gives its bytes and its version. Fails if it has over `limit` bytes.
    pub async fn read_file(
        &self,
        path: impl Into<PathBuf>,
        limit: usize,
    ) -> Result<(Vec<u8>, String)> {
        let request = Read { path: path.into() };
        let (mut read, mut bytes) = (self.call(&request), Vec::new());
        while let Some(more) = read.item().await? {
            bytes.extend_from_slice(&more);
            if bytes.len() > limit {
                crate::bail!("{} is over the limit of {limit} bytes", request.path.display());
            }
        }
        Ok((bytes, read.await?))
    }
}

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
