//! Makes any logged message one that any provider takes.

use crate::catalogue::ModelFacts;
use crate::message::{Block, Message, ToolCall};
use crate::models::CallConfig;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::IgnoredAny;
use serde_json::Value;

/// The least that any provider allows.
const MAX_ID_BYTES: usize = 40;
const STRICT_ID_BYTES: usize = 9;
const MAX_NAME_CHARS: usize = 64;

/// The model that a history is encoded for.
#[derive(Clone, PartialEq)]
pub struct Recipient {
    provider: String,
    model: String,
    takes_images: bool,
    is_strict: bool,
}

/// The ids of a history's calls, as they are sent. Some models use one again in a later step.
#[derive(Clone, Default)]
pub struct CallIds {
    used: FxHashSet<String>,
    /// For the latest call with each logged id, if it is sent with another.
    replaced: FxHashMap<String, String>,
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

impl Recipient {
    pub fn new(config: &CallConfig, facts: &ModelFacts) -> Self {
        let takes_images = facts.images == Some(true);
        Self {
            provider: config.provider.clone(),
            model: config.model.clone(),
            takes_images,
            is_strict: config.strict_history,
        }
    }

    /// Takes out or changes what this model's provider would refuse the whole request over.
    pub fn suit(&self, mut message: Message, may_sign: bool, ids: &mut CallIds) -> Message {
        let same_provider = message.source.provider.as_ref() == Some(&self.provider);
        let same_model = same_provider && message.source.model.as_ref() == Some(&self.model);
        if !(may_sign && same_model) {
            message.source.replay_state = Value::Null;
        }
        message.content.retain(|block| same_provider || !matches!(block, Block::Reasoning { .. }));
        for block in &mut message.content {
            match block {
                Block::ToolCall(call) => {
                    let id = ids.assign(&call.id, self.takes_id(&call.id, same_model));
                    if id != call.id {
                        rename_key(&mut message.source.replay_state, &call.id, &id);
                        call.id = id;
                    }
                    mend_call(call);
                }
                Block::ToolResult { tool_call_id, content, .. } => {
                    if let Some(id) = ids.replaced.get(tool_call_id) {
                        *tool_call_id = id.clone();
                    }
                    content.iter_mut().for_each(|block| self.suit_image(block));
                }
                other => self.suit_image(other),
            }
        }
        message
    }

    /// A model may need its own ids as it wrote them, however odd they are.
    fn takes_id(&self, id: &str, is_own: bool) -> bool {
        if self.is_strict {
            return id.len() == STRICT_ID_BYTES && id.chars().all(|c| c.is_ascii_alphanumeric());
        }
        !id.is_empty() && (is_own || (id.len() <= MAX_ID_BYTES && id.chars().all(is_plain)))
    }

    fn suit_image(&self, block: &mut Block) {
        if let Block::Image(image) = block
            && (!self.takes_images || image.data.is_empty())
        {
            *block = Block::Text { text: "[An image is left out: you cannot see it.]".into() };
        }
    }
}

impl CallIds {
    /// A made-up id depends only on the calls before it, so that each request extends the last.
    fn assign(&mut self, logged: &str, is_acceptable: bool) -> String {
        if is_acceptable && self.used.insert(logged.into()) {
            self.replaced.remove(logged);
            return logged.into();
        }
        let mut number = self.used.len();
        while !self.used.insert(format!("call{number:05x}")) {
            number += 1;
        }
        let id = format!("call{number:05x}");
        self.replaced.insert(logged.into(), id.clone());
        id
    }
}

/// A replay state may keep something for each call, by its id.
fn rename_key(state: &mut Value, old: &str, new: &str) {
    let Value::Object(fields) = state else { return };
    if let Some(kept) = fields.remove(old) {
        fields.insert(new.into(), kept);
    }
    fields.values_mut().for_each(|inner| rename_key(inner, old, new));
}

fn mend_call(call: &mut ToolCall) {
    let is_object = call.arguments.trim_start().starts_with('{');
    if !is_object || serde_json::from_str::<IgnoredAny>(&call.arguments).is_err() {
        call.arguments = "{}".into();
    }
    let name = call.name.chars().take(MAX_NAME_CHARS);
    call.name = name.map(|c| if is_plain(c) { c } else { '_' }).collect();
    if call.name.is_empty() {
        call.name = "unknown".into();
    }
}
