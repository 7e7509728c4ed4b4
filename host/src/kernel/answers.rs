//! The host's end of a call that it has made.

use super::Id;
use super::calls::Caller;
use super::cancel::cancelled;
use crate::link::{self, Input};
use dsh_abi::Result;
use dsh_abi::wire::raw::DSH_ITEM;
use dsh_abi::wire::{Frame, Message};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// Dropping it cancels the call.
pub struct Answers {
    pub id: Id,
    frames: UnboundedReceiver<Frame>,
    ended: bool,
}

impl Answers {
    pub(super) fn of(open: impl FnOnce(Caller) -> Id) -> Self {
        let (sender, frames) = unbounded_channel();
        Self { id: open(Caller::Host(sender)), frames, ended: false }
    }

    /// An item, or else the result.
    pub async fn next(&mut self) -> Frame {
        let frame = self.frames.recv().await.unwrap_or_else(|| Frame::answer(0, Err(cancelled())));
        self.ended = frame.kind != DSH_ITEM;
        frame
    }

    pub fn backlog(&self) -> usize {
        self.frames.len()
    }

    pub async fn result(mut self) -> Result<Message> {
        loop {
            let frame = self.next().await;
            if self.ended {
                return frame.into_result();
            }
        }
    }
}

impl Drop for Answers {
    fn drop(&mut self) {
        if !self.ended {
            link::post(Input::Abandoned(self.id));
        }
    }
}
