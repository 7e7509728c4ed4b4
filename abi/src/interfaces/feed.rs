//! All that an interface may be told, in order, and how it answers what the person is asked.

use crate::approval::{Answer, Question};
use crate::host::Reloaded;
use crate::log::Record;
use crate::message::Block;
use crate::{event, questions, service};
use serde::{Deserialize, Serialize};

macro_rules! updates {
    ($($(#[$about:meta])* $name:ident = $method:literal { $($field:ident: $kind:ty),* },)*) => {
        /// The one list of what clients may receive. As JSON, each is a notification of JSON-RPC.
        #[derive(Clone, Serialize, Deserialize)]
        #[serde(rename_all_fields = "camelCase")]
        #[expect(missing_docs, reason = "each variant explains its fields")]
        pub enum Update {
            $($(#[$about])* #[serde(rename = $method)] $name { $($field: $kind),* },)*
        }

        impl Update {
            /// The name of each kind, by which clients subscribe.
            pub const METHODS: &[&str] = &[$($method),*];

            /// The name of its kind.
            pub fn method(&self) -> &'static str {
                match self { $(Self::$name { .. } => $method,)* }
            }

            /// Its fields, as a JSON object.
            pub fn params(&self) -> crate::Result<crate::RawJson> {
                match self {
                    $(Self::$name { $($field),* } => {
                        #[derive(Serialize)]
                        #[serde(rename_all = "camelCase")]
                        struct Params<'a> { $($field: &'a $kind),* }
                        Ok(serde_json::value::to_raw_value(&Params { $($field),* })?)
                    })*
                }
            }
        }
    };
}

updates! {
    /// An event was appended to a session's log.
    Event = "session.event" { session_id: String, event: Record },
    /// An agent has started or stopped working. `error` is what kept it from logging its turn's end.
    Status = "session.status" { session_id: String, status: Activity, error: Option<String> },
    /// A child has been opened. None of its events come before this.
    SubagentStarted = "subagent.started" { parent_session_id: String, child_session_id: String },
    /// A child has been closed. `status` is `ok` or `error`.
    SubagentFinished = "subagent.finished" {
        provider: String,
        agent_id: String,
        parent_session_id: String,
        child_session_id: String,
        status: String,
        stop_reason: String,
        last_assistant_message: Vec<Block>
    },
    /// The end of what a running call has printed so far.
    Output = "tool.output" { session_id: String, call_id: String, tail: String },
    /// The person must approve a call. After a reload this may come again, with the same id.
    Approval = "approval.requested" { session_id: String, id: String, request: Question },
    /// The agent asks the person. The same goes for this.
    Questions = "questions.requested" { session_id: String, id: String, questions: Vec<questions::Question> },
    /// One of those two needs no answer any more.
    Settled = "request.settled" { session_id: String, id: String },
    /// A reload has ended.
    Reloaded = "host.reloaded" { reload: Reloaded },
}

event!(Update = "feed/update");

impl Update {
    /// Whether a client that has fallen behind can do without it, since a later one repeats it.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Event { event, .. } => {
                event.kind == <crate::log::AssistantChunk as crate::log::LogEvent>::TYPE
            }
            other => matches!(other, Self::Output { .. }),
        }
    }
}

/// Whether an agent works.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    /// It does.
    Running,
    /// It waits for input.
    Idle,
}

/// An interface that would show the person such a request now answers this with `true`. If none
/// does, the request is refused.
#[derive(Serialize, Deserialize)]
pub struct Attended {
    /// The agent that asks.
    pub agent: String,
    /// Whether it is for an approval, and not for questions.
    pub approval: bool,
}

event!(Attended = "feed/attended" -> Option<bool>);

/// Gives the requests that wait for the person, oldest first.
#[derive(Serialize, Deserialize)]
pub struct Waiting {}

service!(Waiting = "feed/waiting" -> Vec<Update>);

/// Answers a request. Only the first answer counts, and any other fails.
#[derive(Clone, Serialize, Deserialize)]
pub struct Respond {
    /// The request.
    pub id: String,
    /// For an approval.
    #[serde(flatten)]
    pub approval: Option<Answer>,
    /// For questions: the labels or the words for each. Without them, the person declines.
    pub answers: Option<Vec<Vec<String>>>,
}

service!(Respond = "feed/respond" -> ());
