//! The ways to make a history smaller, each as masks that leave every call with its result.

use crate::compact::{bytes_of, mask, outline};
use crate::spill::cut;
use dsh_abi::log::{Position, Record, ToolResult, TurnStart, UserMessage};
use dsh_abi::message::{Block, Message, Role, text_of};
use dsh_abi::session::State;
use dsh_abi::{Error, Result};

/// A result that is cut keeps this much of its start, and half as much of its end.
const KEPT_BYTES: usize = 400;
const REASON_CHARS: usize = 200;

pub type Entry = (u64, Message);

pub struct Changes<'a> {
    history: &'a [Entry],
    /// Where the last reply stands. The provider has taken all before it.
    newest: usize,
    /// Where the person's first message of this turn stands.
    task: usize,
    at: Position,
    plugin: &'a str,
    /// The start of what the provider has said.
    pub reason: String,
}

impl<'a> Changes<'a> {
    pub fn new(history: &'a [Entry], state: &State, plugin: &'a str, refusal: &Error) -> Self {
        let is_reply = |(_, message): &Entry| message.role == Role::Assistant;
        let turn_start = state.seq_of::<TurnStart>().unwrap_or(0);
        let is_task = |(seq, message): &Entry| *seq > turn_start && message.is_persons();
        let last_said = history.iter().rposition(|(_, message)| message.is_persons());
        Self {
            history,
            newest: history.iter().rposition(is_reply).unwrap_or(0),
            task: history.iter().position(is_task).or(last_said).unwrap_or(0),
            at: state.at,
            plugin,
            reason: refusal.message.chars().take(REASON_CHARS).collect(),
        }
    }

    pub fn all(&self) -> &'a [Entry] {
        self.history
    }

    pub fn older(&self) -> &'a [Entry] {
        &self.history[..self.newest]
    }

    /// The last reply, and what has come since.
    pub fn newest(&self) -> &'a [Entry] {
        &self.history[self.newest..]
    }

    pub fn last_reply(&self) -> Option<u64> {
        let (seq, message) = self.newest().first()?;
        (message.role == Role::Assistant).then_some(*seq)
    }

    pub fn last_model(&self) -> Option<String> {
        self.newest().first()?.1.model()
    }

    /// The older messages up to the middle of the history, by size, ending with a whole step.
    pub fn oldest_half(&self) -> &'a [Entry] {
        let total: usize = self.history.iter().map(|(_, message)| bytes_of(message)).sum();
        let mut bytes = 0;
        for (at, (_, message)) in self.older().iter().enumerate() {
            if bytes * 2 >= total && message.answer().is_none() {
                return &self.history[..at];
            }
            bytes += bytes_of(message);
        }
        self.older()
    }

    pub fn without_images(&self, entries: &[&Entry]) -> Result<Vec<Record>> {
        let replace = |content: &mut Vec<Block>| {
            for block in content.iter_mut().filter(|block| matches!(block, Block::Image(_))) {
                *block = Block::Text {
                    text: "[An image is left out, since the provider refused a request with it.]"
                        .into(),
                };
            }
        };
        entries.iter().map(|entry| self.rewritten(entry, replace)).collect()
    }

    /// Keeps the start and the end of each long result.
    pub fn cut_results(&self, entries: &[Entry]) -> Result<Vec<Record>> {
        let is_long = |(_, message): &&Entry| {
            message.answer().is_some_and(|(_, content)| text_of(content).len() > 3 * KEPT_BYTES)
        };
        let shorten = |content: &mut Vec<Block>| {
            let note =
                "the provider refused a request this long; run the call again for a part of them";
            *content = vec![Block::Text {
                text: cut(&text_of(content), KEPT_BYTES, KEPT_BYTES / 2, note),
            }];
        };
        entries.iter().filter(is_long).map(|entry| self.rewritten(entry, shorten)).collect()
    }

    /// The provider's words are not repeated here, since they may quote what it refuses.
    pub fn left_out(&self, entries: &[&Entry]) -> Result<Vec<Record>> {
        let text = "[This is left out, since the provider refused the request that had it. Do not ask for it again \
                    in the same way, and tell the user if the task needs it.]";
        let replace = |content: &mut Vec<Block>| *content = vec![Block::Text { text: text.into() }];
        entries.iter().map(|entry| self.rewritten(entry, replace)).collect()
    }

    /// Replaces whole steps, and keeps what the person has said between them.
    pub fn without_steps(&self, entries: &[Entry], with_outline: bool) -> Result<Vec<Record>> {
        let runs = entries.split(|(_, message)| message.is_persons());
        // The outline of a single message would be no shorter.
        let least = if with_outline { 2 } else { 1 };
        runs.filter(|run| run.len() >= least).map(|run| self.replaced(run, with_outline)).collect()
    }

    /// The same for all before `end`, and the earlier turns go whole.
    pub fn without_past(&self, end: usize, with_outline: bool) -> Result<Vec<Record>> {
        let (earlier, this_turn) = self.history[..end].split_at(self.task.min(end));
        let mut masks = self.without_steps(this_turn, with_outline)?;
        if !earlier.is_empty() {
            masks.push(self.replaced(earlier, with_outline)?);
        }
        Ok(masks)
    }

    /// Replaces the last step with a list of its calls, which have the arguments that `shows` lets through.
    pub fn last_step_as_list(&self, shows: impl Fn(usize) -> bool) -> Result<Vec<Record>> {
        let Some(((_, reply), rest)) = self.newest().split_first() else { return Ok(Vec::new()) };
        let results = rest.iter().take_while(|(_, message)| message.answer().is_some()).count();
        let mut text = "[Your last reply is left out, since the provider refused the request that had it. Its calls \
                        have been made, so do not repeat them without looking at the workspace.]".to_owned();
        for (at, call) in reply.tool_calls().enumerate() {
            let arguments = if shows(at) { &call.arguments } else { "(left out)" };
            text += &format!("\n{} {arguments:.KEPT_BYTES$}", call.name);
        }
        let note = UserMessage(Message::from_plugin(self.plugin, text));
        Ok(vec![mask(&note, &self.newest()[..=results])?])
    }

    pub fn this_turn(&self) -> &'a [Entry] {
        &self.history[self.task..]
    }

    fn replaced(&self, run: &[Entry], with_outline: bool) -> Result<Record> {
        let mut text = "[Steps are left out here, since the provider refused the request that had them. Look at the \
                        workspace before you rely on anything from them.]".to_owned();
        if with_outline {
            let mut outline = outline(run);
            if outline.len() > 8 * KEPT_BYTES {
                outline = cut(&outline, 2 * KEPT_BYTES, 6 * KEPT_BYTES, "the outline was too long");
            }
            text += &format!("\n{outline}");
        }
        mask(&UserMessage(Message::from_plugin(self.plugin, text)), run)
    }

    /// The mask that shows a result, or a message to the model, with other content.
    fn rewritten(&self, entry: &Entry, change: impl Fn(&mut Vec<Block>)) -> Result<Record> {
        let hidden = std::slice::from_ref(entry);
        let mut message = entry.1.clone();
        if let Some(Block::ToolResult { content, .. }) = message.content.first_mut() {
            change(content);
            return mask(
                &ToolResult { at: self.at, message, error: None, meta: Default::default() },
                hidden,
            );
        }
        change(&mut message.content);
        mask(&UserMessage(message), hidden)
    }
}
