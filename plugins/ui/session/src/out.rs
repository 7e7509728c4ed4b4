//! Standard output. Nothing else runs in this profile, so a slow reader may hold up the thread.

use dsh_abi::{Descriptor, Error, Result, transcript};
use std::io::{ErrorKind, Write};

const CLOSED: &str = "OUTPUT_CLOSED";
const BUFFER_BYTES: usize = 64 << 10;

pub struct Out {
    stdout: Descriptor,
    buffer: String,
}

impl Out {
    pub fn new(stdout: Descriptor) -> Self {
        Self { stdout, buffer: String::new() }
    }

    pub fn text(&mut self, line: &str) -> Result<()> {
        self.json(&transcript::plain(line))
    }

    pub fn json(&mut self, line: &str) -> Result<()> {
        self.buffer.extend([line, "\n"]);
        if self.buffer.len() < BUFFER_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let text = std::mem::take(&mut self.buffer);
        match (&*self.stdout).write_all(text.as_bytes()) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Error::new(CLOSED, error)),
            Err(error) => Err(Error::msg(format_args!("cannot write to standard output: {error}"))),
        }
    }

    /// A reader that has seen enough is no fault.
    pub fn finish(mut self, ended: Result<u8>) -> Result<u8> {
        let flushed = self.flush();
        let error = match (ended, flushed) {
            (Ok(code), Ok(())) => return Ok(code),
            (Err(error), _) | (_, Err(error)) => error,
        };
        if error.is(CLOSED) { Ok(0) } else { Err(error) }
    }
}
