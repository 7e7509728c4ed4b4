//! Commands in the background. The world keeps each process, and a reload moves its watcher to the
//! successor, so none of this is state.

use crate::capture::Capture;
use dsh_abi::agents::{Background, Outstanding};
use dsh_abi::processes::{List, Read, Spawn, Wait, check_kind};
use dsh_abi::session::Underway;
use dsh_abi::tools::ToolContext;
use dsh_abi::world::{Exit, Grant, Spill};
use dsh_abi::{Context, Notify, Result, code, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::Duration;

const KIND: &str = "bash";
/// Jobs that keep starting each other must not keep an agent going for ever.
const MAX_WAKES: u32 = 3;

#[derive(Serialize, Deserialize)]
struct Watch {
    row: String,
    agent: String,
    job: String,
    label: String,
}

event!(Watch = "tool-bash/watch");

struct Watched {
    watch: Watch,
    /// Each call that is asking about the job holds a clone.
    askers: Rc<()>,
    /// One of them has told the model of the end.
    heard: Cell<bool>,
}

#[derive(Default)]
struct Jobs {
    watched: RefCell<Vec<Weak<Watched>>>,
    /// Changes whenever a call has finished asking about a job.
    answered: Notify,
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct JobOutput {
    job_id: String,
    /// First wait for the job to end, by default up to 30 s.
    wait: Option<bool>,
    timeout_ms: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct JobKill {
    job_id: String,
    #[expect(dead_code, reason = "people read it in the log")]
    reason: Option<String>,
}

pub fn register(ctx: &Context, max_bytes: usize) -> Result<()> {
    let jobs = Rc::new(Jobs::default());
    let this = jobs.clone();
    ctx.reattaching().listen(async move |watch, ctx| this.watch(watch, &ctx).await);
    let this = jobs.clone();
    ctx.listen(async move |Outstanding { agent }, _| {
        let named =
            |it: Rc<Watched>| Background { name: format!("job {}", it.watch.job), ends: false };
        Ok(this.of(&agent).into_iter().map(named).collect())
    });
    ctx.parallel_tool("job_list", "List background jobs.", async |Nothing {}, call| {
        let all = call.call(&List { kind: KIND.into() }).await?;
        let lines: String =
            all.iter().map(|it| format!("{} {} {}\n", it.id, status(&it.exit), it.label)).collect();
        Ok(if all.is_empty() { "There are no jobs.".into() } else { lines })
    })?;
    let this = jobs.clone();
    ctx.tool(
        "job_output",
        "Give a job's new output and its status.",
        async move |asked: JobOutput, call| {
            let limit_ms = asked.timeout_ms.map_or(30_000, |it| it as u64).min(600_000);
            let waits = asked.wait.unwrap_or(asked.timeout_ms.is_some());
            let wait = waits.then_some(Duration::from_millis(limit_ms));
            this.read(asked.job_id, wait, false, max_bytes, &call).await
        },
    )?;
    ctx.tool("job_kill", "Stop a job.", async move |asked: JobKill, call| {
        jobs.read(asked.job_id, Some(Duration::from_secs(10)), true, max_bytes, &call).await
    })
}

pub async fn start(
    argv: Vec<String>,
    cwd: Option<PathBuf>,
    label: &str,
    call: &ToolContext,
) -> Result<String> {
    let label: String = label.lines().next().unwrap_or_default().chars().take(100).collect();
    let outliving =
        call.of_agent(&call.agent).await?.restricted(&Grant::of(call)?.restriction())?;
    let spawn = Spawn { kind: KIND.into(), label: label.clone(), argv, cwd, ..Spawn::default() };
    let job = call.call(&spawn).await?;
    call.log(&call.agent).append(&Underway { name: format!("job {job}"), running: true }).await?;
    outliving.emit(&Watch {
        row: call.row().into(),
        agent: call.agent.clone(),
        job: job.clone(),
        label,
    })?;
    Ok(format!("Started job {job}. You will be told when it ends."))
}

fn status(exit: &Option<Exit>) -> String {
    exit.as_ref().map_or("[running]".into(), |exit| format!("[ended, {exit}]"))
}

impl Jobs {
    fn of(&self, agent: &str) -> Vec<Rc<Watched>> {
        let mut watched = self.watched.borrow_mut();
        watched.retain(|it| it.strong_count() > 0);
        watched.iter().filter_map(Weak::upgrade).filter(|it| it.watch.agent == agent).collect()
    }

    async fn watch(&self, watch: Watch, ctx: &Context) -> Result<()> {
        if watch.row != ctx.row() {
            return Ok(());
        }
        let watched = Rc::new(Watched { watch, askers: Rc::default(), heard: false.into() });
        self.watched.borrow_mut().push(Rc::downgrade(&watched));
        let Watch { agent, job, label, .. } = &watched.watch;
        let text = match ctx.call(&Wait { id: job.clone(), stop: false }).await {
            Ok(exit) => format!("Job {job} ({label}) has ended, {exit}. Read it with job_output."),
            Err(error) if error.is(code::ABORTED) => return Ok(()),
            Err(error) => format!("Job {job} ({label}) was lost: {error}"),
        };
        ctx.log(agent).append(&Underway { name: format!("job {job}"), running: false }).await?;
        self.answered.until(|| (Rc::strong_count(&watched.askers) == 1).then_some(())).await;
        if watched.heard.get() {
            return Ok(());
        }
        ctx.report_to(agent, text, MAX_WAKES).await
    }

    /// Gives a job's new output and its status, after stopping it or waiting for it if asked to.
    async fn read(
        &self,
        id: String,
        wait: Option<Duration>,
        stop: bool,
        max_bytes: usize,
        call: &ToolContext,
    ) -> Result<String> {
        check_kind(&id, KIND)?;
        let watched = self.of(&call.agent).into_iter().find(|it| it.watch.job == id);
        let _asking = Asking { jobs: self, _counted: watched.as_ref().map(|it| it.askers.clone()) };
        if let Some(limit) = wait {
            call.timeout(limit, call.call(&Wait { id: id.clone(), stop })).await.transpose()?;
        }
        let output = call.call(&Read { id, ..Read::default() }).await?;
        if let Some(watched) = watched {
            watched.heard.set(output.exit.is_some());
        }
        let mut capture = Capture::new(max_bytes);
        capture.add(&output.bytes);
        let mut saved = None;
        if output.bytes.len() > max_bytes {
            saved = Some(call.call(&Spill { content: output.bytes }).await?);
        }
        let mut sections = Vec::new();
        if output.lost > 0 {
            sections.push(format!("[… {} earlier bytes were not kept …]", output.lost));
        }
        sections.push(capture.into_text(saved));
        sections.push(status(&output.exit));
        if let Some(denial) = output.denial {
            sections.push(format!("[{denial}]"));
        }
        Ok(crate::join(&sections))
    }
}

/// Keeps a job's watcher from reporting its end while a call asks about it.
struct Asking<'a> {
    jobs: &'a Jobs,
    _counted: Option<Rc<()>>,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.jobs.answered.changed();
    }
}
