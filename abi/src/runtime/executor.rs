//! Polls one instance's futures whenever the host delivers a frame.

use super::gate::{Port, contain_and_log};
use crate::wire::Frame;
use dsh_abi_raw::DSH_WAKE;
use futures_util::future::LocalBoxFuture;
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

/// After this many polls the other rows get a turn.
const POLLS_PER_TURN: usize = 128;

pub type Task = LocalBoxFuture<'static, ()>;

/// Calls its argument.
type Around = Box<dyn Fn(&mut dyn FnMut())>;

pub struct Executor {
    /// Runs each poll inside the row's own runtime. A row without one links none of tokio.
    pub around: OnceCell<Around>,
    tasks: RefCell<FxHashMap<u64, (Task, Arc<TaskWaker>)>>,
    ready: Arc<Ready>,
}

struct Ready {
    port: Port,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<u64>,
    /// The queue will be looked at again without a further wake frame.
    attended: bool,
}

struct TaskWaker {
    ready: Arc<Ready>,
    task: u64,
    queued: AtomicBool,
}

impl Ready {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.queued.swap(true, Ordering::AcqRel) {
            return;
        }
        let mut queue = self.ready.lock();
        queue.tasks.push_back(self.task);
        if !std::mem::replace(&mut queue.attended, true) {
            self.ready.port.send(Frame::new(DSH_WAKE, 0));
        }
    }
}

impl Executor {
    pub fn new(port: Port) -> Self {
        let ready = Arc::new(Ready { port, queue: Mutex::default() });
        Self { around: OnceCell::new(), tasks: RefCell::default(), ready }
    }

    pub fn spawn(&self, id: u64, future: Task) {
        let waker =
            Arc::new(TaskWaker { ready: self.ready.clone(), task: id, queued: false.into() });
        waker.wake_by_ref();
        self.tasks.borrow_mut().insert(id, (future, waker));
    }

    /// Drops a task's future. Returns false if it had already ended.
    pub fn abort(&self, id: u64) -> bool {
        let task = self.tasks.borrow_mut().remove(&id);
        let found = task.is_some();
        contain_and_log(|| drop(task));
        found
    }

    pub fn abort_all(&self) {
        for task in self.tasks.take().into_values() {
            contain_and_log(|| drop(task));
        }
    }

    /// Runs `first`, and then every task that is ready.
    pub fn turn(&self, first: impl FnOnce()) {
        self.ready.lock().attended = true;
        contain_and_log(first);
        for _ in 0..POLLS_PER_TURN {
            let mut queue = self.ready.lock();
            let Some(id) = queue.tasks.pop_front() else {
                queue.attended = false;
                return;
            };
            drop(queue);
            contain_and_log(|| match self.around.get() {
                Some(around) => around(&mut || self.poll(id)),
                None => self.poll(id),
            });
        }
        self.ready.port.send(Frame::new(DSH_WAKE, 0));
    }

    fn poll(&self, id: u64) {
        let Some((mut future, waker)) = self.tasks.borrow_mut().remove(&id) else { return };
        waker.queued.swap(false, Ordering::AcqRel);
        if future.as_mut().poll(&mut Context::from_waker(&Waker::from(waker.clone()))).is_pending()
        {
            self.tasks.borrow_mut().insert(id, (future, waker));
        }
    }
}
