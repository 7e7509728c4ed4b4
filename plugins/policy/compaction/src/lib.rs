//! Keeps a session within its model's context. It only appends masks, so people still see it all.

mod compact;
mod recover;
mod spill;

use compact::Compaction;
use dsh_abi::budget::CompactionRequested;
use dsh_abi::log::LogEvent;
use dsh_abi::models::{CallConfig, Reply, Request, code};
use dsh_abi::session::State;
use dsh_abi::{Context, Next, Received, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// How many tokens any model takes. Without it, the catalogue says, or else an overflow.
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
    ctx.intercept(async move |request: Received<Request>, next| {
        if request.side.is_some() || request.trial.is_some() {
            return next.run(&request).await;
        }
        match make_room(&config, &request, &next).await {
            Err(refusal) => recover::from(refusal, request, &next).await,
            reply => reply,
        }
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

/// Below this no model overflows, so a young session is spared the look-ups.
const SMALLEST_WINDOW: u64 = 1000;

async fn make_room(
    config: &Config,
    request: &Received<Request>,
    next: &Next<Request>,
) -> Result<Received<Reply>> {
    let agent = &request.agent;
    let log = next.log(&request.agent);
    let state = log.state().await?;
    let tokens = state.context_tokens;
    let requested = state.seq_of::<CompactionRequested>() > state.seq_of::<compact::Ended>();
    let compaction = |window| Compaction { ctx: next, agent, config, window };
    if requested {
        let window = window(config, &state, next).await?.unwrap_or(u64::MAX);
        compaction(window.min(tokens * 2)).run(true).await?;
    } else if tokens >= SMALLEST_WINDOW
        && let Some(window) = window(config, &state, next).await?
        && tokens as f64 > window as f64 * config.threshold
    {
        compaction(window).run(false).await?;
    }
    let overflow = match next.run(request).await {
        Err(error) if error.is(code::CONTEXT_WINDOW_EXCEEDED) => error,
        other => return other,
    };
    let stated = overflow.facts.get("contextWindow").and_then(|tokens| tokens.as_u64());
    let State { context_tokens: tokens, model: CallConfig { provider, model, .. }, .. } =
        log.state().await?;
    if let Some(context_window) = stated {
        log.append(&Window { provider, model, context_window }).await?;
    }
    // Whatever the window is said to be, what we took for this many tokens does not fit.
    let window = stated.unwrap_or(u64::MAX).min(tokens * 3 / 4);
    if !compaction(window).run(true).await? {
        return Err(overflow);
    }
    next.run(request).await
}

/// The smaller of what an overflow has shown and what is stated.
async fn window(config: &Config, state: &State, ctx: &Context) -> Result<Option<u64>> {
    let CallConfig { provider, model, .. } = &state.model;
    let stated = match config.context_window {
        Some(window) => Some(window),
        None => ctx.model_facts(&state.model).await.context_window,
    };
    match ctx.log(&state.id).latest_given::<Window>(state).await? {
        Some(shown) if shown.provider == *provider && shown.model == *model => {
            Ok(Some(shown.context_window.min(stated.unwrap_or(u64::MAX))))
        }
        _ => Ok(stated),
    }
}
