//! The state of a session, which each event changes a little.

mod change;
mod inbox;
mod loop_activity;
mod repeats;
mod spending;
mod surface;
#[cfg(test)]
mod tests;

use change::Change;
use dsh_abi::budget::add_to;
use dsh_abi::log::*;
use dsh_abi::message::{Assembly, Message, Usage};
use dsh_abi::models::CallConfig;
use dsh_abi::session::{Delegated, SessionHeader, State, Underway, WorkingDirectory};
use dsh_abi::store::Summary;
use dsh_abi::{Result, bail, code};
use inbox::Queues;
use loop_activity::LoopActivity;
use repeats::Repeats;
use serde_json::value::RawValue;
use spending::Spending;
use std::collections::BTreeMap;
use surface::{Node, Surface};

const EVERY_STEP: [&str; 3] = [StepStart::TYPE, StepEnd::TYPE, ToolCalled::TYPE];
const BYTES_PER_TOKEN: u64 = 4;
const TITLE_CHARS: usize = 80;

#[derive(Default)]
pub struct Fold {
    /// The part of the state that events set directly. [`Fold::state`] gives all of it.
    pub state: State,
    pub surface: Surface,
    pub inbox: Queues,
    /// By type. Messages and chunks are not kept.
    pub latest: BTreeMap<String, Record>,
    pub step_open: bool,
    /// The model of the latest request.
    pub asked: CallConfig,
    /// The tools that it showed.
    pub tools: Vec<String>,
    /// The reply that is streaming.
    pub partial: Assembly,
    pub open_calls: Vec<OpenCall>,
    pub summary: Summary,
    /// Nothing before the first reply, or after a mask.
    last_count: Option<Count>,
    header_bytes: usize,
    spending: Spending,
    repeats: Repeats,
    loop_activity: LoopActivity,
}

/// A tool call that has no result yet.
pub struct OpenCall {
    pub id: String,
    pub has_started: bool,
}

/// A provider's count of the context, and how many bytes that had then.
#[derive(Clone, Copy, Default)]
struct Count {
    tokens: u64,
    bytes: usize,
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
        let count = self.last_count.unwrap_or_default();
        let uncounted_bytes = self.context_bytes().saturating_sub(count.bytes);
        let rare = self.latest.values().filter(|event| !EVERY_STEP.contains(&&*event.kind));
        let mut state = State {
            context_tokens: count.tokens.saturating_add(uncounted_bytes as u64 / BYTES_PER_TOKEN),
            queued_turns: self.inbox.next_turn.len(),
            queued_steps: self.inbox.next_step.len(),
            repeats: self.repeats.count,
            latest: Some(rare.map(|event| (event.kind.clone(), event.seq)).collect()),
            ..self.state.clone()
        };
        self.spending.report(&mut state);
        self.loop_activity.report(&mut state);
        state
    }

    fn context_bytes(&self) -> usize {
        self.header_bytes + self.surface.bytes
    }

    /// Applies all of the events, or none.
    pub fn append(&mut self, events: &[Record]) -> Result<()> {
        let changes = events.iter().map(Change::of).collect::<Result<Vec<_>>>()?;
        let mut open_calls: Vec<&str> = self.open_calls.iter().map(|call| &*call.id).collect();
        for (event, change) in events.iter().zip(&changes) {
            match (change, event.surface_op) {
                (Change::Message(..), Some(SurfaceOp::Mask(_))) if events.len() > 1 => {
                    bail!(code::BAD_MESSAGE => "a mask must be appended by itself")
                }
                (Change::Message(..), Some(SurfaceOp::Mask(mask))) => self.surface.check(mask)?,
                (Change::Message(message, ..), _) => check_pairing(message, &mut open_calls)?,
                _ => {}
            }
        }
        for (event, change) in events.iter().zip(changes) {
            self.apply(event, change);
        }
        Ok(())
    }

    fn apply(&mut self, event: &Record, change: Change) {
        self.state.length += 1;
        self.summary.updated_at = event.time;
        match change {
            Change::Chunk(chunk) => return self.partial.add(chunk),
            Change::Message(message, raw, usage) => {
                self.add_message(event, &message, raw);
                if let Some(usage) = usage {
                    self.spend(&message.model().map(|model| (model, usage)).into_iter().collect());
                    self.last_count =
                        Some(Count { tokens: usage.total(), bytes: self.context_bytes() });
                }
                return;
            }
            Change::Spent(usage) => self.spend(&usage),
            Change::Granted(granted) => self.state.granted = granted.permissions,
            Change::Standing(standing) => self.state.standing = standing.permissions,
            Change::TurnStart(turn) => self.begin_turn(turn, event.time),
            Change::TurnEnd => self.state.turn_open = false,
            Change::StepStart(StepStart { at, loop_name }) => {
                self.state.at = at;
                self.step_open = true;
                self.loop_activity.begin_step(loop_name);
                self.surface.settle();
            }
            Change::StepEnd => {
                self.repeats.end_step();
                self.step_open = false;
                self.partial = Assembly::default();
            }
            Change::Called(id) => {
                let mut calls = self.open_calls.iter_mut();
                if let Some(call) = calls.find(|call| call.id == id && !call.has_started) {
                    call.has_started = true;
                }
            }
            Change::Header(model, tools) => {
                self.asked = model.clone();
                self.state.model = model;
                self.tools = tools;
                self.header_bytes = event.data.get().len();
            }
            Change::Splice(splice) => self.inbox.splice(splice),
            Change::Mode(mode) => self.state.mode = mode,
            Change::Model(model) => self.state.model = model,
            Change::Delegated(Delegated { usage, .. }) => {
                self.spending.add(&usage);
                add_to(&mut self.summary.delegated, &usage);
            }
            Change::Underway(Underway { name, running: true }) => {
                _ = self.state.underway.insert(name)
            }
            Change::Underway(Underway { name, .. }) => _ = self.state.underway.remove(&name),
            Change::Moved(WorkingDirectory { cwd }) => self.state.working_directory = Some(cwd),
            Change::Described(text) => self.summary.title = title(&text),
            Change::Other => {}
        }
        self.latest.insert(event.kind.clone(), event.clone());
    }

    fn begin_turn(&mut self, turn: u32, time: u64) {
        if turn > 1 && self.inbox.has_only_reports() {
            self.spending.begin_unprompted_turn(self.state.at.step);
        } else {
            self.spending.begin_turn(time);
        }
        self.repeats = Repeats::default();
        self.loop_activity.begin_turn();
        self.summary.turns = turn;
        self.state.at = Position { turn, step: 0 };
        self.state.turn_open = true;
    }

    fn spend(&mut self, usage: &BTreeMap<String, Usage>) {
        self.spending.add(usage);
        add_to(&mut self.summary.usage, usage);
    }

    fn add_message(&mut self, event: &Record, message: &Message, raw: &RawValue) {
        if let Some(mask) = event.mask() {
            self.last_count = None;
            return self.surface.mask(mask, Node::of(event.seq, message, raw));
        }
        self.repeats.add(message);
        self.loop_activity.add(message);
        if self.summary.title.is_empty() && message.is_persons() {
            self.summary.title = title(&message.text());
        }
        if event.kind == AssistantMessage::TYPE {
            self.partial = Assembly::default();
            for call in message.tool_calls() {
                self.open_calls.push(OpenCall { id: call.id.clone(), has_started: false });
            }
        }
        if let Some(id) = answered_by(message)
            && let Some(at) = self.open_calls.iter().position(|call| call.id == id)
        {
            self.open_calls.remove(at);
        }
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
            None => bail!(code::BAD_MESSAGE => "no call `{id}` waits for a result"),
        },
        (None, Some(open)) => {
            bail!(code::BAD_MESSAGE =>
                "a message cannot come between call `{open}` and its result; send it to the inbox"
            )
        }
        (None, None) => open_calls.extend(message.tool_calls().map(|call| &*call.id)),
    }
    Ok(())
}
