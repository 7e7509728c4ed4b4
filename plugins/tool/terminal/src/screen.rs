//! What a terminal shows, and has shown. It is a fold of the output, which the world keeps.

use std::collections::VecDeque;
use std::num::NonZeroU16;

pub const ROWS: NonZeroU16 = NonZeroU16::new(40).unwrap();
pub const COLUMNS: NonZeroU16 = NonZeroU16::new(160).unwrap();
const KEPT_ROWS: usize = 10_000;
/// The emulator's rows are large, so they become text after this many bytes.
const BYTES_AT_ONCE: usize = 512;

pub struct Screen {
    parser: vt100::Parser<Answers>,
    /// The rows that have scrolled off. One that did not wrap ends in a line break.
    history: VecDeque<String>,
    /// How many came before those.
    forgotten: usize,
    /// The first row that the model has not seen in its final state.
    unseen: usize,
    /// The rows right above that one, as it has seen them.
    seen: Vec<String>,
}

/// Programs ask the terminal about itself, and wait for the answer.
#[derive(Default)]
struct Answers(String);

impl vt100::Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        mark: Option<u8>,
        _: Option<u8>,
        numbers: &[&[u16]],
        kind: char,
    ) {
        if self.0.len() > 256 {
            return;
        }
        let (row, column) = screen.cursor_position();
        match (mark, numbers, kind) {
            (None, [[6]], 'n') => self.0 += &format!("\x1b[{};{}R", row + 1, column + 1),
            (None, _, 'c') => self.0 += "\x1b[?1;2c",
            _ => {}
        }
    }
}

impl Default for Screen {
    fn default() -> Self {
        let parser =
            vt100::Parser::new_with_callbacks(ROWS, COLUMNS, BYTES_AT_ONCE, Answers::default());
        Self { parser, history: VecDeque::new(), forgotten: 0, unseen: 0, seen: Vec::new() }
    }
}

impl Screen {
    /// Gives what the terminal must answer.
    pub fn show(&mut self, bytes: &[u8]) -> String {
        // What would be forgotten at once is not worth emulating.
        let start = memchr::memrchr_iter(b'\n', bytes)
            .nth(KEPT_ROWS + usize::from(ROWS.get()))
            .unwrap_or(0);
        for piece in bytes[start..].chunks(BYTES_AT_ONCE) {
            self.parser.process(piece);
            let screen = self.parser.screen_mut();
            for back in (1..=screen.scrollback_len()).rev() {
                screen.set_scrollback(back);
                self.history.extend(rows(screen).next());
            }
            screen.clear_scrollback();
            screen.set_scrollback(0);
            let surplus = self.history.len().saturating_sub(KEPT_ROWS);
            self.history.drain(..surplus);
            self.forgotten += surplus;
        }
        std::mem::take(&mut self.parser.callbacks_mut().0)
    }

    /// All that is kept, from a row on.
    pub fn text_from(&self, row: usize) -> String {
        self.rows_from(row).collect::<String>().trim_end().into()
    }

    fn rows_from(&self, row: usize) -> impl Iterator<Item = String> {
        let row = row.saturating_sub(self.forgotten);
        let showing = rows(self.parser.screen()).skip(row.saturating_sub(self.history.len()));
        self.history.iter().skip(row).cloned().chain(showing)
    }

    /// Whether a line editor is reading, and would take a paste as text.
    pub fn takes_paste(&self) -> bool {
        self.parser.screen().bracketed_paste() && !self.parser.screen().alternate_screen()
    }

    /// What is new since the last time. Of a full-screen program, that is its whole screen.
    pub fn take_new_text(&mut self) -> String {
        let screen = self.parser.screen();
        let top = self.forgotten + self.history.len();
        let (row, column) = screen.cursor_position();
        if screen.alternate_screen() {
            return format!(
                "{}\n[full screen; the cursor is at row {}, column {}]",
                self.text_from(top),
                row + 1,
                column + 1
            );
        }
        // A row that has changed means that the screen was cleared or redrawn.
        let first = self.unseen - self.seen.len();
        let intact = self.rows_from(first).zip(&self.seen).all(|(now, then)| now == *then);
        let text = self.text_from(if intact { self.unseen } else { first });
        self.unseen = top + usize::from(row);
        self.seen = rows(screen).take(row.into()).collect();
        text
    }
}

fn rows(screen: &vt100::Screen) -> impl Iterator<Item = String> {
    let ended = |(text, row): (String, u16)| {
        if screen.row_wrapped(row) { text } else { format!("{}\n", text.trim_end()) }
    };
    screen.rows(0, COLUMNS.get()).zip(0..).map(ended)
}
