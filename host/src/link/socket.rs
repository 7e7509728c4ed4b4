//! Frames over a Unix socket. The other end may be hostile, so every length is checked.

use dsh_abi::wire::{Bytes, Descriptor, Frame, Message};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, Shutdown, recvmsg, sendmsg, shutdown,
};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

const MAX_FRAME_BYTES: u64 = 1 << 30;
const MAX_WAITING_DESCRIPTORS: usize = 4096;
/// Linux passes at most 253 at once.
const DESCRIPTORS_PER_SEND: usize = 200;
const READ_BYTES: usize = 64 << 10;
/// The length, the six numbers of a frame, and its counts of descriptors and of byte strings.
const HEAD_WORDS: usize = 9;

pub fn split(socket: UnixStream) -> io::Result<(Reader, Writer)> {
    socket.set_nonblocking(true)?;
    let socket = Rc::new(crate::os::watch(socket.into(), Interest::READABLE | Interest::WRITABLE)?);
    let outbox = Rc::new(Outbox::default());
    tokio::task::spawn_local(outbox.clone().drain(socket.clone()));
    let reader =
        Reader { socket, buffer: Vec::new(), start: 0, end: 0, descriptors: VecDeque::new() };
    Ok((reader, Writer(outbox)))
}

pub fn encode(frame: &Frame, out: &mut Vec<u8>) {
    let Message { json, blobs, descriptors } = &frame.message;
    let strings = || [&frame.name, &frame.grant, json].into_iter().chain(blobs);
    let length = HEAD_WORDS * 8 + strings().map(|bytes| 8 + bytes.len()).sum::<usize>();
    let head: [u64; HEAD_WORDS] = [
        length as u64,
        frame.kind.into(),
        frame.flags.into(),
        frame.id,
        frame.parent,
        frame.scope,
        frame.target,
        descriptors.len() as u64,
        strings().count() as u64,
    ];
    out.extend(head.iter().flat_map(|word| word.to_le_bytes()));
    for bytes in strings() {
        out.extend((bytes.len() as u64).to_le_bytes());
        out.extend_from_slice(bytes);
    }
}

pub fn decode(whole: Bytes, descriptors: &mut VecDeque<Descriptor>) -> Option<Frame> {
    let word = |at: usize| Some(u64::from_le_bytes(*whole.get(at..)?.first_chunk()?));
    let head = |index: usize| word(index * 8);
    let mut at = HEAD_WORDS * 8;
    let mut strings = Vec::new();
    for _ in 0..head(8)? {
        let end =
            (at + 8).checked_add(word(at)?.try_into().ok()?).filter(|end| *end <= whole.len())?;
        strings.push(whole.slice(at + 8..end));
        at = end;
    }
    let mut strings = strings.into_iter();
    let name = strings.next()?;
    let grant = strings.next()?;
    let json = strings.next()?;
    let attached = descriptors.len().min(head(7)?.try_into().ok()?);
    let descriptors = descriptors.drain(..attached).collect();
    Some(Frame {
        kind: head(1)?.try_into().ok()?,
        flags: head(2)?.try_into().ok()?,
        id: head(3)?,
        parent: head(4)?,
        scope: head(5)?,
        target: head(6)?,
        name,
        grant,
        message: Message { json, blobs: strings.collect(), descriptors },
    })
}

pub struct Reader {
    socket: Rc<AsyncFd<Descriptor>>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    descriptors: VecDeque<Descriptor>,
}

impl Reader {
    /// The next frame, or `None` once the other end has closed.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        let malformed = || io::Error::other("sent a malformed frame");
        loop {
            let unread = &self.buffer[self.start..self.end];
            let length = unread.first_chunk().map(|word| u64::from_le_bytes(*word));
            match length {
                Some(length) if length > MAX_FRAME_BYTES => return Err(malformed()),
                Some(length) if length <= unread.len() as u64 => {
                    let whole = unread[..length as usize].to_vec().into();
                    self.start += length as usize;
                    return decode(whole, &mut self.descriptors).map(Some).ok_or_else(malformed);
                }
                _ if self.descriptors.len() > MAX_WAITING_DESCRIPTORS => return Err(malformed()),
                _ if self.fill().await? == 0 => return Ok(None),
                _ => {}
            }
        }
    }

    async fn fill(&mut self) -> io::Result<usize> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.buffer.resize(self.end + READ_BYTES, 0);
        if self.end == 0 {
            self.buffer.shrink_to(4 * READ_BYTES);
        }
        let space = &mut self.buffer[self.end..];
        let descriptors = &mut self.descriptors;
        let receive = |socket: &Descriptor| receive(socket.as_raw_fd(), space, descriptors);
        let count = match self.socket.async_io(Interest::READABLE, receive).await {
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => 0,
            other => other?,
        };
        self.end += count;
        Ok(count)
    }
}

#[allow(unsafe_code)]
fn receive(
    socket: RawFd,
    space: &mut [u8],
    descriptors: &mut VecDeque<Descriptor>,
) -> io::Result<usize> {
    let mut control = nix::cmsg_space!([RawFd; 253]);
    let mut space = [IoSliceMut::new(space)];
    let received =
        recvmsg::<()>(socket, &mut space, Some(&mut control), crate::os::RECEIVE_CLOEXEC)?;
    for message in received.cmsgs()? {
        if let ControlMessageOwned::ScmRights(passed) = message {
            // SAFETY: the kernel has just made these descriptors for us.
            descriptors
                .extend(passed.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }.into()));
        }
    }
    Ok(received.bytes)
}

/// Frames that are sent in one turn of the event loop share one write. Dropping it ends the
/// stream, after the last of them.
pub struct Writer(Rc<Outbox>);

#[derive(Default)]
struct Outbox {
    waiting: RefCell<Waiting>,
    wake: Notify,
}

#[derive(Default)]
struct Waiting {
    bytes: Vec<u8>,
    descriptors: Vec<Descriptor>,
    closed: bool,
}

impl Writer {
    pub fn send(&self, frame: &Frame) {
        let mut waiting = self.0.waiting.borrow_mut();
        if !waiting.closed {
            encode(frame, &mut waiting.bytes);
            waiting.descriptors.extend_from_slice(&frame.message.descriptors);
            self.0.wake.notify_one();
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().closed = true;
        self.0.wake.notify_one();
    }
}

impl Outbox {
    async fn drain(self: Rc<Self>, socket: Rc<AsyncFd<Descriptor>>) {
        loop {
            self.wake.notified().await;
            let Waiting { bytes, descriptors, closed } = self.waiting.take();
            if write(&socket, &bytes, &descriptors).await.is_err() || closed {
                self.waiting.replace(Waiting { closed: true, ..Waiting::default() });
                let _ = shutdown(socket.as_raw_fd(), Shutdown::Write);
                return;
            }
        }
    }
}

async fn write(
    socket: &AsyncFd<Descriptor>,
    mut bytes: &[u8],
    descriptors: &[Descriptor],
) -> io::Result<()> {
    let mut batches = descriptors.chunks(DESCRIPTORS_PER_SEND).peekable();
    while !bytes.is_empty() {
        let batch: Vec<_> = batches.next().into_iter().flatten().map(|it| it.as_raw_fd()).collect();
        let rights = [ControlMessage::ScmRights(&batch)];
        let control = if batch.is_empty() { &[][..] } else { &rights };
        // Descriptors must arrive no later than their frame, so each batch rides on an early byte.
        let part = [IoSlice::new(if batches.peek().is_some() { &bytes[..1] } else { bytes })];
        let send = |socket: &Descriptor| {
            Ok(sendmsg::<()>(socket.as_raw_fd(), &part, control, MsgFlags::empty(), None)?)
        };
        bytes = &bytes[socket.async_io(Interest::WRITABLE, send).await?..];
    }
    Ok(())
}
