//! What a person types after a `/`, in any interface, and what a status line shows.

use crate::models::CallConfig;
use crate::questions::Todo;
use crate::service;
use crate::world::SandboxMode;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Runs a command. The member is its name, and its registration has an [`About`].
#[derive(Serialize, Deserialize)]
pub struct Command {
    /// The agent that it was typed for.
    pub agent: String,
    /// The words after its name.
    pub words: Vec<String>,
}

service!(Command = "command/" -> Reply);

/// How a command describes itself.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    /// What it does.
    pub description: String,
    /// What may follow its name.
    pub hint: String,
    /// It leads to another session, which not every interface can follow.
    pub switches: bool,
}

/// What comes of a command.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// What the person is told.
    pub text: String,
    /// What they can do next: each a label, and a whole command.
    pub choices: Vec<(String, String)>,
    /// The interface should go on in this session. An empty id stands for a new one.
    pub session: Option<String>,
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

/// The person has made a copy of a session. A listener may have something to offer in it.
#[derive(Serialize, Deserialize)]
pub struct Copied {
    /// The copy, which is not open yet.
    pub session: String,
}
crate::event!(Copied = "ui/copied" -> Option<Reply>);

/// The name and the rest of a line that is a command. A path is not one.
pub fn split(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_end().strip_prefix('/')?;
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    (!name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)))
        .then_some((name, rest))
}

/// Gives what a status line shows of an agent.
#[derive(Serialize, Deserialize)]
pub struct Glance {
    /// The agent.
    pub agent: String,
}

service!(Glance = "ui/glance" -> Overview);

/// An agent at a glance.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overview {
    /// Its workspace.
    pub cwd: PathBuf,
    /// Its model.
    pub model: CallConfig,
    /// The key that the model needs, if that is not set.
    pub missing_key: Option<String>,
    /// The plugin that is its loop.
    pub loop_name: String,
    /// Its sandbox mode.
    pub mode: SandboxMode,
    /// About how many tokens its next request has.
    pub context_tokens: u64,
    /// How many the model takes, if that is known.
    pub context_window: Option<u64>,
    /// What the session and its subagents have cost, in dollars, if all prices are known.
    pub cost: Option<f64>,
    /// Some provider gave no counts, so that cost is an estimate.
    pub estimated: bool,
    /// Its list of things to do.
    pub todos: Vec<Todo>,
}
