//! From Chat Completions events to chunks.

use super::Replay;
use dsh_abi::Result;
use dsh_abi::adapter::{Decoded, Decoder};
use dsh_abi::message::{Chunk, Finish};
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
struct Event {
    choices: Option<Vec<Choice>>,
    usage: Option<Value>,
    /// Groq may give the usage only in here.
    x_groq: Option<Value>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    /// Text, or a list of parts.
    content: Option<Value>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Map<String, Value>>>,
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

struct OpenCall {
    block: usize,
    index: Option<u64>,
    /// The id as the provider gave it, which may be empty or repeated.
    given: String,
    id: String,
}

#[derive(Default)]
pub struct Events {
    text: Option<usize>,
    reasoning: Option<usize>,
    calls: Vec<OpenCall>,
    replay: Replay,
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn finish(reason: &str) -> Result<Finish> {
    match reason {
        "length" => Ok(Finish::MaxTokens),
        "stop" | "tool_calls" | "function_call" | "eos" | "end" | "end_turn" => Ok(Finish::Stop),
        other => Decoded::stopped(other),
    }
}

impl Decoder for Events {
    fn accept(&mut self, text: &str, reply: &mut Decoded) -> Result<()> {
        let event: Event = Decoded::parse(text)?;
        if let Some(counts) = event.usage.as_ref().or(event.x_groq.as_ref().map(|it| &it["usage"]))
        {
            reply.usage =
                crate::usage::of(counts, "prompt_tokens", "completion_tokens").or(reply.usage);
        }
        if event.error.is_some() {
            return Err(Decoded::failure(text));
        }
        if let Some(Choice { delta, finish_reason }) = event.choices.into_iter().flatten().next() {
            if let Some(delta) = delta {
                self.add(delta, reply);
            }
            if let Some(reason) = given(finish_reason) {
                reply.finish = Some(finish(&reason));
            }
        }
        Ok(())
    }

    fn replay_state(self) -> Value {
        json!(Some(self.replay).filter(|replay| *replay != Replay::default()))
    }
}

impl Events {
    fn add(&mut self, delta: Delta, reply: &mut Decoded) {
        if let Some(text) = given(delta.reasoning_content) {
            self.replay.plain_reasoning_field = false;
            self.add_reasoning(text, reply);
        } else if let Some(text) = given(delta.reasoning) {
            self.replay.plain_reasoning_field = true;
            self.add_reasoning(text, reply);
        }
        match delta.content {
            Some(Value::String(text)) => self.add_text(text, reply),
            Some(Value::Array(parts)) => parts.iter().for_each(|part| self.add_part(part, reply)),
            _ => {}
        }
        self.add_text(delta.refusal.unwrap_or_default(), reply);
        for piece in delta.reasoning_details.unwrap_or_default() {
            self.add_detail(piece);
        }
        for call in delta.tool_calls.unwrap_or_default() {
            self.add_call(call, reply);
        }
    }

    fn add_text(&mut self, text: String, reply: &mut Decoded) {
        if !text.is_empty() {
            let index = *self.text.get_or_insert_with(|| reply.open_block());
            reply.push(Chunk::TextDelta { index, text });
        }
    }

    fn add_reasoning(&mut self, text: String, reply: &mut Decoded) {
        if !text.is_empty() {
            let index = *self.reasoning.get_or_insert_with(|| reply.open_block());
            reply.push(Chunk::ReasoningDelta { index, text });
        }
    }

    /// A part is text, or thinking with parts of its own. Other kinds, such as references, are skipped.
    fn add_part(&mut self, part: &Value, reply: &mut Decoded) {
        let text_of = |part: &Value| part["text"].as_str().unwrap_or_default().to_owned();
        match part["thinking"].as_array() {
            Some(thoughts) => {
                self.replay.reasoning_in_content = true;
                self.add_reasoning(thoughts.iter().map(text_of).collect(), reply);
            }
            None => self.add_text(text_of(part), reply),
        }
    }

    /// Text comes in pieces, and its signature last. An encrypted detail comes whole.
    fn add_detail(&mut self, piece: Map<String, Value>) {
        let continues = |last: &&mut Value| {
            let same = ["type", "index"].iter().all(|key| last.get(key) == piece.get(*key));
            same && !piece.contains_key("data")
        };
        let Some(last) = self.replay.reasoning_details.last_mut().filter(continues) else {
            return self.replay.reasoning_details.push(piece.into());
        };
        for (key, value) in piece.into_iter().filter(|(_, value)| !value.is_null() && value != "") {
            match (&mut last[&key], value) {
                (Value::String(text), Value::String(more)) if key == "text" || key == "summary" => {
                    text.push_str(&more)
                }
                (field, value) => *field = value,
            }
        }
    }

    /// A new id starts a new call, whatever its index says.
    fn add_call(
        &mut self,
        CallDelta { index, id, function, mut extra }: CallDelta,
        reply: &mut Decoded,
    ) {
        let id = id.unwrap_or_default();
        let Function { name, arguments } = function.unwrap_or_default();
        let continues = |call: &OpenCall| {
            (index.is_none() || call.index == index) && (id.is_empty() || call.given == id)
        };
        let at = self.calls.iter().rposition(continues).unwrap_or_else(|| {
            let (block, unique) = reply.open_call(&id);
            self.calls.push(OpenCall { block, index, given: id, id: unique });
            self.calls.len() - 1
        });
        let index = self.calls[at].block;
        let id = self.calls[at].id.clone();
        extra.retain(|key, value| key != "type" && !value.is_null());
        if !extra.is_empty() {
            self.replay.call_fields.entry(id.clone()).or_default().extend(extra);
        }
        let arguments_delta = match arguments {
            Some(Value::String(text)) => text,
            other => other.map(|value| value.to_string()).unwrap_or_default(),
        };
        reply.push(Chunk::ToolCallDelta { index, id, name: given(name), arguments_delta });
    }
}
