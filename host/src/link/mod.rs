//! The way to one instance of a plugin, in this process or in a child.

mod child;
mod local;
mod socket;
pub mod worker;

pub use child::Child;
pub use local::Local;

use crate::loader::Manifest;
use dsh_abi::wire::Frame;
use futures_util::future::LocalBoxFuture;
use std::sync::OnceLock;
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Names an instance, a call, an effect or a scope. No two things share one.
pub type Id = u64;

/// How long a load, a start, a hand-over, an undo, or the last calls of a removed row may take.
pub const DEADLINE: Duration = Duration::from_secs(5);

pub enum Input {
    /// An instance has sent a frame.
    Frame(Id, Frame),
    /// An instance's process has ended, in the way described.
    Lost(Id, String),
    /// Nothing can call this handler of an instance any more.
    Unreachable(Id, u64),
    /// The host no longer waits for this call.
    Abandoned(Id),
}

static INBOX: OnceLock<UnboundedSender<Input>> = OnceLock::new();

/// Opens the process's one queue of inputs.
pub fn open_inbox() -> UnboundedReceiver<Input> {
    let (sender, inbox) = unbounded_channel();
    assert!(INBOX.set(sender).is_ok(), "a process has one inbox");
    inbox
}

/// Queues an input, from any thread.
pub fn post(input: Input) {
    if let Some(inbox) = INBOX.get() {
        let _ = inbox.send(input);
    }
}

pub trait Link {
    fn deliver(&mut self, frame: &Frame);

    fn manifest(&self) -> &Manifest;

    /// Serves a frame that concerns only the instance's own process, and gives back any other.
    fn serve_locally(&mut self, frame: Frame) -> Option<Frame> {
        Some(frame)
    }

    /// The instance's process, if it has one of its own.
    fn process(&self) -> Option<&Child> {
        None
    }

    /// Completes when the instance is gone.
    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()> {
        drop(self);
        Box::pin(async {})
    }
}
