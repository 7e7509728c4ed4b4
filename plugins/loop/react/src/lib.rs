//! The default loop: ask the model, run the tools that it calls, and repeat until it calls none.

use dsh_abi::agents::{Outcome, Step};
use dsh_abi::{Context, Result};

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.agent_loop(advance)
}

async fn advance(step: Step) -> Result<Outcome> {
    let reply = step.request().await?;
    step.run_tools(&reply).await?;
    Ok(Outcome::after(&reply))
}

dsh_abi::plugin!(apply);
