//! The terminal: its modes, its keys, and a few live rows below its own scrollback.

use crate::paint::{cut, width};
use dsh_abi::{Descriptor, Result, ResultExt};
use nix::sys::termios::{InputFlags, LocalFlags, SetArg, tcgetattr, tcsetattr};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use terminput::Event;

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
const ESCAPE: u8 = 0x1b;
const UP: char = 'A';
const RIGHT: char = 'C';

#[derive(Clone, Serialize, Deserialize)]
pub struct Terminal {
    /// Opened anew, so that not blocking is ours alone.
    pub device: Descriptor,
    /// The input and local flags to go back to, while ours are set.
    cooked: Option<(u64, u64)>,
    /// Standard error, and the file that takes its place meanwhile, with how much of that was read.
    errors: Option<(Descriptor, Descriptor, u64)>,
    /// Input that is not yet a whole key or paste.
    unparsed: Vec<u8>,
    /// Output that the terminal has yet to take.
    unwritten: Vec<u8>,
    /// The width of each live row above the cursor, and the cursor's column.
    above: Vec<usize>,
    column: usize,
}

/// A place in the live rows.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub row: usize,
    pub column: usize,
}

impl Terminal {
    pub fn open() -> Result<Self> {
        let device = File::options()
            .read(true)
            .write(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open("/dev/tty");
        let device = device.context(|| "cannot open the terminal")?.into();
        Ok(Self {
            device,
            cooked: None,
            errors: None,
            unparsed: Vec::new(),
            unwritten: Vec::new(),
            above: Vec::new(),
            column: 0,
        })
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        match terminal_size::terminal_size_of(&*self.device) {
            Some((columns, rows)) => (usize::from(columns.0).max(12), usize::from(rows.0).max(4)),
            None => (80, 24),
        }
    }

    #[allow(clippy::useless_conversion, reason = "the flags have 64 bits on macOS")]
    pub fn take_over(&mut self) -> Result<()> {
        let mut modes = tcgetattr(&*self.device)?;
        self.cooked
            .get_or_insert((modes.input_flags.bits().into(), modes.local_flags.bits().into()));
        modes.input_flags -= InputFlags::ICRNL | InputFlags::IXON;
        modes.local_flags -=
            LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG | LocalFlags::IEXTEN;
        tcsetattr(&*self.device, SetArg::TCSANOW, &modes)?;
        self.unwritten.extend(b"\x1b[?2004h");
        // What the host and its plugins print would land in the live rows. A pipe could fill up.
        if self.errors.is_none() && std::io::stderr().is_terminal() {
            let original = std::io::stderr().as_fd().try_clone_to_owned()?;
            let file = tempfile::tempfile()?;
            nix::unistd::dup2_stderr(&file).and(nix::unistd::dup2_stdout(&file))?;
            self.errors = Some((original.into(), file.into(), 0));
        }
        Ok(())
    }

    /// Leaves the terminal as it was found, below these last lines. It may have gone.
    pub fn give_back(&mut self, mut last: Vec<String>) {
        let Some((input, local)) = self.cooked.take() else { return };
        last.extend(self.diagnostics().lines().map(crate::paint::safe));
        self.draw(&last, &[], Cursor::default());
        self.unwritten.extend(b"\x1b[?2004l");
        if self.device.set_blocking(true).is_ok() {
            self.write();
        }
        let _ = self.device.set_blocking(false);
        if let Ok(mut modes) = tcgetattr(&*self.device) {
            modes.input_flags = InputFlags::from_bits_retain(input as _);
            modes.local_flags = LocalFlags::from_bits_retain(local as _);
            let _ = tcsetattr(&*self.device, SetArg::TCSANOW, &modes);
        }
        if let Some((original, ..)) = self.errors.take() {
            let _ = nix::unistd::dup2_stderr(&*original).and(nix::unistd::dup2_stdout(&*original));
        }
    }

    pub fn is_ours(&self) -> bool {
        self.cooked.is_some()
    }

    /// What has been printed to standard error since the last time.
    pub fn diagnostics(&mut self) -> String {
        let Some((_, file, read)) = &mut self.errors else { return String::new() };
        let mut bytes = [0; 8 << 10];
        let count = file.read_at(&mut bytes, *read).unwrap_or(0);
        *read += count as u64;
        String::from_utf8_lossy(&bytes[..count]).into()
    }

    /// Takes in what has been typed, and gives whether the terminal is still there.
    pub fn read(&mut self) -> bool {
        match (&*self.device).take(1 << 20).read_to_end(&mut self.unparsed) {
            Ok(count) => count > 0,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        }
    }

    /// Whether the input ends in what may be Esc, or the start of a key that is still arriving.
    pub fn ends_in_escape(&self) -> bool {
        self.unparsed.ends_with(b"\x1b")
    }

    pub fn events(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        let mut rest = &self.unparsed[..];
        while !rest.is_empty() {
            if let Some(pasted) = rest.strip_prefix(PASTE_START) {
                let Some(end) = memchr::memmem::find(pasted, PASTE_END) else { break };
                events.push(Event::Paste(String::from_utf8_lossy(&pasted[..end]).into()));
                rest = &pasted[end + PASTE_END.len()..];
                continue;
            }
            let Some((length, event)) = first_event(rest) else { break };
            events.extend(event);
            rest = &rest[length..];
        }
        self.unparsed.drain(..self.unparsed.len() - rest.len());
        events
    }

    pub fn clear(&mut self) {
        self.unwritten.extend(b"\x1b[H\x1b[2J");
        self.above.clear();
        self.column = 0;
    }

    /// Adds final lines to the scrollback, and replaces the live rows.
    pub fn draw(&mut self, last: &[String], live: &[String], cursor: Cursor) {
        let (columns, rows) = self.size();
        // Terminals rewrap their rows when they get narrower.
        let above: usize = self.above.iter().map(|width| width.div_ceil(columns).max(1)).sum();
        let to_top = move_cursor(above + self.column / columns, UP);
        // Erasing from the screen's first cell would make some terminals push it into their scrollback.
        let mut frame = format!("\x1b[?2026h\r{to_top}\x1b[K\x1b[C\x1b[J\r");
        for line in last {
            frame.extend([line, "\n"]);
        }
        let skipped = live.len().saturating_sub(rows - 1).min(cursor.row);
        let live: Vec<_> =
            live.iter().skip(skipped).take(rows - 1).map(|line| cut(line, columns - 1)).collect();
        let row = cursor.row - skipped;
        let to_row = move_cursor(live.len().saturating_sub(row + 1), UP);
        let to_column = move_cursor(cursor.column, RIGHT);
        frame += &format!("{}\r{to_row}{to_column}\x1b[?2026l", live.join("\n"));
        self.above = live.iter().take(row).map(|line| width(line)).collect();
        self.column = cursor.column;
        self.unwritten.extend(frame.into_bytes());
    }

    /// Writes as much as the terminal takes now, and gives whether that was all.
    pub fn write(&mut self) -> bool {
        let mut rest = &self.unwritten[..];
        while !rest.is_empty() {
            match (&*self.device).write(rest) {
                Ok(count) => rest = &rest[count..],
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    break;
                }
                Err(_) => rest = &[],
            }
        }
        self.unwritten.drain(..self.unwritten.len() - rest.len());
        self.unwritten.is_empty()
    }
}

/// The length of the first whole sequence, and its event unless it is invalid.
fn first_event(input: &[u8]) -> Option<(usize, Option<Event>)> {
    let starts_sequence = matches!(input, [ESCAPE, next, ..] if *next != ESCAPE);
    let shortest = if starts_sequence { 2 } else { 1 };
    for length in shortest..=input.len() {
        match Event::parse_from(&input[..length]) {
            Ok(None) => {}
            Ok(event) => return Some((length, event)),
            Err(_) => return Some((length, None)),
        }
    }
    None
}

fn move_cursor(count: usize, direction: char) -> String {
    if count == 0 { String::new() } else { format!("\x1b[{count}{direction}") }
}
