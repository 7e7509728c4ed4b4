//! Requests in Chat Completions.

mod decode;

use crate::config::{Config, EffortStyle, effort_word};
use dsh_abi::Result;
use dsh_abi::adapter::{NO_OUTPUT, Wire, write_next};
use dsh_abi::message::{Block, Image, Message, Role, ToolCall, text_of};
use dsh_abi::models::{Header, ToolSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

pub struct Chat(pub Config);

/// What a reply needs in order to go back to its provider as it came.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Replay {
    /// The reasoning came as `reasoning`, not as `reasoning_content`.
    plain_reasoning_field: bool,
    /// OpenRouter's signed or encrypted reasoning.
    reasoning_details: Vec<Value>,
    /// For each call, the fields that we do not know.
    call_fields: BTreeMap<String, Map<String, Value>>,
}

impl Wire for Chat {
    const PATH: &'static str = "chat/completions";
    /// The images of the latest results. Only a user's message can carry them, after all results.
    type State = Vec<Value>;
    type Decoder = decode::Events;

    fn settings(&self, header: &Header, max_tokens: Option<u64>) -> Value {
        let mut fields = json!({ "model": header.config.model, "stream": true, "stream_options": { "include_usage": true } });
        if let Some(limit) = max_tokens {
            fields[self.0.max_tokens_field.as_deref().unwrap_or("max_tokens")] = limit.into();
        }
        // Claude caches only when it is asked to.
        if matches!(self.0.effort_style, EffortStyle::OpenRouter)
            && header.config.model.trim_start_matches('~').starts_with("anthropic/")
        {
            fields["cache_control"] = json!({ "type": "ephemeral" });
        }
        match (header.config.reasoning_effort.as_deref().map(effort_word), self.0.effort_style) {
            (None, _) => {}
            (Some("none"), EffortStyle::DeepSeek) => {
                fields["thinking"] = json!({ "type": "disabled" })
            }
            (Some(effort), EffortStyle::DeepSeek) => {
                fields["thinking"] = json!({ "type": "enabled" });
                fields["reasoning_effort"] = effort.into();
            }
            (Some(effort), EffortStyle::OpenAi) => fields["reasoning_effort"] = effort.into(),
            (Some(effort), EffortStyle::OpenRouter) => {
                fields["reasoning"] = json!({ "effort": effort })
            }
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

    fn message(&self, message: &Message, shown: &mut Vec<Value>, out: &mut Vec<u8>) -> Result<()> {
        let images = message.images().map(image);
        if let Some((id, content)) = message.answer() {
            shown.extend(images);
            let text = Some(text_of(content)).filter(|text| !text.is_empty());
            let content = text.as_deref().unwrap_or(NO_OUTPUT);
            return write_next(
                None,
                &json!({ "role": "tool", "content": content, "tool_call_id": id }),
                out,
            );
        }
        show(std::mem::take(shown), out)?;
        if message.role == Role::Assistant {
            return write_next(None, &self.assistant(message), out);
        }
        let content: Value = match message.images().next() {
            None => message.text().into(),
            Some(_) => [json!({ "type": "text", "text": message.text() })]
                .into_iter()
                .chain(images)
                .collect(),
        };
        write_next(None, &json!({ "role": "user", "content": content }), out)
    }

    fn closing(&self, shown: Vec<Value>, out: &mut Vec<u8>) -> Result<()> {
        show(shown, out).map(|()| out.extend(b"]}"))
    }
}

fn image(image: &Image) -> Value {
    json!({ "type": "image_url", "image_url": { "url": image.url() } })
}

fn show(mut images: Vec<Value>, out: &mut Vec<u8>) -> Result<()> {
    if images.is_empty() {
        return Ok(());
    }
    images.insert(0, json!({ "type": "text", "text": "The images of the results above:" }));
    write_next(None, &json!({ "role": "user", "content": images }), out)
}

impl Chat {
    fn assistant(&self, message: &Message) -> Value {
        let state = Some(&message.source.replay_state).filter(|state| !state.is_null());
        let mut replay =
            state.and_then(|state| Replay::deserialize(state).ok()).unwrap_or_default();
        // The content is never null: DeepSeek refuses that.
        let mut wire = json!({ "role": "assistant", "content": message.text() });
        if self.0.send_reasoning != Some(false) {
            let field =
                if replay.plain_reasoning_field { "reasoning" } else { "reasoning_content" };
            // DeepSeek refuses a call without the field, also one that another model has made.
            if matches!(self.0.effort_style, EffortStyle::DeepSeek)
                && message.tool_calls().next().is_some()
            {
                wire[field] = " ".into();
            }
            for block in &message.content {
                if let Block::Reasoning { text } = block {
                    wire[field] = text.as_str().into();
                }
            }
            if !replay.reasoning_details.is_empty() {
                wire["reasoning_details"] = replay.reasoning_details.into();
            }
        }
        let call = |ToolCall { id, name, arguments }: &ToolCall| {
            let mut call = Value::Object(replay.call_fields.remove(id).unwrap_or_default());
            call["id"] = id.as_str().into();
            call["type"] = "function".into();
            call["function"] = json!({ "name": name, "arguments": arguments });
            call
        };
        if message.tool_calls().next().is_some() {
            wire["tool_calls"] = message.tool_calls().map(call).collect();
        }
        wire
    }
}
