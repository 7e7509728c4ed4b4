//! QuickJS, in a confined process that serves one program.

use dsh_abi::{Context, Error, Result, bail, service};
use futures_channel::mpsc::{UnboundedSender, unbounded};
use futures_util::StreamExt;
use futures_util::future::join;
use rquickjs::{Coerced, Function, Persistent, Runtime};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

pub const NAMES: &str = "tool-code/engine/*";
const MAX_CALLS: u32 = 10_000;
/// For a program's output together with the arguments of its waiting calls.
const MAX_HELD_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub code: String,
    pub compute_ms: u64,
    pub heap_bytes: usize,
}

service!(Run = "tool-code/engine/run" -> (), yields Step);

#[derive(Serialize, Deserialize)]
pub enum Step {
    Print(String),
    Call { id: u32, name: String, arguments: String },
}

#[derive(Serialize, Deserialize)]
pub struct Settle {
    pub id: u32,
    pub result: Result<String, String>,
}

service!(Settle = "tool-code/engine/settle" -> ());

pub fn start(ctx: &Context) {
    let (settle, results) = mpsc::channel();
    ctx.provide(async move |result: Settle, _| {
        // The program may have ended.
        let _ = settle.send(result);
        Ok(())
    });
    let results = Cell::new(Some(results));
    ctx.provide(async move |run: Run, call| {
        let Some(results) = results.take() else { bail!("an engine runs one program") };
        let (steps, mut taken) = unbounded();
        let cancelled = Cancelled::default();
        let flag = cancelled.0.clone();
        let pass_on = async {
            while let Some(step) = taken.next().await {
                call.send(&step).await?;
            }
            Ok(())
        };
        let evaluating = call.blocking(move || evaluate(&run, steps, &results, flag));
        let (ran, passed) = join(evaluating, pass_on).await;
        ran.and(passed)
    });
}

#[derive(Default)]
struct Cancelled(Arc<AtomicBool>);

impl Drop for Cancelled {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
struct Program {
    calls: u32,
    /// The size of each call that has no result yet.
    waiting: HashMap<u32, usize>,
    /// The bytes that count against `MAX_HELD_BYTES`.
    held: usize,
    ended: Option<Result<()>>,
    /// The promises that have failed with nothing to catch that.
    uncaught: Vec<Rejection>,
}

struct Rejection {
    /// The hash of the promise.
    promise: u64,
    reason: String,
}

impl Program {
    /// Takes a message from `prelude.js`, and gives the id of the latest call.
    fn post(
        &mut self,
        kind: &str,
        name: String,
        text: String,
        steps: &UnboundedSender<Step>,
    ) -> u32 {
        // Even an empty line takes room on its way.
        let size = name.len() + text.len() + 64;
        self.held += size;
        match kind {
            _ if matches!(self.ended, Some(Err(_))) => {}
            _ if self.held > MAX_HELD_BYTES => {
                self.fail(format!("its output has over {} MiB", MAX_HELD_BYTES >> 20))
            }
            "call" if self.calls == MAX_CALLS => {
                self.fail(format!("it made over {MAX_CALLS} calls"))
            }
            "call" => {
                self.calls += 1;
                self.waiting.insert(self.calls, size);
                let _ = steps.unbounded_send(Step::Call { id: self.calls, name, arguments: text });
            }
            "print" => _ = steps.unbounded_send(Step::Print(text)),
            "done" => self.ended = Some(Ok(())),
            _ => self.fail(text),
        }
        self.calls
    }

    fn fail(&mut self, why: String) {
        self.ended = Some(Err(Error::msg(why)));
    }
}

fn track_rejections(runtime: &Runtime, program: Rc<RefCell<Program>>) {
    let hasher = RandomState::new();
    runtime.set_host_promise_rejection_tracker(Some(Box::new(
        move |_, promise, reason, caught| {
            let promise = hasher.hash_one(promise);
            let reason = reason.get::<Coerced<String>>().map(|it| it.0);
            let uncaught = &mut program.borrow_mut().uncaught;
            if caught {
                if let Some(at) = uncaught.iter().rposition(|it| it.promise == promise) {
                    uncaught.remove(at);
                }
            } else if uncaught.len() <= MAX_CALLS as usize {
                let reason = format!("{:.4000}", reason.unwrap_or_default());
                uncaught.push(Rejection { promise, reason });
            }
        },
    )));
}

fn evaluate(
    run: &Run,
    steps: UnboundedSender<Step>,
    results: &mpsc::Receiver<Settle>,
    cancelled: Arc<AtomicBool>,
) -> Result<()> {
    let runtime = Runtime::new()?;
    let program = Rc::new(RefCell::new(Program::default()));
    runtime.set_memory_limit(run.heap_bytes);
    // Waiting for a tool moves the deadline.
    let limit = Duration::from_millis(run.compute_ms);
    let deadline = Rc::new(Cell::new(Instant::now() + limit));
    let must_stop = {
        let program = program.clone();
        let deadline = deadline.clone();
        move || {
            if Instant::now() > deadline.get() || cancelled.load(Relaxed) {
                program.borrow_mut().fail(format!("it computed for over {limit:?}"));
            }
            matches!(program.borrow().ended, Some(Err(_)))
        }
    };
    runtime.set_interrupt_handler(Some(Box::new(must_stop.clone())));
    track_rejections(&runtime, program.clone());
    let context = rquickjs::Context::full(&runtime)?;
    let posted = program.clone();
    let settle = context.with(|js| {
        let post = move |kind: String, name: String, text: String| {
            posted.borrow_mut().post(&kind, name, text, &steps)
        };
        let begin: Function = js.eval(include_str!("prelude.js"))?;
        let settle: Function = begin.call((Function::new(js.clone(), post)?, &*run.code))?;
        rquickjs::Result::Ok(Persistent::save(&js, settle))
    });
    loop {
        while !must_stop() && context.with(|js| js.drain_jobs().is_err()) {}
        // Calls that the program did not await still run to their end.
        let ended = program.borrow().ended.clone();
        let idle = program.borrow().waiting.is_empty();
        let settle = match (ended, &settle) {
            (Some(ended), _) if ended.is_err() || idle => {
                ended?;
                return match program.borrow_mut().uncaught.pop() {
                    Some(rejection) => Err(Error::msg(rejection.reason)),
                    None => Ok(()),
                };
            }
            (_, Ok(settle)) if !idle => settle.clone(),
            _ => bail!("it ran out of memory, or waits for a promise that nothing will settle"),
        };
        let paused = Instant::now();
        let result = results.recv_timeout(Duration::from_millis(100));
        deadline.set(deadline.get() + paused.elapsed());
        if let Ok(Settle { id, result }) = result {
            let freed = program.borrow_mut().waiting.remove(&id).unwrap_or(0);
            program.borrow_mut().held -= freed;
            let arguments = (id, result.is_ok(), result.unwrap_or_else(|message| message));
            let _ = context.with(|js| settle.restore(&js)?.call::<_, ()>(arguments));
        }
    }
}
