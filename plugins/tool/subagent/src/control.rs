//! Talking to children that have been started, and from a child to its parent.

use crate::{Subagents, result, working};
use dsh_abi::agents::{Close, List, SendMessage, Wait};
use dsh_abi::log::Queue;
use dsh_abi::message::Message;
use dsh_abi::session::SubagentPurpose;
use dsh_abi::store::{self, Summary};
use dsh_abi::tools::ToolContext;
use dsh_abi::world::Grant;
use dsh_abi::{Context, Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use std::rc::Rc;

#[derive(Deserialize, JsonSchema)]
struct Followup {
    subagent_id: String,
    message: String,
}

#[derive(Deserialize, JsonSchema)]
struct Interrupt {
    agent_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct ListAgents {
    scope: Option<Reach>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Reach {
    Children,
    Descendants,
}

#[derive(Deserialize, JsonSchema)]
struct Report {
    output: String,
}

pub fn register(subagents: Rc<Subagents>, ctx: &Context) -> Result<()> {
    ctx.tool(
        "send_message",
        "Steer a subagent, or give a finished one more work.",
        async move |send, call| subagents.send(send, &call).await,
    )?;
    ctx.tool(
        "interrupt_agent",
        "Stop a subagent.",
        async |Interrupt { agent_id: agent }, call| {
            if !working(&call.agent, &call).await?.contains(&agent) {
                bail!("no subagent `{agent}` of yours is working");
            }
            call.call(&Close { agent: agent.clone() }).await?;
            call.call(&Wait { agent }).await?;
            Ok("Stopped.")
        },
    )?;
    ctx.parallel_tool("list_agents", "List your subagents.", list)?;
    ctx.tool(
        "report",
        "Tell your parent agent something before you finish.",
        async |Report { output }, call| {
            let own = call.live_agent(&call.agent).await?;
            let Some(parent) = own.and_then(|agent| agent.parent) else {
                bail!("you have no parent now")
            };
            let text = format!("Subagent {} reports:\n\n{output}", call.agent);
            call.report_to(&parent, text, u32::MAX).await?;
            Ok("Sent.")
        },
    )
}

async fn sessions_in_workspace(call: &ToolContext) -> Result<Vec<Summary>> {
    let cwd = Some(call.log(&call.agent).state().await?.cwd);
    call.call(&store::List { cwd, ..store::List::default() }).await
}

async fn list(ListAgents { scope }: ListAgents, call: ToolContext) -> Result<String> {
    let sessions = sessions_in_workspace(&call).await?;
    let open = call.call(&List {}).await?;
    let mut parents = vec![&call.agent];
    let mut out = String::new();
    while let Some(parent) = parents.pop() {
        let children = sessions.iter().rev().filter(|it| it.parent.as_ref() == Some(parent));
        for Summary { id, title, .. } in children {
            let state = if open.iter().any(|agent| agent.id == *id) { "working" } else { "ended" };
            out += &format!("{id} [{state}] {title}\n");
            if scope == Some(Reach::Descendants) {
                parents.push(id);
            }
        }
    }
    Ok(if out.is_empty() { "You have no subagents.".into() } else { out })
}

impl Subagents {
    async fn send(
        &self,
        Followup { subagent_id: id, message }: Followup,
        call: &ToolContext,
    ) -> Result<String> {
        let _changing = self.changing.lock().await;
        if working(&call.agent, call).await?.contains(&id) {
            if call.log(&id).state().await?.mode > Grant::of(call)?.mode {
                bail!(
                    "subagent {id} may do more than you may at the moment, so you cannot steer it"
                );
            }
            let steer = SendMessage {
                agent: id,
                message: Message::user(message),
                queue: Queue::NextStep,
                wake: true,
            };
            call.call(&steer).await?;
            return Ok("Sent. It reads that at its next step.".into());
        }
        let sessions = sessions_in_workspace(call).await?;
        if !sessions.iter().any(|it| it.id == id && it.parent.as_ref() == Some(&call.agent)) {
            bail!("you have no subagent `{id}`; see list_agents");
        }
        let purpose = call.log(&id).latest::<SubagentPurpose>().await?.unwrap_or_default();
        let child = self.open(Some(id), &purpose, call).await?;
        child.send(message).await?;
        result::run_in_background(child, call).await
    }
}
