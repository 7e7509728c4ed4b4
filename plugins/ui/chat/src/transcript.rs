//! The conversation: the lines that are final, and what is still under way.

use crate::markdown::Markdown;
use crate::paint::*;
use dsh_abi::entry::Entry;
use dsh_abi::questions::{Progress, Todo};
use serde::{Deserialize, Serialize};

const RESULT_LINES: usize = 5;
const DIFF_LINES: usize = 40;
const LIVE_LINES: usize = 5;
const MAX_FOLDED_LINES: usize = 5000;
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
    /// The reasoning that has yet to be shown.
    thought: String,
    /// Those that have no result yet.
    calls: Vec<Call>,
    /// The last line was blank.
    after_blank: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Call {
    id: String,
    name: String,
    subject: String,
    /// The end of what it has printed so far.
    tail: String,
}

impl Call {
    fn title(&self, style: &str) -> String {
        format!("{} {} {}", paint(style, "●"), paint(BOLD, &safe(&self.name)), safe(&self.subject))
    }
}

impl Transcript {
    /// For another session. The settings stay, and so do the lines that are not yet on the terminal.
    pub fn start_over(&mut self) {
        *self = Self {
            lines: std::mem::take(&mut self.lines),
            columns: self.columns,
            verbose: self.verbose,
            ..Self::default()
        };
    }

    pub fn push(&mut self, lines: impl IntoIterator<Item = String>) {
        for line in lines {
            let blank = line.trim().is_empty();
            let repeats_blank = blank && self.after_blank;
            self.after_blank = blank;
            if self.replying || !repeats_blank {
                self.lines.push(line);
            }
        }
    }

    /// Lines after a blank one.
    pub fn paragraph(&mut self, lines: Vec<String>) {
        if !self.after_blank {
            self.push([String::new()]);
        }
        self.push(lines);
    }

    pub fn note(&mut self, mark: &str, style: &str, text: &str) {
        let text = paint(style, &safe(text.trim_end()));
        let mark = format!("{} ", paint(style, mark));
        self.paragraph(wrap(&text, self.columns, &mark, "  "));
    }

    pub fn show(&mut self, entry: Entry) {
        match entry {
            Entry::User { text, images } => {
                self.folded.clear();
                let text = safe(&text) + &" [image]".repeat(images.len());
                let prompt = format!("{} ", paint(CYAN, "›"));
                let lines = wrap(&paint(BOLD, &text), self.columns, &prompt, "  ");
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
                let text = if self.verbose { text } else { summary.unwrap_or(text) };
                self.result(&id, failed, text, diff);
            }
            Entry::Todos { todos } => self.todos = todos,
            Entry::Note { text } => self.note("·", DIM, &text),
            Entry::TurnEnd { trouble, .. } => {
                self.end_reply();
                self.calls.clear();
                if let Some(trouble) = trouble {
                    self.note("✗", RED, &trouble);
                }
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
            self.paragraph(whole);
            return;
        }
        self.folded.push(String::new());
        self.folded.extend(whole);
        let words = thought.split_whitespace().count();
        self.paragraph(vec![paint(DIM, &format!("∴ Thought in {words} words (ctrl+o)"))]);
    }

    fn result(&mut self, id: &str, failed: bool, text: String, diff: Option<String>) {
        let Some(at) = self.calls.iter().position(|call| call.id == id) else { return };
        let call = self.calls.remove(at);
        let body = if call.name == "todo_write" && !failed {
            self.todo_lines()
        } else if let Some(diff) = diff {
            self.fold(diff_lines(&diff), DIFF_LINES)
        } else {
            self.fold(self.output_lines(&call, failed, &text), RESULT_LINES)
        };
        let title = call.title(if failed { RED } else { GREEN });
        self.paragraph(wrap(&title, self.columns, "", "  "));
        self.push(body);
    }

    fn output_lines(&self, call: &Call, failed: bool, text: &str) -> Vec<String> {
        let is_error = failed && text.starts_with("Error: ");
        let style = if is_error { RED } else { DIM };
        // A call that was cut short has no other record of what it printed.
        let before = if is_error { call.tail.trim_end() } else { "" };
        let whole = format!("{before}\n{text}");
        let mut lines = Vec::new();
        for line in printed(whole.trim_start_matches('\n').trim_end()).lines() {
            lines.extend(wrap(&paint(style, line), self.columns, "  ", "  "));
        }
        lines
    }

    /// Keeps the start and the end.
    fn fold(&mut self, mut lines: Vec<String>, most: usize) -> Vec<String> {
        if lines.len() > most + 1 && !self.verbose {
            self.folded.push(String::new());
            self.folded.extend_from_slice(&lines);
            self.folded.drain(..self.folded.len().saturating_sub(MAX_FOLDED_LINES));
            let hidden = lines.len() - most;
            let head = most / 2;
            let gap = paint(DIM, &format!("  … {hidden} more lines (ctrl+o)"));
            lines.splice(head..head + hidden, [gap]);
        }
        lines
    }

    pub fn toggle_folding(&mut self) {
        self.verbose = !self.verbose;
        let text = if self.verbose {
            "Reasoning and output are shown whole, until the next ctrl+o."
        } else {
            "Folding again."
        };
        self.note("·", DIM, text);
        let folded = std::mem::take(&mut self.folded);
        self.push(folded);
    }

    pub fn set_tail(&mut self, id: &str, tail: String) {
        for call in &mut self.calls {
            if call.id == id {
                call.tail = tail.clone();
            }
        }
    }

    pub fn todo_lines(&self) -> Vec<String> {
        let line = |todo: &Todo| {
            let (mark, style) = match todo.status {
                Progress::Completed => ("✓", DIM),
                Progress::InProgress => ("▸", CYAN),
                Progress::Pending => ("○", ""),
            };
            paint(style, &format!("  {mark} {}", one_line(&todo.content)))
        };
        self.todos.iter().map(line).collect()
    }

    pub fn live(&self) -> Vec<String> {
        let mut rows = self.reply.preview(self.columns);
        if !self.thought.is_empty() {
            let start = self.thought.len().saturating_sub(THOUGHT_TAIL_BYTES);
            let tail = &self.thought[self.thought.ceil_char_boundary(start)..];
            let words = safe(tail).split_whitespace().collect::<Vec<_>>().join(" ");
            let lines = wrap(&paint("2;3", &words), self.columns, "  ", "  ");
            rows.push(String::new());
            rows.extend_from_slice(last(&lines, 2));
        }
        for call in &self.calls {
            rows.extend([String::new(), call.title(YELLOW)]);
            let output = printed(&call.tail);
            let lines: Vec<_> =
                output.lines().map(|line| paint(DIM, &format!("  {line}"))).collect();
            rows.extend_from_slice(last(&lines, LIVE_LINES));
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
            let mut starts = head.split(' ').filter_map(range_start);
            old = starts.next().unwrap_or(0);
            new = starts.next().unwrap_or(0);
            if !lines.is_empty() {
                lines.push(paint(DIM, "      ⋮"));
            }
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
        let number = paint(DIM, &format!("{number:>7}"));
        lines.push(format!("{number} {}", paint(style, &safe(line))));
    }
    lines
}

/// Of a range in a hunk's header, such as `-12,3`.
fn range_start(range: &str) -> Option<u64> {
    range.get(1..)?.split(',').next()?.parse().ok()
}

fn last(lines: &[String], count: usize) -> &[String] {
    &lines[lines.len().saturating_sub(count)..]
}
