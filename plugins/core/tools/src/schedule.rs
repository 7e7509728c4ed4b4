//! Runs a step's calls, overlapping where tools allow it, and logs results in the model's order.

use crate::registry::Registry;
use dsh_abi::log::{Position, Record, ToolCalled, ToolResult};
use dsh_abi::message::{Message, ToolCall};
use dsh_abi::session::CheckOffered;
use dsh_abi::tools::{Dispatch, Invoke, Run, code};
use dsh_abi::{Context, Error, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde_json::Value;

pub async fn run(
    Run { agent, calls, at }: Run,
    at_once: usize,
    registry: &Registry,
    ctx: &Context,
) -> Result<()> {
    let log = ctx.log(&agent);
    let at = match at {
        Some(at) => at,
        None => log.state().await?.at,
    };
    let mut waiting = calls.iter().peekable();
    let mut running = FuturesOrdered::new();
    let mut exclusive = false;
    loop {
        // Decided just before a call starts, since a reload may have changed its tool.
        while let Some(&call) = waiting.peek() {
            if !running.is_empty() && (exclusive || running.len() >= at_once) {
                break;
            }
            let overlaps = calls.len() > 1 && may_overlap(call, registry, ctx).await?;
            if !overlaps && !running.is_empty() {
                break;
            }
            exclusive = !overlaps;
            running.push_back(run_one(&agent, call, at, ctx));
            waiting.next();
        }
        let Some(result) = running.next().await else { return Ok(()) };
        log.append(&result?).await?;
    }
}

async fn may_overlap(call: &ToolCall, registry: &Registry, ctx: &Context) -> Result<bool> {
    Ok(registry.tools(ctx).await?.iter().any(|(name, about)| *name == call.name && about.parallel))
}

/// Fails only if the call could not be logged, and then it has not run.
async fn run_one(agent: &str, call: &ToolCall, at: Position, ctx: &Context) -> Result<ToolResult> {
    let ToolCall { id, name, arguments } = call.clone();
    let called = ToolCalled { at, call_id: id, name, arguments };
    ctx.log(agent).write(vec![Record::new(&called)?], true).await?;
    let output = async {
        ctx.call(&CheckOffered { session: agent.into(), tool: call.name.clone() }).await?;
        let arguments = arguments_of(call)?;
        ctx.call(&Dispatch(Invoke {
            agent: agent.into(),
            call_id: called.call_id,
            name: called.name,
            arguments,
            parent: None,
        }))
        .await
    };
    Ok(match output.await {
        Ok(output) => {
            let message = Message::tool_result(&call.id, output.content, false);
            ToolResult { at, message, error: None, meta: output.meta }
        }
        Err(error) => ToolResult::failed(at, &call.id, &error),
    })
}

fn arguments_of(call: &ToolCall) -> Result<Value> {
    let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    let problem = match serde_json::from_str(text) {
        Ok(object @ Value::Object(_)) => return Ok(object),
        Ok(_) => "are not a JSON object".into(),
        Err(error) if error.is_eof() => {
            "were cut off before their end, so they are not valid JSON. If they reached the output limit, \
             do the work in smaller pieces"
                .into()
        }
        Err(error) => format!("are not valid JSON ({error})"),
    };
    Err(Error::new(
        code::INVALID_ARGS,
        format_args!("the call did not run: its arguments {problem}"),
    ))
}
