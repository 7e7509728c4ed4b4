//! Runs a program, and each of its calls through the whole pipeline.

use crate::engine::{self, Run, Settle, Step};
use dsh_abi::log::{LogEvent, Record};
use dsh_abi::message::{Block, text_of};
use dsh_abi::tools::{About, Dispatch, Invoke, ToolContext, code};
use dsh_abi::{Context, Result, bail};
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::VecDeque;
use std::pin::pin;

const AT_ONCE: usize = 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Started {
    parent_call_id: String,
    sub_call_id: String,
    name: String,
    arguments: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ended {
    #[serde(flatten)]
    call: Started,
    is_error: bool,
    content: Vec<Block>,
}

impl LogEvent for Started {
    const TYPE: &'static str = "tool/code-dispatch-start";
}

impl LogEvent for Ended {
    const TYPE: &'static str = "tool/code-dispatch";
}

/// A call that the program has made.
struct SubCall {
    id: u32,
    name: String,
    /// As JSON.
    arguments: String,
}

/// As in a step, only calls of tools that change nothing overlap, and they start in order.
pub async fn run(
    program: &Run,
    offered: &[String],
    printed: &mut String,
    call: &ToolContext,
) -> Result<()> {
    let overlapping = overlapping_tools(call).await?;
    let engine = call.enclose(serde_json::json!({ "enclosed": true }), engine::NAMES).await?;
    let mut steps = engine.call(program);
    let mut waiting = VecDeque::new();
    let mut running = FuturesUnordered::new();
    let mut exclusive = false;
    loop {
        let shares = |next: &SubCall| overlapping.contains(&next.name);
        while let Some(next) = waiting.pop_front_if(|next| {
            running.is_empty() || (!exclusive && shares(next) && running.len() < AT_ONCE)
        }) {
            exclusive = !shares(&next);
            running.push(dispatch(next, offered, call));
        }
        let settled = pin!(async {
            match running.next().await {
                Some(settled) => settled,
                None => std::future::pending().await,
            }
        });
        match select(pin!(steps.item()), settled).await {
            Either::Left((step, _)) => match step? {
                Some(Step::Print(text)) => *printed += &(text + "\n"),
                Some(Step::Call { id, name, arguments }) => {
                    waiting.push_back(SubCall { id, name, arguments })
                }
                None => return Ok(()),
            },
            Either::Right((settled, _)) => engine.call(&settled?).await?,
        }
    }
}

async fn overlapping_tools(ctx: &Context) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for tool in ctx.members::<Invoke>().await? {
        if serde_json::from_str::<About>(tool.about.get()).is_ok_and(|about| about.parallel) {
            names.push(tool.name);
        }
    }
    Ok(names)
}

/// Fails only if the call could not be logged.
async fn dispatch(
    SubCall { id, name, arguments }: SubCall,
    offered: &[String],
    call: &ToolContext,
) -> Result<Settle> {
    let log = call.log(&call.agent);
    let arguments = serde_json::from_str(&arguments).unwrap_or_default();
    let started = Started {
        parent_call_id: call.call_id.clone(),
        sub_call_id: format!("{}:{id}", call.call_id),
        name,
        arguments,
    };
    log.write(vec![Record::new(&started)?], true).await?;
    let result = invoke(&started, offered, call).await.map_err(|error| error.message);
    let (Ok(text) | Err(text)) = &result;
    let content = vec![Block::Text { text: text.clone() }];
    log.append(&Ended { call: started, is_error: result.is_err(), content }).await?;
    Ok(Settle { id, result })
}

async fn invoke(started: &Started, offered: &[String], call: &ToolContext) -> Result<String> {
    let name = &started.name;
    if !offered.contains(name) {
        bail!(code::UNKNOWN_TOOL => "there is no tool `{name}`; the tools are: {}", offered.join(", "));
    }
    if !started.arguments.is_object() {
        bail!(code::INVALID_ARGS => "`{name}` takes one object");
    }
    let invoke = Invoke {
        agent: call.agent.clone(),
        call_id: started.sub_call_id.clone(),
        name: name.clone(),
        arguments: started.arguments.clone(),
        parent: Some(call.call_id.clone()),
    };
    let output = call.call(&Dispatch(invoke)).await?;
    Ok(text_of(&output.content))
}
