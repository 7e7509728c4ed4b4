//! What each key does.

use crate::actions::Action;
use crate::app::{App, Completion};
use crate::history;
use crate::menu::{Next, Pick, Picked};
use crate::paint::DIM;
use dsh_abi::commands;
use dsh_abi::log::Queue;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::path::Path;
use terminput::{Event, KeyCode, KeyEvent, KeyModifiers};

pub const HELP: &str = "\
Enter                 Send; during a turn, steer it
Tab                   Complete a /command or an @file; during a turn, queue for the next
Alt+Enter, Ctrl+J, \\  Start a new line
Esc                   Stop the turn
Up, Down              Take back a queued message; go through what you have sent
Ctrl+O                Unfold reasoning and output
Ctrl+D, /quit         Leave";
const MAX_COMPLETED_BYTES: usize = 256;

impl App {
    pub fn input(&mut self, events: Vec<Event>, home: &Path) -> Vec<Action> {
        let mut actions = Vec::new();
        let pasted = is_unmarked_paste(&events);
        for event in events {
            let hint = self.hint.take();
            match event {
                Event::Paste(text) => self.editor.insert(&text),
                Event::Key(KeyEvent { code: KeyCode::Tab, .. }) if pasted => {
                    self.editor.insert("\t")
                }
                Event::Key(key) if pasted => _ = self.editor.press(key),
                Event::Key(key) => actions.extend(self.key(key, hint.is_some(), home)),
                _ => {}
            }
            self.complete();
        }
        actions
    }

    fn key(&mut self, key: KeyEvent, warned: bool, home: &Path) -> Option<Action> {
        use KeyCode::*;
        let control = key.modifiers.contains(KeyModifiers::CTRL);
        let plain = key.modifiers.is_empty();
        let empty = self.editor.text.is_empty();
        let busy = self.working_since.is_some() || !self.children.is_empty();
        let completing = !self.completion.found.is_empty();
        let in_menu = !self.menus.is_empty();
        if key.code == Enter {
            self.hold_requests();
        }
        let is_request = self.menus.front().is_some_and(|menu| menu.request().is_some());
        match key.code {
            Char('c') if control && !empty => self.put_draft_away(home),
            Char('c') if control && busy => return Some(Action::Cancel),
            Char('c') if control && !warned => self.hint = Some("ctrl+c again leaves".into()),
            Char('c' | 'd') if control && empty => self.leaving = true,
            Char('l') if control => self.terminal.clear(),
            Char('o') if control => self.transcript.toggle_folding(),
            Char('z') if control => self.suspend(),
            Esc if completing => self.completion.found.clear(),
            Esc if in_menu && !is_request => return self.pick(Pick::Dismissed),
            Esc if busy => return Some(Action::Cancel),
            Up | Down if completing => {
                let Completion { found, chosen, .. } = &mut self.completion;
                let step = if key.code == Down { 1 } else { found.len() - 1 };
                *chosen = (*chosen + step) % found.len();
            }
            Tab | Enter if completing && plain => {
                let word = self.completion.found[self.completion.chosen].0.clone();
                self.editor.replace_word(&format!("{word} "));
                if key.code == Enter && word.starts_with('/') {
                    return self.submit(Queue::NextStep, home);
                }
            }
            Up | Down if in_menu && empty => self.menus[0].step(key.code == Down),
            // Where words answer too, a digit may be the start of those.
            Char(digit)
                if in_menu
                    && empty
                    && plain
                    && !is_request
                    && let Some(at) = self.menus[0].numbered(digit) =>
            {
                return self.pick(Pick::Choice(at));
            }
            Enter if plain && self.editor.word().ends_with('\\') => {
                self.editor.press(Backspace.into());
                self.editor.insert("\n");
            }
            Enter if plain && in_menu && empty => {
                return self.pick(Pick::Choice(self.menus[0].selection()?));
            }
            Enter if plain => return self.submit(Queue::NextStep, home),
            Tab if busy && !in_menu => return self.submit(Queue::NextTurn, home),
            Up if empty && let Some(last) = self.inbox.iter().flatten().flatten().next_back() => {
                return Some(Action::Withdraw(last.id.clone()));
            }
            _ if self.editor.press(key) => {}
            Up | Down => self.recall(key.code == Up, home),
            _ => {}
        }
        None
    }

    fn put_draft_away(&mut self, home: &Path) {
        let draft = self.editor.set(String::new());
        self.pictures.clear();
        if !self.is_typing_secret() {
            history::add(&draft, home);
            self.recalled = None;
        }
    }

    /// Returns once the shell has brought the chat back.
    fn suspend(&mut self) {
        self.terminal.give_back(std::mem::take(&mut self.transcript.lines));
        let _ = kill(Pid::from_raw(0), Signal::SIGTSTP);
        self.leaving = self.terminal.take_over().is_err();
    }

    fn submit(&mut self, queue: Queue, home: &Path) -> Option<Action> {
        let text = self.editor.text.trim_end().trim_start_matches('\n').to_owned();
        if text.is_empty() {
            return None;
        }
        self.editor.set(String::new());
        let command = commands::split(&text).map(|(name, _)| name);
        if let Some(menu) = self.menus.front()
            && (menu.is_secret() || (menu.takes_words() && command.is_none()))
        {
            let pick = match text.parse().ok().and_then(|digit| menu.numbered(digit)) {
                Some(at) => Pick::Choice(at),
                None => Pick::Words(text.trim().into()),
            };
            return self.pick(pick);
        }
        self.menus.retain(|menu| menu.request().is_some());
        self.recalled = None;
        history::add(&text, home);
        self.leaving = matches!(command, Some("quit" | "exit"));
        if self.leaving {
            return None;
        }
        if command.is_some() {
            return Some(Action::Command(text));
        }
        Some(Action::SendMessage {
            text,
            pictures: std::mem::take(&mut self.pictures),
            queue: if self.working_since.is_some() { queue } else { Queue::NextTurn },
        })
    }

    fn pick(&mut self, pick: Pick) -> Option<Action> {
        let menu = self.menus.pop_front()?;
        if menu.is_secret() {
            self.editor = Default::default();
        }
        let Picked { said, next } = menu.pick(pick);
        if let Some(said) = said {
            self.transcript.note("→", DIM, &said);
        }
        match next {
            Next::Act(action) => return Some(action),
            Next::Ask(menu) => self.menus.push_front(menu),
            Next::Draft(text) => _ = self.editor.set(text),
            Next::Nothing => {}
        }
        None
    }

    fn recall(&mut self, earlier: bool, home: &Path) {
        let (entries, at) = self.recalled.get_or_insert_with(|| {
            let mut entries = history::read(home);
            let draft = entries.len();
            entries.push(String::new());
            (entries, draft)
        });
        entries[*at] = self.editor.text.clone();
        *at = if earlier { at.saturating_sub(1) } else { (*at + 1).min(entries.len() - 1) };
        self.editor.set(entries[*at].clone());
        self.completion = Completion { word: self.editor.word().into(), ..Completion::default() };
    }

    /// Commands are known here. Files are looked for by whoever sees the word change.
    fn complete(&mut self) {
        let mut word = self.editor.word();
        if word.len() >= MAX_COMPLETED_BYTES || self.is_typing_secret() {
            word = "";
        }
        if word == self.completion.word {
            return;
        }
        let mut found = Vec::new();
        if word == self.editor.text
            && let Some(start) = word.strip_prefix('/')
        {
            for (name, about) in &self.commands {
                if name.starts_with(start) {
                    found.push((format!("/{name}"), about.description.clone()));
                }
            }
        }
        self.completion = Completion { word: word.into(), found, chosen: 0 };
    }
}

/// Nobody types on after Enter within one read, so that is a paste that the terminal did not mark.
fn is_unmarked_paste(events: &[Event]) -> bool {
    let mut after_enter = false;
    for event in events {
        let Event::Key(key) = event else { continue };
        match key.code {
            KeyCode::Enter => after_enter = true,
            KeyCode::Char(_) if after_enter && !key.modifiers.contains(KeyModifiers::CTRL) => {
                return true;
            }
            _ => {}
        }
    }
    false
}
