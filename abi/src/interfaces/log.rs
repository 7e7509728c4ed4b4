//! The events of a session's log.

use super::is_default;
use crate::approval::{Asked, Decided, Granted};
use crate::host::{Composition, Reloaded};
use crate::message::{Block, Chunk, Message, Usage};
use crate::models::{CallConfig, Header};
use crate::world::SandboxMode;
use crate::{Error, RawJson, Result, ResultExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The payload of one type of log event.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Scored { points: u32 }
/// impl dsh_abi::log::LogEvent for Scored {
///     const TYPE: &'static str = "org.example/scored";
/// }
/// ```
pub trait LogEvent: Serialize + DeserializeOwned {
    /// The event's `type`.
    const TYPE: &'static str;
    /// Whether a reader that does not know the type may skip it. If not, the session opens only
    /// while a row provides the type as a [`session::EventType`](crate::session::EventType).
    const IGNORABLE: bool = true;
}

/// An event as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// What happened.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its position, counted from 0. The session assigns it.
    #[serde(default)]
    pub seq: u64,
    /// Milliseconds since the epoch. The session assigns it.
    #[serde(default)]
    pub time: u64,
    /// The payload.
    pub data: RawJson,
    /// For a message: where it goes in the model's history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub surface_op: Option<SurfaceOp>,
    /// The events that it was made from, or that it hides.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_event_seqs: Vec<u64>,
    /// Whether a reader that does not know the type may skip it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignorable: bool,
}

impl Record {
    /// An event that is ready to be appended.
    pub fn new<E: LogEvent>(event: &E) -> Result<Self> {
        let is_message = [UserMessage::TYPE, AssistantMessage::TYPE, ToolResult::TYPE];
        Ok(Self {
            kind: E::TYPE.into(),
            seq: 0,
            time: 0,
            data: serde_json::value::to_raw_value(event)?,
            surface_op: is_message.contains(&E::TYPE).then_some(SurfaceOp::Append(Append::Append)),
            source_event_seqs: Vec::new(),
            ignorable: E::IGNORABLE,
        })
    }

    /// Reads the line of a stored log at which event `seq` should stand.
    pub fn parse(line: &str, seq: u64) -> Result<Self> {
        match serde_json::from_str::<Self>(line) {
            Ok(event) if event.seq == seq => Ok(event),
            Ok(event) => Err(crate::store::damaged(format_args!(
                "event {} stands where event {seq} should",
                event.seq
            ))),
            Err(error) => Err(crate::store::damaged(format_args!("event {seq}: {error}"))),
        }
    }

    /// The event as one line of a log, without the line break.
    pub fn to_line(&self) -> Result<String> {
        let line = serde_json::to_string(self)?;
        // A payload may be pretty-printed. In JSON a raw line break is only ever white space.
        Ok(if line.contains('\n') || line.contains('\r') {
            line.replace(['\n', '\r'], " ")
        } else {
            line
        })
    }

    /// The run of messages that the event hides, if it is a mask. People are not shown masks.
    pub fn mask(&self) -> Option<Mask> {
        match self.surface_op? {
            SurfaceOp::Mask(mask) => Some(mask),
            SurfaceOp::Append(_) => None,
        }
    }

    /// The message, if the event is one.
    pub fn message(&self) -> Result<Option<Message>> {
        Ok(match self.kind.as_str() {
            UserMessage::TYPE => Some(self.payload()?),
            AssistantMessage::TYPE => Some(self.payload::<AssistantMessage>()?.message),
            ToolResult::TYPE => Some(self.payload::<ToolResult>()?.message),
            _ => None,
        })
    }

    /// The payload, if the event is an `E`.
    pub fn read<E: LogEvent>(&self) -> Result<Option<E>> {
        (self.kind == E::TYPE).then(|| self.payload()).transpose()
    }

    /// The payload as any type that fits it.
    pub fn payload<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(self.data.get())
            .context(|| format!("event {} is not a valid `{}`", self.seq, self.kind))
    }
}

/// Where a message goes in the model's history.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SurfaceOp {
    /// At the end.
    Append(Append),
    /// In the place of others.
    Mask(Mask),
}

/// The word `append`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Append {
    /// Its only value.
    Append,
}

/// Hides a run of messages from the model. People still see them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename = "replace")]
pub struct Mask {
    /// The `seq` of the first.
    pub start: u64,
    /// The `seq` of the last.
    pub end: u64,
}

/// What the model sees of these messages, each given with its `seq` and its mask. This is the plain
/// definition, which `core-session` must agree with however it gets there.
pub fn visible<T>(messages: impl IntoIterator<Item = (u64, Option<Mask>, T)>) -> Vec<(u64, T)> {
    let mut seen = Vec::new();
    for (seq, mask, message) in messages {
        let place = |wanted| seen.iter().position(|(seq, _)| *seq == wanted);
        let hidden = mask
            .and_then(|mask| Some(place(mask.start)?..place(mask.end)? + 1))
            .filter(|run| !run.is_empty());
        seen.splice(hidden.unwrap_or(seen.len()..seen.len()), [(seq, message)]);
    }
    seen
}

/// What the model was sent in a step, which counts from 1 through the whole log.
pub fn sent_in_step(events: &[Record], step: usize) -> Result<(Option<Header>, Vec<Message>)> {
    let starts: Vec<_> = events
        .iter()
        .filter(|event| event.kind == StepStart::TYPE)
        .map(|event| event.seq as usize)
        .collect();
    let Some(&start) = step.checked_sub(1).and_then(|at| starts.get(at)) else {
        crate::bail!(crate::code::USAGE => "there is no step {step}; the session has {}", starts.len());
    };
    let answered = |event: &Record| {
        [AssistantMessage::TYPE, StepEnd::TYPE].contains(&&*event.kind) && event.mask().is_none()
    };
    let before =
        &events[..events[start..].iter().position(answered).map_or(events.len(), |at| start + at)];
    let header = before
        .iter()
        .rfind(|event| event.kind == RequestHeader::TYPE)
        .map(Record::payload::<RequestHeader>)
        .transpose()?;
    let messages = before
        .iter()
        .filter(|event| event.surface_op.is_some())
        .map(|event| (event.seq, event.mask(), event));
    let messages =
        visible(messages).into_iter().filter_map(|(_, event)| event.message().transpose());
    Ok((header.map(|it| it.header), messages.collect::<Result<_>>()?))
}

macro_rules! known_events {
    ($($event:ty = $kind:literal,)*) => {
        $(impl LogEvent for $event {
            const TYPE: &'static str = $kind;
            const IGNORABLE: bool = false;
        })*

        /// The types that every reader knows.
        pub const KNOWN_TYPES: &[&str] = &[$($kind),*];
    };
}

known_events! {
    TurnStart = "turn/start",
    TurnEnd = "turn/end",
    StepStart = "step/start",
    StepEnd = "step/end",
    UserMessage = "user/message",
    AssistantChunk = "assistant/chunk",
    AssistantMessage = "assistant/message",
    ToolCalled = "tool/call",
    ToolResult = "tool/result",
    RequestHeader = "request/header",
    InboxSpliced = "agent/inbox/spliced",
    SandboxChosen = "sandbox/mode",
    ModelChosen = "model/selected",
    Retry = "llm/retry",
    Asked = "approval/asked",
    Decided = "approval/decided",
    Granted = "approval/granted",
}

impl LogEvent for Composition {
    const TYPE: &'static str = "host/composition";
}

impl LogEvent for Reloaded {
    const TYPE: &'static str = "host/reloaded";
}

impl LogEvent for Notice {
    const TYPE: &'static str = "session/notice";
}

/// A step's place in its session. Both count from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The turn.
    pub turn: u32,
    /// The step within it.
    pub step: u32,
}

/// A turn begins.
#[derive(Serialize, Deserialize)]
pub struct TurnStart {
    /// Its number.
    pub turn: u32,
}

/// A turn ends.
#[derive(Serialize, Deserialize)]
pub struct TurnEnd {
    /// Its number.
    pub turn: u32,
    /// Why.
    pub reason: EndReason,
}

/// Why a turn ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum EndReason {
    /// The work is done.
    Completed,
    /// The model reached its output limit.
    MaxTokens,
    /// A policy refused the next step.
    Blocked,
    /// Something failed.
    Error {
        /// What.
        error: Error,
    },
    /// It was cancelled.
    Aborted {
        /// By whom.
        reason: Canceller,
    },
    /// The process died, and the turn was closed later.
    #[serde(other)]
    Interrupted,
}

/// Who cancelled a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canceller {
    /// `user`, `parent`, `hook` or `disposed`.
    pub kind: String,
}

/// A step begins.
#[derive(Serialize, Deserialize)]
pub struct StepStart {
    /// Which.
    #[serde(flatten)]
    pub at: Position,
    /// The plugin whose loop runs it.
    #[serde(rename = "loop", default)]
    pub loop_name: String,
}

/// A step ends.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct StepEnd(pub Position);

/// Something that the model is told.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct UserMessage(pub Message);

/// A piece of a reply. Deltas that arrive together are joined.
#[derive(Serialize, Deserialize)]
pub struct AssistantChunk {
    /// The step.
    #[serde(flatten)]
    pub at: Position,
    /// The piece.
    pub chunk: Chunk,
}

/// A whole reply.
#[derive(Serialize, Deserialize)]
pub struct AssistantMessage {
    /// The step.
    #[serde(flatten)]
    pub at: Position,
    /// The reply.
    pub message: Message,
    /// What it cost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// The turn was cancelled while it streamed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupted: bool,
}

/// A tool call is about to run.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCalled {
    /// The step.
    #[serde(flatten)]
    pub at: Position,
    /// The call.
    pub call_id: String,
    /// The tool.
    pub name: String,
    /// The arguments, as the model wrote them.
    pub arguments: String,
}

/// A tool call has its result.
#[derive(Serialize, Deserialize)]
pub struct ToolResult {
    /// The step.
    #[serde(flatten)]
    pub at: Position,
    /// A message with one tool-result block.
    pub message: Message,
    /// Why the call failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ToolFailure>,
    /// Facts for interfaces and loops, which the model does not see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Value,
}

impl ToolResult {
    /// The result of a call that failed, as the model will read it.
    pub fn failed(at: Position, call_id: &str, error: &Error) -> Self {
        let text = format!("Error: {error}");
        Self {
            at,
            message: Message::tool_result(call_id, vec![Block::Text { text }], true),
            error: Some(ToolFailure { name: "ToolError".into(), code: error.code.clone() }),
            meta: Value::Null,
        }
    }
}

/// The kind of a tool call's failure.
#[derive(Serialize, Deserialize)]
pub struct ToolFailure {
    /// Its class.
    pub name: String,
    /// Its code.
    pub code: String,
}

/// Everything in a request but its messages. Logged when it changes.
#[derive(Serialize, Deserialize)]
pub struct RequestHeader {
    /// The whole of it.
    pub header: Header,
    /// `initial` or `change`.
    pub reason: String,
}

/// Which queue of an agent's inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Queue {
    /// Each message starts a turn of its own.
    NextTurn,
    /// All messages join the next step.
    NextStep,
}

/// An inbox queue changes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InboxSpliced {
    /// The queue.
    pub target: Queue,
    /// Where.
    pub start: usize,
    /// How many messages leave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed_count: usize,
    /// The messages that enter.
    pub inserted: Vec<Message>,
    /// `canceled` if those that leave are thrown away.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<String>,
}

/// The agent's base grant, from here on.
#[derive(Serialize, Deserialize)]
pub struct SandboxChosen {
    /// The mode.
    pub mode: SandboxMode,
}

/// The session's model, from here on.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct ModelChosen(pub CallConfig);

/// A model request failed, and will be made again.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// The step.
    #[serde(flatten)]
    pub at: Position,
    /// The provider.
    pub provider: String,
    /// Which retry this is, from 1.
    pub retry: u32,
    /// How many there may be.
    pub max_retries: u32,
    /// The wait before it.
    pub delay_ms: u64,
    /// What failed.
    pub failure: Error,
}

/// Something that the person should know. The model does not see it.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    /// What.
    pub text: String,
}
