//! One row's side of the frame protocol.

use super::executor::{Executor, Task};
use super::gate::{Port, contain_and_log, contained};
use super::state::Slot;
use super::{Context, logging};
use crate::wire::{Frame, Message, Start};
use crate::{Error, Result, code};
use dsh_abi_raw::*;
use futures_util::future::LocalBoxFuture;
use rustc_hash::FxHashMap;
use serde_json::Value;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;

pub type Work<T> = LocalBoxFuture<'static, Result<T>>;
pub type Apply = Box<dyn FnOnce(Context, Value) -> Work<()>>;
pub type Handler = Rc<dyn Fn(Context, Frame) -> Work<Message>>;

/// A call that this row made.
#[derive(Default)]
pub struct Outgoing {
    pub items: VecDeque<Message>,
    pub result: Option<Result<Message>>,
    pub waker: Option<Waker>,
}

/// A call that this row serves.
pub struct Incoming {
    task: u64,
    pub credit: i64,
    pub waiting: Vec<Waker>,
}

pub struct Instance {
    pub port: Port,
    pub plugin: &'static str,
    pub start: OnceCell<Start>,
    /// What the start frame is answered with.
    pub report: RefCell<Message>,
    pub executor: Executor,
    pub handlers: RefCell<FxHashMap<u64, Handler>>,
    pub outgoing: RefCell<FxHashMap<u64, Outgoing>>,
    pub incoming: RefCell<FxHashMap<u64, Incoming>>,
    pub undos: RefCell<FxHashMap<u64, Work<()>>>,
    /// Tasks that wait for the commit. `None` once the row is live.
    pub deferred: RefCell<Option<Vec<(u64, Task)>>>,
    pub state: Slot,

    apply: Cell<Option<Apply>>,
    last_id: Cell<u64>,
}

impl Instance {
    pub fn new(port: Port, plugin: &'static str, apply: Apply) -> Rc<Self> {
        Rc::new(Self {
            port,
            plugin,
            start: OnceCell::new(),
            report: RefCell::default(),
            executor: Executor::new(port),
            handlers: RefCell::default(),
            outgoing: RefCell::default(),
            incoming: RefCell::default(),
            undos: RefCell::default(),
            deferred: RefCell::new(Some(Vec::new())),
            state: Slot::default(),

            apply: Cell::new(Some(apply)),
            last_id: Cell::new(0),
        })
    }

    pub fn new_id(&self) -> u64 {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }

    pub fn deliver(self: &Rc<Self>, frame: Frame) {
        logging::enter(self.port);
        self.executor.turn(|| self.receive(frame));
    }

    fn receive(self: &Rc<Self>, frame: Frame) {
        let id = frame.id;
        match frame.kind {
            DSH_CALL => self.serve_call(frame),
            DSH_ITEM | DSH_REPLY | DSH_FAIL => self.receive_answer(frame),
            DSH_CANCEL => self.cancel(id),
            DSH_CREDIT => {
                if let Some(call) = self.incoming.borrow_mut().get_mut(&id) {
                    call.credit = call.credit.saturating_add_unsigned(frame.target);
                    call.waiting.drain(..).for_each(Waker::wake);
                }
            }
            DSH_RELEASE => {
                let handler = self.handlers.borrow_mut().remove(&id);
                drop(handler);
            }
            DSH_START => self.serve(id, Box::pin(self.clone().begin(frame.message))),
            DSH_ACTIVATE => {
                for (id, task) in self.deferred.take().unwrap_or_default() {
                    self.executor.spawn(id, task);
                }
            }
            DSH_UNDO => self.serve(id, Box::pin(self.clone().undo(frame.target))),
            DSH_SAVE => self.serve(id, self.state.save(Context::new(self.clone()))),
            DSH_RESTORE => self.serve(id, self.state.restore(frame.message)),
            DSH_RESUME => self.state.resume(),
            _ => {}
        }
    }

    async fn begin(self: Rc<Self>, message: Message) -> Result<Message> {
        let mut start: Start = message.decode()?;
        logging::set_level(start.log_level);
        let config = start.config.take();
        let _ = self.start.set(start);
        let apply = self.apply.take().ok_or_else(|| Error::msg("the row was started twice"))?;
        apply(Context::new(self.clone()), config).await?;
        Ok(self.report.take())
    }

    async fn undo(self: Rc<Self>, effect: u64) -> Result<Message> {
        self.executor.abort(effect);
        let undo = self.undos.borrow_mut().remove(&effect);
        if let Some(undo) = undo {
            undo.await?;
        }
        Ok(Message::default())
    }

    fn serve_call(self: &Rc<Self>, frame: Frame) {
        let id = frame.id;
        let handler = self.handlers.borrow().get(&frame.target).cloned();
        let work = match handler {
            Some(handler) => handler(Context::serving(self.clone(), &frame), frame),
            None => Box::pin(async { Err(Error::new(code::NO_SERVICE, "the handler is gone")) }),
        };
        self.serve(id, work);
    }

    fn serve(self: &Rc<Self>, id: u64, work: Work<Message>) {
        let task = self.new_id();
        let call = Incoming { task, credit: DSH_WINDOW as i64, waiting: Vec::new() };
        self.incoming.borrow_mut().insert(id, call);
        let this = self.clone();
        let answer = async move {
            let result = contained(work).await;
            this.incoming.borrow_mut().remove(&id);
            this.port.send(Frame::answer(id, result));
        };
        self.executor.spawn(task, Box::pin(answer));
    }

    fn cancel(&self, id: u64) {
        let Some(call) = self.incoming.borrow_mut().remove(&id) else { return };
        self.executor.abort(call.task);
        self.port.send(Frame::answer(id, Err(Error::new(code::ABORTED, "cancelled"))));
    }

    fn receive_answer(&self, frame: Frame) {
        let mut outgoing = self.outgoing.borrow_mut();
        let Some(call) = outgoing.get_mut(&frame.id) else { return };
        if frame.kind == DSH_ITEM {
            call.items.push_back(frame.message);
        } else {
            call.result = Some(frame.into_result());
        }
        if let Some(waker) = call.waker.take() {
            waker.wake();
        }
    }

    /// Handlers and tasks hold contexts, which hold the instance, so it must let go of them.
    pub fn close(&self) {
        logging::enter(self.port);
        self.executor.abort_all();
        contain_and_log(|| drop(self.deferred.take()));
        contain_and_log(|| drop(self.undos.take()));
        contain_and_log(|| drop(self.handlers.take()));
        self.state.clear();
    }
}
