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
    table: Vec<String>,
    /// An indented line would be code, since no paragraph or list is under way.
    in_prose: bool,
    in_list: bool,
    #[serde(skip)]
    highlighter: Rc<RefCell<Option<(Highlighter, usize)>>>,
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
                None => most
                    .rsplit_once(' ')
                    .map_or((most, most.len()), |(line, _)| (line, line.len() + 1)),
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
        Self { highlighter: Rc::new(RefCell::new(Some((Highlighter::new(4), 0)))), ..self.clone() }
            .finish(columns)
    }

    fn line(&mut self, line: &str, columns: usize, out: &mut Vec<String>) {
        let bare = line.trim_start();
        if let Some((fence, language)) = self.fence.clone() {
            if bare.starts_with(&fence) && bare.trim_end().chars().all(|c| fence.contains(c)) {
                self.fence = None;
                self.highlighter.take();
            } else {
                // It is not wrapped, so that it can be copied.
                out.push(format!("{MARGIN}{MARGIN}{}", self.highlight(line, &language)));
            }
            return;
        }
        let indented = line.starts_with("    ") && !bare.is_empty();
        if indented && !self.in_prose && !self.in_list {
            return out.push(line.into());
        }
        self.in_prose = !bare.is_empty();
        self.in_list = (self.in_list && (bare.is_empty() || bare.len() < line.len()))
            || matches!(Parser::new(bare).next(), Some(Event::Start(Tag::List(_))));
        if bare.starts_with('|') && self.table.len() < MAX_TABLE_ROWS {
            return self.table.push(bare.into());
        }
        out.extend(table(&std::mem::take(&mut self.table), columns));
        let info = bare.trim_start_matches(['`', '~']);
        if (bare.starts_with("```") || bare.starts_with("~~~")) && !info.contains('`') {
            let language = info.split_whitespace().next().unwrap_or_default().to_lowercase();
            self.fence = Some((bare[..bare.len() - info.len()].into(), language));
            return;
        }
        let indent = &line[..line.len() - bare.len()];
        let (mark, text) = prose(bare);
        let first = format!("{MARGIN}{indent}{mark}");
        out.extend(wrap(
            &text,
            columns,
            &first,
            &if mark.contains('│') { first.clone() } else { " ".repeat(width(&first)) },
        ));
    }

    fn highlight(&self, line: &str, language: &str) -> String {
        let mut slot = self.highlighter.borrow_mut();
        if slot.is_none() && *COLOURED {
            *slot = synoptic::from_extension(extension(language), 4)
                .map(|highlighter| (highlighter, 0));
        }
        let Some((highlighter, count)) =
            slot.as_mut().filter(|(_, count)| *count < MAX_HIGHLIGHTED_LINES)
        else {
            return line.into();
        };
        highlighter.append(line);
        *count += 1;
        let token = |token| match token {
            TokOpt::Some(text, kind) => paint(style_of(&kind), &text),
            TokOpt::None(text) => text,
        };
        highlighter.line(*count - 1, line).into_iter().map(token).collect()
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

/// What leads the line, such as a bullet, and the rest of it.
fn prose(line: &str) -> (String, String) {
    let mut mark = String::new();
    let mut text = String::new();
    let mut styles = Vec::new();
    let mut targets = Vec::new();
    for (event, place) in Parser::new_ext(line, Options::ENABLE_STRIKETHROUGH).into_offset_iter() {
        // In `src/*.rs or lib/*.rs` and in `__init__.py`, the marks are meant.
        let is_in_name = line[..place.start]
            .ends_with(|c: char| c == '/' || c.is_ascii_alphanumeric())
            || line[place.end..]
                .strip_prefix('.')
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_lowercase()));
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
            Event::End(TagEnd::Link | TagEnd::Image) => text.extend(
                targets
                    .pop()
                    .filter(|url| !line.contains(&format!("<{url}>")))
                    .map(|url| paint(DIM, &format!(" ({})", one_line(&url)))),
            ),
            Event::Code(code) if *COLOURED => text += &paint(CYAN, &code),
            Event::Code(code) => text += &format!("`{code}`"),
            Event::Text(words) | Event::Html(words) | Event::InlineHtml(words) => {
                text += &paint(&styles.join(";"), &one_line(&words))
            }
            Event::Rule => text += &paint(DIM, &"─".repeat(20)),
            _ => {}
        }
    }
    // A definition of a link gives no event.
    if mark.is_empty() && text.is_empty() { (mark, line.into()) } else { (mark, text) }
}

/// An entity such as `&#27;` only now becomes its character.
fn one_line(text: &str) -> String {
    safe(text).replace('\n', " ")
}

fn table(rows: &[String], columns: usize) -> Vec<String> {
    let is_rule = |row: &&String| row.chars().all(|c| "|-: ".contains(c));
    let cells = |row: &String| -> Vec<String> {
        let inner = row.trim().trim_matches('|').replace("\\|", "\0");
        // The letter keeps a cell from being read as a list or a heading.
        inner
            .split('|')
            .map(|cell| {
                prose(&format!("x {}", cell.trim().replace('\0', "|"))).1[1..]
                    .trim_start()
                    .to_owned()
            })
            .collect()
    };
    let rows: Vec<_> = rows.iter().filter(|row| !is_rule(row)).map(cells).collect();
    let count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths: Vec<_> = (0..count)
        .map(|at| {
            rows.iter().filter_map(|row| row.get(at)).map(|cell| width(cell)).max().unwrap_or(0)
        })
        .collect();
    while widths.iter().map(|it| it + 2).sum::<usize>() > columns
        && let Some(widest) = widths.iter_mut().filter(|it| **it > 10).max()
    {
        *widest -= 1;
    }
    let mut lines = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        let wrapped: Vec<_> =
            row.iter().zip(&widths).map(|(cell, room)| wrap(cell, *room, "", "")).collect();
        for line in 0..wrapped.iter().map(Vec::len).max().unwrap_or(0) {
            let padded = wrapped.iter().zip(&widths).map(|(cell, room)| {
                let text = cell.get(line).map_or("", String::as_str);
                format!("{MARGIN}{text}{}", " ".repeat(room.saturating_sub(width(text))))
            });
            lines.push(padded.collect::<String>().trim_end().into());
        }
        if at == 0 {
            lines.push(
                widths
                    .iter()
                    .map(|room| format!("{MARGIN}{}", paint(DIM, &"─".repeat(*room))))
                    .collect(),
            );
        }
    }
    lines
}
