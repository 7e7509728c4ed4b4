//! Stopping a call, with all that it has caused.

use super::calls::{Callee, Caller};
use super::{Id, State};
use dsh_abi::wire::Frame;
use dsh_abi::wire::raw::{DSH_CANCEL, DSH_FLAG_STATEFUL};
use dsh_abi::{Error, code};

pub fn cancelled() -> Error {
    Error::new(code::ABORTED, "cancelled")
}

impl State {
    /// Also true of a call that has ended.
    pub fn is_cancelled(&self, call: Id) -> bool {
        self.calls.get(&call).is_none_or(|call| call.is_cancelled)
    }

    /// Answers the caller at once. The call stays on record until its callee has answered too.
    pub(super) fn cancel(&mut self, id: Id, error: Error) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        if call.is_cancelled {
            return;
        }
        let caller = std::mem::replace(&mut call.caller, Caller::Gone);
        if call.has_flag(DSH_FLAG_STATEFUL) {
            // It runs on, so that the state is never left half changed.
            let unread_items = call.unread_items;
            self.credit(id, unread_items);
        } else {
            call.is_cancelled = true;
            let children = std::mem::take(&mut call.children);
            match call.callee {
                Callee::Row { instance, .. } => self.send(instance, Frame::new(DSH_CANCEL, id)),
                Callee::Queued => self.fail(id, cancelled()),
                Callee::Task => {}
            }
            for child in children {
                self.abandon(child);
            }
        }
        self.answer(caller, Frame::answer(0, Err(error)));
    }

    pub(super) fn abandon(&mut self, id: Id) {
        self.cancel(id, cancelled());
    }

    /// An instance no longer wants a call or a pin of its own.
    pub(super) fn withdraw(&mut self, from: Id, own_id: u64) {
        let Some(instance) = self.instances.get_mut(&from) else { return };
        instance.pins.remove(&own_id);
        if let Some(id) = instance.outgoing.remove(&own_id)
            && let Some(call) = self.calls.get_mut(&id)
        {
            call.caller = Caller::Gone;
            self.abandon(id);
        }
    }
}
