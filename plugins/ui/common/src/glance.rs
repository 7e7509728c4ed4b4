//! What a status line shows.

use dsh_abi::agents::Advance;
use dsh_abi::budget::cost;
use dsh_abi::catalogue::ListProviders;
use dsh_abi::commands::{Glance, Overview};
use dsh_abi::host::Describe;
use dsh_abi::models::Choose;
use dsh_abi::questions::Todos;
use dsh_abi::{Call, Context, Result, session};

pub async fn glance(Glance { agent }: Glance, call: Call<Glance>) -> Result<Overview> {
    let ctx = call.of_agent(&agent).await?;
    let state = ctx.log(&agent).state().await?;
    let model = ctx.call(&Choose { agent: agent.clone(), ..Choose::default() }).await?;
    let providers = ctx.call(&ListProviders {}).await?;
    let provider = providers.into_iter().find(|provider| provider.name == model.provider);
    let used = ctx.call(&session::Used { session: agent.clone() }).await?;
    let prices =
        if used.is_empty() { Default::default() } else { ctx.prices_of(used.keys()).await };
    Ok(Overview {
        missing_key: provider.and_then(|provider| provider.missing_key),
        loop_name: loop_name(&ctx).await?.unwrap_or(state.last_loop),
        context_window: ctx.model_facts(&model).await.context_window,
        cost: cost(&used, &prices).ok(),
        estimated: used.values().any(|usage| usage.estimated),
        todos: ctx.log(&agent).latest::<Todos>().await?.unwrap_or_default().todos,
        cwd: state.cwd,
        model,
        mode: state.mode,
        context_tokens: state.context_tokens,
    })
}

pub async fn loop_row(ctx: &Context) -> Result<String> {
    let loops = ctx.members::<Advance>().await?;
    let unnamed = loops.into_iter().find(|it| it.name.is_empty());
    Ok(unnamed.map(|it| it.row).unwrap_or_default())
}

/// Nothing for a preset's loop, which is no row of the host's.
async fn loop_name(ctx: &Context) -> Result<Option<String>> {
    let id = loop_row(ctx).await?;
    let rows = ctx.call(&Describe {}).await?.rows;
    let Some(row) = rows.iter().find(|row| row.id == id) else { return Ok(None) };
    Ok(row.name.rsplit('/').next().map(String::from))
}
