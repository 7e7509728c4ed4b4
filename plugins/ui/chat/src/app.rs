//! All that the chat knows, which is all that a reload hands over, and how updates change it.

use crate::editor::Editor;
use crate::menu::Menu;
use crate::paint::*;
use crate::terminal::Terminal;
use crate::transcript::Transcript;
use dsh_abi::commands::{About, Overview};
use dsh_abi::entry::Entry;
use dsh_abi::feed::{Activity, Update};
use dsh_abi::host::ReloadResult;
use dsh_abi::log::*;
use dsh_abi::message::{Image, Message};
use dsh_abi::options::Options;
use dsh_abi::{Result, session, transcript};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};

/// A second press of Enter within this time was meant for what the first one answered.
const DOUBLE_PRESS_MS: u64 = 500;

#[derive(Clone, Serialize, Deserialize)]
pub struct App {
    pub terminal: Terminal,
    pub options: Options,
    pub agent: String,
    pub transcript: Transcript,
    pub overview: Overview,
    /// The overview and the commands must be asked for again.
    pub stale: bool,
    pub commands: Vec<(String, About)>,
    /// When the agent began to work.
    pub working_since: Option<u64>,
    /// What waits for the next step, and for a turn. A plugin's message only holds its place.
    pub inbox: [Vec<Option<Queued>>; 2],
    /// What each subagent last did.
    pub children: BTreeMap<String, String>,
    pub editor: Editor,
    /// They came back with a queued message, and go with the draft.
    pub pictures: Vec<Image>,
    /// While the person goes through the history: its entries, the draft last, and which is shown.
    pub recalled: Option<(Vec<String>, usize)>,
    /// The first is shown.
    pub menus: VecDeque<Menu>,
    /// Approvals and questions that are not shown yet.
    pub requests: VecDeque<Menu>,
    /// No request is shown before this time.
    pub quiet_until: u64,
    pub completion: Completion,
    /// Shown in place of the status line, until the next key.
    pub hint: Option<String>,
    /// The chat is to end.
    pub leaving: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Queued {
    pub id: String,
    pub text: String,
}

impl Queued {
    pub fn of(message: &Message) -> Option<Self> {
        message.is_persons().then(|| Self { id: message.id.clone(), text: message.text() })
    }
}

/// The ways to end the word at the cursor.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Completion {
    pub word: String,
    /// Each with what is said of it.
    pub found: Vec<(String, String)>,
    pub chosen: usize,
}

impl App {
    pub fn new(terminal: Terminal, options: Options) -> Self {
        let mut app = Self {
            terminal,
            options,
            agent: String::new(),
            transcript: Transcript::default(),
            overview: Overview::default(),
            stale: true,
            commands: Vec::new(),
            working_since: None,
            inbox: Default::default(),
            children: BTreeMap::new(),
            editor: Editor::default(),
            pictures: Vec::new(),
            recalled: None,
            menus: VecDeque::new(),
            requests: VecDeque::new(),
            quiet_until: 0,
            completion: Completion::default(),
            hint: None,
            leaving: false,
        };
        app.transcript.columns = app.terminal.size().0 - 1;
        app
    }

    pub fn apply(&mut self, update: Update) -> Result<()> {
        match update {
            Update::Event { session_id, event } if session_id == self.agent => {
                self.event(&event)?
            }
            Update::Event { session_id, event }
                if event.kind == ToolCalled::TYPE || event.kind == Notice::TYPE =>
            {
                let line = transcript::progress(&event)?.unwrap_or_default();
                if let Some(last) = self.children.get_mut(&session_id) {
                    *last = line.trim_start_matches(['>', '*', ' ']).into();
                }
            }
            Update::Status { session_id, status, error } if session_id == self.agent => {
                self.working_since = (status == Activity::Running).then(session::now);
                if let Some(error) = error {
                    self.transcript.note("✗", RED, &error);
                }
            }
            Update::Output { session_id, call_id, tail } if session_id == self.agent => {
                self.transcript.set_tail(&call_id, tail)
            }
            Update::SubagentStarted { child_session_id, .. } => {
                self.children.insert(child_session_id, String::new());
            }
            Update::SubagentFinished { child_session_id, stop_reason, .. } => {
                if stop_reason == "aborted" {
                    let text = format!("subagent {child_session_id:.4} was stopped");
                    self.transcript.note("·", DIM, &text);
                }
                self.children.remove(&child_session_id);
                self.stale = true;
            }
            Update::Approval { id, request, .. } if self.is_new(&id) => {
                self.requests.push_back(Menu::approval(id, request))
            }
            Update::Questions { id, questions, .. } if self.is_new(&id) => {
                self.requests.push_back(Menu::questions(id, questions, Vec::new()))
            }
            Update::Settled { id, .. } => {
                if self.menus.front().is_some_and(|menu| menu.request() == Some(&id)) {
                    self.menus.pop_front();
                    self.hold_requests();
                }
                self.requests.retain(|menu| menu.request() != Some(&id));
            }
            Update::Reloaded { reload } => {
                let style = if reload.outcome == ReloadResult::Applied { DIM } else { YELLOW };
                self.transcript.note("↻", style, &reload.to_string());
                self.stale = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn is_new(&self, id: &str) -> bool {
        self.menus.iter().chain(&self.requests).all(|menu| menu.request() != Some(id))
    }

    pub fn is_typing_secret(&self) -> bool {
        self.menus.front().is_some_and(|menu| menu.is_secret())
    }

    pub fn hold_requests(&mut self) {
        self.quiet_until = session::now() + DOUBLE_PRESS_MS;
    }

    /// A request comes up only where no key that was meant for something else can answer it.
    pub fn show_next_request(&mut self) {
        let is_answering = self.menus.front().is_some_and(|menu| menu.takes_words());
        if !is_answering
            && self.editor.text.is_empty()
            && session::now() >= self.quiet_until
            && let Some(request) = self.requests.pop_front()
        {
            self.open(request);
        }
    }

    /// What the agent waits for comes before what the person was choosing.
    pub fn open(&mut self, menu: Menu) {
        self.menus.retain(|menu| menu.request().is_some());
        self.menus.push_back(menu);
    }

    fn event(&mut self, event: &Record) -> Result<()> {
        self.stale |= event.kind == AssistantMessage::TYPE || event.kind == TurnEnd::TYPE;
        if let Some(InboxSpliced { target, start, removed_count, inserted, .. }) = event.read()? {
            let queue = &mut self.inbox[usize::from(target == Queue::NextTurn)];
            let end = (start + removed_count).min(queue.len());
            queue.splice(start.min(end)..end, inserted.iter().map(Queued::of));
        }
        if let Some(entry) = Entry::of(event)? {
            self.transcript.show(entry);
        }
        Ok(())
    }
}
