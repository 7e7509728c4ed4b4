//! Decides which tools a scope has, and runs each call through the guards to its tool.

mod pipeline;
mod schedule;

use dsh_abi::models::ToolSpec;
use dsh_abi::tools::{About, Escalation, Invoke, PostExecute, Resolve, Withhold};
use dsh_abi::world::SandboxMode;
use dsh_abi::{Call, Context, Result, ResultExt, session};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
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
    ctx.provide(resolve);
    ctx.provide(async move |run, call| {
        schedule::run(run, config.max_parallel_tool_calls.get(), &call).await
    });
    ctx.provide(pipeline::dispatch);
    ctx.provide(pipeline::execute);
    ctx.provide(async |after: PostExecute, _| Ok(after.output));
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

async fn resolve(
    Resolve { agent, model, for_code }: Resolve,
    call: Call<Resolve>,
) -> Result<Vec<ToolSpec>> {
    let (state, mut tools) = (call.log(&agent).state().await?, registered(&call).await?);
    let names = tools.iter().map(|(name, _)| name.clone()).collect();
    let asked = Withhold { about: state.assemble(), depth: state.depth, model, tools: names };
    let withheld = call.parallel(&asked).await?.concat();
    tools.retain(|(name, _)| !withheld.contains(name));

    // With nothing to ask for, or no right to ask, the model is not offered the arguments.
    let may_escalate = state.mode != SandboxMode::DangerFullAccess && state.depth == 0 && !for_code;
    let spec = |(name, About { description, mut parameters, .. })| {
        if !may_escalate && parameters.get().contains(Escalation::FIELDS[0]) {
            let mut schema: Value = serde_json::from_str(parameters.get())?;
            if let Some(Value::Object(properties)) = schema.get_mut("properties") {
                properties.retain(|key, _| !Escalation::FIELDS.contains(&&**key));
            }
            parameters = serde_json::value::to_raw_value(&schema)?;
        }
        Ok(ToolSpec { name, description, parameters })
    };
    tools.into_iter().map(spec).collect()
}
