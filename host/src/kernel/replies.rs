//! What comes back from a call: its items, and then its result.

use super::calls::{Callee, Caller};
use super::{Id, State};
use dsh_abi::wire::raw::{DSH_CREDIT, DSH_REPLY, DSH_WINDOW};
use dsh_abi::wire::{Bytes, Frame};
use dsh_abi::{Error, code};

impl State {
    pub(super) fn pass_item(&mut self, from: Id, frame: Frame) {
        let id = frame.id;
        let Some(call) = self.calls.get_mut(&id) else { return };
        if !call.is_served_by(from) && call.previous_callee != Some(from) {
            return;
        }
        call.unread_items += 1;
        if call.unread_items > DSH_WINDOW && self.instances[&from].confine.is_some() {
            let error = Error::new(code::REFUSED, "a confined row sent items too fast");
            return self.cancel(id, error);
        }
        match &call.caller {
            &Caller::Row(to, own_id) => self.send(to, Frame { id: own_id, ..frame }),
            Caller::Host(sender) => _ = sender.send(frame),
            Caller::Emitter | Caller::Gone => self.credit(id, 1),
        }
    }

    pub(super) fn pass_credit(&mut self, from: Id, frame: Frame) {
        if let Some(&id) = self.instances[&from].outgoing.get(&frame.id) {
            self.credit(id, frame.target);
        }
    }

    /// Tells the callee that its caller has read this many more items.
    pub fn credit(&mut self, id: Id, items: u64) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.unread_items = call.unread_items.saturating_sub(items);
        if let Callee::Row { instance, .. } = call.callee {
            self.send(instance, Frame { target: items, ..Frame::new(DSH_CREDIT, id) });
        }
    }

    pub(super) fn pass_result(&mut self, from: Id, frame: Frame) {
        let id = frame.id;
        if !self.calls.get(&id).is_some_and(|call| call.is_served_by(from)) {
            return;
        }
        if frame.kind == DSH_REPLY {
            return self.finish(id, frame);
        }
        let mut error = frame.into_result().err().unwrap_or_default();
        let instance = &self.instances[&from];
        // A confined row could blame another.
        if error.row.is_none() || instance.confine.is_some() {
            error.row = Some(instance.owner.row.to_string());
            // The failure of a start or an undo is reported with its row anyway.
            let is_life_cycle = self.calls[&id].route.current().is_none();
            if error.is(code::PANIC) && !is_life_cycle {
                error.message = format!("row `{}` {}", instance.owner.row, error.message);
            }
        }
        self.fail(id, error);
    }

    pub(super) fn fail(&mut self, id: Id, error: Error) {
        self.finish(id, Frame::answer(0, Err(error)));
    }

    /// Takes a call off the record, cancels what it still waits for, and answers its caller.
    pub(super) fn finish(&mut self, id: Id, result: Frame) {
        let Some(call) = self.calls.remove(&id) else { return };
        if let Some(entry) = call.route.current() {
            entry.owner.time.update(|time| time + call.began.elapsed());
        }
        if let Some(parent) = self.calls.get_mut(&call.request.parent) {
            parent.children.retain(|child| *child != id);
        }
        for &child in &call.children {
            self.abandon(child);
        }
        match call.caller {
            Caller::Emitter => {
                if let Err(error) = result.into_result() {
                    log_failed_listener(&call.request.name, &error);
                }
            }
            caller => self.answer(caller, result),
        }
        self.notify();
    }

    pub(super) fn answer(&mut self, caller: Caller, result: Frame) {
        match caller {
            Caller::Row(to, own_id) => {
                if let Some(instance) = self.instances.get_mut(&to) {
                    instance.outgoing.remove(&own_id);
                }
                self.send(to, Frame { id: own_id, ..result });
            }
            Caller::Host(sender) => _ = sender.send(result),
            Caller::Emitter | Caller::Gone => {}
        }
    }
}

pub fn log_failed_listener(event: &Bytes, error: &Error) {
    if !error.is(code::ABORTED) {
        let row = error.row.as_deref().unwrap_or("?");
        tracing::warn!("row `{row}` failed on `{}`: {error}", event.text());
    }
}
