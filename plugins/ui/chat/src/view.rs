//! The live rows: what is under way, the editor and the status line. None is as wide as the terminal
//! unless its text is, so that a resize disturbs them little.

use crate::app::App;
use crate::menu;
use crate::paint::*;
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
        if let Some(preface) = self
            .menus
            .front_mut()
            .map(|menu| std::mem::take(&mut menu.preface))
            .filter(|it| !it.is_empty())
        {
            self.transcript.paragraph(preface);
        }
        let mut rows = match self.menus.front() {
            Some(menu) => [vec![String::new()], menu.rows(columns)].concat(),
            None => [self.transcript.live(), self.activity()].concat(),
        };
        rows.push(String::new());

        let layout = self
            .editor
            .layout(columns - 2, self.menus.front().is_some_and(|menu| menu.is_secret()));
        let first = (layout.row + 1).saturating_sub(EDITOR_ROWS);
        let cursor = (rows.len() + layout.row - first, layout.column + 2);
        let lead = |at| if at == 0 { paint("1;36", "› ") } else { "  ".into() };
        rows.extend(
            layout
                .rows
                .iter()
                .enumerate()
                .skip(first)
                .take(EDITOR_ROWS)
                .map(|(at, row)| lead(at) + row),
        );
        if self.editor.text.is_empty() && self.menus.is_empty() {
            let invitation = if self.working_since.is_some() {
                "Enter steers, Tab queues"
            } else {
                "Ask anything, @ for files, / for commands"
            };
            rows[cursor.0] += &paint(DIM, invitation);
        }
        rows.push(String::new());
        let found =
            self.completion.found.iter().map(|(word, about)| {
                format!("{:12} {}", safe(word).replace('\n', " "), safe(about))
            });
        match self.hint.as_deref().or(self.menus.front().map(|menu| menu.hint())) {
            _ if !self.completion.found.is_empty() => {
                rows.extend(menu::list(found.collect(), self.completion.chosen))
            }
            Some(hint) => rows.push(paint(DIM, &format!("  {hint}"))),
            None => rows.push(status(&self.overview)),
        }
        let last = std::mem::take(&mut self.transcript.lines);
        self.terminal.draw(&last, &rows, cursor);
    }

    fn activity(&self) -> Vec<String> {
        let mut rows = Vec::new();
        if let Some(since) = self.working_since {
            let elapsed = now().saturating_sub(since);
            let about = paint(DIM, &format!("({}s · esc stops)", elapsed / 1000));
            rows.push(format!(
                "{} Working {about}",
                paint(CYAN, SPINNER[(elapsed / 100 % 10) as usize])
            ));
            let open =
                self.transcript.todos.iter().position(|todo| todo.status != Progress::Completed);
            rows.extend(
                open.map(|at| {
                    self.transcript
                        .todo_lines()
                        .into_iter()
                        .skip(at.saturating_sub(1))
                        .take(TODO_ROWS)
                })
                .into_iter()
                .flatten(),
            );
        }
        let first_line = |text: &str| safe(text.lines().next().unwrap_or_default());
        rows.extend(
            self.children
                .iter()
                .map(|(id, last)| paint(DIM, &format!("  subagent {id:.4}: {}", first_line(last)))),
        );
        for (queue, when) in
            self.inbox.iter().zip(["steers the next step", "queued for the next turn"])
        {
            rows.extend(queue.iter().flatten().map(|queued| {
                format!("  {} {}", paint(MAGENTA, &format!("↳ {when}:")), first_line(&queued.text))
            }));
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

fn status(overview: &Overview) -> String {
    let Overview { model, loop_name, mode, context_tokens, context_window, cost, .. } = overview;
    let context = match context_window {
        Some(window) => format!("{}% context", context_tokens * 100 / window.max(&1)),
        None => format!("{:.1}k tokens", *context_tokens as f64 / 1e3),
    };
    let about = if overview.estimated { "~" } else { "" };
    let parts = [
        paint(DIM, &safe(&model.to_string())),
        paint(DIM, &safe(loop_name.trim_start_matches("loop-"))),
        paint(if *mode == SandboxMode::DangerFullAccess { RED } else { DIM }, &mode.to_string()),
        paint(DIM, &context),
        paint(DIM, &cost.map_or("$?".into(), |cost| format!("{about}${cost:.2}"))),
    ];
    format!("  {}", parts.join(&paint(DIM, " · ")))
}
