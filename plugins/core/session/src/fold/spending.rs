//! What the turn has used, which is what its limits are compared with.

use dsh_abi::budget::add_to;
use dsh_abi::message::Usage;
use dsh_abi::session::State;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Spending {
    started: u64,
    usage: BTreeMap<String, Usage>,
    unprompted_turns: u32,
    earlier_steps: u32,
}

impl Spending {
    pub fn begin_turn(&mut self, time: u64) {
        *self = Self { started: time, ..Self::default() };
    }

    /// A turn that background work started goes on using the limits of the one before.
    pub fn begin_unprompted_turn(&mut self, steps_of_last_turn: u32) {
        self.unprompted_turns += 1;
        self.earlier_steps += steps_of_last_turn;
    }

    pub fn add(&mut self, usage: &BTreeMap<String, Usage>) {
        add_to(&mut self.usage, usage);
    }

    pub fn report(&self, state: &mut State) {
        state.turn_started = self.started;
        state.turn_usage = self.usage.clone();
        state.unprompted_turns = self.unprompted_turns;
        state.earlier_steps = self.earlier_steps;
    }
}
