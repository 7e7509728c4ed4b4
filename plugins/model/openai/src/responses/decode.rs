//! From Responses events to chunks.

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
    #[serde(borrow)]
    item_id: Cow<'a, str>,
    delta: Value,
    item: Value,
    response: Value,
    error: Value,
}

/// An item of the output, which is one block.
struct Item {
    id: String,
    block: usize,
    call_id: Option<String>,
    reasons: bool,
    streamed: bool,
    kept: Value,
}

#[derive(Default)]
pub struct Events {
    items: Vec<Item>,
}

impl Decoder for Events {
    fn accept(&mut self, text: &str, reply: &mut Decoded) -> Result<()> {
        let Event { kind, item_id, delta, item, response, error } = Decoded::parse(text)?;
        match kind.strip_prefix("response.").unwrap_or(&kind) {
            _ if !error.is_null() => return Err(Decoded::failure(text)),
            "error" => return Err(Decoded::failure(&format!("{{\"error\":{text}}}"))),
            "failed" => return Err(Decoded::failure(&response.to_string())),
            "output_item.added" => self.open(&item, reply),
            "output_item.done" => self.close(item, reply),
            "output_text.delta"
            | "refusal.delta"
            | "reasoning_text.delta"
            | "reasoning_summary_text.delta"
            | "function_call_arguments.delta" => {
                if let (Some(item), Value::String(text)) = (self.find(&item_id), delta) {
                    item.add(text, reply);
                }
            }
            "reasoning_summary_part.added" => self
                .find(&item_id)
                .filter(|it| it.streamed)
                .into_iter()
                .for_each(|it| it.add("\n\n".into(), reply)),
            "completed" | "incomplete" => {
                reply.usage = crate::usage::of(&response["usage"], "input_tokens", "output_tokens");
                reply.finish = Some(match response["incomplete_details"]["reason"].as_str() {
                    None => Ok(Finish::Stop),
                    Some("max_output_tokens") => Ok(Finish::MaxTokens),
                    Some(other) => Decoded::stopped(other),
                });
                reply.done = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn replay_state(self) -> Value {
        let matters = self.items.iter().any(|item| !item.kept.is_null());
        json!(matters.then(|| self.items.into_iter().map(|item| item.kept).collect::<Value>()))
    }
}

/// llama.cpp gives a call no `id`, and refers to it by its `call_id`.
fn id_of(item: &Value) -> &str {
    item["id"].as_str().or(item["call_id"].as_str()).unwrap_or_default()
}

impl Events {
    fn find(&mut self, id: &str) -> Option<&mut Item> {
        self.items.iter_mut().rfind(|item| item.id == id)
    }

    fn open(&mut self, item: &Value, reply: &mut Decoded) {
        let (block, call_id) = match item["type"].as_str() {
            Some("function_call") => {
                let (index, id) = reply.open_call(item["call_id"].as_str().unwrap_or_default());
                let name = item["name"].as_str().map(String::from);
                reply.push(Chunk::ToolCallDelta {
                    index,
                    id: id.clone(),
                    name,
                    arguments_delta: String::new(),
                });
                (index, Some(id))
            }
            Some("message" | "reasoning") => (reply.open_block(), None),
            _ => return,
        };
        let id = id_of(item).into();
        let reasons = item["type"] == "reasoning";
        let mut opened = Item { id, block, call_id, reasons, streamed: false, kept: Value::Null };
        // Even an empty item is a block, so that blocks and entries of the replay state stay in step.
        opened.add(String::new(), reply);
        self.items.push(opened);
    }

    /// Some servers send an item only whole.
    fn close(&mut self, mut whole: Value, reply: &mut Decoded) {
        if self.find(id_of(&whole)).is_none() {
            self.open(&whole, reply);
        }
        let Some(item) = self.find(id_of(&whole)) else { return };
        if !item.streamed {
            let parts =
                ["summary", "content"].iter().filter_map(|key| whole[key].as_array()).flatten();
            let texts = parts.map(|part| &part["text"]).chain([&whole["arguments"]]);
            item.add(texts.filter_map(Value::as_str).collect(), reply);
        }
        // With neither of these, the item only refers to one that the provider has not stored.
        let stands_alone = whole["encrypted_content"].is_string() || !whole["content"][0].is_null();
        whole.as_object_mut().map(|fields| fields.remove("status"));
        item.kept = if item.reasons && stands_alone { whole } else { whole["phase"].take() };
    }
}

impl Item {
    fn add(&mut self, text: String, reply: &mut Decoded) {
        self.streamed |= !text.is_empty();
        let index = self.block;
        reply.push(match self.call_id.clone() {
            Some(id) => Chunk::ToolCallDelta { index, id, name: None, arguments_delta: text },
            None if self.reasons => Chunk::ReasoningDelta { index, text },
            None => Chunk::TextDelta { index, text },
        });
    }
}
