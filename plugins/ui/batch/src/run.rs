//! One task: its copy, its agent and its check.

use crate::Batch;
use crate::results::{Details, Outcome};
use crate::tasks::Task;
use dsh_abi::agents::{Close, SendMessage};
use dsh_abi::budget::cost;
use dsh_abi::log::{EndReason, Queue};
use dsh_abi::message::{Message, Usage};
use dsh_abi::session::Used;
use dsh_abi::world::{Exec, Printed};
use dsh_abi::{Context, Error, Result, ResultExt, bail, code, http, models, transcript};
use futures_util::lock::Mutex;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const JOB_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_LIMIT_MS: u64 = 600_000;
const CHECK_TAIL_BYTES: usize = 2000;
/// These say nothing about the task, and no other would fare better.
const STOP_THE_BATCH: [&str; 7] = [
    code::USAGE,
    models::code::MISSING_CREDENTIAL,
    models::code::AUTH,
    models::code::QUOTA,
    models::code::RATE_LIMIT,
    http::UNREACHABLE,
    http::TRANSPORT,
];
/// The provider has failed, and another time may not.
const TRANSIENT: [&str; 4] = [
    models::code::SERVER,
    models::code::STREAM_CLOSED,
    models::code::MALFORMED_RESPONSE,
    http::TIMEOUT,
];

pub enum Ended {
    Judged(Outcome),
    /// The provider has refused it. That is the task's failure only if it takes other requests.
    Refused(Outcome, Error),
    /// It has no outcome, and will be run again.
    Unserved(Error),
}

pub struct Runner<'a> {
    batch: &'a Batch,
    ctx: &'a Context,
    workdir: PathBuf,
    /// Copies take turns, since the disk is what they wait for.
    copying: Mutex<()>,
}

impl<'a> Runner<'a> {
    pub fn new(batch: &'a Batch, ctx: &'a Context) -> Result<Self> {
        let workdir = batch.workdir.clone().unwrap_or_else(std::env::temp_dir);
        std::fs::create_dir_all(&workdir).context(|| workdir.display())?;
        let workdir = workdir.canonicalize().context(|| workdir.display())?;
        Ok(Self { batch, ctx, workdir, copying: Mutex::new(()) })
    }

    async fn make_workspace(&self, task: &Task) -> Result<TempDir> {
        let workspace = tempfile::Builder::new()
            .prefix("dsh-task-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(&self.workdir)?;
        if let Some(source) = task.workspace.clone() {
            let _copying = self.copying.lock().await;
            let target = workspace.path().to_owned();
            self.ctx.blocking(move || copy(&source, &target)).await?;
        }
        Ok(workspace)
    }

    /// A task that was cut short, or could not begin, has no outcome, so that it is run again.
    pub async fn run(&self, task: &Task) -> Result<Ended> {
        let workspace = self.make_workspace(task).await?;
        let started = Instant::now();
        let agent = self.batch.options.open(workspace.path(), None, self.ctx).await?;
        let ctx = self.ctx.in_scope(agent.scope);
        let log = self.ctx.log(&agent.id);
        ctx.call(&SendMessage {
            agent: agent.id.clone(),
            message: Message::user(&task.task),
            queue: Queue::NextTurn,
            wake: true,
        })
        .await?;
        ctx.until_quiet(&agent.id, JOB_TIMEOUT).await?;
        let end = log.last_end().await?;
        let mut refusal = None;
        match &end {
            EndReason::Aborted { reason } if reason.kind == "disposed" => {
                bail!(code::ABORTED => "interrupted; the same command goes on");
            }
            EndReason::Interrupted => bail!("the log of session {} could not be written", agent.id),
            EndReason::Error { error } if is_refusal(error) => refusal = Some(error.clone()),
            EndReason::Error { error }
                if TRANSIENT.contains(&&*error.code) || error.code.starts_with("HTTP_") =>
            {
                self.ctx.call(&Close { agent: agent.id }).await?;
                return Ok(Ended::Unserved(error.clone()));
            }
            EndReason::Error { error } if STOP_THE_BATCH.contains(&&*error.code) => {
                return Err(error.clone()).context(|| "stopped; the same command goes on");
            }
            _ => {}
        }
        let state = log.state().await?;
        let used = ctx.call(&Used { session: agent.id.clone() }).await?;
        let checked = match &task.check {
            Some(command) => Some(check(command, &ctx.restricted(&state.grant())?).await?),
            None => None,
        };

        let details = Details {
            steps: state.earlier_steps + state.at.step,
            tokens: used.values().map(Usage::total).sum(),
            cost: cost(&used, &ctx.prices_of(used.keys()).await).ok(),
            estimated: used.values().any(|usage| usage.estimated),
            seconds: started.elapsed().as_millis() as f64 / 1e3,
            answer: log.last_reply().await?.unwrap_or_default(),
            error: transcript::trouble(&end),
            check: checked.as_ref().map(|checked| checked.printed.clone()),
            session: agent.id.clone(),
            workspace: workspace.keep(),
        };
        self.ctx.call(&Close { agent: agent.id }).await?;
        let passed = checked.map_or(end == EndReason::Completed, |checked| checked.passed);
        let outcome =
            Outcome { id: task.id.clone(), variant: self.batch.variant.clone(), passed, details };
        Ok(match refusal {
            Some(error) if !outcome.was_answered() => Ended::Refused(outcome, error),
            _ => Ended::Judged(outcome),
        })
    }
}

/// Moderation and a model that the key may not use look alike, as do a bad task and a bad setting.
fn is_refusal(error: &Error) -> bool {
    error.is(models::code::INVALID_REQUEST)
        || error.facts.get("status").is_some_and(|status| status == 403)
}

fn copy(source: &Path, target: &Path) -> Result<()> {
    if target.starts_with(source) {
        bail!(code::USAGE => "{} would be copied into itself; give a --workdir outside it", source.display());
    }
    let copied = Command::new("cp")
        .arg("-RPp")
        .arg(source.join("."))
        .arg(target)
        .output()
        .context(|| "cannot run `cp`")?;
    if !copied.status.success() {
        bail!(
            "cannot copy {}: {}",
            source.display(),
            String::from_utf8_lossy(&copied.stderr).trim()
        );
    }
    // That of a worktree or a submodule leads back into the original repository.
    let link = target.join(".git");
    if link.symlink_metadata().is_ok_and(|it| !it.is_dir()) {
        std::fs::remove_file(link)?;
    }
    Ok(())
}

struct Checked {
    passed: bool,
    /// The end of its output.
    printed: String,
}

/// It runs in the agent's sandbox, since it runs what the agent wrote.
async fn check(command: &str, world: &Context) -> Result<Checked> {
    let exec = Exec {
        argv: vec!["bash".into(), "-c".into(), command.into()],
        timeout_ms: Some(CHECK_LIMIT_MS),
        ..Exec::default()
    };
    let mut running = world.call(&exec);
    let mut tail = Vec::new();
    while let Some(Printed::Stdout(bytes) | Printed::Stderr(bytes)) = running.item().await? {
        tail.extend_from_slice(&bytes);
        tail.drain(..tail.len().saturating_sub(CHECK_TAIL_BYTES));
    }
    let exit = running.await?;
    if exit.timed_out {
        let note = format!("\n[The check was stopped after {} s.]", CHECK_LIMIT_MS / 1000);
        tail.extend(note.bytes());
    }
    Ok(Checked {
        passed: exit.code == Some(0) && !exit.timed_out,
        printed: String::from_utf8_lossy(&tail).into(),
    })
}
