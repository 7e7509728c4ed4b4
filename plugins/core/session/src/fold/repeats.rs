//! Whether the model is going round in circles.

use dsh_abi::message::{Block, Message, text_of};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

/// Compares steps by a hash of their calls and results.
#[derive(Default)]
pub struct Repeats {
    /// How many steps in a row have been the same.
    pub count: u32,
    last_step: Option<u64>,
    this_step: Option<FxHasher>,
}

impl Repeats {
    pub fn add(&mut self, message: &Message) {
        for block in &message.content {
            match block {
                Block::ToolCall(call) => {
                    (&call.name, &call.arguments).hash(self.this_step.get_or_insert_default())
                }
                Block::ToolResult { content, .. } => {
                    text_of(content).hash(self.this_step.get_or_insert_default())
                }
                _ => {}
            }
        }
    }

    pub fn end_step(&mut self) {
        let hash = self.this_step.take().map(|hasher| hasher.finish());
        self.count = if hash.is_some() && hash == self.last_step { self.count + 1 } else { 1 };
        self.last_step = hash;
    }
}
