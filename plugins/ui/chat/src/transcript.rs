//! The conversation: the lines that are final, and what is still under way.

use crate::markdown::Markdown;
use crate::paint::*;
use dsh_abi::entry::Entry;
use dsh_abi::questions::{Progress, Todo};
use serde::{Deserialize, Serialize};

const RESULT_LINES: usize = 5;
const DIFF_LINES: usize = 40;
const LIVE_LINES: usize = 5;
const THOUGHT_TAIL_BYTES: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Transcript {
    pub columns: usize,
    /// Final, and not yet on the terminal.
    pub lines: Vec<String>,
    pub todos: Vec<Todo>,
    /// Reasoning and results are not folded.
    pub verbose: bool,
    /// What has been folded since the person last spoke.
    folded: Vec<String>,
    reply: Markdown,
    /// Whether any of the reply has been shown.
    replying: bool,
    thought: String,
    calls: Vec<Call>,
    after_blank: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Call {
    id: String,
    name: String,
    subject: String,
    tail: String,
}

impl Call {
    fn title(&self, style: &str) -> String {
        format!("{} {} {}", paint(style, "●"), paint(BOLD, &safe(&self.name)), safe(&self.subject))
    }
}

impl Transcript {
    pub fn push(&mut self, lines: impl IntoIterator<Item = String>) {
        for line in lines {
            let blank = line.trim().is_empty();
            if !(std::mem::replace(&mut self.after_blank, blank) && blank && !self.replying) {
                self.lines.push(line);
            }
        }
    }

    /// Lines after a blank one.
    pub fn paragraph(&mut self, lines: Vec<String>) {
        self.push((!self.after_blank).then(String::new).into_iter().chain(lines));
    }

    pub fn note(&mut self, mark: &str, style: &str, text: &str) {
        self.paragraph(wrap(
            &paint(style, &safe(text.trim_end())),
            self.columns,
            &format!("{} ", paint(style, mark)),
            "  ",
        ));
    }

    pub fn show(&mut self, entry: Entry) {
        match entry {
            Entry::User { text, images } => {
                self.folded.clear();
                let text = safe(&text) + &" [image]".repeat(images.len());
                let lines = wrap(
                    &paint(BOLD, &text),
                    self.columns,
                    &format!("{} ", paint(CYAN, "›")),
                    "  ",
                );
                let lines = self.fold(lines, DIFF_LINES);
                self.paragraph(lines);
            }
            Entry::Delta { text, reasoning: true } => self.thought += &text,
            Entry::Delta { text, reasoning: false } => self.say(&text),
            Entry::Reply { text, reasoning } => {
                if !self.replying {
                    self.thought = reasoning;
                    self.say(&text);
                }
                self.end_reply();
            }
            Entry::Retry { text } => {
                self.end_reply();
                self.note("!", YELLOW, &text);
            }
            Entry::Call { id, name, subject, .. } => {
                self.calls.push(Call { id, name, subject, tail: String::new() })
            }
            Entry::Result { id, failed, text, summary, diff, .. } => {
                self.result(&id, failed, summary.filter(|_| !self.verbose).unwrap_or(text), diff)
            }
            Entry::Todos { todos } => self.todos = todos,
            Entry::Note { text } => self.note("·", DIM, &text),
            Entry::TurnEnd { trouble, .. } => {
                self.end_reply();
                self.calls.clear();
                trouble.inspect(|trouble| self.note("✗", RED, trouble));
            }
        }
    }

    fn say(&mut self, text: &str) {
        let text = if self.replying { text } else { text.trim_start() };
        if !self.replying && !text.is_empty() {
            self.end_thought();
            self.paragraph(Vec::new());
            self.replying = true;
        }
        let lines = self.reply.add(text, self.columns);
        self.push(lines);
    }

    fn end_reply(&mut self) {
        let lines = self.reply.finish(self.columns);
        self.push(lines);
        self.replying = false;
        self.end_thought();
    }

    fn end_thought(&mut self) {
        let thought = safe(std::mem::take(&mut self.thought).trim());
        if thought.is_empty() {
            return;
        }
        let whole = wrap(&paint("2;3", &thought), self.columns, &paint(DIM, "∴ "), "  ");
        if self.verbose {
            return self.paragraph(whole);
        }
        self.folded.extend([String::new()].into_iter().chain(whole));
        self.paragraph(vec![paint(
            DIM,
            &format!("∴ Thought in {} words (ctrl+o)", thought.split_whitespace().count()),
        )]);
    }

    fn result(&mut self, id: &str, failed: bool, text: String, diff: Option<String>) {
        let Some(call) =
            self.calls.iter().position(|call| call.id == id).map(|at| self.calls.remove(at))
        else {
            return;
        };
        let body = match diff {
            _ if call.name == "todo_write" && !failed => self.todo_lines(),
            Some(diff) => self.fold(diff_lines(&diff), DIFF_LINES),
            None => {
                let style = if failed && text.starts_with("Error: ") { RED } else { DIM };
                // A call that was cut short has no other record of what it printed.
                let before = if style == RED { &call.tail } else { "" };
                let text = printed(
                    format!("{}\n{text}", before.trim_end()).trim_start_matches('\n').trim_end(),
                );
                let lines = text
                    .lines()
                    .flat_map(|line| wrap(&paint(style, line), self.columns, "  ", "  "))
                    .collect();
                self.fold(lines, RESULT_LINES)
            }
        };
        self.paragraph(wrap(&call.title(if failed { RED } else { GREEN }), self.columns, "", "  "));
        self.push(body);
    }

    /// Keeps the start and the end.
    fn fold(&mut self, mut lines: Vec<String>, most: usize) -> Vec<String> {
        if lines.len() > most + 1 && !self.verbose {
            self.folded.extend([String::new()].into_iter().chain(lines.iter().cloned()));
            self.folded.drain(..self.folded.len().saturating_sub(5000));
            let hidden = lines.len() - most;
            let head = most / 2;
            lines.splice(
                head..head + hidden,
                [paint(DIM, &format!("  … {hidden} more lines (ctrl+o)"))],
            );
        }
        lines
    }

    pub fn toggle_folding(&mut self) {
        self.verbose = !self.verbose;
        self.note(
            "·",
            DIM,
            if self.verbose {
                "Reasoning and output are shown whole, until the next ctrl+o."
            } else {
                "Folding again."
            },
        );
        let folded = std::mem::take(&mut self.folded);
        self.push(folded);
    }

    pub fn set_tail(&mut self, id: &str, tail: String) {
        self.calls
            .iter_mut()
            .filter(|call| call.id == id)
            .for_each(|call| call.tail = tail.clone());
    }

    pub fn todo_lines(&self) -> Vec<String> {
        let line = |todo: &Todo| {
            let (mark, style) = match todo.status {
                Progress::Completed => ("✓", DIM),
                Progress::InProgress => ("▸", CYAN),
                Progress::Pending => ("○", ""),
            };
            paint(style, &format!("  {mark} {}", safe(&todo.content).replace('\n', " ")))
        };
        self.todos.iter().map(line).collect()
    }

    pub fn live(&self) -> Vec<String> {
        let last =
            |lines: Vec<String>, count: usize| lines[lines.len().saturating_sub(count)..].to_vec();
        let mut rows = self.reply.preview(self.columns);
        if !self.thought.is_empty() {
            let tail = &self.thought[self
                .thought
                .ceil_char_boundary(self.thought.len().saturating_sub(THOUGHT_TAIL_BYTES))..];
            let words = safe(tail).split_whitespace().collect::<Vec<_>>().join(" ");
            rows.extend(
                [String::new()]
                    .into_iter()
                    .chain(last(wrap(&paint("2;3", &words), self.columns, "  ", "  "), 2)),
            );
        }
        for call in &self.calls {
            rows.extend([String::new(), call.title(YELLOW)]);
            rows.extend(last(
                printed(&call.tail).lines().map(|line| paint(DIM, &format!("  {line}"))).collect(),
                LIVE_LINES,
            ));
        }
        rows
    }
}

/// A unified diff, with the numbers of its lines.
fn diff_lines(diff: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut old = 0;
    let mut new = 0;
    for line in diff.lines() {
        if let Some(head) = line.strip_prefix("@@ ") {
            let mut starts = head
                .split(' ')
                .filter_map(|range| range.get(1..)?.split(',').next()?.parse::<u64>().ok());
            old = starts.next().unwrap_or(0);
            new = starts.next().unwrap_or(0);
            lines.extend((!lines.is_empty()).then(|| paint(DIM, "      ⋮")));
            continue;
        }
        let (style, number) = match line.chars().next() {
            Some('+') => (GREEN, new.to_string()),
            Some('-') => (RED, old.to_string()),
            Some(' ') => ("", new.to_string()),
            _ => (DIM, String::new()),
        };
        old += u64::from(line.starts_with([' ', '-']));
        new += u64::from(line.starts_with([' ', '+']));
        lines.push(format!(
            "{} {}",
            paint(DIM, &format!("{number:>7}")),
            paint(style, &safe(line))
        ));
    }
    lines
}
