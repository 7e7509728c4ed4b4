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
            let later = &session.calls[at + 1..];
            for pattern in [refused(call), fixed(call, later)].into_iter().flatten() {
                let evidence = found.entry(pattern).or_default();
                evidence.entry(session.id.clone()).or_insert(Some(call.seq));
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

fn refused(call: &Call) -> Option<Pattern> {
    let asked = call.asked.as_ref()?;
    if asked.agreed {
        return None;
    }
    Some(Pattern::Refused { permission: asked.permission.clone() })
}

/// How a failed command was made to work by one of the next calls.
fn fixed(failed: &Call, later: &[Call]) -> Option<Pattern> {
    if failed.failed != Some(true) || failed.asked.is_some() {
        return None;
    }
    let fails = failed.command.as_ref()?;
    for call in later.iter().take(WINDOW) {
        // After an edit, the edit may have been the fix.
        if call.turn != failed.turn || ["write", "edit"].contains(&&*call.tool) {
            break;
        }
        if call.failed != Some(false) {
            continue;
        }
        let Some(works) = &call.command else { continue };
        match &call.asked {
            Some(asked) if asked.agreed && works == fails => {
                let permission = asked.permission.clone();
                return Some(Pattern::Needs { command: works.clone(), permission });
            }
            None if works != fails && is_like(fails, works) => {
                return Some(Pattern::Fix { fails: fails.clone(), works: works.clone() });
            }
            _ => {}
        }
    }
    None
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect()
}

/// Whether it keeps the other's arguments, or for lack of those its program, whatever their versions.
fn is_like(fails: &str, works: &str) -> bool {
    let program = works.split(' ').next().unwrap_or_default();
    if ["ls", "cat", "which", "find", "grep", "head", "echo"].contains(&program) {
        return false;
    }
    let (_, arguments) = fails.split_once(' ').unwrap_or_default();
    let mut kept = words(arguments);
    if kept.is_empty() {
        kept = words(fails);
    }
    !kept.is_empty() && kept.is_subset(&words(works))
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
    let calls = sessions.iter().flat_map(|it| &it.calls);
    let used: BTreeSet<_> = calls.map(|call| family(&call.tool)).chain(ALWAYS_KEPT).collect();
    // Where the agent only talked, no tool had a chance.
    let working: Vec<_> = sessions.iter().filter(|it| !it.calls.is_empty()).collect();
    let is_idle = |tool: &&String| {
        !used.contains(family(tool))
            && working.iter().filter(|it| it.offered.contains_key(*tool)).count()
                >= MIN_SESSIONS_UNUSED
    };
    let tools: Vec<_> = working.last()?.offered.keys().filter(is_idle).cloned().collect();
    if tools.is_empty() {
        return None;
    }
    let evidence = working.iter().map(|it| (it.id.clone(), None)).collect();
    Some((Pattern::Unused { tools }, evidence))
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
                call.asked.as_ref().is_some_and(|it| it.agreed && it.permission == *permission)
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
                .filter(|it| it.asked.as_ref().is_some_and(|asked| asked.permission == *permission))
                .count(),
            Self::Unused { .. } => session.offered.values().sum(),
        }
    }
}
