//! From Messages events to chunks.

use dsh_abi::Result;
use dsh_abi::adapter::{Decoded, Decoder};
use dsh_abi::message::{Chunk, Finish};
use serde::Deserialize;
use serde_json::{Value, json};
use std::borrow::Cow;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    index: u64,
    delta: Delta,
    content_block: Value,
    message: Value,
    usage: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
struct Delta {
    #[serde(alias = "thinking", alias = "partial_json")]
    text: Option<String>,
    signature: Option<String>,
    stop_reason: Option<String>,
    #[serde(default)]
    stop_details: Value,
}

enum Kind {
    Text,
    /// With its signature, or the whole block if it is redacted.
    Thinking(Value),
    Call(String),
}

#[derive(Default)]
pub struct Events {
    /// Each with its index on the wire, and ours.
    blocks: Vec<(u64, usize, Kind)>,
}

impl Decoder for Events {
    fn accept(&mut self, text: &str, reply: &mut Decoded) -> Result<()> {
        let Event { kind, index, delta, content_block, message, usage, error } =
            Decoded::parse(text)?;
        match &*kind {
            _ if !error.is_null() => return Err(Decoded::failure(text)),
            "message_start" => count(&message["usage"], reply),
            "content_block_start" => self.open(index, content_block, reply),
            "content_block_delta" => self.add(index, delta, reply),
            "message_delta" => {
                count(&usage, reply);
                let explanation = delta.stop_details["explanation"].as_str().unwrap_or_default();
                reply.finish = delta.stop_reason.map(|reason| match &*reason {
                    "end_turn" | "tool_use" | "stop_sequence" | "pause_turn" => Ok(Finish::Stop),
                    "max_tokens" => Ok(Finish::MaxTokens),
                    other => Decoded::stopped_because(other, explanation),
                });
            }
            "message_stop" => reply.done = true,
            _ => {}
        }
        Ok(())
    }

    /// An entry for each block of reasoning.
    fn replay_state(self) -> Value {
        let kept = self.blocks.into_iter().filter_map(|(.., kind)| match kind {
            Kind::Thinking(kept) => Some(kept),
            _ => None,
        });
        json!(Some(kept.collect::<Vec<_>>()).filter(|kept| !kept.is_empty()))
    }
}

impl Events {
    fn open(&mut self, at: u64, block: Value, reply: &mut Decoded) {
        let field = |key: &str| block[key].as_str().unwrap_or_default().to_owned();
        let (index, kind) = match &*field("type") {
            "text" => (reply.open_block(), Kind::Text),
            "thinking" => (reply.open_block(), Kind::Thinking(field("signature").into())),
            "redacted_thinking" => (reply.open_block(), Kind::Thinking(block.clone())),
            "tool_use" => {
                let (index, id) = reply.open_call(&field("id"));
                // Empty when the arguments follow in pieces.
                let whole = block["input"].as_object().filter(|input| !input.is_empty());
                let arguments_delta =
                    whole.map(|input| json!(input).to_string()).unwrap_or_default();
                reply.push(Chunk::ToolCallDelta {
                    index,
                    id: id.clone(),
                    name: Some(field("name")),
                    arguments_delta,
                });
                (index, Kind::Call(id))
            }
            _ => return,
        };
        self.blocks.push((at, index, kind));
        self.add(
            at,
            Delta { text: Some(field("text") + &field("thinking")), ..Delta::default() },
            reply,
        );
    }

    fn add(&mut self, at: u64, delta: Delta, reply: &mut Decoded) {
        let Some((_, index, kind)) = self.blocks.iter_mut().rfind(|block| block.0 == at) else {
            return;
        };
        let index = *index;
        let text = delta.text.unwrap_or_default();
        reply.push(match kind {
            Kind::Text => Chunk::TextDelta { index, text },
            Kind::Call(id) => {
                Chunk::ToolCallDelta { index, id: id.clone(), name: None, arguments_delta: text }
            }
            Kind::Thinking(kept) => {
                if let (Value::String(signature), Some(more)) = (kept, delta.signature) {
                    signature.push_str(&more);
                }
                Chunk::ReasoningDelta { index, text }
            }
        });
    }
}

/// Each count is a total so far, and a later event need not repeat it.
fn count(counts: &Value, reply: &mut Decoded) {
    if !counts.is_object() {
        return;
    }
    let usage = reply.usage.get_or_insert_default();
    for (field, given) in [
        (&mut usage.input_tokens, &counts["input_tokens"]),
        (&mut usage.output_tokens, &counts["output_tokens"]),
        (&mut usage.cache_read_tokens, &counts["cache_read_input_tokens"]),
        (&mut usage.cache_write_tokens, &counts["cache_creation_input_tokens"]),
        (&mut usage.reasoning_tokens, &counts["output_tokens_details"]["thinking_tokens"]),
    ] {
        *field = given.as_u64().unwrap_or(*field);
    }
}
