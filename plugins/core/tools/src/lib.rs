//! Decides which tools a scope has, and runs each call through the guards to its tool.

mod arguments;
mod masking;
mod pipeline;
mod registry;
mod schedule;
mod tails;
mod workspaces;

use dsh_abi::tools::PostExecute;
use dsh_abi::{Context, Result, session};
use schemars::JsonSchema;
use serde::Deserialize;
use std::num::NonZeroUsize;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// How many calls may overlap, among tools that allow it.
    max_parallel_tool_calls: NonZeroUsize,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_parallel_tool_calls: const { NonZeroUsize::new(10).unwrap() } }
    }
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<session::Append>();
    let registry = registry::Registry::start(&ctx);
    let tools = registry.clone();
    ctx.provide(async move |execute, call| pipeline::execute(execute, &tools, call).await);
    let tails = tails::Tails::start(&ctx);
    let workspaces = workspaces::Workspaces::start(&ctx);
    ctx.provide(async move |dispatch, call| {
        pipeline::dispatch(dispatch, &tails, &workspaces, call).await
    });
    ctx.provide(async move |run, call| {
        schedule::run(run, config.max_parallel_tool_calls.get(), &registry, &call).await
    });
    ctx.provide(async |after: PostExecute, _| Ok(after.output));
    Ok(())
}

dsh_abi::plugin!(apply, shared);
