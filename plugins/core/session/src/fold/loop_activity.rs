//! What the loop has done, by which `core-agents` tells a stalled or a changed one.

use dsh_abi::message::{Message, Role};
use dsh_abi::session::State;

#[derive(Default)]
pub struct LoopActivity {
    name: String,
    has_instructed: bool,
    steps_without_reply: u32,
}

impl LoopActivity {
    pub fn begin_turn(&mut self) {
        self.steps_without_reply = 0;
    }

    pub fn begin_step(&mut self, loop_name: String) {
        if loop_name != self.name {
            self.name = loop_name;
            self.has_instructed = false;
        }
        self.steps_without_reply += 1;
    }

    pub fn add(&mut self, message: &Message) {
        if message.role == Role::Assistant {
            self.steps_without_reply = 0;
        }
        if message.source.plugin.as_ref() == Some(&self.name) {
            self.has_instructed = true;
        }
    }

    pub fn report(&self, state: &mut State) {
        state.last_loop = self.name.clone();
        state.loop_instructed = self.has_instructed;
        state.silent_steps = self.steps_without_reply;
    }
}
