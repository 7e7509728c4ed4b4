//! Turns the agents' events into updates. A listener emits before it waits, so they stay in order.

use dsh_abi::agents::{Closed, Opened, Status};
use dsh_abi::feed::{Activity, Update};
use dsh_abi::log::{EndReason, TurnEnd};
use dsh_abi::message::Block;
use dsh_abi::session::Appended;
use dsh_abi::tools::Progress;
use dsh_abi::{Context, Result};

pub fn register(ctx: &Context) {
    ctx.listen(async |Appended { session, events }, ctx| {
        for event in events {
            ctx.emit(&Update::Event { session_id: session.clone(), event })?;
        }
        Ok(())
    });
    ctx.listen(async |Status { agent, running, fault }, ctx| {
        let status = if running { Activity::Running } else { Activity::Idle };
        ctx.emit(&Update::Status {
            session_id: agent,
            status,
            error: fault.map(|error| error.message),
        })
    });
    ctx.listen(async |Opened(agent), ctx| match agent.parent {
        Some(parent) => ctx.emit(&Update::SubagentStarted {
            parent_session_id: parent,
            child_session_id: agent.id,
        }),
        None => Ok(()),
    });
    ctx.listen(finished);
    ctx.listen(async |Progress { agent, call_id, tail }, ctx| {
        ctx.emit(&Update::Output { session_id: agent, call_id, tail })
    });
    ctx.listen(async |reload, ctx| ctx.emit(&Update::Reloaded { reload }));
}

async fn finished(Closed { agent, parent }: Closed, ctx: Context) -> Result<()> {
    let Some(parent) = parent else { return Ok(()) };
    let log = ctx.log(&agent);
    let stop_reason = match log.latest::<TurnEnd>().await?.map(|end| end.reason) {
        Some(EndReason::Completed) => "completed",
        Some(EndReason::MaxTokens) => "max-tokens",
        Some(EndReason::Blocked) => "refusal",
        Some(EndReason::Error { .. }) => "error",
        _ => "aborted",
    };
    let last = log.last_reply().await?;
    // The agent's scope is about to close.
    ctx.root().emit(&Update::SubagentFinished {
        provider: "in-process".into(),
        agent_id: agent.clone(),
        parent_session_id: parent,
        child_session_id: agent,
        status: if stop_reason == "completed" { "ok" } else { "error" }.into(),
        stop_reason: stop_reason.into(),
        last_assistant_message: last.map(|text| Block::Text { text }).into_iter().collect(),
    })
}
