//! Requests in Messages.
//!
//! Neighbouring messages of one side become one, and the last block gets a cache breakpoint. So a
//! block is written without its closing brace, and whatever comes next closes it.

use dsh_abi::adapter::{NO_OUTPUT, Wire, write_next};
use dsh_abi::catalogue::ModelFacts;
use dsh_abi::message::{Block, Message, Role};
use dsh_abi::models::Header;
use dsh_abi::{RawJson, Result};
use serde::Serialize;
use serde_json::{Value, json};

/// The wire demands a limit. This one is for a model whose own is not known.
const MAX_TOKENS: u64 = 32_000;

pub struct Messages {
    pub cache: bool,
    pub facts: ModelFacts,
}

impl Wire for Messages {
    const PATH: &'static str = "v1/messages";
    /// The side whose message is open.
    type State = Option<Role>;
    type Decoder = crate::decode::Events;

    fn for_model(&self, facts: &ModelFacts) -> Option<Self> {
        Some(Self { cache: self.cache, facts: facts.clone() })
    }

    fn headers(&self, key: Option<&str>) -> Vec<(String, String)> {
        let key = key.map(|key| ("x-api-key".into(), key.into()));
        key.into_iter().chain([("anthropic-version".into(), "2023-06-01".into())]).collect()
    }

    fn settings(&self, header: &Header, max_tokens: Option<u64>) -> Value {
        let effort = header.config.reasoning_effort.as_deref();
        let budget = effort.and_then(|effort| effort.parse::<u64>().ok());
        let limit = max_tokens
            .or(self.facts.max_output)
            .unwrap_or(MAX_TOKENS.saturating_add(budget.unwrap_or(0)));
        let mut fields =
            json!({ "model": header.config.model, "stream": true, "max_tokens": limit });
        let is_adaptive = !self.facts.quirks.fixed_thinking;
        // Without `display` the newer models show none of their thinking.
        let adaptive = json!({ "type": "adaptive", "display": "summarized" });
        let has_levels = self.facts.efforts.iter().flatten().any(|effort| effort == "high");
        match (effort, budget) {
            (Some("off" | "none"), _) => fields["thinking"] = json!({ "type": "disabled" }),
            (_, Some(tokens)) => {
                // The answer needs room too.
                let tokens = tokens.min(limit - limit / 8);
                fields["thinking"] = json!({ "type": "enabled", "budget_tokens": tokens });
            }
            (None | Some("on"), _) if is_adaptive && has_levels => fields["thinking"] = adaptive,
            (None | Some("on"), _) => {}
            (Some(effort), None) => {
                if is_adaptive {
                    fields["thinking"] = adaptive;
                }
                fields["output_config"] = json!({ "effort": effort });
            }
        }
        fields
    }

    fn opening(&self, header: &Header, out: &mut Vec<u8>) -> Result<()> {
        #[derive(Serialize)]
        struct Tool<'a> {
            name: &'a str,
            description: &'a str,
            input_schema: &'a RawJson,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            eager_input_streaming: bool,
        }
        let tools = header.tools.iter().map(|it| Tool {
            name: &it.name,
            description: &it.description,
            input_schema: &it.parameters,
            eager_input_streaming: self.facts.quirks.eager_arguments,
        });
        if !header.tools.is_empty() {
            write_next(Some("tools"), &tools.collect::<Vec<_>>(), out)?;
        }
        if !header.system.trim().is_empty() {
            // Tools come before the system prompt in the cache, so this breakpoint covers both.
            let mut system = json!({ "type": "text", "text": header.system });
            if self.cache {
                system["cache_control"] = breakpoint();
            }
            write_next(Some("system"), &[system], out)?;
        }
        out.extend(b",\"messages\":[");
        Ok(())
    }

    fn message(&self, message: &Message, open: &mut Option<Role>, out: &mut Vec<u8>) -> Result<()> {
        let mut signed = message.source.replay_state.as_array().into_iter().flatten();
        for block in &message.content {
            let wire = match block {
                Block::Reasoning { text } => signed.next().map(|kept| thinking(text, kept)),
                other => plain(other),
            };
            let Some(wire) = wire else { continue };
            match open.replace(message.role) {
                Some(role) if role == message.role => out.extend(b"},"),
                before => {
                    out.extend(before.map_or("", |_| "}]},").as_bytes());
                    out.extend(
                        format!("{{\"role\":{},\"content\":[", json!(message.role)).as_bytes(),
                    );
                }
            }
            serde_json::to_writer(&mut *out, &wire)?;
            out.pop();
        }
        Ok(())
    }

    fn closing(&self, open: Option<Role>, out: &mut Vec<u8>) -> Result<()> {
        if open == Some(Role::User) && self.cache {
            write_next(Some("cache_control"), &breakpoint(), out)?;
        }
        out.extend(open.map_or("]}", |_| "}]}]}").as_bytes());
        Ok(())
    }
}

fn breakpoint() -> Value {
    json!({ "type": "ephemeral" })
}

/// What was kept is a signature, or a whole redacted block.
fn thinking(text: &str, kept: &Value) -> Value {
    match kept {
        Value::String(signature) => {
            json!({ "type": "thinking", "thinking": text, "signature": signature })
        }
        redacted => redacted.clone(),
    }
}

fn plain(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text { text } if !text.trim().is_empty() => json!({ "type": "text", "text": text }),
        Block::Image(image) => {
            json!({ "type": "image", "source": { "type": "base64", "media_type": image.mime_type, "data": image.data } })
        }
        Block::ToolCall(call) => {
            let input = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
            json!({ "type": "tool_use", "id": accepted(&call.id), "name": call.name, "input": input })
        }
        Block::ToolResult { tool_call_id, content, is_error } => {
            let blocks: Vec<_> = content.iter().filter_map(plain).collect();
            let content = if blocks.is_empty() { json!(NO_OUTPUT) } else { blocks.into() };
            json!({ "type": "tool_result", "tool_use_id": accepted(tool_call_id), "content": content, "is_error": is_error })
        }
        _ => return None,
    })
}

/// Other providers' ids may have characters that this one refuses.
fn accepted(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
