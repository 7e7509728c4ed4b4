//! Decides which tools a scope has, and runs each call through the guards to its tool.

mod schedule;

use dsh_abi::models::ToolSpec;
use dsh_abi::tools::{About, Execute, Guard, Invoke, Output, Resolve, code};
use dsh_abi::{Call, Context, Error, Event, Result, ResultExt, Service, session};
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
    ctx.provide(async |_: Resolve, call| {
        let spec = |(name, about): (String, About)| ToolSpec {
            name,
            description: about.description,
            parameters: about.parameters,
        };
        Ok(registered(&call).await?.into_iter().map(spec).collect())
    });
    ctx.provide(async move |run, call| {
        schedule::run(run, config.max_parallel_tool_calls.get(), &call).await
    });
    ctx.provide(execute);
    Ok(())
}

dsh_abi::plugin!(apply);

async fn registered(ctx: &Context) -> Result<Vec<(String, About)>> {
    let describe = |tool: dsh_abi::host::Listed| {
        let about = serde_json::from_str(tool.about.get());
        let about = about
            .context(|| format!("row `{}` describes the tool `{}` wrongly", tool.row, tool.name))?;
        Ok((tool.name, about))
    };
    ctx.members::<Invoke>().await?.into_iter().map(describe).collect()
}

/// The end of the waterfall, so that guards judge a call as it will really run.
async fn execute(Execute(invoke): Execute, call: Call<Execute>) -> Result<Output> {
    let grant = call.log(&invoke.agent).state().await?.grant();
    let pinned = call
        .restricted(&grant)?
        .pin(&[Guard::NAME, &format!("{}{}", Invoke::NAME, invoke.name)])?;
    let guard = Guard(invoke);
    let verdicts =
        pinned.parallel(&guard).await.context(|| "a guard failed, so the call did not run")?;
    let mut reasons: Vec<_> = verdicts.into_iter().flatten().map(|deny| deny.reason).collect();
    if !reasons.is_empty() {
        reasons.sort();
        reasons.dedup();
        return Err(Error::new(
            code::DENIED,
            format_args!("the call was denied: {}", reasons.join("; ")),
        ));
    }
    let (Guard(invoke), running) = (&guard, pinned.call_member(&guard.0.name, &guard.0));
    drop(pinned);
    running.await.map_err(|error| {
        match error.is(dsh_abi::code::NO_SERVICE) && error.row.is_none() {
            true => Error::new(
                code::UNKNOWN_TOOL,
                format_args!("the tool `{}` is no longer there", invoke.name),
            ),
            false => error,
        }
    })
}
