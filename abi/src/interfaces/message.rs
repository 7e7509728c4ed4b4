//! What models, people and tools say to each other.

use super::is_default;
use super::open_enum::open_enum;
use crate::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::hash::{BuildHasher, RandomState};

/// A random id, in hexadecimal.
pub fn new_id() -> String {
    // Its keys come from the system, where a generator's seed would come from the clock.
    format!("{:016x}", RandomState::new().hash_one(()))
}

/// One entry of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// Unique in its session.
    pub id: String,
    /// Which side of the conversation it is on. Tool results are on the user's.
    pub role: Role,
    /// What it says.
    pub content: Vec<Block>,
    /// Who made it.
    pub source: Source,
}

impl Message {
    /// Text from the person.
    pub fn user(text: impl Into<String>) -> Self {
        let content = vec![Block::Text { text: text.into() }];
        Self { id: new_id(), role: Role::User, content, source: Source::of_kind("user") }
    }

    /// Text that a plugin adds for the model.
    pub fn from_plugin(plugin: &str, text: impl Into<String>) -> Self {
        let source = Source { plugin: Some(plugin.into()), ..Source::of_kind("plugin") };
        Self { source, ..Self::user(text) }
    }

    /// What a model said.
    pub fn assistant(provider: &str, model: &str, content: Vec<Block>) -> Self {
        let provider = Some(provider.into());
        let model = Some(model.into());
        let source = Source { provider, model, ..Source::of_kind("model") };
        Self { id: new_id(), role: Role::Assistant, content, source }
    }

    /// The result of a tool call.
    pub fn tool_result(call_id: &str, content: Vec<Block>, is_error: bool) -> Self {
        let content = vec![Block::ToolResult { tool_call_id: call_id.into(), content, is_error }];
        let source = Source { call_id: Some(call_id.into()), ..Source::of_kind("tool") };
        Self { id: new_id(), role: Role::User, content, source }
    }

    /// Whether the person wrote it.
    pub fn is_persons(&self) -> bool {
        self.source.kind == "user"
    }

    /// The text blocks, joined.
    pub fn text(&self) -> String {
        text_of(&self.content)
    }

    /// For a tool result: the call that it answers, and its content.
    pub fn answer(&self) -> Option<(&str, &[Block])> {
        match self.content.first()? {
            Block::ToolResult { tool_call_id, content, .. } => Some((tool_call_id, content)),
            _ => None,
        }
    }

    /// For a reply: its `PROVIDER/MODEL`.
    pub fn model(&self) -> Option<String> {
        Some(format!("{}/{}", self.source.provider.as_ref()?, self.source.model.as_ref()?))
    }

    /// Its images, and those of the result that it is.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let blocks = self.answer().map_or(&self.content[..], |(_, content)| content);
        blocks.iter().filter_map(|block| match block {
            Block::Image(image) => Some(image),
            _ => None,
        })
    }

    /// How much of its JSON is the data of images.
    pub fn image_bytes(&self) -> usize {
        self.images().map(|image| image.data.len()).sum()
    }

    /// Given the length of its JSON: that of a text which takes about as many tokens.
    pub fn weight(&self, json_bytes: usize) -> usize {
        const BYTES_PER_IMAGE: usize = 8000;
        json_bytes.saturating_sub(self.image_bytes()) + self.images().count() * BYTES_PER_IMAGE
    }

    /// The tool calls, in the model's order.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.content.iter().filter_map(|block| match block {
            Block::ToolCall(call) => Some(call),
            _ => None,
        })
    }
}

/// The text among `blocks`, joined.
pub fn text_of(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Text { text } => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

/// A side of the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The model.
    Assistant,
    /// Everything that the model is told.
    #[serde(other)]
    User,
}

/// Who made a message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    /// `user`, `plugin`, `model`, `tool`, or a plugin's own word.
    pub kind: String,
    /// For `plugin`: its name.
    #[serde(skip_serializing_if = "is_default")]
    pub plugin: Option<String>,
    /// For `model`: its provider.
    #[serde(skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    /// For `model`: its id.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// For `model`: what its adapter needs in order to send the message back.
    #[serde(skip_serializing_if = "is_default")]
    pub replay_state: Value,
    /// For `tool`: the call that it answers.
    #[serde(skip_serializing_if = "is_default")]
    pub call_id: Option<String>,
}

impl Source {
    fn of_kind(kind: &str) -> Self {
        Self { kind: kind.into(), ..Self::default() }
    }
}

/// A part of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Block {
    /// Plain text.
    Text {
        /// The text.
        text: String,
    },
    /// What the model thought before it answered.
    Reasoning {
        /// The text.
        text: String,
    },
    /// A picture.
    Image(Image),
    /// The model asks for a tool.
    ToolCall(ToolCall),
    /// A tool's answer.
    ToolResult {
        /// The call that it answers.
        tool_call_id: String,
        /// The answer.
        content: Vec<Block>,
        /// Whether the call failed.
        #[serde(default, skip_serializing_if = "is_default")]
        is_error: bool,
    },
    /// A kind that is newer than this SDK, whole.
    #[serde(untagged, skip_deserializing)]
    Unknown(Value),
}

open_enum!(Block: "text", "reasoning", "image", "tool-call", "tool-result");

/// A picture that providers accept, as [`Prepare`](crate::images::Prepare) makes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    /// `image/png` or `image/jpeg`.
    pub mime_type: String,
    /// The file, in base64.
    pub data: String,
}

impl Image {
    /// The picture as a `data:` address.
    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.mime_type, self.data)
    }
}

/// A model's request for a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The id that the result must carry.
    pub id: String,
    /// The tool.
    pub name: String,
    /// The arguments as the model wrote them, which need not be valid JSON.
    pub arguments: String,
}

/// A piece of a reply as it streams. A delta with a new `index` opens a block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Chunk {
    /// More text.
    TextDelta {
        /// The block.
        index: usize,
        /// What it gains.
        text: String,
    },
    /// More reasoning.
    ReasoningDelta {
        /// The block.
        index: usize,
        /// What it gains.
        text: String,
    },
    /// More of a tool call.
    ToolCallDelta {
        /// The block.
        index: usize,
        /// The call's id.
        id: String,
        /// The tool, once it is known.
        #[serde(default, skip_serializing_if = "is_default")]
        name: Option<String>,
        /// What the arguments gain.
        arguments_delta: String,
    },
    /// What the request cost.
    Usage {
        /// The counts.
        usage: Usage,
    },
    /// The end of an attempt. After a failed one, another may follow from the start.
    Finish {
        /// Why it ended.
        reason: Finish,
    },
    /// A kind that is newer than this SDK, whole.
    #[serde(untagged, skip_deserializing)]
    Unknown(Value),
}

open_enum!(Chunk: "text-delta", "reasoning-delta", "tool-call-delta", "usage", "finish");

/// Why a model stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Finish {
    /// It waits for tool results.
    ToolCalls,
    /// It reached the output limit.
    MaxTokens,
    /// The attempt failed, and its chunks count for nothing.
    Error {
        /// The cause.
        failure: Error,
    },
    /// It was done.
    #[default]
    #[serde(other)]
    Stop,
}

/// Token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Input that was not read from a cache.
    pub input_tokens: u64,
    /// Output, reasoning included.
    pub output_tokens: u64,
    /// Input that was read from a cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read_tokens: u64,
    /// Input that was written to a cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// The part of the output that was reasoning.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_tokens: u64,
    /// The provider gave no counts, so these come from the length of the text.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
    /// What long prompts have cost beyond the usual list price, in dollars.
    #[serde(skip_serializing_if = "is_default")]
    pub surcharge: f64,
}

impl Usage {
    /// All tokens, read and written.
    pub fn total(&self) -> u64 {
        [self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens]
            .into_iter()
            .fold(0, u64::saturating_add)
    }

    /// Adds another request's counts.
    pub fn add(&mut self, other: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
        self.estimated |= other.estimated;
        self.surcharge += other.surcharge;
    }
}

/// Builds a reply's blocks from its chunks.
#[derive(Default)]
pub struct Assembly {
    blocks: std::collections::BTreeMap<usize, Block>,
    /// The latest counts.
    pub usage: Option<Usage>,
}

impl Assembly {
    /// Applies the next chunk.
    pub fn add(&mut self, chunk: Chunk) {
        let (index, delta) = match chunk {
            Chunk::TextDelta { index, text } => (index, Block::Text { text }),
            Chunk::ReasoningDelta { index, text } => (index, Block::Reasoning { text }),
            Chunk::ToolCallDelta { index, id, name, arguments_delta: arguments } => {
                (index, Block::ToolCall(ToolCall { id, name: name.unwrap_or_default(), arguments }))
            }
            Chunk::Usage { usage } => return self.usage = Some(usage),
            Chunk::Finish { reason: Finish::Error { .. } } => return *self = Self::default(),
            Chunk::Finish { .. } | Chunk::Unknown(_) => return,
        };
        match (self.blocks.get_mut(&index), delta) {
            (Some(Block::Text { text }), Block::Text { text: more })
            | (Some(Block::Reasoning { text }), Block::Reasoning { text: more }) => {
                text.push_str(&more);
            }
            (Some(Block::ToolCall(call)), Block::ToolCall(more)) => {
                call.arguments.push_str(&more.arguments);
                if call.name.is_empty() {
                    call.name = more.name;
                }
            }
            (_, block) => _ = self.blocks.insert(index, block),
        }
    }

    /// The blocks so far, in order.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values()
    }

    /// The finished blocks, in order.
    pub fn into_blocks(self) -> Vec<Block> {
        self.blocks.into_values().collect()
    }
}
