//! A log as a conversation, for the interfaces that show more than lines.

use crate::approval::{Asked, Decided};
use crate::host::Reloaded;
use crate::log::*;
use crate::message::{Block, Chunk, Image, Message, text_of};
use crate::questions::{Ask, Todo, Todos};
use crate::{Result, transcript};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What an event means to a person. Its texts are as they were written, and not yet safe to show.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Entry {
    /// The person has said this.
    User { text: String, images: Vec<Image> },
    /// More of the reply that is streaming, or of its reasoning.
    Delta { text: String, reasoning: bool },
    /// The whole reply, which takes the place of its deltas.
    Reply { text: String, reasoning: String },
    /// The deltas so far count for nothing, and the request will be made again.
    Retry { text: String },
    /// A tool call begins. `subject` is what it is about, in one line.
    Call { id: String, name: String, subject: String, arguments: Value },
    /// It has ended. `summary` can stand for a long text, and `diff` is a unified one of `path`.
    Result {
        id: String,
        failed: bool,
        text: String,
        images: Vec<Image>,
        summary: Option<String>,
        diff: Option<String>,
        path: Option<String>,
    },
    /// The list of things to do is now this.
    Todos { todos: Vec<Todo> },
    /// Something that the person should know.
    Note { text: String },
    /// A turn has ended, and this went wrong.
    TurnEnd { turn: u32, trouble: Option<String> },
}

impl Entry {
    /// What an event means, if anything. Requests and reloads come as [updates](crate::feed::Update).
    pub fn of(event: &Record) -> Result<Option<Self>> {
        Ok(Some(match &*event.kind {
            _ if event.mask().is_some() => return Ok(None),
            Asked::TYPE | Decided::TYPE | Ask::TYPE | Reloaded::TYPE => return Ok(None),
            AssistantChunk::TYPE => match event.payload::<AssistantChunk>()?.chunk {
                Chunk::TextDelta { text, .. } => Self::Delta { text, reasoning: false },
                Chunk::ReasoningDelta { text, .. } => Self::Delta { text, reasoning: true },
                _ => return Ok(None),
            },
            AssistantMessage::TYPE => {
                let message = event.payload::<AssistantMessage>()?.message;
                let thoughts = message.content.iter().filter_map(|block| match block {
                    Block::Reasoning { text } => Some(&**text),
                    _ => None,
                });
                Self::Reply { text: message.text(), reasoning: thoughts.collect() }
            }
            ToolCalled::TYPE => {
                let call: ToolCalled = event.payload()?;
                let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
                Self::Call {
                    subject: transcript::subject(&call),
                    id: call.call_id,
                    name: call.name,
                    arguments,
                }
            }
            ToolResult::TYPE => {
                let ToolResult { message, error, meta, .. } = event.payload()?;
                let (id, content) = message.answer().unwrap_or_default();
                let fact = |key: &str| meta[key].as_str().map(String::from);
                Self::Result {
                    id: id.into(),
                    failed: error.is_some()
                        || meta["exitCode"].as_i64().is_some_and(|code| code != 0)
                        || meta["signal"].is_string(),
                    text: text_of(content),
                    images: message.images().cloned().collect(),
                    summary: fact("summary"),
                    diff: fact("diff"),
                    path: fact("path"),
                }
            }
            Todos::TYPE => Self::Todos { todos: event.payload::<Todos>()?.todos },
            TurnEnd::TYPE => {
                let TurnEnd { turn, reason } = event.payload()?;
                Self::TurnEnd { turn, trouble: transcript::trouble(&reason) }
            }
            kind => {
                let said =
                    (kind == UserMessage::TYPE).then(|| event.payload::<Message>()).transpose()?;
                let line = transcript::progress(event)?
                    .map(|line| line.trim_start_matches(['*', '!', ' ']).to_owned());
                match (said.filter(|it| it.source.kind == "user"), line) {
                    (Some(said), _) => {
                        Self::User { text: said.text(), images: said.images().cloned().collect() }
                    }
                    (None, Some(text)) if kind == Retry::TYPE => Self::Retry { text },
                    (None, Some(text)) => Self::Note { text },
                    (None, None) => return Ok(None),
                }
            }
        }))
    }
}
