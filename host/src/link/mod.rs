//! The way to one instance of a plugin, in this process or in a child.

mod child;
mod local;
mod socket;
pub mod worker;

pub use child::Child;
pub use local::Local;

use crate::loader::Manifest;
use dsh_abi::wire::Frame;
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

pub enum Link {
    Local(Local),
    Child(Child),
}

impl Link {
    pub fn deliver(&mut self, frame: &Frame) {
        match self {
            Self::Local(local) => local.deliver(frame),
            Self::Child(child) => child.deliver(frame),
        }
    }

    /// Serves a frame that concerns only the instance's own process, and gives back any other.
    pub fn serve_locally(&mut self, frame: Frame) -> Option<Frame> {
        match self {
            Self::Local(local) => local.serve(frame),
            Self::Child(_) => Some(frame),
        }
    }

    pub fn manifest(&self) -> &Manifest {
        match self {
            Self::Local(local) => local.manifest(),
            Self::Child(child) => &child.hello.manifest,
        }
    }

    /// The instance's process, if it has one of its own.
    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Local(_) => None,
            Self::Child(child) => child.pid,
        }
    }

    /// Ends an instance that no longer answers, where that is possible.
    pub fn kill(&mut self) {
        if let Self::Child(child) = self {
            child.kill();
        }
    }

    pub async fn close(self) {
        if let Self::Child(child) = self {
            child.close().await;
        }
    }
}
