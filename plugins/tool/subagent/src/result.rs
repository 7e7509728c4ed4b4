//! Waiting for a child, and giving its answer to its parent.

use crate::Subagents;
use crate::child::Child;
use dsh_abi::agents::{Close, Wait};
use dsh_abi::log::{EndReason, TurnEnd};
use dsh_abi::message::Role;
use dsh_abi::session::{Delegated, History};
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
            // The limits of the parent's turn go on counting, so there need be none on wakes.
            ctx.report_to(&parent, text, u32::MAX).await
        };
        self.conclude(&child, &parent, ctx, report).await
    }

    /// The answer is delivered before the child is closed, so that the parent never looks finished
    /// in between.
    pub async fn conclude<T>(
        &self,
        id: &str,
        parent: &str,
        ctx: &Context,
        deliver: impl AsyncFnOnce(Result<String>) -> Result<T>,
    ) -> Result<T> {
        let (_changing, state) = loop {
            ctx.until_quiet(id, JOB_PATIENCE).await?;
            if !ctx.call(&Wait { agent: id.into() }).await? {
                bail!(code::ABORTED => "subagent {id} was stopped");
            }
            let changing = self.changing.lock().await;
            let state = ctx.log(id).state().await?;
            if !state.turn_open {
                break (changing, state);
            }
        };
        let (log, usage) = (ctx.log(id), state.turn_usage);
        let end = log.latest::<TurnEnd>().await?.map_or(EndReason::Interrupted, |end| end.reason);
        let history = History::whole(&log, u64::MAX).await?;
        let since_task = history
            .iter()
            .rev()
            .map(|(_, message)| message)
            .take_while(|it| it.source.kind != "user");
        let mut said = since_task.filter(|it| it.role == Role::Assistant).map(|it| it.text());
        let said = said.find(|text| !text.trim().is_empty());
        ctx.log(parent).append(&Delegated { session: id.into(), usage }).await?;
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
