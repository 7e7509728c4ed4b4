//! Requests in Chat Completions.

mod decode;
mod effort;

use crate::config::{Config, EffortStyle};
use dsh_abi::Result;
use dsh_abi::adapter::{NO_OUTPUT, Wire, write_next};
use dsh_abi::catalogue::ModelFacts;
use dsh_abi::message::{Block, Image, Message, Role, ToolCall, text_of};
use dsh_abi::models::{Header, ToolSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// The row's settings come before the model's facts.
#[derive(Clone)]
pub struct Chat {
    max_tokens_field: Option<String>,
    effort_style: Option<EffortStyle>,
    sends_reasoning: bool,
    facts: ModelFacts,
}

/// What the messages so far mean for the next.
#[derive(Clone, Default)]
pub struct Written {
    /// Those of the latest results. Only a user's message can carry them, after all results.
    images: Vec<Value>,
    last: Option<Role>,
}

/// What a reply needs in order to go back to its provider as it came.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Replay {
    /// The reasoning came as `reasoning`, not as `reasoning_content`.
    plain_reasoning_field: bool,
    /// The reasoning came as a part of `content`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    reasoning_in_content: bool,
    /// OpenRouter's signed or encrypted reasoning.
    reasoning_details: Vec<Value>,
    /// For each call, the fields that we do not know.
    call_fields: BTreeMap<String, Map<String, Value>>,
}

impl Wire for Chat {
    const PATH: &'static str = "chat/completions";
    type State = Written;
    type Decoder = decode::Events;

    fn for_model(&self, facts: &ModelFacts) -> Option<Self> {
        Some(Self { facts: facts.clone(), ..self.clone() })
    }

    fn settings(&self, header: &Header, max_tokens: Option<u64>) -> Value {
        let mut fields = json!({ "model": header.config.model, "stream": true, "stream_options": { "include_usage": true } });
        if let Some(limit) = max_tokens {
            let field =
                self.max_tokens_field.as_ref().or(self.facts.quirks.max_tokens_field.as_ref());
            fields[field.map_or("max_tokens", String::as_str)] = limit.into();
        }
        if let Some(effort) = &header.config.reasoning_effort {
            effort::write(effort, self.effort_style(), &self.facts, &mut fields);
        }
        fields
    }

    fn opening(&self, header: &Header, out: &mut Vec<u8>) -> Result<()> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "function")]
        struct Tool<'a> {
            function: &'a ToolSpec,
        }
        if !header.tools.is_empty() {
            let tools: Vec<_> = header.tools.iter().map(|function| Tool { function }).collect();
            write_next(Some("tools"), &tools, out)?;
        }
        out.extend(b",\"messages\":[");
        if !header.system.is_empty() {
            serde_json::to_writer(out, &json!({ "role": "system", "content": header.system }))?;
        }
        Ok(())
    }

    fn message(&self, message: &Message, written: &mut Written, out: &mut Vec<u8>) -> Result<()> {
        let images = message.images().map(image);
        if let Some((id, content)) = message.answer() {
            written.images.extend(images);
            written.last = Some(Role::User);
            let text = text_of(content);
            let content = if text.is_empty() { NO_OUTPUT } else { &text };
            return write_next(
                None,
                &json!({ "role": "tool", "content": content, "tool_call_id": id }),
                out,
            );
        }
        self.show_images(written, out)?;
        let mut wire = json!({ "role": "user", "content": message.text() });
        if message.role == Role::Assistant {
            wire = self.assistant(message);
        } else if message.images().next().is_some() {
            wire["content"] = [text_part(&message.text())].into_iter().chain(images).collect();
        }
        self.take_turn(message.role, &wire, written, out)
    }

    fn closing(&self, mut written: Written, out: &mut Vec<u8>) -> Result<()> {
        self.show_images(&mut written, out)?;
        out.extend(b"]}");
        Ok(())
    }
}

fn image(image: &Image) -> Value {
    json!({ "type": "image_url", "image_url": { "url": image.url() } })
}

fn text_part(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

impl Chat {
    pub fn new(config: &Config) -> Self {
        Self {
            max_tokens_field: config.max_tokens_field.clone(),
            effort_style: config.effort_style,
            sends_reasoning: config.send_reasoning != Some(false),
            facts: ModelFacts::default(),
        }
    }

    fn effort_style(&self) -> EffortStyle {
        let known = || EffortStyle::deserialize(json!(self.facts.quirks.effort_style)).ok();
        self.effort_style.or_else(known).unwrap_or_default()
    }

    fn show_images(&self, written: &mut Written, out: &mut Vec<u8>) -> Result<()> {
        if written.images.is_empty() {
            return Ok(());
        }
        let mut content = vec![text_part("The images of the results above:")];
        content.append(&mut written.images);
        self.take_turn(Role::User, &json!({ "role": "user", "content": content }), written, out)
    }

    /// Some chat templates refuse a side that speaks twice, and count results as the user's.
    fn take_turn(
        &self,
        role: Role,
        message: &Value,
        written: &mut Written,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.facts.quirks.strict_history && written.last == Some(role) {
            let between = match role {
                Role::User => json!({ "role": "assistant", "content": "Noted." }),
                Role::Assistant => json!({ "role": "user", "content": "Go on." }),
            };
            write_next(None, &between, out)?;
        }
        written.last = Some(role);
        write_next(None, message, out)
    }

    fn assistant(&self, message: &Message) -> Value {
        let mut replay = Replay::deserialize(&message.source.replay_state).unwrap_or_default();
        // The content is never null: DeepSeek refuses that.
        let mut wire = json!({ "role": "assistant", "content": message.text() });
        if self.sends_reasoning {
            self.add_reasoning(message, &replay, &mut wire);
        }
        let mut calls = Vec::new();
        for ToolCall { id, name, arguments } in message.tool_calls() {
            let fields = replay.call_fields.remove(id);
            let mut call = Value::Object(
                fields.unwrap_or_else(|| self.facts.quirks.unsigned_call_fields.clone()),
            );
            call["id"] = id.as_str().into();
            call["type"] = "function".into();
            call["function"] = json!({ "name": name, "arguments": arguments });
            calls.push(call);
        }
        if !calls.is_empty() {
            wire["tool_calls"] = calls.into();
        }
        wire
    }

    fn add_reasoning(&self, message: &Message, replay: &Replay, wire: &mut Value) {
        let quirks = &self.facts.quirks;
        let field = match &quirks.reasoning_field {
            Some(field) => field,
            None if replay.reasoning_in_content => "content",
            None if replay.plain_reasoning_field => "reasoning",
            None => "reasoning_content",
        };
        // Also for a reply that another model has made.
        if quirks.reasoning_required || matches!(self.effort_style, Some(EffortStyle::DeepSeek)) {
            wire[field] = " ".into();
        }
        for block in &message.content {
            let Block::Reasoning { text } = block else { continue };
            if field != "content" {
                wire[field] = text.as_str().into();
                continue;
            }
            let mut parts =
                vec![json!({ "type": "thinking", "thinking": [text_part(text)], "closed": true })];
            if !message.text().is_empty() {
                parts.push(text_part(&message.text()));
            }
            wire[field] = parts.into();
        }
        if !replay.reasoning_details.is_empty() {
            wire["reasoning_details"] = replay.reasoning_details.clone().into();
        }
    }
}
