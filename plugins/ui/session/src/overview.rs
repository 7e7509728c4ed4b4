//! `list`, `stats` and `search`.

use crate::out::Out;
use dsh_abi::budget::{add_to, cost, used_by};
use dsh_abi::log::*;
use dsh_abi::message::{Message, Usage};
use dsh_abi::session::SessionHeader;
use dsh_abi::store::{List, Summary};
use dsh_abi::{Context, Result, session, transcript};
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;

const CONTEXT_CHARS: usize = 50;

fn total(usage: &BTreeMap<String, Usage>) -> Usage {
    let mut total = Usage::default();
    for part in usage.values() {
        total.add(part);
    }
    total
}

fn dollars(cost: Option<f64>, estimated: bool) -> String {
    match cost {
        Some(cost) if estimated => format!("~${cost:.4}"),
        Some(cost) => format!("${cost:.4}"),
        None => "?".into(),
    }
}

pub async fn list(cwd: Option<PathBuf>, as_json: bool, out: &mut Out, ctx: &Context) -> Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        #[serde(flatten)]
        summary: &'a Summary,
        tokens: u64,
        cost: Option<f64>,
        estimated: bool,
    }
    let sessions = ctx.call(&List { cwd, ..List::default() }).await?;
    let models = sessions.iter().flat_map(|it| it.usage.keys().chain(it.delegated.keys()));
    let prices = ctx.prices_of(models).await;
    let width = sessions.iter().map(|it| it.id.len()).max().unwrap_or(2);
    let now = session::now();
    if !as_json {
        out.text(&format!(
            "{:width$}  {:>4}  {:>9}  {:>9}  {:40}  WORKSPACE",
            "ID", "AGE", "TOKENS", "COST", "TITLE"
        ))?;
    }
    for summary in &sessions {
        let used = summary.used();
        let tokens = total(&used).total();
        let estimated = total(&used).estimated;
        let cost = cost(&used, &prices).ok();
        if as_json {
            out.json(&serde_json::to_string(&Line { summary, tokens, cost, estimated })?)?;
            continue;
        }
        let age = transcript::age(now.saturating_sub(summary.updated_at));
        let Summary { id, title, cwd, .. } = summary;
        out.text(&format!(
            "{id:width$}  {age:>4}  {tokens:>9}  {:>9}  {title:40.40}  {}",
            dollars(cost, estimated),
            cwd.display()
        ))?;
    }
    Ok(())
}

/// A session that cannot be read is named, and the others are still visited.
async fn each_log(
    ctx: &Context,
    mut visit: impl FnMut(&SessionHeader, &[Record]) -> Result<()>,
) -> Result<()> {
    for Summary { id, .. } in ctx.call(&List::default()).await? {
        match ctx.read_log(&id).await {
            Ok((header, events)) => visit(&header, &events)?,
            Err(error) => eprintln!("dsh-host: {}", transcript::plain(&error.message)),
        }
    }
    Ok(())
}

#[derive(Default, Serialize)]
struct Stats {
    sessions: u64,
    turns: u64,
    steps: u64,
    usage: BTreeMap<String, Usage>,
    tools: BTreeMap<String, ToolStats>,
}

#[derive(Default, Serialize)]
struct ToolStats {
    calls: u64,
    errors: u64,
    milliseconds: u64,
}

impl Stats {
    fn add(&mut self, events: &[Record], counts_subagents: bool) -> Result<()> {
        let mut running = BTreeMap::new();
        self.sessions += 1;
        for event in events.iter().filter(|event| event.mask().is_none()) {
            self.turns += u64::from(event.kind == TurnStart::TYPE);
            self.steps += u64::from(event.kind == StepStart::TYPE);
            if counts_subagents || event.kind != session::Delegated::TYPE {
                add_to(&mut self.usage, &used_by(event)?);
            }
            if let Some(call) = event.read::<ToolCalled>()? {
                running.insert(call.call_id, (call.name, event.time));
            }
            if let Some(result) = event.read::<ToolResult>()?
                && let Some((id, _)) = result.message.answer()
                && let Some((name, started)) = running.remove(id)
            {
                let tool = self.tools.entry(name).or_default();
                // A call that a crash cut off got its result only when the session was next opened.
                let known =
                    result.error.as_ref().is_none_or(|error| error.code != "TOOL_OUTCOME_UNKNOWN");
                if known {
                    tool.milliseconds += event.time.saturating_sub(started);
                }
                tool.calls += 1;
                tool.errors += u64::from(result.error.is_some());
            }
        }
        Ok(())
    }
}

pub async fn stats(id: Option<String>, as_json: bool, out: &mut Out, ctx: &Context) -> Result<()> {
    let mut stats = Stats::default();
    match id {
        Some(id) => {
            let (_, events) = ctx.read_log(&ctx.find_session(&id).await?).await?;
            stats.add(&events, true)?;
        }
        // A subagent is a session of its own, and what a fork has inherited is its original's.
        None => {
            let add = |header: &SessionHeader, events: &[Record]| {
                let inherited = header.seed_length.unwrap_or(0) as usize;
                stats.add(events.get(inherited..).unwrap_or_default(), false)
            };
            each_log(ctx, add).await?
        }
    }
    let used = total(&stats.usage);
    let cost = cost(&stats.usage, &ctx.prices_of(stats.usage.keys()).await).ok();
    let input = used.total() - used.output_tokens;
    let hit_rate = used.cache_read_tokens as f64 / input.max(1) as f64;
    if as_json {
        let mut all = json!(stats);
        all["tokens"] = used.total().into();
        all["cacheHitRate"] = hit_rate.into();
        all["cost"] = cost.into();
        return out.json(&all.to_string());
    }
    let Stats { sessions, turns, steps, tools, .. } = &stats;
    let about = if used.estimated { " (partly estimated)" } else { "" };
    out.text(&format!("sessions    {sessions}, with {turns} turns and {steps} steps"))?;
    out.text(&format!("tokens      {input} in, {} out{about}", used.output_tokens))?;
    out.text(&format!(
        "cache hits  {:.1}%\ncost        {}",
        hit_rate * 100.0,
        dollars(cost, used.estimated)
    ))?;
    out.text(&format!("\n{:20} {:>7} {:>7} {:>10}", "TOOL", "CALLS", "ERRORS", "SECONDS"))?;
    for (name, ToolStats { calls, errors, milliseconds }) in tools {
        let seconds = *milliseconds as f64 / 1e3;
        out.text(&format!("{name:20} {calls:>7} {errors:>7} {seconds:>10.2}"))?;
    }
    Ok(())
}

/// Exits with 1 if nothing is found, as grep does.
pub async fn search(wanted: &str, out: &mut Out, ctx: &Context) -> Result<u8> {
    let wanted = wanted.to_lowercase();
    let mut found = false;
    let search = |SessionHeader { id, .. }: &SessionHeader, events: &[Record]| {
        let mut turn = 0;
        for event in events.iter().filter(|event| event.mask().is_none()) {
            turn += u32::from(event.kind == TurnStart::TYPE);
            let Some(message) = event.message()? else { continue };
            if let Some((label, excerpt)) = first_match(&message, &wanted) {
                out.text(&format!("{id}  turn {turn}  {label}: {}", excerpt.trim()))?;
                found = true;
            }
        }
        Ok(())
    };
    each_log(ctx, search).await?;
    Ok(u8::from(!found))
}

/// The label of the part that has `wanted`, which is in lower case, and the text around it.
fn first_match(message: &Message, wanted: &str) -> Option<(String, String)> {
    for (label, text) in crate::show::parts(message) {
        for line in text.lines() {
            let lower = line.to_lowercase();
            let Some(offset) = lower.find(wanted) else { continue };
            let start = lower[..offset].chars().count().saturating_sub(CONTEXT_CHARS);
            let excerpt = line.chars().skip(start).take(2 * CONTEXT_CHARS + wanted.len()).collect();
            return Some((label, excerpt));
        }
    }
    None
}
