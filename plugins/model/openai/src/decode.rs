//! From Chat Completions events to chunks.

use crate::encode::Replay;
use crate::failure;
use dsh_abi::message::{Chunk, Finish, Usage, new_id};
use dsh_abi::models::{Generated, code};
use dsh_abi::{Error, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Far more than any model's output limit allows.
const MAX_REPLY_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct Event {
    choices: Option<Vec<Choice>>,
    usage: Option<Box<Counts>>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<u64>,
    id: Option<String>,
    function: Option<Function>,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_cache_hit_tokens: Option<u64>,
    prompt_tokens_details: Option<Value>,
    completion_tokens_details: Option<Value>,
}

struct OpenCall {
    block: usize,
    index: Option<u64>,
    /// The id as the provider gave it, which may be empty or repeated.
    given: String,
    id: String,
}

#[derive(Default)]
pub struct Decoder {
    /// Decoded and not yet sent. Neighbouring deltas of one block are joined.
    pub chunks: Vec<Chunk>,
    pub usage: Option<Usage>,
    pub output_bytes: u64,
    pub done: bool,
    blocks: usize,
    text: Option<usize>,
    reasoning: Option<usize>,
    calls: Vec<OpenCall>,
    replay: Replay,
    finish_reason: Option<String>,
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn block(slot: &mut Option<usize>, blocks: &mut usize) -> usize {
    *slot.get_or_insert_with(|| std::mem::replace(blocks, *blocks + 1))
}

impl Decoder {
    pub fn accept(&mut self, data: &[u8]) -> Result<()> {
        self.done |= data == b"[DONE]";
        if self.done {
            return Ok(());
        }
        let text = str::from_utf8(data).map_or_else(|_| String::from_utf8_lossy(data), Into::into);
        let event: Event = serde_json::from_str(&text).map_err(|error| {
            Error::new(
                code::MALFORMED_RESPONSE,
                format_args!("an event is invalid ({error}): {}", failure::excerpt(&text)),
            )
        })?;
        if event.error.is_some() {
            return Err(failure::of_plain_body(&text));
        }
        self.usage = event.usage.and_then(|counts| counts.usage()).or(self.usage);
        if let Some(Choice { delta, finish_reason }) = event.choices.into_iter().flatten().next() {
            delta.into_iter().for_each(|delta| self.add(delta));
            self.finish_reason = given(finish_reason).or(self.finish_reason.take());
        }
        if self.output_bytes > MAX_REPLY_BYTES {
            bail!(code::MALFORMED_RESPONSE => "the reply has over {} MiB", MAX_REPLY_BYTES >> 20);
        }
        Ok(())
    }

    fn add(&mut self, delta: Delta) {
        let usual = given(delta.reasoning_content);
        let is_usual = usual.is_some();
        if let Some(text) = usual.or(given(delta.reasoning)) {
            self.replay.plain_reasoning_field = !is_usual;
            let index = block(&mut self.reasoning, &mut self.blocks);
            self.push(Chunk::ReasoningDelta { index, text });
        }
        if let Some(text) = given(delta.content).or(given(delta.refusal)) {
            let index = block(&mut self.text, &mut self.blocks);
            self.push(Chunk::TextDelta { index, text });
        }
        delta.tool_calls.into_iter().flatten().for_each(|call| self.add_call(call));
    }

    /// A new id starts a new call, whatever its index says.
    fn add_call(&mut self, CallDelta { index, id, function, mut extra }: CallDelta) {
        let (id, Function { name, arguments }) =
            (id.unwrap_or_default(), function.unwrap_or_default());
        let continues = |call: &OpenCall| {
            (index.is_none() || call.index == index) && (id.is_empty() || call.given == id)
        };
        let at = self.calls.iter().rposition(continues).unwrap_or_else(|| {
            let usable = !id.is_empty() && self.calls.iter().all(|call| call.id != id);
            let unique = if usable { id.clone() } else { format!("call_{}", new_id()) };
            self.calls.push(OpenCall {
                block: block(&mut None, &mut self.blocks),
                index,
                given: id,
                id: unique,
            });
            self.calls.len() - 1
        });
        let (index, id) = (self.calls[at].block, self.calls[at].id.clone());
        extra.retain(|key, value| key != "type" && !value.is_null());
        if !extra.is_empty() {
            self.replay.call_fields.entry(id.clone()).or_default().extend(extra);
        }
        let arguments_delta = match arguments {
            Some(Value::String(text)) => text,
            other => other.map(|value| value.to_string()).unwrap_or_default(),
        };
        self.push(Chunk::ToolCallDelta { index, id, name: given(name), arguments_delta });
    }

    fn push(&mut self, mut chunk: Chunk) {
        let opens = matches!(chunk, Chunk::ToolCallDelta { name: Some(_), .. });
        let Some((index, more)) = delta_of(&mut chunk) else { return };
        self.output_bytes += more.len() as u64;
        match self.chunks.last_mut().and_then(delta_of) {
            Some((last, text)) if last == index && !opens => text.push_str(more),
            _ => self.chunks.push(chunk),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.done || self.finish_reason.is_some()
    }

    pub fn finish(self) -> Result<Generated> {
        if !self.is_complete() {
            bail!(code::STREAM_CLOSED => "the stream ended in the middle of the reply");
        }
        let finish = match self.finish_reason.as_deref() {
            Some("length") => Finish::MaxTokens,
            Some("error" | "insufficient_system_resource") => {
                bail!(code::SERVER => "the server broke off the reply")
            }
            None | Some("stop" | "tool_calls" | "function_call" | "eos" | "end_turn") => {
                match self.blocks {
                    0 => bail!(code::EMPTY_RESPONSE => "the model gave an empty reply"),
                    _ if self.calls.is_empty() => Finish::Stop,
                    _ => Finish::ToolCalls,
                }
            }
            Some(other) => {
                return Err(Error::new(
                    &other.to_uppercase(),
                    format_args!("the reply was stopped: {other}"),
                ));
            }
        };
        let replay = Some(self.replay).filter(|replay| *replay != Replay::default());
        Ok(Generated { finish, replay_state: serde_json::to_value(replay)? })
    }
}

fn delta_of(chunk: &mut Chunk) -> Option<(usize, &mut String)> {
    match chunk {
        Chunk::TextDelta { index, text }
        | Chunk::ReasoningDelta { index, text }
        | Chunk::ToolCallDelta { index, arguments_delta: text, .. } => Some((*index, text)),
        _ => None,
    }
}

impl Counts {
    fn usage(self) -> Option<Usage> {
        let detail = |details: Option<Value>, key: &str| details?.get(key)?.as_u64();
        let cached = detail(self.prompt_tokens_details, "cached_tokens")
            .or(self.prompt_cache_hit_tokens)
            .unwrap_or(0);
        Some(Usage {
            input_tokens: self.prompt_tokens?.saturating_sub(cached),
            output_tokens: self.completion_tokens.unwrap_or(0),
            cache_read_tokens: cached,
            reasoning_tokens: detail(self.completion_tokens_details, "reasoning_tokens")
                .unwrap_or(0),
            ..Usage::default()
        })
    }
}
