//! What each key does.

use crate::actions::Action;
use crate::app::{App, Completion};
use crate::history;
use crate::menu::{Next, Pick};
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

impl App {
    pub fn input(&mut self, events: Vec<Event>, home: &Path) -> Vec<Action> {
        let is_text = |event: &Event| matches!(event, Event::Key(KeyEvent { code: KeyCode::Char(_), modifiers, .. }) if !modifiers.contains(KeyModifiers::CTRL));
        let mut actions = Vec::new();
        // Nobody types on after Enter within one read, so this is a paste that the terminal did not mark.
        let enter = events
            .iter()
            .position(|it| matches!(it, Event::Key(KeyEvent { code: KeyCode::Enter, .. })));
        let pasted = enter.is_some_and(|at| events[at..].iter().any(is_text));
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
            Char('c') if control && !empty => {
                let draft = self.editor.set(String::new());
                self.pictures.clear();
                if !self.menus.front().is_some_and(|menu| menu.is_secret()) {
                    history::add(&draft, home);
                    self.recalled = None;
                }
            }
            Char('c') if control && busy => return Some(Action::Cancel),
            Char('c') if control && !warned => self.hint = Some("ctrl+c again leaves".into()),
            Char('c' | 'd') if control && empty => self.leaving = true,
            Char('l') if control => self.terminal.clear(),
            Char('o') if control => self.transcript.toggle_folding(),
            Char('z') if control => {
                self.terminal.give_back(std::mem::take(&mut self.transcript.lines));
                let _ = kill(Pid::from_raw(0), Signal::SIGTSTP);
                self.leaving = self.terminal.take_over().is_err();
            }
            Esc if completing => self.completion.found.clear(),
            Esc if in_menu && !is_request => return self.pick(Pick::Dismissed),
            Esc if busy => return Some(Action::Cancel),
            Up | Down if completing => {
                let Completion { found, chosen, .. } = &mut self.completion;
                *chosen =
                    (*chosen + if key.code == Down { 1 } else { found.len() - 1 }) % found.len();
            }
            Tab | Enter if completing && plain => {
                let word = self.completion.found[self.completion.chosen].0.clone();
                self.editor.replace_word(&format!("{word} "));
                return (key.code == Enter && word.starts_with('/'))
                    .then(|| self.submit(Queue::NextStep, home))
                    .flatten();
            }
            Up | Down if in_menu && empty => self.menus[0].step(key.code == Down),
            // Where words answer too, a digit may be the start of those.
            Char(digit)
                if in_menu
                    && empty
                    && plain
                    && !is_request
                    && self.menus[0].numbered(digit).is_some() =>
            {
                return self.pick(Pick::Choice(self.menus[0].numbered(digit)?));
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

    fn submit(&mut self, queue: Queue, home: &Path) -> Option<Action> {
        let text = Some(self.editor.text.trim_end().trim_start_matches('\n').to_owned())
            .filter(|text| !text.is_empty())?;
        self.editor.set(String::new());
        let command = commands::split(&text).map(|(name, _)| name);
        if self
            .menus
            .front()
            .is_some_and(|menu| menu.is_secret() || (menu.takes_words() && command.is_none()))
        {
            let number = text.parse().ok().and_then(|digit| self.menus[0].numbered(digit));
            return self.pick(number.map_or(Pick::Words(text.trim().into()), Pick::Choice));
        }
        self.menus.retain(|menu| menu.request().is_some());
        self.recalled = None;
        history::add(&text, home);
        self.leaving = matches!(command, Some("quit" | "exit"));
        match command {
            _ if self.leaving => None,
            Some(_) => Some(Action::Command(text)),
            None => Some(Action::Send {
                text,
                pictures: std::mem::take(&mut self.pictures),
                queue: if self.working_since.is_some() { queue } else { Queue::NextTurn },
            }),
        }
    }

    fn pick(&mut self, pick: Pick) -> Option<Action> {
        let menu = self.menus.pop_front()?;
        if menu.is_secret() {
            self.editor = Default::default();
        }
        let (said, next) = menu.pick(pick);
        said.inspect(|said| self.transcript.note("→", DIM, said));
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
            let entries: Vec<_> = history::read(home).into_iter().chain([String::new()]).collect();
            (entries.clone(), entries.len() - 1)
        });
        entries[*at] = self.editor.text.clone();
        *at = if earlier { at.saturating_sub(1) } else { (*at + 1).min(entries.len() - 1) };
        self.editor.set(entries[*at].clone());
        self.completion = Completion { word: self.editor.word().into(), ..Completion::default() };
    }

    /// Commands are known here. Files are looked for by whoever sees the word change.
    fn complete(&mut self) {
        let word = Some(self.editor.word())
            .filter(|word| word.len() < 256 && !self.menus.front().is_some_and(|it| it.is_secret()))
            .unwrap_or_default();
        if word == self.completion.word {
            return;
        }
        let start = word.strip_prefix('/').filter(|_| word == self.editor.text);
        let fitting = self
            .commands
            .iter()
            .filter(|(name, _)| start.is_some_and(|start| name.starts_with(start)));
        let found =
            fitting.map(|(name, about)| (format!("/{name}"), about.description.clone())).collect();
        self.completion = Completion { word: word.into(), found, chosen: 0 };
    }
}
