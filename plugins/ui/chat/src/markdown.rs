//! Markdown as it streams. Each line is final once it has ended, so the work does not grow with the reply.

use crate::paint::*;
use dsh_abi::transcript::extension;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::rc::Rc;
use synoptic::{Highlighter, TokOpt};

const MARGIN: &str = "  ";
/// A longer line is let go in parts.
const MAX_PENDING_BYTES: usize = 2000;
const MAX_TABLE_ROWS: usize = 200;
const MAX_HIGHLIGHTED_LINES: usize = 2000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Markdown {
    /// The line that has yet to end.
    pending: String,
    /// The open code block's fence and language.
    fence: Option<(String, String)>,
    /// The rows of a table that has yet to end.
    table: Vec<String>,
    /// An indented line would be code, since no paragraph or list is under way.
    in_prose: bool,
    in_list: bool,
    #[serde(skip)]
    highlighting: Rc<RefCell<Option<Highlighting>>>,
}

struct Highlighting {
    highlighter: Highlighter,
    /// How many lines of the code block it has been given.
    lines: usize,
}

struct Prose {
    /// What leads the line, such as a bullet.
    mark: String,
    text: String,
}

impl Markdown {
    /// Gives the lines that are now final.
    pub fn add(&mut self, text: &str, columns: usize) -> Vec<String> {
        let mut lines = Vec::new();
        let whole = std::mem::take(&mut self.pending) + text;
        let mut rest = &*whole;
        loop {
            let most = &rest[..rest.floor_char_boundary(MAX_PENDING_BYTES)];
            let (line, after) = match most.split_once('\n') {
                Some((line, _)) => (line, line.len() + 1),
                None if most.len() == rest.len() => break,
                None => match most.rsplit_once(' ') {
                    Some((line, _)) => (line, line.len() + 1),
                    None => (most, most.len()),
                },
            };
            self.line(&safe(line.trim_end_matches('\r')), columns, &mut lines);
            rest = &rest[after..];
        }
        self.pending = rest.into();
        lines
    }

    pub fn finish(&mut self, columns: usize) -> Vec<String> {
        let mut lines = self.add(if self.pending.is_empty() { "" } else { "\n" }, columns);
        lines.extend(table(&std::mem::take(self).table, columns));
        lines
    }

    /// How what is not yet final looks for now.
    pub fn preview(&self, columns: usize) -> Vec<String> {
        // The real highlighter must see each line only once.
        let plain = Highlighting { highlighter: Highlighter::new(4), lines: 0 };
        let mut copy = Self { highlighting: Rc::new(RefCell::new(Some(plain))), ..self.clone() };
        copy.finish(columns)
    }

    fn line(&mut self, line: &str, columns: usize, out: &mut Vec<String>) {
        let bare = line.trim_start();
        if let Some((fence, language)) = self.fence.clone() {
            if bare.starts_with(&fence) && bare.trim_end().chars().all(|c| fence.contains(c)) {
                self.fence = None;
                self.highlighting.take();
            } else {
                // It is not wrapped, so that it can be copied.
                out.push(format!("{MARGIN}{MARGIN}{}", self.highlight(line, &language)));
            }
            return;
        }
        let indented = line.starts_with("    ") && !bare.is_empty();
        if indented && !self.in_prose && !self.in_list {
            out.push(line.into());
            return;
        }
        self.in_prose = !bare.is_empty();
        let continues_list = self.in_list && (bare.is_empty() || bare.len() < line.len());
        self.in_list = continues_list || starts_list(bare);
        if bare.starts_with('|') && self.table.len() < MAX_TABLE_ROWS {
            self.table.push(bare.into());
            return;
        }
        out.extend(table(&std::mem::take(&mut self.table), columns));
        let info = bare.trim_start_matches(['`', '~']);
        if (bare.starts_with("```") || bare.starts_with("~~~")) && !info.contains('`') {
            let language = info.split_whitespace().next().unwrap_or_default().to_lowercase();
            self.fence = Some((bare[..bare.len() - info.len()].into(), language));
            return;
        }
        let indent = &line[..line.len() - bare.len()];
        let Prose { mark, text } = prose(bare);
        let first = format!("{MARGIN}{indent}{mark}");
        let rest = if mark.contains('│') { first.clone() } else { " ".repeat(width(&first)) };
        out.extend(wrap(&text, columns, &first, &rest));
    }

    fn highlight(&self, line: &str, language: &str) -> String {
        let mut slot = self.highlighting.borrow_mut();
        if slot.is_none()
            && *COLOURED
            && let Some(highlighter) = synoptic::from_extension(extension(language), 4)
        {
            *slot = Some(Highlighting { highlighter, lines: 0 });
        }
        let Some(Highlighting { highlighter, lines }) = &mut *slot else { return line.into() };
        if *lines >= MAX_HIGHLIGHTED_LINES {
            return line.into();
        }
        highlighter.append(line);
        *lines += 1;
        let token = |token| match token {
            TokOpt::Some(text, kind) => paint(style_of(&kind), &text),
            TokOpt::None(text) => text,
        };
        highlighter.line(*lines - 1, line).into_iter().map(token).collect()
    }
}

fn style_of(kind: &str) -> &'static str {
    match kind {
        "comment" => DIM,
        "string" | "insertion" => GREEN,
        "deletion" => RED,
        "keyword" | "kw" | "tag" | "heading" => MAGENTA,
        "digit" | "boolean" | "attribute" => YELLOW,
        "function" | "key" | "header" => BLUE,
        "struct" | "namespace" | "table" => CYAN,
        _ => "",
    }
}

fn starts_list(line: &str) -> bool {
    matches!(Parser::new(line).next(), Some(Event::Start(Tag::List(_))))
}

/// In `src/*.rs or lib/*.rs` and in `__init__.py`, the marks are meant.
fn is_in_file_name(before: &str, after: &str) -> bool {
    if before.ends_with(|c: char| c == '/' || c.is_ascii_alphanumeric()) {
        return true;
    }
    let Some(extension) = after.strip_prefix('.') else { return false };
    extension.starts_with(|c: char| c.is_ascii_lowercase())
}

fn prose(line: &str) -> Prose {
    let mut mark = String::new();
    let mut text = String::new();
    let mut styles = Vec::new();
    let mut targets = Vec::new();
    for (event, place) in Parser::new_ext(line, Options::ENABLE_STRIKETHROUGH).into_offset_iter() {
        let is_in_name = is_in_file_name(&line[..place.start], &line[place.end..]);
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if is_in_name => {
                text += &line[place.start..][..1]
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_in_name => {
                text += &line[place.start..][..2]
            }
            Event::Start(Tag::List(None)) => mark += &paint(DIM, "• "),
            Event::Start(Tag::List(Some(number))) => mark += &paint(DIM, &format!("{number}. ")),
            Event::Start(Tag::BlockQuote(_)) => mark += &paint(DIM, "│ "),
            Event::Start(Tag::Heading { .. }) => styles.push("1;4"),
            Event::Start(Tag::Strong) => styles.push(BOLD),
            Event::Start(Tag::Emphasis) => styles.push(ITALIC),
            Event::Start(Tag::Strikethrough) => styles.push("9"),
            Event::End(
                TagEnd::Heading(_) | TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough,
            ) => _ = styles.pop(),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                targets.push(dest_url)
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                if let Some(url) = targets.pop()
                    && !line.contains(&format!("<{url}>"))
                {
                    text += &paint(DIM, &format!(" ({})", one_line(&url)));
                }
            }
            Event::Code(code) if *COLOURED => text += &paint(CYAN, &code),
            Event::Code(code) => text += &format!("`{code}`"),
            Event::Text(words) | Event::Html(words) | Event::InlineHtml(words) => {
                // An entity such as `&#27;` only now becomes its character.
                text += &paint(&styles.join(";"), &one_line(&words))
            }
            Event::Rule => text += &paint(DIM, &"─".repeat(20)),
            _ => {}
        }
    }
    // A definition of a link gives no event.
    if mark.is_empty() && text.is_empty() {
        text = line.into();
    }
    Prose { mark, text }
}

fn table(rows: &[String], columns: usize) -> Vec<String> {
    let rows: Vec<_> = rows.iter().filter(|row| !is_rule(row)).map(|row| cells(row)).collect();
    let widths = column_widths(&rows, columns);
    let mut lines = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        add_row(row, &widths, &mut lines);
        if at == 0 {
            let rule = |room: &usize| format!("{MARGIN}{}", paint(DIM, &"─".repeat(*room)));
            lines.push(widths.iter().map(rule).collect());
        }
    }
    lines
}

fn is_rule(row: &str) -> bool {
    row.chars().all(|c| "|-: ".contains(c))
}

fn cells(row: &str) -> Vec<String> {
    let inner = row.trim().trim_matches('|').replace("\\|", "\0");
    let mut cells = Vec::new();
    for cell in inner.split('|') {
        // The letter keeps a cell from being read as a list or a heading.
        let text = prose(&format!("x {}", cell.trim().replace('\0', "|"))).text;
        cells.push(text[1..].trim_start().to_owned());
    }
    cells
}

/// Each column is as wide as its cells, and then the widest shrink until the table fits.
fn column_widths(rows: &[Vec<String>], columns: usize) -> Vec<usize> {
    let count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; count];
    for row in rows {
        for (cell, widest) in row.iter().zip(&mut widths) {
            *widest = width(cell).max(*widest);
        }
    }
    while widths.iter().map(|it| it + 2).sum::<usize>() > columns
        && let Some(widest) = widths.iter_mut().filter(|it| **it > 10).max()
    {
        *widest -= 1;
    }
    widths
}

fn add_row(row: &[String], widths: &[usize], lines: &mut Vec<String>) {
    let wrapped: Vec<_> =
        row.iter().zip(widths).map(|(cell, room)| wrap(cell, *room, "", "")).collect();
    let height = wrapped.iter().map(Vec::len).max().unwrap_or(0);
    for at in 0..height {
        let mut line = String::new();
        for (cell, room) in wrapped.iter().zip(widths) {
            let text = cell.get(at).map_or("", String::as_str);
            let padding = " ".repeat(room.saturating_sub(width(text)));
            line += &format!("{MARGIN}{text}{padding}");
        }
        lines.push(line.trim_end().into());
    }
}
