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
            let limit =
                Duration::from_millis(asked.timeout_ms.map_or(30_000, |it| it as u64).min(600_000));
            let wait = asked.wait.unwrap_or(asked.timeout_ms.is_some()).then_some(limit);
            this.look(asked.job_id, wait, false, max_bytes, &call).await
        },
    )?;
    ctx.tool("job_kill", "Stop a job.", async move |asked: JobKill, call| {
        jobs.look(asked.job_id, Some(Duration::from_secs(10)), true, max_bytes, &call).await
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
    let job = call
        .call(&Spawn { kind: KIND.into(), label: label.clone(), argv, cwd, ..Spawn::default() })
        .await?;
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
        self.watched.borrow_mut().retain(|it| it.strong_count() > 0);
        self.watched
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|it| it.watch.agent == agent)
            .collect()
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
        if watched.heard.get() { Ok(()) } else { ctx.report_to(agent, text, MAX_WAKES).await }
    }

    async fn look(
        &self,
        id: String,
        wait: Option<Duration>,
        stop: bool,
        max_bytes: usize,
        call: &ToolContext,
    ) -> Result<String> {
        check_kind(&id, KIND)?;
        let watched = self.of(&call.agent).into_iter().find(|it| it.watch.job == id);
        let _asking = Asking(self, watched.as_ref().map(|it| it.askers.clone()));
        if let Some(limit) = wait {
            call.timeout(limit, call.call(&Wait { id: id.clone(), stop })).await.transpose()?;
        }
        let output = call.call(&Read { id, ..Read::default() }).await?;
        watched.inspect(|it| it.heard.set(output.exit.is_some()));
        let mut capture = Capture::new(max_bytes);
        capture.add(&output.bytes);
        let saved = match output.bytes.len() > max_bytes {
            true => Some(call.call(&Spill { content: output.bytes }).await?),
            false => None,
        };
        let lost =
            (output.lost > 0).then(|| format!("[… {} earlier bytes were not kept …]", output.lost));
        let denial = output.denial.map(|text| format!("[{text}]"));
        Ok(crate::join([lost, Some(capture.into_text(saved)), Some(status(&output.exit)), denial]))
    }
}

struct Asking<'a>(&'a Jobs, #[expect(dead_code, reason = "only counted")] Option<Rc<()>>);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.answered.changed();
    }
}
