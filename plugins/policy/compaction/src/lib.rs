//! Keeps a session within its model's context. It only appends masks, so people still see it all.

mod compact;
mod spill;

use compact::Compaction;
use dsh_abi::budget::CompactionRequested;
use dsh_abi::log::{LogEvent, ModelChosen, RequestHeader};
use dsh_abi::models::{AboutProvider, CallConfig, Generate, Reply, Request, code};
use dsh_abi::session::{Latest, Log};
use dsh_abi::{Context, Next, Received, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// How many tokens any model takes. Without it, its provider's row says, or else an overflow.
    context_window: Option<u64>,
    /// The share of the window at which compaction starts.
    threshold: f64,
    /// The share of the window that the newest messages keep.
    keep: f64,
    /// A longer tool result goes to a file, and the model gets its head, its tail and the path.
    spill_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { context_window: None, threshold: 0.8, keep: 0.16, spill_bytes: 50_000 }
    }
}

/// What an overflow has shown of a model's window.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Window {
    provider: String,
    model: String,
    context_window: u64,
}

impl LogEvent for Window {
    const TYPE: &'static str = "request/context";
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    if !(0.0 < config.keep && config.keep < config.threshold && config.threshold <= 1.0) {
        dsh_abi::bail!(dsh_abi::code::BAD_CONFIG => "`keep` must lie between 0 and `threshold`, which is at most 1");
    }
    ctx.needs::<Request>();
    spill::register(&ctx, config.spill_bytes);
    ctx.intercept(async move |request, next| make_room(&config, request, next).await);
    Ok(())
}

dsh_abi::plugin!(apply);

/// Below this no model overflows, so a young session is spared the look-ups.
const SMALLEST_WINDOW: u64 = 1000;

async fn make_room(
    config: &Config,
    request: Received<Request>,
    next: Next<Request>,
) -> Result<Received<Reply>> {
    if request.side.is_some() {
        return next.run(&request).await;
    }
    let (agent, log) = (&request.agent, next.log(&request.agent));
    let (tokens, requested) =
        (log.state().await?.context_tokens, is_requested(agent, &next).await?);
    let window = if requested || tokens >= SMALLEST_WINDOW {
        window(config, &log, &next).await?
    } else {
        None
    };
    let compaction = |window| Compaction { ctx: &next, agent, config, window };
    if requested {
        compaction(window.unwrap_or(u64::MAX).min(tokens * 2)).run(true).await?;
    } else if let Some(window) =
        window.filter(|window| tokens as f64 > *window as f64 * config.threshold)
    {
        compaction(window).run(false).await?;
    }
    let overflow = match next.run(&request).await {
        Err(error) if error.is(code::CONTEXT_WINDOW_EXCEEDED) => error,
        other => return other,
    };
    let stated = overflow.facts.get("contextWindow").and_then(|tokens| tokens.as_u64());
    if let Some((CallConfig { provider, model, .. }, context_window)) =
        model(&log).await?.zip(stated)
    {
        log.append(&Window { provider, model, context_window }).await?;
    }
    // Whatever the window is said to be, what we took for this many tokens does not fit.
    let tokens = log.state().await?.context_tokens;
    match compaction(stated.unwrap_or(u64::MAX).min(tokens * 3 / 4)).run(true).await? {
        true => next.run(&request).await,
        false => Err(overflow),
    }
}

async fn is_requested(agent: &str, ctx: &Context) -> Result<bool> {
    let seq = async |kind: &str| {
        Result::<_>::Ok(
            ctx.call(&Latest { session: agent.into(), kind: kind.into() }).await?.map(|it| it.seq),
        )
    };
    let requested = seq(CompactionRequested::TYPE).await?;
    Ok(requested.is_some() && requested > seq(compact::Ended::TYPE).await?)
}

/// The session's choice, or else the model of its last request.
async fn model(log: &Log) -> Result<Option<CallConfig>> {
    Ok(match log.latest::<ModelChosen>().await? {
        Some(ModelChosen(chosen)) => Some(chosen),
        None => log.latest::<RequestHeader>().await?.map(|last| last.header.config),
    })
}

async fn window(config: &Config, log: &Log, ctx: &Context) -> Result<Option<u64>> {
    let Some(CallConfig { provider, model, .. }) = model(log).await? else {
        return Ok(config.context_window);
    };
    let learned =
        log.latest::<Window>().await?.filter(|it| it.provider == provider && it.model == model);
    let about = ctx.members::<Generate>().await?.into_iter().find(|member| member.name == provider);
    let stated = about
        .and_then(|it| serde_json::from_str::<AboutProvider>(it.about.get()).ok()?.context_window);
    Ok([learned.map(|it| it.context_window), config.context_window.or(stated)]
        .into_iter()
        .flatten()
        .min())
}
