//! What can be learned: how each pattern is found, what it does, and how that is measured.

use crate::facts::{Call, Session};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const MIN_SESSIONS: usize = 3;
const MIN_SESSIONS_UNUSED: usize = 20;
/// A fix comes within this many calls of its failure.
const WINDOW: usize = 3;
const ALWAYS_KEPT: [&str; 6] = ["bash", "read", "write", "edit", "glob", "grep"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Pattern {
    /// A command fails, and then one like it works.
    Fix { fails: String, works: String },
    /// A command fails, and then works once the person has approved more for it.
    Needs { command: String, permission: String },
    /// The person has refused a permission each time.
    Refused { permission: String },
    /// Tools are sent with every request, and never called.
    Unused { tools: Vec<String> },
}

/// By session, the number of an event.
pub type Evidence = BTreeMap<String, Option<u64>>;

pub fn find(sessions: &[Session]) -> BTreeMap<Pattern, Evidence> {
    let mut found = BTreeMap::<_, Evidence>::new();
    for session in sessions {
        for (at, call) in session.calls.iter().enumerate() {
            let refused = call
                .asked
                .clone()
                .filter(|(_, agreed)| !agreed)
                .map(|(permission, _)| Pattern::Refused { permission });
            for pattern in refused.into_iter().chain(mended(call, &session.calls[at + 1..])) {
                found
                    .entry(pattern)
                    .or_default()
                    .entry(session.id.clone())
                    .or_insert(Some(call.seq));
            }
        }
    }
    found.retain(|pattern, evidence| {
        evidence.len() >= MIN_SESSIONS
            && !sessions.iter().flat_map(|it| &it.calls).any(|call| pattern.is_refuted_by(call))
    });
    found.extend(unused(sessions));
    found
}

/// After an edit, the edit may have been the fix.
fn mended(failed: &Call, later: &[Call]) -> Option<Pattern> {
    let command =
        failed.command.clone().filter(|_| failed.failed == Some(true) && failed.asked.is_none())?;
    let later = later
        .iter()
        .take(WINDOW)
        .take_while(|it| it.turn == failed.turn && !["write", "edit"].contains(&&*it.tool));
    later.filter(|it| it.failed == Some(false)).find_map(|it| {
        match (it.command.clone()?, &it.asked) {
            (same, Some((permission, true))) if same == command => {
                Some(Pattern::Needs { command: same, permission: permission.clone() })
            }
            (works, None) if works != command && is_like(&command, &works) => {
                Some(Pattern::Fix { fails: command.clone(), works })
            }
            _ => None,
        }
    })
}

/// Whether it keeps the other's arguments, or for lack of those its program, whatever their versions.
fn is_like(fails: &str, works: &str) -> bool {
    let words = |text| {
        str::split(text, |c: char| !c.is_alphabetic())
            .filter(|word| !word.is_empty())
            .collect::<BTreeSet<_>>()
    };
    let only_looks = ["ls", "cat", "which", "find", "grep", "head", "echo"]
        .contains(&works.split(' ').next().unwrap_or_default());
    let kept = fails
        .split_once(' ')
        .map(|(_, arguments)| words(arguments))
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| words(fails));
    !only_looks && !kept.is_empty() && kept.is_subset(&words(works))
}

/// Tools that only make sense together go or stay together.
fn family(tool: &str) -> &str {
    match tool {
        "send_message" | "list_agents" | "interrupt_agent" | "report" | "subagent_fork" => {
            "subagent"
        }
        _ if tool.starts_with("job_") => "bash",
        _ if tool.starts_with("terminal_") => "terminal",
        _ => tool,
    }
}

fn unused(sessions: &[Session]) -> Option<(Pattern, Evidence)> {
    let used: BTreeSet<_> = sessions
        .iter()
        .flat_map(|it| &it.calls)
        .map(|call| family(&call.tool))
        .chain(ALWAYS_KEPT)
        .collect();
    // Where the agent only talked, no tool had a chance.
    let working: Vec<_> = sessions.iter().filter(|it| !it.calls.is_empty()).collect();
    let is_idle = |tool: &&String| {
        !used.contains(family(tool))
            && working.iter().filter(|it| it.offered.contains_key(*tool)).count()
                >= MIN_SESSIONS_UNUSED
    };
    let tools: Vec<_> = working.last()?.offered.keys().filter(is_idle).cloned().collect();
    (!tools.is_empty()).then(|| {
        (Pattern::Unused { tools }, working.iter().map(|it| (it.id.clone(), None)).collect())
    })
}

impl Pattern {
    fn is_refuted_by(&self, call: &Call) -> bool {
        match self {
            Self::Fix { fails: command, .. } | Self::Needs { command, .. } => {
                call.command.as_ref() == Some(command)
                    && call.failed == Some(false)
                    && call.asked.is_none()
            }
            Self::Refused { permission } => {
                call.asked.as_ref().is_some_and(|(asked, agreed)| *agreed && asked == permission)
            }
            Self::Unused { .. } => false,
        }
    }

    pub fn instruction(&self) -> Option<String> {
        Some(match self {
            Self::Fix { fails, works } => {
                format!("Here `{fails}` fails. Run `{works}` in its place.")
            }
            Self::Needs { command, permission } => {
                format!("Here `{command}` needs `{permission}`. Ask for that on the first try.")
            }
            Self::Refused { permission } => {
                format!("Here the user refuses `{permission}`. Do not ask for it.")
            }
            Self::Unused { .. } => return None,
        })
    }

    pub fn hidden(&self) -> &[String] {
        if let Self::Unused { tools } = self { tools } else { &[] }
    }

    /// What should fall once it has landed.
    pub fn measure_name(&self) -> &'static str {
        match self {
            Self::Fix { .. } | Self::Needs { .. } => "failures of that command in a session",
            Self::Refused { .. } => "requests for that in a session",
            Self::Unused { .. } => "tokens of tool descriptions in a request",
        }
    }

    pub fn measure(&self, session: &Session) -> usize {
        let calls = session.calls.iter();
        match self {
            Self::Fix { fails: command, .. } | Self::Needs { command, .. } => calls
                .filter(|it| it.command.as_ref() == Some(command) && it.failed == Some(true))
                .count(),
            Self::Refused { permission } => calls
                .filter(|it| it.asked.as_ref().is_some_and(|(asked, _)| asked == permission))
                .count(),
            Self::Unused { .. } => session.offered.values().sum(),
        }
    }
}
