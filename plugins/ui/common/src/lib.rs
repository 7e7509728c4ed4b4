//! What interfaces share: one ordered feed, the requests that wait for the person, and the commands.

mod agent_commands;
mod feed;
mod glance;
mod host_commands;
mod requests;
mod session_commands;

use dsh_abi::{Context, Result, agents};

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<agents::Open>();
    feed::register(&ctx);
    requests::register(&ctx);
    ctx.provide(glance::glance);
    agent_commands::register(&ctx)?;
    host_commands::register(&ctx)?;
    session_commands::register(&ctx)
}

dsh_abi::plugin!(apply, shared);
