use dsh_abi::agents::{Outcome, Step};
use dsh_abi::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The model is asked to take stock once in this many steps.
    every: Option<u32>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let every = config.every.unwrap_or(10);
    ctx.agent_loop(async move |step| advance(step, every).await)
}

/// One step. Keep no state outside the log: the next step may be another build's.
async fn advance(step: Step, every: u32) -> Result<Outcome> {
    if step.at.step.is_multiple_of(every) {
        step.instruct("Take stock: say what is done and what is left, and then go on.").await?;
    }
    let reply = step.request().await?;
    step.run_tools(&reply).await?;
    Ok(Outcome::after(&reply))
}

dsh_abi::plugin!(apply);
