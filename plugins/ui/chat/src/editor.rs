//! The draft, and the cursor in it.

use serde::{Deserialize, Serialize};
use terminput::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Only so much around the cursor is laid out, however much was pasted.
const SHOWN_BYTES: usize = 4000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Editor {
    pub text: String,
    /// A byte offset in the text.
    cursor: usize,
    /// What was last deleted by word or line.
    killed: String,
}

pub struct Layout {
    pub rows: Vec<String>,
    /// Where the cursor is.
    pub row: usize,
    pub column: usize,
}

impl Editor {
    pub fn set(&mut self, text: String) -> String {
        self.cursor = text.len();
        std::mem::replace(&mut self.text, text)
    }

    pub fn insert(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let text = dsh_abi::plain(&text);
        self.text.insert_str(self.cursor, &text);
        self.cursor += text.len();
    }

    /// The word that ends at the cursor.
    pub fn word(&self) -> &str {
        self.text[..self.cursor].rsplit(char::is_whitespace).next().unwrap_or_default()
    }

    pub fn replace_word(&mut self, text: &str) {
        self.delete_to(self.cursor - self.word().len());
        self.insert(text);
    }

    /// Gives whether the key meant anything here.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        use KeyCode::*;
        let control = key.modifiers.contains(KeyModifiers::CTRL);
        let alt = key.modifiers.contains(KeyModifiers::ALT);
        let (before, after) = self.text.split_at(self.cursor);
        let left = self.cursor - before.graphemes(true).next_back().map_or(0, str::len);
        let right = self.cursor + after.graphemes(true).next().map_or(0, str::len);
        let start = before.rfind('\n').map_or(0, |at| at + 1);
        let end = self.cursor + after.find('\n').unwrap_or(after.len());
        let is_gap = |c: char| !c.is_alphanumeric();
        let word_start =
            before.trim_end_matches(is_gap).trim_end_matches(char::is_alphanumeric).len();
        let word_end = self.text.len()
            - after.trim_start_matches(is_gap).trim_start_matches(char::is_alphanumeric).len();
        match (key.code, control, alt) {
            (Left, true, _) | (Left | Char('b'), _, true) => self.cursor = word_start,
            (Right, true, _) | (Right | Char('f'), _, true) => self.cursor = word_end,
            (Left, ..) | (Char('b'), true, _) => self.cursor = left,
            (Right, ..) | (Char('f'), true, _) => self.cursor = right,
            (Home, ..) | (Char('a'), true, _) => self.cursor = start,
            (End, ..) | (Char('e'), true, _) => self.cursor = end,
            (Up, ..) if start > 0 => {
                let previous_line = self.text[..start - 1].rfind('\n').map_or(0, |at| at + 1);
                self.cursor = self.same_column(start, previous_line);
            }
            (Down, ..) if end < self.text.len() => self.cursor = self.same_column(start, end + 1),
            (Backspace, _, true) | (Char('w'), true, _) => self.killed = self.delete_to(word_start),
            (Char('d'), _, true) => self.killed = self.delete_to(word_end),
            (Char('u'), true, _) => self.killed = self.delete_to(start),
            (Char('k'), true, _) => self.killed = self.delete_to(end.max(right)),
            (Char('y'), true, _) => self.insert(&self.killed.clone()),
            (Backspace, ..) | (Char('h'), true, _) => _ = self.delete_to(left),
            (Delete, ..) | (Char('d'), true, _) => _ = self.delete_to(right),
            (Enter, ..) | (Char('j'), true, _) => self.insert("\n"),
            (Char(c), false, false) => self.insert(c.encode_utf8(&mut [0; 4])),
            _ => return false,
        }
        true
    }

    /// The place in the line that starts at `to`, for the cursor's column in the one at `from`.
    fn same_column(&self, from: usize, to: usize) -> usize {
        let column = self.text[from..self.cursor].width();
        let line = self.text[to..].split('\n').next().unwrap_or_default();
        let mut used = 0;
        for (at, grapheme) in line.grapheme_indices(true) {
            used += grapheme.width();
            if used > column {
                return to + at;
            }
        }
        to + line.len()
    }

    fn delete_to(&mut self, place: usize) -> String {
        let range = self.cursor.min(place)..self.cursor.max(place);
        self.cursor = range.start;
        self.text.drain(range).collect()
    }

    /// A word that does not fit starts a new row.
    pub fn layout(&self, columns: usize, masked: bool) -> Layout {
        let start = self.text.floor_char_boundary(self.cursor.saturating_sub(SHOWN_BYTES));
        let shown = &self.text[start..self.text.ceil_char_boundary(self.cursor + SHOWN_BYTES)];
        let mut layout = Layout { rows: Vec::new(), row: 0, column: 0 };
        let mut row = String::new();
        let mut used = 0;
        let mut after_gap = false;
        for (at, grapheme) in shown.grapheme_indices(true).chain([(shown.len(), "\n")]) {
            let look = match grapheme {
                "\n" => "",
                _ if masked => "*",
                "\t" => "  ",
                other => other,
            };
            let mut needed = look.width();
            if after_gap {
                let word = shown[at..].split(char::is_whitespace).next().unwrap_or_default();
                let width = word.width();
                if width <= columns {
                    needed = needed.max(width);
                }
            }
            if used + needed > columns {
                layout.rows.push(std::mem::take(&mut row));
                used = 0;
            }
            if start + at <= self.cursor {
                layout.row = layout.rows.len();
                layout.column = used;
            }
            row += look;
            used += look.width();
            after_gap = grapheme == " ";
            if grapheme == "\n" {
                layout.rows.push(std::mem::take(&mut row));
                used = 0;
            }
        }
        layout
    }
}
