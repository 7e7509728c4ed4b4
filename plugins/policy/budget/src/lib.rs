//! Ends a turn at a limit. It wraps the loop, so queued input stays queued, and the session can go on.

use dsh_abi::agents::{Advance, Outcome};
use dsh_abi::budget::{Limits, Price, Prices, PricesOf, cost};
use dsh_abi::catalogue::ListPrices;
use dsh_abi::log::{EndReason, Notice};
use dsh_abi::message::Usage;
use dsh_abi::session::{Append, State};
use dsh_abi::{Context, Next, Received, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

const DEFAULT_STEPS: u32 = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// What one turn may use, unless its session says otherwise.
    limits: Limits,
    /// A turn ends after this many steps in a row with the same calls and the same results.
    max_repeats: u32,
    /// By `PROVIDER/MODEL`, for a million tokens. They replace the catalogue's.
    prices: BTreeMap<String, Price>,
}

impl Default for Config {
    fn default() -> Self {
        Self { limits: Limits::default(), max_repeats: 50, prices: BTreeMap::new() }
    }
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<Append>();
    let config = Rc::new(config);
    let shared = config.clone();
    ctx.provide(async move |Prices {}, call| Ok(shared.prices(None, &call).await));
    let shared = config.clone();
    ctx.provide(async move |PricesOf { models }, call| {
        Ok(shared.prices(Some(models), &call).await)
    });
    ctx.intercept(async move |advance, next| limit(&config, advance, next).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn limit(
    config: &Config,
    advance: Received<Advance>,
    next: Next<Advance>,
) -> Result<Received<Outcome>> {
    let log = next.log(&advance.agent);
    let state = match &advance.state {
        Some(state) => state,
        None => &log.state().await?,
    };
    let limits = config.limits_of(state, &next).await?;
    let mut exhausted = config.exhausted(state, limits, &next).await;
    let mut parent = state.parent.clone();
    while let Some(id) = parent.take()
        && exhausted.is_none()
        && next.live_agent(&id).await?.is_some()
    {
        let above = next.log(&id).state().await?;
        exhausted = config.overspent(&above, config.limits_of(&above, &next).await?, &next).await;
        parent = above.parent;
    }
    let text = match (exhausted, limits.timeout_ms.map(Duration::from_millis)) {
        (Some(text), _) => text,
        (None, None) => return next.run(&advance).await,
        (None, Some(timeout)) => {
            let elapsed = (UNIX_EPOCH + Duration::from_millis(state.turn_started))
                .elapsed()
                .unwrap_or_default();
            if let Some(left) = timeout.checked_sub(elapsed)
                && let Some(outcome) = next.timeout(left, next.run(&advance)).await
            {
                return outcome;
            }
            format!("the turn has used its {timeout:?}; raise that with --timeout")
        }
    };
    log.append(&Notice { text }).await?;
    Ok(Outcome::Stop(EndReason::Blocked).into())
}

impl Config {
    async fn prices(&self, models: Option<Vec<String>>, ctx: &Context) -> BTreeMap<String, Price> {
        let mut prices = ctx.call(&ListPrices { models }).await.unwrap_or_default();
        prices.extend(self.prices.clone());
        prices
    }

    async fn limits_of(&self, state: &State, ctx: &Context) -> Result<Limits> {
        let logged = ctx.log(&state.id).latest_given::<Limits>(state).await?;
        Ok(logged.unwrap_or_default().or(self.limits))
    }

    async fn exhausted(&self, state: &State, limits: Limits, ctx: &Context) -> Option<String> {
        let steps = limits.max_steps.unwrap_or(DEFAULT_STEPS);
        if state.earlier_steps + state.at.step >= steps {
            let plural = if steps == 1 { "" } else { "s" };
            return Some(format!(
                "the turn has used its {steps} step{plural}; raise that with --max-steps"
            ));
        }
        if state.repeats >= self.max_repeats.max(2) {
            return Some(format!(
                "the model has made the same call {} times, with the same result",
                state.repeats
            ));
        }
        self.overspent(state, limits, ctx).await
    }

    async fn overspent(&self, state: &State, limits: Limits, ctx: &Context) -> Option<String> {
        let tokens = state.turn_usage.values().map(Usage::total).fold(0, u64::saturating_add);
        if let Some(limit) = limits.max_tokens.filter(|limit| tokens >= *limit) {
            return Some(format!(
                "the turn has used {tokens} tokens of its {limit}; raise that with --max-tokens"
            ));
        }
        let limit = limits.max_cost?;
        let prices = self.prices(Some(state.turn_usage.keys().cloned().collect()), ctx).await;
        match cost(&state.turn_usage, &prices) {
            Ok(cost) => (cost >= limit).then(|| {
                format!("the turn has cost {cost:.4} of its {limit}; raise that with --max-cost")
            }),
            Err(model) => Some(format!(
                "a limit on cost needs the price of {model}; add it to `prices` of row `budget`"
            )),
        }
    }
}
