//! The messages that wait to be read.

use dsh_abi::log::{InboxSpliced, Queue};
use dsh_abi::message::Message;
use dsh_abi::session::Inbox;

#[derive(Default)]
pub struct Queues {
    pub next_turn: Vec<Message>,
    pub next_step: Vec<Message>,
}

impl Queues {
    pub fn splice(
        &mut self,
        InboxSpliced { target, start, removed_count, inserted, .. }: InboxSpliced,
    ) {
        let queue = match target {
            Queue::NextTurn => &mut self.next_turn,
            Queue::NextStep => &mut self.next_step,
        };
        let end = start.saturating_add(removed_count).min(queue.len());
        queue.splice(start.min(end)..end, inserted);
    }

    /// What the next step would take.
    pub fn front(&self) -> Inbox {
        Inbox { next_step: self.next_step.clone(), next_turn: self.next_turn.first().cloned() }
    }

    /// In the order in which they will be read.
    pub fn all(&self) -> Vec<(Queue, Message)> {
        let steps = self.next_step.iter().map(|it| (Queue::NextStep, it.clone()));
        steps.chain(self.next_turn.iter().map(|it| (Queue::NextTurn, it.clone()))).collect()
    }

    /// Whether something waits, and none of it is from the person.
    pub fn has_only_reports(&self) -> bool {
        self.next_turn.is_empty()
            && !self.next_step.is_empty()
            && !self.next_step.iter().any(Message::is_persons)
    }
}
