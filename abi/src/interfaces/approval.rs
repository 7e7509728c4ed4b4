//! Asking the person. A question that nobody answers is refused.

use crate::session::Log;
use crate::{Result, event, service};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The person did not agree, or was not there.
pub const REFUSED: &str = "APPROVAL_REFUSED";

/// Succeeds only if the person agrees, now or in advance. Both question and answer are logged.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    /// The agent.
    pub agent: String,
    /// The call.
    pub call_id: String,
    /// Its tool.
    pub tool_name: String,
    /// What is asked for, as `--allow` takes it, such as `tool:deploy`. Commas part several.
    pub permission: String,
    /// Exactly what would be done.
    pub action: String,
    /// Why, in the model's words.
    #[serde(default)]
    pub reason: Option<String>,
}
service!(Question = "approval/require" -> ());

/// The single permissions in a list of them.
pub fn parts(permissions: &str) -> impl Iterator<Item = &str> {
    permissions.split(',').map(str::trim).filter(|permission| !permission.is_empty())
}

/// A question is put. An interface that can reach the person listens to it, and answers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Asked {
    /// The id that the decision will carry.
    pub id: String,
    /// The question.
    #[serde(flatten)]
    pub question: Question,
}
event!(Asked = "approval/ask" -> Option<Answer>);

/// What the person said.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    /// Their decision.
    pub outcome: Decision,
    /// What the model should know about a refusal.
    #[serde(default)]
    pub reason: Option<String>,
}

/// How a question ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    /// Yes, for this call.
    AllowedOnce,
    /// Yes, for the rest of the session.
    AllowedForSession,
    /// Yes, in this workspace from now on.
    AllowedForWorkspace,
    /// Nobody answered.
    Unavailable,
    /// No.
    #[serde(other)]
    Rejected,
}

/// A question has been decided.
#[derive(Serialize, Deserialize)]
pub struct Decided {
    /// The question's id.
    pub id: String,
    /// What was asked for.
    pub permission: String,
    /// The decision.
    pub outcome: Decision,
    /// The person's reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// All that the person has approved for the session, from here on.
#[derive(Default, Serialize, Deserialize)]
pub struct Granted {
    /// The permissions.
    pub permissions: BTreeSet<String>,
}

impl Granted {
    /// Logs that the person has approved these too.
    pub async fn extend(log: &Log, permissions: impl IntoIterator<Item = String>) -> Result<()> {
        let mut granted = log.latest::<Self>().await?.unwrap_or_default();
        granted.permissions.extend(
            permissions.into_iter().flat_map(|it| parts(&it).map(String::from).collect::<Vec<_>>()),
        );
        log.append(&granted).await
    }
}

/// The lasting permissions that apply to every call of the session from here on, without being
/// asked for.
#[derive(Default, Serialize, Deserialize)]
pub struct Standing {
    /// The permissions.
    pub permissions: BTreeSet<String>,
}

impl crate::log::LogEvent for Standing {
    const TYPE: &'static str = "approval/standing";
}

/// The person has taken a permission away from an agent. What still runs with it must end.
#[derive(Serialize, Deserialize)]
pub struct Revoked {
    /// The agent.
    pub agent: String,
    /// The permission.
    pub permission: String,
}
event!(Revoked = "approval/revoked");

/// The former name of [`Decision`].
#[deprecated = "use `Decision`"]
pub type Outcome = Decision;
