//! Calls under way: their items, their result and their cancellation.

use super::registry::{Entry, Role, Scope, Stop};
use super::{Id, Kernel, State};
use crate::link::{self, Input};
use dsh_abi::wire::raw::*;
use dsh_abi::wire::{Bytes, Frame, Message};
use dsh_abi::{Error, Result, code};
use futures_util::future::LocalBoxFuture;
use std::rc::Rc;
use std::time::Instant;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

#[derive(Clone)]
pub struct Request {
    pub parent: Id,
    pub depth: u32,
    pub scope: Rc<Scope>,
    pub grant: Bytes,
    pub name: Bytes,
    pub message: Message,
}

#[derive(Clone)]
pub enum Caller {
    /// An instance, and its own id for the call.
    Row(Id, u64),
    Host(UnboundedSender<Frame>),
    /// The call is an emitted event, so a failure is only logged.
    Observed,
    Gone,
}

pub enum Callee {
    Queued,
    /// A task of the host's, which runs to its end.
    Task,
    Row {
        instance: Id,
        flags: u32,
        _leases: [Option<Rc<()>>; 2],
    },
}

pub struct Call {
    request: Request,
    pub caller: Caller,
    pub callee: Callee,
    /// The instance that served it before it was reattached, whose last items still count.
    former: Id,
    route: Rc<[Stop]>,
    at: usize,
    children: Vec<Id>,
    unconsumed: u64,
    pub cancelled: bool,
    began: Instant,
}

impl std::ops::Deref for Call {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl Call {
    pub fn is_served_by(&self, row: Id) -> bool {
        matches!(self.callee, Callee::Row { instance, .. } if instance == row)
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        matches!(self.callee, Callee::Row { flags, .. } if flags & flag != 0)
    }

    /// What follows the interceptor that serves this call.
    pub fn rest(&self) -> Option<(Rc<[Stop]>, usize)> {
        let intercepted = self.route.get(self.at)?.entry.role == Role::Interceptor;
        intercepted.then(|| (self.route.clone(), self.at + 1))
    }
}

fn cancelled() -> Error {
    Error::new(code::ABORTED, "cancelled")
}

impl State {
    fn insert_call(
        &mut self,
        caller: Caller,
        request: Request,
        route: Rc<[Stop]>,
        at: usize,
    ) -> Id {
        let id = self.new_id();
        if let Some(parent) = self.calls.get_mut(&request.parent) {
            parent.children.push(id);
        }
        if let Caller::Row(row, own_id) = caller
            && let Some(instance) = self.instances.get_mut(&row)
        {
            instance.outgoing.insert(own_id, id);
        }
        let callee = Callee::Task;
        let children = Vec::new();
        let former = 0;
        let unconsumed = 0;
        let cancelled = false;
        let call = Call {
            request,
            caller,
            callee,
            former,
            route,
            at,
            children,
            unconsumed,
            cancelled,
            began: Instant::now(),
        };
        self.calls.insert(id, call);
        id
    }

    pub(super) fn open_call(
        &mut self,
        by: Caller,
        request: Request,
        route: Rc<[Stop]>,
        at: usize,
    ) -> Id {
        let id = self.insert_call(by, request, route, at);
        self.deliver_call(id);
        id
    }

    pub(super) fn open_task(
        &mut self,
        caller: Caller,
        request: Request,
        task: impl FnOnce(Kernel, Id) -> LocalBoxFuture<'static, Result<Message>> + 'static,
    ) {
        let kernel = self.kernel();
        let id = self.insert_call(caller, request, Rc::default(), 0);
        tokio::task::spawn_local(async move {
            if !kernel.state().is_cancelled(id) {
                let result = task(kernel.clone(), id).await;
                return kernel.state().finish(id, Frame::answer(0, result));
            }
            kernel.state().fail(id, cancelled());
        });
    }

    pub(super) fn open_request(
        &mut self,
        by: Caller,
        request: Request,
        to: Id,
        frame: Frame,
    ) -> Id {
        let id = self.insert_call(by, request, Rc::default(), 0);
        match self.check_running(to) {
            Ok(()) => {
                let call = self.calls.get_mut(&id).expect("the call was just inserted");
                call.callee = Callee::Row { instance: to, flags: 0, _leases: [None, None] };
                self.send(to, Frame { id, ..frame });
            }
            Err(error) => self.fail(id, error),
        }
        id
    }

    /// Gives a call to the registration that its route has reached, or queues it.
    pub(super) fn deliver_call(&mut self, id: Id) {
        let Some(call) = self.calls.get(&id) else { return };
        let Some(stop) = call.route.get(call.at) else {
            let message = format!("no row provides `{}`", call.name.text());
            return self.fail(id, Error::new(code::NO_SERVICE, message));
        };
        let entry = self.current_version(&stop.entry);
        let to = entry.owner.id;
        if let Err(error) = self.check_running(to) {
            return self.fail(id, error);
        }
        let instance = &self.instances[&to];
        let call = self.calls.get_mut(&id).expect("the call was just looked up");
        let stateful = entry.flags & DSH_FLAG_STATEFUL != 0;
        if stateful && instance.handed_over {
            let message =
                format!("row `{}` no longer has `{}`", entry.owner.row, entry.name.text());
            return self.fail(id, Error::new(code::NO_SERVICE, message));
        }
        if stateful && instance.frozen {
            call.callee = Callee::Queued;
            return self.queued.push(id);
        }
        let leases =
            [Some(entry.owner.lease.clone()), stateful.then(|| instance.state_lease.clone())];
        call.callee = Callee::Row { instance: to, flags: entry.flags, _leases: leases };
        let message = match entry.flags & DSH_FLAG_REATTACH {
            0 => std::mem::take(&mut call.request.message),
            _ => call.message.clone(),
        };
        let scope = call.scope.id;
        let name = entry.name.clone();
        let grant = call.grant.clone();
        let target = entry.handler;
        entry.owner.calls.update(|calls| calls + 1);
        self.send(to, Frame { scope, target, name, grant, message, ..Frame::new(DSH_CALL, id) });
    }

    fn current_version(&self, entry: &Rc<Entry>) -> Rc<Entry> {
        if entry.owner.live.get() || !entry.follows_row() {
            return entry.clone();
        }
        let candidates = self.scopes.get(&entry.scope).map(|scope| scope.own(&entry.name));
        let latest =
            std::iter::successors(Some(&entry.owner), |owner| owner.successor.get()).last();
        let successor = candidates.into_iter().flatten().find(|other| {
            let same_row = latest.is_some_and(|owner| owner.id == other.owner.id);
            let same_place =
                entry.role == Role::Provider || (same_row && other.ordinal == entry.ordinal);
            other.owner.live.get() && other.role == entry.role && same_place
        });
        successor.unwrap_or_else(|| entry.clone())
    }

    /// Moves the endless calls of a hidden instance to its successor, or cancels them.
    pub(super) fn reattach_calls(&mut self, from: Id) {
        for id in self.select(|call| call.is_served_by(from) && call.has_flag(DSH_FLAG_REATTACH)) {
            let Some(call) = self.calls.get(&id).filter(|call| !call.cancelled) else { continue };
            let entry = self.current_version(&call.route[call.at].entry);
            if !entry.owner.live.get() {
                let message = format!("row `{}` was unloaded", entry.owner.row);
                self.cancel(id, Error::new(code::ABORTED, message));
                continue;
            }
            let call = self.calls.get_mut(&id).expect("the call was just looked up");
            call.former = from;
            for child in std::mem::take(&mut call.children) {
                self.cancel(child, cancelled());
            }
            self.send(from, Frame::new(DSH_CANCEL, id));
            self.deliver_call(id);
        }
    }

    pub(super) fn select(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Id> {
        let mut ids: Vec<_> =
            self.calls.iter().filter(|(_, it)| wanted(it)).map(|(id, _)| *id).collect();
        ids.sort_unstable();
        ids
    }

    /// How many calls besides `call` are under way in its scope and below.
    pub fn count_calls(&self, call: Id, except: &str) -> usize {
        let Some(scope) = self.calls.get(&call).map(|call| call.scope.id) else { return 0 };
        self.select(|other| other.scope.is_within(scope) && *other.name != *except.as_bytes())
            .len()
            .saturating_sub(1)
    }

    pub fn is_cancelled(&self, call: Id) -> bool {
        self.calls.get(&call).is_none_or(|call| call.cancelled)
    }

    pub(super) fn pass_item(&mut self, from: Id, frame: Frame) {
        let id = frame.id;
        let serving = |call: &&mut Call| call.is_served_by(from) || call.former == from;
        let Some(call) = self.calls.get_mut(&id).filter(serving) else { return };
        call.unconsumed += 1;
        if call.unconsumed > DSH_WINDOW && self.instances[&from].confine.is_some() {
            return self
                .cancel(id, Error::new(code::REFUSED, "a confined row sent items too fast"));
        }
        match &call.caller {
            &Caller::Row(to, id) => self.send(to, Frame { id, ..frame }),
            Caller::Host(sender) => _ = sender.send(frame),
            Caller::Observed | Caller::Gone => self.credit(id, 1),
        }
    }

    pub(super) fn pass_credit(&mut self, from: Id, frame: Frame) {
        if let Some(&id) = self.instances[&from].outgoing.get(&frame.id) {
            self.credit(id, frame.target);
        }
    }

    pub fn credit(&mut self, id: Id, items: u64) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.unconsumed = call.unconsumed.saturating_sub(items);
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
        if error.row.is_none() || instance.confine.is_some() {
            error.row = Some(instance.owner.row.to_string());
            if error.is(code::PANIC) && !self.calls[&id].route.is_empty() {
                error.message = format!("row `{}` {}", instance.owner.row, error.message);
            }
        }
        self.fail(id, error);
    }

    pub(super) fn fail(&mut self, id: Id, error: Error) {
        self.finish(id, Frame::answer(0, Err(error)));
    }

    fn finish(&mut self, id: Id, result: Frame) {
        let Some(call) = self.calls.remove(&id) else { return };
        if let Some(stop) = call.route.get(call.at) {
            stop.entry.owner.time.update(|time| time + call.began.elapsed());
        }
        if let Some(parent) = self.calls.get_mut(&call.parent) {
            parent.children.retain(|child| *child != id);
        }
        for &child in &call.children {
            self.cancel(child, cancelled());
        }
        match call.caller {
            Caller::Observed => {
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
            Caller::Row(to, id) => {
                if let Some(instance) = self.instances.get_mut(&to) {
                    instance.outgoing.remove(&id);
                }
                self.send(to, Frame { id, ..result });
            }
            Caller::Host(sender) => _ = sender.send(result),
            Caller::Observed | Caller::Gone => {}
        }
    }

    /// Answers the caller at once, and stops the call with all that it caused. The call stays on
    /// record until its callee has answered too.
    pub(super) fn cancel(&mut self, id: Id, error: Error) {
        let Some(call) = self.calls.get_mut(&id).filter(|call| !call.cancelled) else { return };
        let caller = std::mem::replace(&mut call.caller, Caller::Gone);
        if call.has_flag(DSH_FLAG_STATEFUL) {
            // It runs on, so that the state is never left half changed.
            let unconsumed = call.unconsumed;
            self.credit(id, unconsumed);
        } else {
            call.cancelled = true;
            let children = std::mem::take(&mut call.children);
            match call.callee {
                Callee::Row { instance, .. } => self.send(instance, Frame::new(DSH_CANCEL, id)),
                Callee::Queued => self.fail(id, cancelled()),
                Callee::Task => {}
            }
            for child in children {
                self.cancel(child, cancelled());
            }
        }
        self.answer(caller, Frame::answer(0, Err(error)));
    }

    pub(super) fn abandon(&mut self, id: Id) {
        self.cancel(id, cancelled());
    }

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

pub fn log_failed_listener(event: &Bytes, error: &Error) {
    if !error.is(code::ABORTED) {
        let row = error.row.as_deref().unwrap_or("?");
        tracing::warn!("row `{row}` failed on `{}`: {error}", event.text());
    }
}

/// The host's end of a call. Dropping it cancels the call.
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
