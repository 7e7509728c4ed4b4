//! Asking a model, and the adapters that speak to providers.

use super::is_default;
use crate::catalogue::ModelFacts;
use crate::log::{AssistantMessage, LogEvent, Position, Record};
use crate::message::{Chunk, Finish, Message, Usage};
use crate::{Error, RawJson, service};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::str::FromStr;

/// Codes of a failed model request. With any of them, the fact `retry` may say whether to repeat it.
pub mod code {
    /// No key is set.
    pub const MISSING_CREDENTIAL: &str = "MISSING_CREDENTIAL";
    /// The provider refused the key.
    pub const AUTH: &str = "AUTH";
    /// The account has no credit left.
    pub const QUOTA: &str = "QUOTA";
    /// Too many requests. The fact `providerRetryAfterMs` may say for how long.
    pub const RATE_LIMIT: &str = "RATE_LIMIT";
    /// The history is too long. The fact `contextWindow` may give the limit.
    pub const CONTEXT_WINDOW_EXCEEDED: &str = "CONTEXT_WINDOW_EXCEEDED";
    /// The provider refused the request. The fact `signatures` says that it was for signed reasoning.
    pub const INVALID_REQUEST: &str = "INVALID_REQUEST";
    /// The provider objects to what the request says.
    pub const MODERATED: &str = "MODERATED";
    /// The model has declined to answer.
    pub const REFUSAL: &str = "REFUSAL";
    /// The provider failed.
    pub const SERVER: &str = "SERVER";
    /// The model stopped without saying anything.
    pub const EMPTY_RESPONSE: &str = "EMPTY_RESPONSE";
    /// The stream ended before the reply did.
    pub const STREAM_CLOSED: &str = "STREAM_CLOSED";
    /// The stream could not be decoded.
    pub const MALFORMED_RESPONSE: &str = "MALFORMED_RESPONSE";
}

/// Makes the model request of the open step, and logs all of it.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The agent.
    pub agent: String,
    /// Keeps the exchange out of the history.
    #[serde(default)]
    pub side: Option<Side>,
    /// Changes the request, and logs those changes only if the provider takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}
service!(Request = "models/request" -> Reply);

/// Changes to a request that a provider has refused.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trial {
    /// Masks of the history, in order.
    pub masks: Vec<Record>,
    /// Tools to leave out.
    pub without_tools: Vec<String>,
    /// Sends the history in the form that the strictest providers demand.
    pub strict_history: bool,
    /// What the person is told, if it works.
    pub notice: String,
}

impl LogEvent for Trial {
    const TYPE: &'static str = "llm/trial";
}

/// What is special about a side request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Side {
    /// A last message, after the history.
    pub instruction: Option<String>,
}

/// The log's record of a side request.
#[derive(Serialize, Deserialize)]
pub struct SideExchange {
    /// The step.
    pub at: Position,
    /// The log position that the history was read at.
    pub before: u64,
    /// What followed the history.
    pub extra: Vec<Message>,
    /// The answer.
    pub reply: Reply,
}

impl LogEvent for SideExchange {
    const TYPE: &'static str = "llm/side-request";
}

/// What a model answered.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reply {
    /// The answer.
    pub message: Message,
    /// Why it stopped.
    pub finish: Finish,
    /// What it cost.
    pub usage: Option<Usage>,
}

impl Reply {
    /// The event that adds it to the history.
    pub fn logged(&self, at: Position) -> AssistantMessage {
        AssistantMessage {
            at,
            message: self.message.clone(),
            usage: self.usage,
            interrupted: false,
        }
    }
}

/// Which model to ask, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallConfig {
    /// The provider: a member of [`Generate`].
    pub provider: String,
    /// The model's id there.
    pub model: String,
    /// How hard it should think, in the provider's words.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_effort: Option<String>,
    /// The limit on its output.
    #[serde(skip_serializing_if = "is_default")]
    pub max_tokens: Option<u64>,
    /// The provider has shown that it needs the history in its strictest form.
    #[serde(skip_serializing_if = "is_default")]
    pub strict_history: bool,
}

impl FromStr for CallConfig {
    type Err = Error;

    /// Reads `PROVIDER/MODEL`.
    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once('/') {
            Some((provider, model)) if !provider.is_empty() && !model.is_empty() => {
                Ok(Self { provider: provider.into(), model: model.into(), ..Self::default() })
            }
            _ => Err(Error::new(
                crate::code::USAGE,
                format_args!(
                    "`{text}` does not name a model: write PROVIDER/MODEL, as in ollama/qwen3"
                ),
            )),
        }
    }
}

/// Fails, and names the providers that there are, unless the call's scope has this one.
#[derive(Serialize, Deserialize)]
pub struct CheckProvider {
    /// The provider.
    pub provider: String,
}
service!(CheckProvider = "models/check" -> ());

/// Changes a session's model or effort from its next request on, and gives what it now has.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Choose {
    /// The agent.
    pub agent: String,
    /// Replaces the whole choice.
    pub model: Option<CallConfig>,
    /// Replaces the effort. `default` leaves it to the provider.
    pub effort: Option<String>,
}

service!(Choose = "models/choose" -> CallConfig);

impl Choose {
    /// Reads a `PROVIDER/MODEL`, an effort, both or neither.
    pub fn from_words(agent: &str, words: &[String]) -> crate::Result<Self> {
        let (models, efforts): (Vec<_>, Vec<_>) =
            words.iter().cloned().partition(|word| word.contains('/'));
        if models.len() > 1 || efforts.len() > 1 {
            crate::bail!(crate::code::USAGE => "that is more than a model and an effort");
        }
        let model = models.first().map(|name| name.parse()).transpose()?;
        Ok(Self { agent: agent.into(), model, effort: efforts.into_iter().next() })
    }
}

impl std::fmt::Display for CallConfig {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.provider, self.model)?;
        self.reasoning_effort.iter().try_for_each(|effort| write!(out, " ({effort})"))
    }
}

/// Decides the model of a request. Intercept it to route requests.
#[derive(Serialize, Deserialize)]
pub struct Configure {
    /// The agent.
    pub agent: String,
    /// The step.
    pub at: Position,
    /// The session's choice.
    pub config: CallConfig,
}
service!(Configure = "agent/request" -> CallConfig);

/// Everything in a request but its messages.
#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    /// The model.
    pub config: CallConfig,
    /// The system prompt.
    #[serde(default)]
    pub system: String,
    /// The tools, sorted by name.
    #[serde(default)]
    pub tools: Vec<ToolSpec>,
}

/// A tool, as the model sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ToolSpec {
    /// Its name.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: RawJson,
}

/// One attempt at a reply: the member is the provider. An adapter reads the messages with
/// [`History::catch_up`](crate::session::History::catch_up), and fails with one of the [`code`]s.
#[derive(Clone, Serialize, Deserialize)]
pub struct Generate<H = Header> {
    /// The session.
    pub session: String,
    /// The step.
    pub at: Position,
    /// The history is that of the events before this `seq`.
    pub before: u64,
    /// The header that the log holds there. It is large and seldom changes, so a row may take it as
    /// raw JSON.
    pub header: H,
    /// For a side request: what follows the history. For a [`Trial`]: all of it, and `before` is 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra: Vec<Message>,
    /// What is known of the model.
    #[serde(default)]
    pub facts: ModelFacts,
}
service!(Generate = "model/" -> Generated, yields Chunk);

/// What an adapter may say of its provider when it registers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AboutProvider {
    /// The secret without which it cannot be used.
    pub required_key: Option<String>,
    /// How many tokens its models take, if that is known.
    pub context_window: Option<u64>,
    /// A model takes images if its name has one of these in it. With none, the catalogue says.
    pub image_models: Vec<String>,
    /// Where it is, without any credential.
    pub address: Option<String>,
}

impl AboutProvider {
    /// Whether a model is among its `image_models`.
    pub fn takes_images(&self, model: &str) -> bool {
        let model = model.to_ascii_lowercase();
        self.image_models.iter().any(|part| model.contains(&part.to_ascii_lowercase()))
    }
}

/// How an attempt ended.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Generated {
    /// Why the model stopped.
    pub finish: Finish,
    /// What the adapter needs in order to send the reply back later.
    pub replay_state: Value,
}

/// A request on its way to its adapter. Intercept it to retry, or to watch or change the chunks.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Stream(pub Generate);
service!(Stream = "llm/stream" -> Generated, yields Chunk);

/// Refuses what no provider knows, since that would fail every request from here on.
pub fn check_effort(effort: &str) -> crate::Result<()> {
    const EFFORTS: [&str; 9] =
        ["default", "off", "none", "minimal", "low", "medium", "high", "xhigh", "max"];
    if !EFFORTS.contains(&effort) && effort.parse::<u32>().is_err() {
        crate::bail!(crate::code::USAGE => "`{effort}` is neither a PROVIDER/MODEL nor an effort: {}, or a number of tokens", EFFORTS.join(", "));
    }
    Ok(())
}
