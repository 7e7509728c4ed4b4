//! Waiting for a child, and giving its answer to its parent.

use crate::Subagents;
use crate::child::Child;
use dsh_abi::agents::{Close, Wait};
use dsh_abi::log::EndReason;
use dsh_abi::message::{Message, Role};
use dsh_abi::session::{History, Underway};
use dsh_abi::tools::ToolContext;
use dsh_abi::{Context, Error, Result, bail, code, event, transcript};
use futures_util::lock::MutexGuard;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How long a child that has answered may still be woken by one of its jobs.
const JOB_PATIENCE: Duration = Duration::from_secs(10);
/// A report has no file to spill to, and the whole answer stays in the child's log.
const MAX_REPORT_CHARS: usize = 50_000;

#[derive(Serialize, Deserialize)]
pub struct Watch {
    row: String,
    child: String,
    parent: String,
}

event!(Watch = "tool-subagent/watch");

pub async fn run_in_background(mut child: Child, call: &ToolContext) -> Result<String> {
    let watch =
        Watch { row: call.row().into(), child: child.id.clone(), parent: call.agent.clone() };
    let underway = Underway { name: format!("subagent {}", child.id), running: true };
    call.log(&call.agent).append(&underway).await?;
    call.of_agent(&call.agent).await?.emit(&watch)?;
    child.watched = true;
    Ok(format!(
        "Subagent {} is working. You will be told its answer, so do not wait for it.",
        child.id
    ))
}

impl Subagents {
    pub async fn watch(&self, Watch { row, child, parent }: Watch, ctx: &Context) -> Result<()> {
        if row != ctx.row() {
            return Ok(());
        }
        let report = async |answer: Result<String>| {
            let text = match answer {
                Ok(answer) => {
                    format!("Subagent {child} has finished:\n\n{answer:.MAX_REPORT_CHARS$}")
                }
                Err(error) => error.message,
            };
            let underway = Underway { name: format!("subagent {child}"), running: false };
            ctx.log(&parent).append(&underway).await?;
            // The limits of the parent's turn go on counting, so there need be none on wakes.
            ctx.report_to(&parent, text, u32::MAX).await
        };
        self.conclude(&child, ctx, report).await
    }

    /// The answer is delivered before the child is closed, so that the parent never looks finished
    /// in between.
    pub async fn conclude<T>(
        &self,
        id: &str,
        ctx: &Context,
        deliver: impl AsyncFnOnce(Result<String>) -> Result<T>,
    ) -> Result<T> {
        let (_changing, jobs) = self.wait_until_finished(id, ctx).await?;
        let log = ctx.log(id);
        let end = log.last_end().await?;
        let mut answers = answers_in(&History::whole(&log, u64::MAX).await?);
        if !jobs.is_empty() {
            answers.push(format!("[Stopped with the subagent: {jobs}]"));
        }
        let delivered = deliver(outcome(id, &end, &answers)).await;
        ctx.call(&Close { agent: id.into() }).await?;
        delivered
    }

    /// Gives the lock on changes, and the names of the jobs that the child leaves running.
    async fn wait_until_finished(
        &self,
        id: &str,
        ctx: &Context,
    ) -> Result<(MutexGuard<'_, ()>, String)> {
        let mut warned = false;
        loop {
            let patience = if warned { Duration::ZERO } else { JOB_PATIENCE };
            let left = ctx.until_quiet(id, patience).await?;
            let jobs: Vec<_> = left.into_iter().filter(|it| !it.ends).map(|it| it.name).collect();
            let jobs = jobs.join(", ");
            let completed = ctx.log(id).last_end().await? == EndReason::Completed;
            if completed && !jobs.is_empty() && !warned {
                warned = true;
                let text = format!(
                    "When you finish, this is stopped: {jobs}. If you need a result, wait for it with job_output."
                );
                ctx.report_to(id, text, u32::MAX).await?;
                continue;
            }
            if !ctx.call(&Wait { agent: id.into() }).await? {
                bail!(code::ABORTED => "subagent {id} was stopped");
            }
            let changing = self.changing.lock().await;
            if !ctx.log(id).state().await?.turn_open {
                return Ok((changing, jobs));
            }
        }
    }
}

/// A child's latest words, and the answer of each turn before a job woke it, oldest first.
fn answers_in(history: &[(u64, Message)]) -> Vec<String> {
    let newest_first = history.iter().rev().map(|(_, message)| message);
    let mut answers = Vec::new();
    let mut is_last_of_turn = true;
    for message in newest_first.take_while(|it| it.source.kind != "user") {
        if message.role != Role::Assistant {
            is_last_of_turn |= message.source.kind == "background";
            continue;
        }
        let text = message.text();
        if text.trim().is_empty() || !is_last_of_turn {
            continue;
        }
        is_last_of_turn = false;
        if answers.is_empty() || message.tool_calls().next().is_none() {
            answers.push(text);
        }
    }
    answers.reverse();
    answers
}

fn outcome(id: &str, end: &EndReason, answers: &[String]) -> Result<String> {
    let said = answers.join("\n\n");
    match transcript::trouble(end) {
        None if answers.is_empty() => Ok("It gave no answer.".into()),
        None => Ok(said),
        Some(trouble) => {
            let mut text = format!("subagent {id} did not finish: {trouble}");
            if !answers.is_empty() {
                text += &format!("\nIts last words:\n{said:.4000}");
            }
            Err(Error::msg(text))
        }
    }
}
