//! What a turn has used, and whether it is going round in circles.

use dsh_abi::message::{Block, Message, Usage};
use dsh_abi::session::State;
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

/// Hashes of the calls and results of the last step and of this one.
#[derive(Default)]
pub struct Tally {
    last: Option<u64>,
    current: Option<FxHasher>,
}

impl Tally {
    pub fn begin_turn(time: u64, state: &mut State) -> Self {
        (state.turn_started, state.turn_usage, state.repeats) = (time, Default::default(), 0);
        Self::default()
    }

    pub fn add(&mut self, message: &Message, usage: Option<Usage>, state: &mut State) {
        count(message, usage, state);
        for block in &message.content {
            match block {
                Block::ToolCall(call) => {
                    (&call.name, &call.arguments).hash(self.current.get_or_insert_default())
                }
                Block::ToolResult { content, .. } => {
                    dsh_abi::message::text_of(content).hash(self.current.get_or_insert_default())
                }
                _ => {}
            }
        }
    }

    pub fn end_step(&mut self, state: &mut State) {
        let hash = self.current.take().map(|hasher| hasher.finish());
        state.repeats = if hash.is_some() && hash == self.last { state.repeats + 1 } else { 1 };
        self.last = hash;
    }
}

pub fn count(message: &Message, usage: Option<Usage>, state: &mut State) {
    let (Some(usage), Some(provider), Some(model)) =
        (usage, &message.source.provider, &message.source.model)
    else {
        return;
    };
    let total = state.turn_usage.entry(format!("{provider}/{model}")).or_default();
    total.input_tokens = total.input_tokens.saturating_add(usage.input_tokens);
    total.output_tokens = total.output_tokens.saturating_add(usage.output_tokens);
    total.cache_read_tokens = total.cache_read_tokens.saturating_add(usage.cache_read_tokens);
    total.cache_write_tokens = total.cache_write_tokens.saturating_add(usage.cache_write_tokens);
}
