//! Requests in the Responses API. The provider stores nothing, so each carries the whole history.

mod decode;

use crate::config::{Config, effort_word};
use dsh_abi::Result;
use dsh_abi::adapter::{NO_OUTPUT, Wire, write_next};
use dsh_abi::catalogue::ModelFacts;
use dsh_abi::message::{Block, Message, Role, text_of};
use dsh_abi::models::{Header, ToolSpec};
use serde::Serialize;
use serde_json::{Value, json};

pub struct Responses {
    sends_reasoning: bool,
    /// The model is known to reason.
    reasons: bool,
}

impl Wire for Responses {
    const PATH: &'static str = "responses";
    type State = ();
    type Decoder = decode::Events;

    fn for_model(&self, facts: &ModelFacts) -> Option<Self> {
        let reasons = facts.efforts.as_ref().is_some_and(|efforts| !efforts.is_empty());
        Some(Self { reasons, ..*self })
    }

    fn settings(&self, header: &Header, max_tokens: Option<u64>) -> Value {
        let mut fields = json!({ "model": header.config.model, "stream": true, "store": false });
        if let Some(limit) = max_tokens {
            fields["max_output_tokens"] = limit.into();
        }
        let effort = header.config.reasoning_effort.as_deref().map(effort_word);
        if let Some(effort) = effort.filter(|effort| *effort != "on") {
            fields["reasoning"] = json!({ "effort": effort, "summary": "auto" });
        }
        // Nothing is stored, so reasoning can come back only in this form.
        if self.sends_reasoning && (self.reasons || effort.is_some()) {
            fields["include"] = json!(["reasoning.encrypted_content"]);
        }
        fields
    }

    fn opening(&self, header: &Header, out: &mut Vec<u8>) -> Result<()> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "function")]
        struct Tool<'a> {
            #[serde(flatten)]
            spec: &'a ToolSpec,
            /// Strict schemas have no optional arguments.
            strict: bool,
        }
        if !header.system.is_empty() {
            write_next(Some("instructions"), &header.system, out)?;
        }
        if !header.tools.is_empty() {
            let tools: Vec<_> =
                header.tools.iter().map(|spec| Tool { spec, strict: false }).collect();
            write_next(Some("tools"), &tools, out)?;
        }
        out.extend(b",\"input\":[");
        Ok(())
    }

    fn message(&self, message: &Message, _: &mut (), out: &mut Vec<u8>) -> Result<()> {
        let item = match (message.role, message.answer()) {
            (Role::Assistant, _) => return self.assistant(message, out),
            (Role::User, Some((id, blocks))) => {
                json!({ "type": "function_call_output", "call_id": id, "output": input(message, blocks) })
            }
            (Role::User, None) => {
                json!({ "role": "user", "content": input(message, &message.content) })
            }
        };
        write_next(None, &item, out)
    }

    fn closing(&self, _: (), out: &mut Vec<u8>) -> Result<()> {
        out.extend(b"]}");
        Ok(())
    }
}

fn input(message: &Message, blocks: &[Block]) -> Value {
    let text =
        Some(text_of(blocks)).filter(|text| !text.is_empty()).unwrap_or_else(|| NO_OUTPUT.into());
    if message.images().next().is_none() {
        return text.into();
    }
    let images = message
        .images()
        .map(|image| json!({ "type": "input_image", "image_url": image.url(), "detail": "auto" }));
    [json!({ "type": "input_text", "text": text })].into_iter().chain(images).collect()
}

impl Responses {
    pub fn new(config: &Config) -> Self {
        Self { sends_reasoning: config.send_reasoning != Some(false), reasons: false }
    }

    /// The replay state has an entry for each block: a reasoning item, or a message's phase.
    fn assistant(&self, message: &Message, out: &mut Vec<u8>) -> Result<()> {
        // A reasoning item is refused unless something follows it.
        let last = message.content.iter().rposition(|it| !matches!(it, Block::Reasoning { .. }));
        for (at, block) in message.content.iter().enumerate().filter(|(at, _)| Some(*at) <= last) {
            let kept = &message.source.replay_state[at];
            let item = match block {
                Block::Reasoning { .. } if kept.is_object() && self.sends_reasoning => kept.clone(),
                Block::Text { text } => {
                    let mut item =
                        json!({ "type": "message", "role": "assistant", "content": text });
                    if kept.is_string() {
                        item["phase"] = kept.clone();
                    }
                    item
                }
                Block::ToolCall(call) => {
                    json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments })
                }
                _ => continue,
            };
            write_next(None, &item, out)?;
        }
        Ok(())
    }
}
