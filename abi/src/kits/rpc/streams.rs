//! The lines that are partly read, or not yet written.

use crate::{Bytes, Descriptor};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

pub(super) const MAX_LINE_BYTES: usize = 64 << 20;
const MAX_LINES_PER_WRITE: usize = 256;

/// What a [`Server`](super::Server) hands over beside the row's own state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Streams {
    /// The pieces of the line that is being read. They are dropped once it is too long.
    unfinished: Vec<Bytes>,
    /// The length of that line so far, with what was dropped.
    line_bytes: usize,
    /// The lines that wait to be written. The first may be only the rest of one.
    queue: VecDeque<Bytes>,
    pub(super) queued_bytes: usize,
    /// The server has been stopped, and ends once the queue is written.
    pub(super) ending: bool,
}

pub(super) enum Line {
    Unfinished,
    TooLong,
    Whole(Vec<u8>),
}

impl Streams {
    /// Adds input that has a line break at its end, or none.
    pub(super) fn add_input(&mut self, piece: &[u8]) -> Line {
        self.line_bytes += piece.len();
        let is_too_long = self.line_bytes > MAX_LINE_BYTES;
        if is_too_long {
            self.unfinished.clear();
        } else {
            self.unfinished.push(piece.to_vec().into());
        }
        if !piece.ends_with(b"\n") {
            return Line::Unfinished;
        }
        let length = std::mem::take(&mut self.line_bytes);
        if is_too_long {
            return Line::TooLong;
        }
        let mut line = Vec::with_capacity(length);
        for piece in self.unfinished.drain(..) {
            line.extend_from_slice(&piece);
        }
        Line::Whole(line)
    }

    /// Queues a message as one line.
    pub(super) fn add_output(&mut self, mut message: Vec<u8>) {
        // Another plugin's JSON may be pretty-printed.
        for byte in &mut message {
            if matches!(byte, b'\n' | b'\r') {
                *byte = b' ';
            }
        }
        message.push(b'\n');
        self.queued_bytes += message.len();
        self.queue.push_back(message.into());
    }

    /// Writes as much of the queue as `output` takes at once.
    pub(super) fn write(&mut self, output: &Descriptor) -> io::Result<()> {
        let lines = self.queue.iter().take(MAX_LINES_PER_WRITE);
        let slices: Vec<_> = lines.map(|line| IoSlice::new(line)).collect();
        let mut written = (&**output).write_vectored(&slices)?;
        self.queued_bytes -= written;
        while written > 0
            && let Some(line) = self.queue.pop_front()
        {
            if written < line.len() {
                self.queue.push_front(line.slice(written..line.len()));
                break;
            }
            written -= line.len();
        }
        Ok(())
    }
}
