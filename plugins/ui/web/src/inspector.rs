//! What each step was sent, and what it took.

use dsh_abi::budget::{add_to, cost, used_by};
use dsh_abi::log::*;
use dsh_abi::message::Usage;
use dsh_abi::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    turn: u32,
    loop_name: String,
    model: String,
    started: u64,
    /// By model. `usage` is their sum.
    #[serde(skip)]
    used: BTreeMap<String, Usage>,
    usage: Usage,
    cost: Option<f64>,
    model_ms: u64,
    tools_ms: u64,
}

/// A summary or a subagent counts for the step in or after which it was logged.
pub async fn steps(session: &str, ctx: &Context) -> Result<Value> {
    let used = ctx.call(&dsh_abi::session::Peek { session: session.into() }).await?.used;
    let prices = ctx.prices_of(used.keys()).await;
    let mut steps = Vec::new();
    let mut model = String::new();
    let (_, events) = ctx.read_log(session).await?;
    for event in &events {
        if let Some(StepStart { at, loop_name }) = event.read()? {
            steps.push(Step { turn: at.turn, loop_name, started: event.time, ..Step::default() });
        }
        if let Some(RequestHeader { header, .. }) = event.read()? {
            model = format!("{}/{}", header.config.provider, header.config.model);
        }
        let Some(step) = steps.last_mut() else { continue };
        add_to(&mut step.used, &used_by(event)?);
        let elapsed = event.time.saturating_sub(step.started);
        if event.kind == AssistantMessage::TYPE && event.mask().is_none() {
            step.model_ms = elapsed;
        }
        if event.kind == StepEnd::TYPE {
            step.model = model.clone();
            step.tools_ms = elapsed.saturating_sub(step.model_ms);
        }
    }
    for step in &mut steps {
        for used in step.used.values() {
            step.usage.add(used);
        }
        step.cost = cost(&step.used, &prices).ok();
    }
    Ok(json!(steps))
}

pub async fn sent(session: &str, step: usize, ctx: &Context) -> Result<Value> {
    let (_, events) = ctx.read_log(session).await?;
    let (header, messages) = sent_in_step(&events, step)?;
    Ok(json!({ "header": header, "messages": messages }))
}
