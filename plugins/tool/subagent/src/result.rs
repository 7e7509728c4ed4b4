//! Waiting for a child, and giving its answer to its parent.

use crate::Subagents;
use crate::child::Child;
use dsh_abi::agents::{Close, Wait};
use dsh_abi::log::EndReason;
use dsh_abi::message::Role;
use dsh_abi::session::{History, Underway};
use dsh_abi::tools::ToolContext;
use dsh_abi::{Context, Error, Result, bail, code, event, transcript};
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

/// Lets a child work on in the background.
pub async fn leave(mut child: Child, call: &ToolContext) -> Result<String> {
    let watch =
        Watch { row: call.row().into(), child: child.id.clone(), parent: call.agent.clone() };
    call.log(&call.agent)
        .append(&Underway { name: format!("subagent {}", child.id), running: true })
        .await?;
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
            ctx.log(&parent)
                .append(&Underway { name: format!("subagent {child}"), running: false })
                .await?;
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
        let mut warned = false;
        let (_changing, jobs) = loop {
            let left =
                ctx.until_quiet(id, if warned { Duration::ZERO } else { JOB_PATIENCE }).await?;
            let jobs = left
                .into_iter()
                .filter(|it| !it.ends)
                .map(|it| it.name)
                .collect::<Vec<_>>()
                .join(", ");
            let completed = ctx.log(id).last_end().await? == EndReason::Completed;
            if completed && !jobs.is_empty() && !std::mem::replace(&mut warned, true) {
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
                break (changing, jobs);
            }
        };
        let log = ctx.log(id);
        let end = log.last_end().await?;
        let history = History::whole(&log, u64::MAX).await?;
        let since_task = history
            .iter()
            .rev()
            .map(|(_, message)| message)
            .take_while(|it| it.source.kind != "user");
        // Its latest words, and the answer of each turn before a job woke it.
        let mut answers = Vec::new();
        let mut was_last = true;
        for message in since_task {
            if message.role != Role::Assistant {
                was_last |= message.source.kind == "background";
            } else if !message.text().trim().is_empty()
                && std::mem::take(&mut was_last)
                && (answers.is_empty() || message.tool_calls().next().is_none())
            {
                answers.push(message.text());
            }
        }
        answers.reverse();
        answers.extend((!jobs.is_empty()).then(|| format!("[Stopped with the subagent: {jobs}]")));
        let said = (!answers.is_empty()).then(|| answers.join("\n\n"));

        let answer = match (transcript::trouble(&end), said) {
            (None, said) => Ok(said.unwrap_or_else(|| "It gave no answer.".into())),
            (Some(trouble), said) => {
                let said =
                    said.map(|text| format!("\nIts last words:\n{text:.4000}")).unwrap_or_default();
                Err(Error::msg(format_args!("subagent {id} did not finish: {trouble}{said}")))
            }
        };
        let delivered = deliver(answer).await;
        ctx.call(&Close { agent: id.into() }).await.and(delivered)
    }
}
