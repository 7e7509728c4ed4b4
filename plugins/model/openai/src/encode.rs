//! From the log to a request body. Each message is encoded once, and kept for later requests.

use crate::config::Config;
use dsh_abi::message::{Block, Message, Role, ToolCall, text_of};
use dsh_abi::models::{Generate, Header, ToolSpec};
use dsh_abi::session::History;
use dsh_abi::{Bytes, Context, Result};
use futures_util::lock::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

const MAX_PART_BYTES: usize = 256 << 10;
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// What a reply needs in order to go back to its provider as it came.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Replay {
    /// The reasoning came as `reasoning`, not as `reasoning_content`.
    pub plain_reasoning_field: bool,
    /// For each call, the fields that we do not know.
    pub call_fields: BTreeMap<String, Map<String, Value>>,
}

/// Encoded messages, each with a comma before it.
#[derive(Default)]
struct Parts {
    sealed: Vec<Bytes>,
    fresh: Vec<u8>,
}

impl Parts {
    /// Joins parts of like size, so that there are few, and no byte is copied more than a few times.
    fn seal(&mut self) {
        let mut part = std::mem::take(&mut self.fresh);
        let joins = |last: &Bytes, part: &[u8]| {
            last.len() <= 2 * part.len() && last.len() + part.len() <= MAX_PART_BYTES
        };
        while let Some(last) = self.sealed.pop_if(|last| joins(last, &part)) {
            part = [&last, &*part].concat();
        }
        part.shrink_to_fit();
        self.sealed.extend((!part.is_empty()).then(|| part.into()));
    }
}

type Encoded = Rc<Mutex<(History, Parts)>>;

#[derive(Default)]
pub struct Histories(RefCell<HashMap<String, (Instant, Encoded)>>);

impl Histories {
    fn of(&self, session: &str) -> Encoded {
        let (mut all, now) = (self.0.borrow_mut(), Instant::now());
        if !all.contains_key(session) {
            all.retain(|_, (used, _)| now - *used < FORGET_AFTER);
        }
        let (used, encoded) = all.entry(session.into()).or_insert_with(|| (now, Rc::default()));
        *used = now;
        encoded.clone()
    }

    pub async fn body(
        &self,
        request: &Generate,
        provider: &str,
        config: &Config,
        ctx: &Context,
    ) -> Result<Vec<Bytes>> {
        let encoded = self.of(&request.session);
        let (history, parts) = &mut *encoded.lock().await;
        let add = |parts: &mut Parts, message: Message| {
            encode(&message, provider, config, &mut parts.fresh)?;
            if parts.fresh.len() >= MAX_PART_BYTES / 2 {
                parts.seal();
            }
            Ok(())
        };
        history.catch_up(&ctx.log(&request.session), request.before, parts, add).await?;
        parts.seal();

        let mut end = Vec::new();
        request.extra.iter().try_for_each(|message| encode(message, provider, config, &mut end))?;
        end.extend(b"]}");
        let mut body: Vec<Bytes> = parts.sealed.iter().cloned().chain([end.into()]).collect();
        if request.header.system.is_empty() && body[0].starts_with(b",") {
            body[0] = body[0].slice(1..body[0].len());
        }
        body.insert(0, opening(&request.header, config)?.into());
        Ok(body)
    }
}

/// The body up to the end of the system message.
fn opening(header: &Header, config: &Config) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "function")]
    struct Tool<'a> {
        function: &'a ToolSpec,
    }
    let mut fields = json!({ "model": header.config.model, "stream": true, "stream_options": { "include_usage": true } });
    if let Some(limit) = header.config.max_tokens.or(config.max_tokens) {
        fields[&config.max_tokens_field] = limit.into();
    }
    if let Some(effort) = header.config.reasoning_effort.as_deref() {
        let off = config.thinking_switch && effort == "off";
        if config.thinking_switch {
            fields["thinking"] = json!({ "type": if off { "disabled" } else { "enabled" } });
        }
        if !off {
            fields["reasoning_effort"] = effort.into();
        }
    }
    for (key, value) in &config.body {
        fields[key] = value.clone();
    }
    let mut out = serde_json::to_vec(&fields)?;
    out.pop();
    if !header.tools.is_empty() {
        out.extend(b",\"tools\":");
        serde_json::to_writer(
            &mut out,
            &header.tools.iter().map(|function| Tool { function }).collect::<Vec<_>>(),
        )?;
    }
    out.extend(b",\"messages\":[");
    if !header.system.is_empty() {
        serde_json::to_writer(
            &mut out,
            &Wire { role: "system", content: header.system.clone(), ..Wire::default() },
        )?;
    }
    Ok(out)
}

#[derive(Default, Serialize)]
struct Wire<'a> {
    role: &'a str,
    /// Never null: DeepSeek refuses that.
    content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
}

fn encode(message: &Message, provider: &str, config: &Config, out: &mut Vec<u8>) -> Result<()> {
    let wire = match (message.role, message.content.first()) {
        (Role::Assistant, _) => assistant(message, provider, config),
        (Role::User, Some(Block::ToolResult { tool_call_id, content, .. })) => {
            let content = Some(text_of(content))
                .filter(|text| !text.is_empty())
                .unwrap_or_else(|| "(no output)".into());
            Wire { role: "tool", content, tool_call_id: Some(tool_call_id), ..Wire::default() }
        }
        (Role::User, _) => Wire { role: "user", content: message.text(), ..Wire::default() },
    };
    out.push(b',');
    Ok(serde_json::to_writer(out, &wire)?)
}

/// Reasoning and unknown fields go back only to the provider that made them.
fn assistant<'a>(message: &'a Message, provider: &str, config: &Config) -> Wire<'a> {
    let ours = message.source.provider.as_deref() == Some(provider);
    let state = Some(&message.source.replay_state).filter(|state| ours && !state.is_null());
    let mut replay = state.and_then(|state| Replay::deserialize(state).ok()).unwrap_or_default();
    let thought =
        message.content.iter().filter(|_| ours && config.send_reasoning).find_map(|block| {
            match block {
                Block::Reasoning { text } => Some(text.as_str()),
                _ => None,
            }
        });
    let (reasoning, reasoning_content) =
        if replay.plain_reasoning_field { (thought, None) } else { (None, thought) };
    let call = |ToolCall { id, name, arguments }: &ToolCall| {
        // Servers parse earlier calls, and refuse the whole request over one that is broken.
        let is_object = arguments.trim_start().starts_with('{')
            && serde_json::from_str::<IgnoredAny>(arguments).is_ok();
        let name = if name.is_empty() { "unknown" } else { name };
        let mut call = Value::Object(replay.call_fields.remove(id).unwrap_or_default());
        call["id"] = id.as_str().into();
        call["type"] = "function".into();
        call["function"] =
            json!({ "name": name, "arguments": if is_object { arguments } else { "{}" } });
        call
    };
    let tool_calls = message.tool_calls().map(call).collect();
    Wire {
        role: "assistant",
        content: message.text(),
        tool_call_id: None,
        reasoning_content,
        reasoning,
        tool_calls,
    }
}
