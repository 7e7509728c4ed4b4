//! The state of a session, which each event changes a little.

use crate::change::Change;
use crate::surface::{Node, Surface};
use crate::tally::{Tally, count};
use dsh_abi::budget::add_to;
use dsh_abi::log::*;
use dsh_abi::message::{Assembly, Message};
use dsh_abi::models::CallConfig;
use dsh_abi::session::{Delegated, Inbox, SessionHeader, State, Underway, WorkingDirectory};
use dsh_abi::store::Summary;
use dsh_abi::{Result, bail};
use rustc_hash::FxHashMap;
use serde_json::value::RawValue;

const BYTES_PER_TOKEN: u64 = 4;
const TITLE_CHARS: usize = 80;

#[derive(Default)]
pub struct Fold {
    pub state: State,
    pub surface: Surface,
    pub latest: FxHashMap<String, Record>,
    pub step_open: bool,
    /// The model of the latest request.
    pub asked: CallConfig,
    /// The tools that it showed.
    pub tools: Vec<String>,
    /// The reply that is streaming.
    pub partial: Assembly,
    /// The calls that have no result yet, each with whether it has started.
    pub open_calls: Vec<(String, bool)>,
    pub summary: Summary,
    /// The provider's last count of the context, and how many bytes it had then.
    counted: Option<(u64, usize)>,
    header_bytes: usize,
    tally: Tally,
    next_turn: Vec<Message>,
    next_step: Vec<Message>,
}

impl Fold {
    pub fn new(header: &SessionHeader) -> Self {
        Self {
            state: State {
                id: header.id.clone(),
                depth: header.delegation_depth,
                parent: Summary::of(header).parent,
                cwd: header.cwd.clone(),
                ..State::default()
            },
            summary: Summary::of(header),
            ..Self::default()
        }
    }

    pub fn length(&self) -> u64 {
        self.state.length
    }

    pub fn state(&self) -> State {
        let (tokens, counted_bytes) = self.counted.unwrap_or_default();
        let since = (self.header_bytes + self.surface.bytes).saturating_sub(counted_bytes);
        State {
            context_tokens: tokens.saturating_add(since as u64 / BYTES_PER_TOKEN),
            queued_turns: self.next_turn.len(),
            queued_steps: self.next_step.len(),
            ..self.state.clone()
        }
    }

    pub fn inbox(&self) -> Inbox {
        Inbox { next_step: self.next_step.clone(), next_turn: self.next_turn.first().cloned() }
    }

    pub fn queued(&self) -> Vec<(Queue, Message)> {
        let steps = self.next_step.iter().map(|it| (Queue::NextStep, it.clone()));
        steps.chain(self.next_turn.iter().map(|it| (Queue::NextTurn, it.clone()))).collect()
    }

    /// Applies all of the events, or none.
    pub fn append(&mut self, events: &[Record]) -> Result<()> {
        let changes = events.iter().map(Change::of).collect::<Result<Vec<_>>>()?;
        let mut open_calls: Vec<&str> = self.open_calls.iter().map(|(id, _)| &**id).collect();
        for (event, change) in events.iter().zip(&changes) {
            match (change, event.surface_op) {
                (Change::Message(..), Some(SurfaceOp::Mask(_))) if events.len() > 1 => {
                    bail!("a mask must be appended by itself")
                }
                (Change::Message(..), Some(SurfaceOp::Mask(mask))) => self.surface.check(mask)?,
                (Change::Message(message, ..), _) => check_pairing(message, &mut open_calls)?,
                _ => {}
            }
        }
        events.iter().zip(changes).for_each(|(event, change)| self.apply(event, change));
        Ok(())
    }

    fn apply(&mut self, event: &Record, change: Change) {
        let state = &mut self.state;
        state.length += 1;
        self.summary.updated_at = event.time;
        match change {
            Change::Chunk(chunk) => return self.partial.add(chunk),
            Change::Message(message, raw, usage) => {
                count(&message, usage, [&mut state.turn_usage, &mut self.summary.usage]);
                self.add_message(event, &message, raw);
                if let Some(usage) = usage {
                    self.counted = Some((usage.total(), self.header_bytes + self.surface.bytes));
                }
                return;
            }
            Change::Side(reply) => {
                count(&reply.message, reply.usage, [&mut state.turn_usage, &mut self.summary.usage])
            }
            Change::Granted(granted) => state.granted = granted.permissions,
            Change::Standing(standing) => state.standing = standing.permissions,
            Change::TurnStart(turn) => {
                let woken = self.next_turn.is_empty()
                    && !self.next_step.is_empty()
                    && self.next_step.iter().all(|it| it.source.kind != "user");
                self.tally = Tally::begin_turn(event.time, woken && turn > 1, state);
                self.summary.turns = turn;
                state.at = Position { turn, step: 0 };
                state.turn_open = true;
                state.silent_steps = 0;
            }
            Change::TurnEnd => state.turn_open = false,
            Change::StepStart(StepStart { at, loop_name }) => {
                state.loop_instructed &= state.last_loop == loop_name;
                state.at = at;
                state.last_loop = loop_name;
                self.step_open = true;
                state.silent_steps += 1;
                self.surface.settle();
            }
            Change::StepEnd => {
                self.tally.end_step(state);
                self.step_open = false;
                self.partial = Assembly::default();
            }
            Change::Called(id) => {
                if let Some(call) = self.open_calls.iter_mut().find(|call| call.0 == id && !call.1)
                {
                    call.1 = true;
                }
            }
            Change::Header(model, tools) => {
                self.asked = model.clone();
                (state.model, self.tools, self.header_bytes) =
                    (model, tools, event.data.get().len())
            }
            Change::Splice(InboxSpliced { target, start, removed_count, inserted, .. }) => {
                let queue = if target == Queue::NextTurn {
                    &mut self.next_turn
                } else {
                    &mut self.next_step
                };
                let end = start.saturating_add(removed_count).min(queue.len());
                queue.splice(start.min(end)..end, inserted);
            }
            Change::Mode(mode) => state.mode = mode,
            Change::Model(model) => state.model = model,
            Change::Delegated(Delegated { usage, .. }) => {
                add_to(&mut state.turn_usage, &usage);
                add_to(&mut self.summary.delegated, &usage);
            }
            Change::Underway(Underway { name, running: true }) => _ = state.underway.insert(name),
            Change::Underway(Underway { name, .. }) => _ = state.underway.remove(&name),
            Change::Moved(WorkingDirectory { cwd }) => state.working_directory = Some(cwd),
            Change::Described(text) => self.summary.title = title(&text),
            Change::Other => {}
        }
        self.latest.insert(event.kind.clone(), event.clone());
    }

    fn add_message(&mut self, event: &Record, message: &Message, raw: &RawValue) {
        if let Some(mask) = event.mask() {
            self.counted = None;
            return self.surface.mask(mask, Node::of(event.seq, message, raw));
        }
        self.tally.add(message);
        if self.summary.title.is_empty() && message.source.kind == "user" {
            self.summary.title = title(&message.text());
        }
        if event.kind == AssistantMessage::TYPE {
            self.partial = Assembly::default();
            self.state.silent_steps = 0;
            self.open_calls.extend(message.tool_calls().map(|call| (call.id.clone(), false)));
        }
        if let Some(at) =
            self.open_calls.iter().position(|(id, _)| Some(&**id) == answered_by(message))
        {
            self.open_calls.remove(at);
        }
        self.state.loop_instructed |= message.source.plugin.as_ref() == Some(&self.state.last_loop);
        if !message.content.is_empty() {
            self.surface.push(Node::of(event.seq, message, raw));
        }
    }
}

fn title(text: &str) -> String {
    text.split_whitespace()
        .flat_map(|word| [" ", word])
        .flat_map(str::chars)
        .skip(1)
        .take(TITLE_CHARS)
        .collect()
}

fn answered_by(message: &Message) -> Option<&str> {
    message.answer().map(|(id, _)| id)
}

/// Providers refuse a history in which a call is not followed by its result, and since the log
/// only grows, one such message would break the session for good.
fn check_pairing<'a>(message: &'a Message, open_calls: &mut Vec<&'a str>) -> Result<()> {
    match (answered_by(message), open_calls.first()) {
        (Some(id), _) => match open_calls.iter().position(|open| *open == id) {
            Some(at) => _ = open_calls.remove(at),
            None => bail!("no call `{id}` waits for a result"),
        },
        (None, Some(open)) => {
            bail!(
                "a message cannot come between call `{open}` and its result; send it to the inbox"
            )
        }
        (None, None) => open_calls.extend(message.tool_calls().map(|call| &*call.id)),
    }
    Ok(())
}
