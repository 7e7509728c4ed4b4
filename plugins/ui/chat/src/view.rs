//! The live rows: what is under way, the editor and the status line. None is as wide as the terminal
//! unless its text is, so that a resize disturbs them little.

use crate::app::App;
use crate::menu;
use crate::paint::*;
use crate::terminal::Cursor;
use dsh_abi::commands::Overview;
use dsh_abi::questions::Progress;
use dsh_abi::session::now;
use dsh_abi::world::SandboxMode;

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const EDITOR_ROWS: usize = 10;
const TODO_ROWS: usize = 6;

impl App {
    pub fn draw(&mut self) {
        self.show_next_request();
        let columns = self.terminal.size().0 - 1;
        self.transcript.columns = columns;
        let diagnostics = self.terminal.diagnostics();
        if !diagnostics.trim().is_empty() {
            self.transcript.note("!", YELLOW, diagnostics.trim());
        }
        if let Some(menu) = self.menus.front_mut()
            && !menu.preface.is_empty()
        {
            self.transcript.paragraph(std::mem::take(&mut menu.preface));
        }
        let mut rows = match self.menus.front() {
            Some(menu) => [vec![String::new()], menu.rows(columns)].concat(),
            None => [self.transcript.live(), self.activity()].concat(),
        };
        rows.push(String::new());
        let cursor = self.add_editor(&mut rows, columns);
        rows.push(String::new());
        self.add_footer(&mut rows);
        let last = std::mem::take(&mut self.transcript.lines);
        self.terminal.draw(&last, &rows, cursor);
    }

    fn add_editor(&self, rows: &mut Vec<String>, columns: usize) -> Cursor {
        let layout = self.editor.layout(columns - 2, self.is_typing_secret());
        let first = (layout.row + 1).saturating_sub(EDITOR_ROWS);
        let cursor = Cursor { row: rows.len() + layout.row - first, column: layout.column + 2 };
        for (at, row) in layout.rows.iter().enumerate().skip(first).take(EDITOR_ROWS) {
            let prompt = if at == 0 { paint("1;36", "› ") } else { "  ".into() };
            rows.push(prompt + row);
        }
        if self.editor.text.is_empty() && self.menus.is_empty() {
            let placeholder = if self.working_since.is_some() {
                "Enter steers, Tab queues"
            } else {
                "Ask anything, @ for files, / for commands"
            };
            rows[cursor.row] += &paint(DIM, placeholder);
        }
        cursor
    }

    /// The completions, or else a hint, or else the status line.
    fn add_footer(&self, rows: &mut Vec<String>) {
        if !self.completion.found.is_empty() {
            let mut labels = Vec::new();
            for (word, about) in &self.completion.found {
                labels.push(format!("{:12} {}", one_line(word), safe(about)));
            }
            rows.extend(menu::list(labels, self.completion.chosen));
            return;
        }
        let menu_hint = self.menus.front().map(|menu| menu.hint());
        match self.hint.as_deref().or(menu_hint) {
            Some(hint) => rows.push(paint(DIM, &format!("  {hint}"))),
            None => rows.push(status(&self.overview)),
        }
    }

    /// The spinner, and the list of todos from just before the first open one.
    fn add_progress(&self, rows: &mut Vec<String>, since: u64) {
        let elapsed = now().saturating_sub(since);
        let spinner = paint(CYAN, SPINNER[(elapsed / 100 % 10) as usize]);
        let about = paint(DIM, &format!("({}s · esc stops)", elapsed / 1000));
        rows.push(format!("{spinner} Working {about}"));
        let todos = &self.transcript.todos;
        if let Some(open) = todos.iter().position(|todo| todo.status != Progress::Completed) {
            let lines = self.transcript.todo_lines();
            rows.extend(lines.into_iter().skip(open.saturating_sub(1)).take(TODO_ROWS));
        }
    }

    fn activity(&self) -> Vec<String> {
        let mut rows = Vec::new();
        if let Some(since) = self.working_since {
            self.add_progress(&mut rows, since);
        }
        for (id, last) in &self.children {
            rows.push(paint(DIM, &format!("  subagent {id:.4}: {}", first_line(last))));
        }
        let labels = ["steers the next step", "queued for the next turn"];
        for (queue, label) in self.inbox.iter().zip(labels) {
            for queued in queue.iter().flatten() {
                let label = paint(MAGENTA, &format!("↳ {label}:"));
                rows.push(format!("  {label} {}", first_line(&queued.text)));
            }
        }
        if self.inbox.iter().flatten().any(Option::is_some) {
            rows.push(paint(DIM, "    ↑ edits the last · /queue removes one"));
        }
        if !self.pictures.is_empty() {
            let text = format!("  {} picture(s) go with the draft", self.pictures.len());
            rows.push(paint(DIM, &text));
        }
        if !self.requests.is_empty() && !self.editor.text.is_empty() {
            let text =
                "? The agent waits for an answer. Send your draft, or put it away with ctrl+c.";
            rows.push(paint(YELLOW, text));
        }
        if !rows.is_empty() {
            rows.insert(0, String::new());
        }
        rows
    }
}

fn first_line(text: &str) -> String {
    safe(text.lines().next().unwrap_or_default())
}

fn status(overview: &Overview) -> String {
    let Overview { model, loop_name, mode, context_tokens, context_window, cost, .. } = overview;
    let context = match context_window {
        Some(window) => format!("{}% context", context_tokens * 100 / window.max(&1)),
        None => format!("{:.1}k tokens", *context_tokens as f64 / 1e3),
    };
    let about = if overview.estimated { "~" } else { "" };
    let cost = match cost {
        Some(cost) => format!("{about}${cost:.2}"),
        None => "$?".into(),
    };
    let mode_style = if *mode == SandboxMode::DangerFullAccess { RED } else { DIM };
    let parts = [
        paint(DIM, &safe(&model.to_string())),
        paint(DIM, &safe(loop_name.trim_start_matches("loop-"))),
        paint(mode_style, &mode.to_string()),
        paint(DIM, &context),
        paint(DIM, &cost),
    ];
    format!("  {}", parts.join(&paint(DIM, " · ")))
}
