//! What a turn has used, and whether it is going round in circles.

use dsh_abi::Result;
use dsh_abi::budget::{add_to, used_by};
use dsh_abi::log::{LogEvent, Record};
use dsh_abi::message::{Block, Message, Usage};
use dsh_abi::session::{Delegated, State};
use rustc_hash::FxHasher;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

/// Hashes of the calls and results of the last step and of this one.
#[derive(Default)]
pub struct Tally {
    last: Option<u64>,
    current: Option<FxHasher>,
}

impl Tally {
    /// A turn that background work started goes on using the limits of the one before.
    pub fn begin_turn(time: u64, woken: bool, state: &mut State) -> Self {
        if woken {
            state.unprompted_turns += 1;
            state.earlier_steps += state.at.step;
        } else {
            state.turn_started = time;
            state.turn_usage = Default::default();
            state.unprompted_turns = 0;
            state.earlier_steps = 0;
        }
        state.repeats = 0;
        Self::default()
    }

    pub fn add(&mut self, message: &Message) {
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

pub fn count<const N: usize>(
    message: &Message,
    usage: Option<Usage>,
    totals: [&mut BTreeMap<String, Usage>; N],
) {
    if let Some((usage, model)) = usage.and_then(|usage| Some((usage, message.model()?))) {
        totals.into_iter().for_each(|total| total.entry(model.clone()).or_default().add(&usage));
    }
}

/// What the replies among these events have used.
pub fn of(events: &[Record]) -> Result<BTreeMap<String, Usage>> {
    let mut used = BTreeMap::new();
    for event in events.iter().filter(|event| event.kind != Delegated::TYPE) {
        add_to(&mut used, &used_by(event)?);
    }
    Ok(used)
}
