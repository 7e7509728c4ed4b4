//! What the host itself provides, announces and calls.

use crate::{Descriptor, RawJson, Scope, event, service};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The host calls this once, and ends with the exit code that it returns. Provide it through
/// [`Context::reattaching`](crate::Context::reattaching), or a reload cannot replace it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Main {
    /// The command line after the host's own arguments.
    pub args: Vec<String>,
    /// The folder to work in.
    pub cwd: PathBuf,
    /// The process's standard input.
    pub stdin: Descriptor,
    /// The process's standard output. What plugins merely print goes to standard error.
    pub stdout: Descriptor,
}
service!(Main = "main" -> u8);

/// A subcommand of `dsh-host ctl`. Each item is a line to print, and the result is the exit code.
#[derive(Serialize, Deserialize)]
pub struct Control {
    /// Tells a call that was reattached from a new one.
    pub id: String,
    /// The words after the subcommand.
    pub args: Vec<String>,
    /// Where the person ran it.
    pub cwd: PathBuf,
}
service!(Control = "ctl/" -> u8, yields String);

/// Lists the services that the call's scope sees, sorted by name.
#[derive(Serialize, Deserialize)]
pub struct List {
    /// Only names that start with this.
    pub prefix: String,
}
service!(List = "host/list" -> Vec<Listed>);

/// A service that [`List`] found.
#[derive(Serialize, Deserialize)]
pub struct Listed {
    /// The name, without the prefix.
    pub name: String,
    /// The row that provides it.
    pub row: String,
    /// What the provider said of it.
    pub about: RawJson,
}

/// An effect that the host made for a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EffectId(pub u64);

impl From<Scope> for EffectId {
    fn from(scope: Scope) -> Self {
        Self(scope.0)
    }
}

/// Opens a scope below the call's. Closing it cancels its calls and undoes its effects.
#[derive(Serialize, Deserialize)]
pub struct OpenScope {
    /// What `ctl status` calls it.
    pub label: String,
    /// Whether it goes to the successor with the row's state.
    #[serde(default)]
    pub kept: bool,
}
service!(OpenScope = "host/open-scope" -> Scope);

/// Starts a child row in the call's scope.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    /// Its id below the calling row.
    pub id: String,
    /// A bundled name or an absolute path, as a layer gives them. Without it, the caller's own plugin.
    pub name: Option<String>,
    /// For a row with a process of its own: `name` is a file that never changes, and is loaded from
    /// where it is, so that a sandbox can be told of it.
    #[serde(rename = "inPlace")]
    pub in_place: bool,
    /// Its config.
    pub config: Value,
    /// Runs it in a child process, started in this way.
    pub launch: Option<Launch>,
    /// The only names that it may register and call. A final `*` matches any ending.
    pub confine: Option<Vec<String>>,
    /// Whether it goes to the successor with the row's state.
    pub kept: bool,
}
service!(Mount = "host/mount" -> Mounted);

/// Starts the rows of a layer as children in the call's scope, in order. They are read once, and
/// end with the scope.
#[derive(Serialize, Deserialize)]
pub struct MountLayer {
    /// The layer's file.
    pub path: PathBuf,
    /// Whether they go to the successor with the row's state.
    #[serde(default)]
    pub kept: bool,
}
service!(MountLayer = "host/mount-layer" -> ());

/// A child row that is live.
#[derive(Serialize, Deserialize)]
pub struct Mounted {
    /// Releasing this unloads it.
    pub effect: EffectId,
    /// What each prelude reported.
    pub reports: Vec<Value>,
}

/// How to start a child process.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// A command to put before the host's own.
    pub wrapper: Vec<String>,
    /// Libraries to run in the process before it loads the row's.
    pub preludes: Vec<Prelude>,
    /// The whole environment. Without it, the host's.
    pub env: Option<BTreeMap<String, String>>,
}

/// A library that prepares a new process: see [`Context::prelude`](crate::Context::prelude).
#[derive(Clone, Serialize, Deserialize)]
pub struct Prelude {
    /// Its file, and after a `#` its name if it shares that with other plugins.
    pub library: PathBuf,
    /// What it is given.
    pub input: Value,
}

/// Declares that something untrusted can write in a folder. Until the effect is released, a layer
/// or library that changes there is held for a person to accept.
#[derive(Serialize, Deserialize)]
pub struct OpenFolder {
    /// The folder.
    pub path: PathBuf,
    /// Whether it goes to the successor with the row's state.
    #[serde(default)]
    pub kept: bool,
}
service!(OpenFolder = "host/open-folder" -> EffectId);

/// Applies and watches one more layer, after all others, for as long as the host runs. One that it
/// already has is read again.
#[derive(Serialize, Deserialize)]
pub struct AddLayer {
    /// The layer's file.
    pub path: PathBuf,
}
service!(AddLayer = "host/add-layer" -> ());

/// Undoes an effect of the calling row, or of its predecessor or successor.
#[derive(Serialize, Deserialize)]
pub struct Release {
    /// The effect. One that is already gone is no error.
    pub effect: EffectId,
}
service!(Release = "host/release" -> ());

/// Unloads the calling row, until its layer or library changes.
#[derive(Serialize, Deserialize)]
pub struct Unload {}
service!(Unload = "host/unload" -> ());

/// Brings back what a row ran before its last change, unless that change was a rollback too.
#[derive(Serialize, Deserialize)]
pub struct Rollback {
    /// The row's id.
    pub row: String,
}
service!(Rollback = "host/rollback" -> ());

/// Gives a row another plugin, as `ctl set` does, and says what has changed.
#[derive(Serialize, Deserialize)]
pub struct Set {
    /// The row's id.
    pub row: String,
    /// A bundled or installed name, or a path.
    pub name: String,
}
service!(Set = "host/set" -> String);

/// Applies changes now, held ones included, as `ctl reload` does. Only a person may ask for that.
#[derive(Serialize, Deserialize)]
pub struct Reload {}
service!(Reload = "host/reload" -> String);

/// Gives what `ctl status --json` prints.
#[derive(Serialize, Deserialize)]
pub struct Inspect {}
service!(Inspect = "host/inspect" -> Value);

/// Gives a row's config as it is written, secrets included, and its plugin's schema.
#[derive(Serialize, Deserialize)]
pub struct Configuration {
    /// The row's id.
    pub row: String,
}
service!(Configuration = "host/configuration" -> Configured);

/// What a [`Configuration`] gives.
#[derive(Serialize, Deserialize)]
pub struct Configured {
    /// The config.
    pub config: Value,
    /// The file that stands in its place.
    pub file: Option<String>,
    /// Null unless the library is loaded in the host's own process.
    pub schema: Value,
}

/// Counts the other calls under way in the call's scope and below.
#[derive(Serialize, Deserialize)]
pub struct CountCalls {
    /// Calls of this name do not count.
    pub except: String,
}
service!(CountCalls = "host/count-calls" -> usize);

/// Describes the rows that run now.
#[derive(Serialize, Deserialize)]
pub struct Describe {}
service!(Describe = "host/describe" -> Composition);

/// The rows that run, in order.
#[derive(Serialize, Deserialize, PartialEq)]
pub struct Composition {
    /// The rows.
    pub rows: Vec<Row>,
}

/// One row of a [`Composition`].
#[derive(Serialize, Deserialize, PartialEq)]
pub struct Row {
    /// Its id.
    pub id: String,
    /// Its plugin, as the layer names it.
    pub name: String,
    /// The start of its library's SHA-256.
    pub library: String,
    /// Its config as written, with variables unexpanded and secrets masked.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub config: Value,
}

/// A reload has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reloaded {
    /// How it ended.
    pub outcome: ReloadResult,
    /// What changed, or why nothing did.
    pub detail: String,
    /// How long it took.
    pub milliseconds: f64,
    /// When, in milliseconds since the epoch.
    #[serde(default)]
    pub at: u64,
}
event!(Reloaded = "host/reloaded");

impl std::fmt::Display for Reloaded {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { detail, milliseconds, .. } = self;
        match self.outcome {
            ReloadResult::Applied => write!(out, "reloaded in {milliseconds:.1} ms: {detail}"),
            ReloadResult::RolledBack => {
                write!(out, "reload rolled back, nothing changed: {detail}")
            }
            ReloadResult::Held => write!(out, "reload held: {detail}"),
        }
    }
}

/// How a reload ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReloadResult {
    /// The new rows are live.
    Applied,
    /// A file changed while the agent could write to it, and waits for a person.
    Held,
    /// The old rows go on untouched.
    #[serde(other)]
    RolledBack,
}

/// The host is about to unload every row, and waits a few seconds for the listeners first.
#[derive(Serialize, Deserialize)]
pub struct Stopping {}
event!(Stopping = "host/stopping");

/// The former name of [`ReloadResult`].
#[deprecated = "use `ReloadResult`"]
pub type Outcome = ReloadResult;
