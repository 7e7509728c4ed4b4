//! Routes frames between rows, and keeps their registrations, scopes and effects.
//!
//! Everything here runs on one thread. A row's frames are queued, never handled inside its own
//! call, so each function that takes `&mut State` is atomic.

mod answers;
mod calls;
mod cancel;
mod dispatch;
mod effects;
mod handover;
mod instances;
mod registry;
mod replies;
#[cfg(test)]
mod tests;

pub use crate::link::Id;
pub use effects::Undo;
pub use instances::NewInstance;
pub use registry::ROOT;

use crate::link::{self, Input};
use calls::Call;
use dsh_abi::wire::raw::*;
use dsh_abi::wire::{Bytes, Frame, Message};
use dsh_abi::{Error, Result};
use effects::Effect;
use futures_util::future::LocalBoxFuture;
use instances::Instance;
use registry::{Role, Scope};
use rustc_hash::FxHashMap;
use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

/// What the kernel leaves to the rest of the host.
pub trait Supervision {
    /// Answers a call to a `host/` service.
    fn serve(self: Rc<Self>, call: HostCall) -> LocalBoxFuture<'static, Result<Message>>;
    /// The process of a live instance has ended.
    fn crashed(&self, instance: Id, error: &Error);
    /// A live row has registered or withdrawn a service in the root scope.
    fn service_changed(&self, name: &[u8]);
}

pub struct HostCall {
    pub id: Id,
    pub caller: Id,
    pub scope: Id,
    pub name: Bytes,
    pub message: Message,
}

#[derive(Clone)]
pub struct Kernel(Rc<RefCell<State>>);

pub struct State {
    this: Weak<RefCell<State>>,
    supervision: Weak<dyn Supervision>,
    last_id: Id,
    instances: FxHashMap<Id, Instance>,
    scopes: FxHashMap<Id, Rc<Scope>>,
    calls: FxHashMap<Id, Call>,
    effects: FxHashMap<Id, Effect>,
    /// Calls that wait for a hand-over to end, oldest first.
    queued: Vec<Id>,
    waiting: Vec<Waker>,
    stopping: bool,
    failed_undos: usize,
}

impl Kernel {
    fn new(supervision: Weak<dyn Supervision>) -> Self {
        Self(Rc::new_cyclic(|this| {
            RefCell::new(State {
                this: this.clone(),
                supervision,
                last_id: ROOT,
                instances: FxHashMap::default(),
                scopes: FxHashMap::from_iter([(ROOT, Scope::new(ROOT, None))]),
                calls: FxHashMap::default(),
                effects: FxHashMap::default(),
                queued: Vec::new(),
                waiting: Vec::new(),
                stopping: false,
                failed_undos: 0,
            })
        }))
    }

    /// Makes the process's one kernel, and feeds it what the instances send.
    pub fn start(supervision: Weak<dyn Supervision>) -> Self {
        let kernel = Self::new(supervision);
        let pump = kernel.clone();
        let mut inbox = link::open_inbox();
        tokio::task::spawn_local(async move {
            while let Some(input) = inbox.recv().await {
                let mut state = pump.state();
                state.receive(input);
                state.notify();
            }
        });
        kernel
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        poll_fn(|waker| {
            let mut state = self.state();
            if condition(&state) {
                return Poll::Ready(());
            }
            state.waiting.push(waker.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

impl State {
    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    fn kernel(&self) -> Kernel {
        Kernel(self.this.upgrade().expect("the state is only reached through its kernel"))
    }

    fn notify(&mut self) {
        self.waiting.drain(..).for_each(Waker::wake);
    }

    fn send(&mut self, to: Id, frame: Frame) {
        if let Some(link) = self.instances.get_mut(&to).and_then(|it| it.link.as_mut()) {
            link.deliver(&frame);
        }
    }

    fn receive(&mut self, input: Input) {
        match input {
            Input::Frame(from, frame) => {
                let link = self.instances.get_mut(&from).and_then(|it| it.link.as_mut());
                if let Some(frame) = link.and_then(|link| link.serve_locally(frame)) {
                    self.route(from, frame);
                }
            }
            Input::Lost(instance, cause) => self.lose(instance, &cause),
            Input::Unreachable(owner, handler) => {
                self.send(owner, Frame::new(DSH_RELEASE, handler))
            }
            Input::Abandoned(call) => self.abandon(call),
        }
    }

    fn route(&mut self, from: Id, frame: Frame) {
        match frame.kind {
            DSH_CALL | DSH_NEXT | DSH_EMIT | DSH_PARALLEL | DSH_SERIAL | DSH_PIN => {
                self.dispatch(from, frame);
            }
            DSH_ITEM => self.pass_item(from, frame),
            DSH_REPLY | DSH_FAIL => self.pass_result(from, frame),
            DSH_CREDIT => self.pass_credit(from, frame),
            DSH_CANCEL => self.withdraw(from, frame.id),
            DSH_PROVIDE => self.register(from, Role::Provider, frame),
            DSH_LISTEN => self.register(from, Role::Listener, frame),
            DSH_INTERCEPT => self.register(from, Role::Interceptor, frame),
            DSH_EFFECT => self.record_own_effect(from, &frame),
            DSH_RELEASE => self.release_own_effect(from, frame.id),
            DSH_NEED | DSH_STATEFUL => self.declare(from, &frame),
            DSH_LOG => crate::logging::from_row(&self.instances[&from].owner.row, &frame),
            _ => {}
        }
    }
}
