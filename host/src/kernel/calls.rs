//! Calls under way, and how each reaches the row that serves it.

use super::cancel::cancelled;
use super::registry::{Entry, Role, Route, Scope};
use super::{Id, Kernel, State};
use dsh_abi::wire::raw::*;
use dsh_abi::wire::{Bytes, Frame, Message};
use dsh_abi::{Error, Result, code};
use futures_util::future::LocalBoxFuture;
use std::rc::Rc;
use std::time::Instant;
use tokio::sync::mpsc::UnboundedSender;

#[derive(Clone)]
pub struct Request {
    /// The call on whose behalf this one is made, or 0.
    pub parent: Id,
    /// How many calls lie above it.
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
    Emitter,
    /// It has had its answer, or no longer wants one.
    Gone,
}

pub enum Callee {
    /// The call waits for a hand-over to end.
    Queued,
    /// A task of the host's, which runs to its end.
    Task,
    Row {
        instance: Id,
        /// Those of the registration.
        flags: u32,
        /// Keeps the instance loaded.
        _lease: Option<Rc<()>>,
        /// Makes a hand-over of its state wait.
        _state_lease: Option<Rc<()>>,
    },
}

pub struct Call {
    pub request: Request,
    pub caller: Caller,
    pub callee: Callee,
    /// The instance that served it before a reload moved it. Its last items still count.
    pub previous_callee: Option<Id>,
    /// The registration that serves it, and the rest of its waterfall.
    pub route: Route,
    pub children: Vec<Id>,
    /// How many of its items the caller has not yet read.
    pub unread_items: u64,
    pub is_cancelled: bool,
    pub began: Instant,
}

impl Call {
    pub fn is_served_by(&self, row: Id) -> bool {
        matches!(self.callee, Callee::Row { instance, .. } if instance == row)
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        matches!(self.callee, Callee::Row { flags, .. } if flags & flag != 0)
    }
}

impl State {
    fn insert_call(&mut self, caller: Caller, request: Request, route: Route) -> Id {
        let id = self.new_id();
        if let Some(parent) = self.calls.get_mut(&request.parent) {
            parent.children.push(id);
        }
        if let Caller::Row(row, own_id) = caller
            && let Some(instance) = self.instances.get_mut(&row)
        {
            instance.outgoing.insert(own_id, id);
        }
        let call = Call {
            request,
            caller,
            callee: Callee::Task,
            previous_callee: None,
            route,
            children: Vec::new(),
            unread_items: 0,
            is_cancelled: false,
            began: Instant::now(),
        };
        self.calls.insert(id, call);
        id
    }

    /// Starts a call that a registration serves.
    pub(super) fn open_call(&mut self, caller: Caller, request: Request, route: Route) -> Id {
        let id = self.insert_call(caller, request, route);
        self.deliver_call(id);
        id
    }

    /// Starts a call that the host serves itself.
    pub(super) fn open_task(
        &mut self,
        caller: Caller,
        request: Request,
        task: impl FnOnce(Kernel, Id) -> LocalBoxFuture<'static, Result<Message>> + 'static,
    ) {
        let kernel = self.kernel();
        let id = self.insert_call(caller, request, Route::default());
        tokio::task::spawn_local(async move {
            if kernel.state().is_cancelled(id) {
                kernel.state().fail(id, cancelled());
                return;
            }
            let result = task(kernel.clone(), id).await;
            kernel.state().finish(id, Frame::answer(0, result));
        });
    }

    /// Starts a request of the life cycle, which goes to the instance `to` itself.
    pub(super) fn open_request(
        &mut self,
        caller: Caller,
        request: Request,
        to: Id,
        frame: Frame,
    ) -> Id {
        let id = self.insert_call(caller, request, Route::default());
        if let Err(error) = self.check_running(to) {
            self.fail(id, error);
            return id;
        }
        let call = self.calls.get_mut(&id).expect("the call was just inserted");
        call.callee = Callee::Row { instance: to, flags: 0, _lease: None, _state_lease: None };
        self.send(to, Frame { id, ..frame });
        id
    }

    /// Gives a call to the registration that its route has reached, or queues it.
    pub(super) fn deliver_call(&mut self, id: Id) {
        let Some(call) = self.calls.get(&id) else { return };
        let Some(entry) = call.route.current() else {
            let message = format!("no row provides `{}`", call.request.name.text());
            return self.fail(id, Error::new(code::NO_SERVICE, message));
        };
        let entry = self.current_version(entry);
        let to = entry.owner.id;
        if let Err(error) = self.check_running(to) {
            return self.fail(id, error);
        }
        let instance = &self.instances[&to];
        let call = self.calls.get_mut(&id).expect("the call was just looked up");
        let uses_state = entry.flags & DSH_FLAG_STATEFUL != 0;
        if uses_state && instance.handed_over {
            let message =
                format!("row `{}` no longer has `{}`", entry.owner.row, entry.name.text());
            return self.fail(id, Error::new(code::NO_SERVICE, message));
        }
        if uses_state && instance.frozen {
            call.callee = Callee::Queued;
            self.queued.push(id);
            return;
        }
        call.callee = Callee::Row {
            instance: to,
            flags: entry.flags,
            _lease: Some(entry.owner.lease.clone()),
            _state_lease: uses_state.then(|| instance.state_lease.clone()),
        };
        let may_be_made_again = entry.flags & DSH_FLAG_REATTACH != 0;
        let message = if may_be_made_again {
            call.request.message.clone()
        } else {
            std::mem::take(&mut call.request.message)
        };
        let frame = Frame {
            scope: call.request.scope.id,
            target: entry.handler,
            name: entry.name.clone(),
            grant: call.request.grant.clone(),
            message,
            ..Frame::new(DSH_CALL, id)
        };
        entry.owner.calls.update(|calls| calls + 1);
        self.send(to, frame);
    }

    /// The registration that has taken the place of `entry`, if its calls follow a reload.
    fn current_version(&self, entry: &Rc<Entry>) -> Rc<Entry> {
        if entry.owner.live.get() || !entry.follows_row() {
            return entry.clone();
        }
        let Some(scope) = self.scopes.get(&entry.scope) else { return entry.clone() };
        let mut latest = &entry.owner;
        while let Some(successor) = latest.successor.get() {
            latest = successor;
        }
        for other in scope.own(&entry.name) {
            // A scope has one provider of a name. Listeners are told apart by their row and order.
            let same_place = entry.role == Role::Provider
                || (other.owner.id == latest.id && other.ordinal == entry.ordinal);
            if other.owner.live.get() && other.role == entry.role && same_place {
                return other;
            }
        }
        entry.clone()
    }

    /// Moves the endless calls of a hidden instance to its successor, or cancels them.
    pub(super) fn reattach_calls(&mut self, from: Id) {
        for id in self.select(|call| call.is_served_by(from) && call.has_flag(DSH_FLAG_REATTACH)) {
            if self.is_cancelled(id) {
                continue;
            }
            let Some(entry) = self.calls[&id].route.current() else { continue };
            let entry = self.current_version(entry);
            if !entry.owner.live.get() {
                let message = format!("row `{}` was unloaded", entry.owner.row);
                self.cancel(id, Error::new(code::ABORTED, message));
                continue;
            }
            let call = self.calls.get_mut(&id).expect("the call was just looked up");
            call.previous_callee = Some(from);
            for child in std::mem::take(&mut call.children) {
                self.abandon(child);
            }
            self.send(from, Frame::new(DSH_CANCEL, id));
            self.deliver_call(id);
        }
    }

    /// The calls that `wanted` accepts, oldest first.
    pub(super) fn select(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Id> {
        let mut ids: Vec<_> =
            self.calls.iter().filter(|(_, call)| wanted(call)).map(|(id, _)| *id).collect();
        ids.sort_unstable();
        ids
    }

    /// How many calls besides `call` are under way in its scope and below.
    pub fn count_calls(&self, call: Id, except: &str) -> usize {
        let Some(call) = self.calls.get(&call) else { return 0 };
        let scope = call.request.scope.id;
        let counts = |other: &Call| {
            other.request.scope.is_within(scope) && *other.request.name != *except.as_bytes()
        };
        self.select(counts).len().saturating_sub(1)
    }
}
