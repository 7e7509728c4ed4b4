//! Standard output and error, written without ever blocking: a pager that stops reading must not
//! stop the host's thread, and with it every other row.

use dsh_abi::{Bytes, Descriptor, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io::{ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;

const STDOUT: usize = 0;
const STDERR: usize = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Output {
    /// Each with the most that can be written at once, when it is writable, without blocking.
    streams: [(Descriptor, usize); 2],
    /// What has yet to be written, each with the index of its stream.
    queue: VecDeque<(usize, Bytes)>,
    /// Standard output takes nothing any more.
    pub closed: bool,
    /// And not just because its reader has seen enough.
    pub failed: bool,
}

impl Output {
    pub fn new(stdout: Descriptor) -> Result<Self> {
        let stderr = std::io::stderr().as_fd().try_clone_to_owned()?.into();
        let streams = [stdout, stderr].map(|stream: Descriptor| {
            let is_file = stream.metadata().is_ok_and(|about| about.is_file());
            (stream, if is_file { usize::MAX } else { nix::libc::PIPE_BUF })
        });
        Ok(Self { streams, queue: VecDeque::new(), closed: false, failed: false })
    }

    pub fn is_terminal(&self) -> bool {
        self.streams[STDOUT].0.is_terminal()
    }

    pub fn print(&mut self, line: String) {
        if !self.closed {
            self.add(STDOUT, line);
        }
    }

    pub fn say(&mut self, line: String) {
        self.add(STDERR, line);
    }

    fn add(&mut self, stream: usize, mut line: String) {
        if !line.ends_with('\n') {
            line.push('\n');
        }
        self.queue.push_back((stream, line.into()));
    }

    pub fn blocked_on(&self) -> Option<Descriptor> {
        self.queue.front().map(|(stream, _)| self.streams[*stream].0.clone())
    }

    fn write_some(&self, stream: usize, bytes: &[u8]) -> std::io::Result<usize> {
        let (file, most) = &self.streams[stream];
        let mut polled = [PollFd::new(file.as_fd(), PollFlags::POLLOUT)];
        if poll(&mut polled, PollTimeout::ZERO) == Ok(0) {
            return Err(ErrorKind::WouldBlock.into());
        }
        (&**file).write(&bytes[..bytes.len().min(*most)])
    }

    /// Writes as much as the readers take now.
    pub fn write(&mut self) {
        while let Some((stream, bytes)) = self.queue.pop_front() {
            match self.write_some(stream, &bytes) {
                Ok(count) if count < bytes.len() => {
                    self.queue.push_front((stream, bytes.slice(count..bytes.len())))
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    self.queue.push_front((stream, bytes));
                    return;
                }
                Err(error) if stream == STDOUT => {
                    self.closed = true;
                    self.failed = error.kind() != ErrorKind::BrokenPipe;
                    self.queue.retain(|(stream, _)| *stream == STDERR);
                    if self.failed {
                        self.say(format!("dsh-host: cannot write to standard output: {error}"));
                    }
                }
                _ => {}
            }
        }
    }
}
