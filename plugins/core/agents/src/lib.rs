//! Owns the agents and their inboxes, and asks the loop for each step.
//!
//! No task lives as long as a turn. Each step is one `Drive` event, which ends by calling `Stepped`
//! by name. So a step that began before a reload ends in the old instance, and the next one begins
//! in the new.

mod begin;
mod drive;
mod inbox;
mod roster;

use dsh_abi::agents::{Advance, Children, Find, PreStep, Wait};
use dsh_abi::{Context, Result, session};
use roster::Roster;
use schemars::JsonSchema;
use serde::Deserialize;
use std::num::NonZeroU64;
use std::time::Duration;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// A loop that neither calls nor logs anything for this long has stalled.
    stall_ms: NonZeroU64,
}

impl Default for Config {
    fn default() -> Self {
        Self { stall_ms: const { NonZeroU64::new(60_000).unwrap() } }
    }
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<session::Append>();
    let roster = ctx.stateful(Roster::default());
    roster.provide(Roster::open);
    roster.provide(Roster::list);
    roster.provide(async |roster, Find { agent }, _| Ok(roster.agent(&agent)));
    roster.provide(async |roster, Children { agent }, _| Ok(roster.children(&agent)));
    roster.provide(Roster::send);
    roster.provide(Roster::report);
    roster.provide(Roster::withdraw);
    roster.provide(Roster::claim);
    roster.provide(Roster::cancel);
    roster.provide(Roster::stepped);
    roster.provide(Roster::close);
    let this = std::rc::Rc::clone(&roster);
    ctx.reattaching().provide(async move |Wait { agent }, _| Ok(this.until_idle(&agent).await));
    roster.listen(Roster::log_reload);
    roster.listen(Roster::stop_all);
    let patience = Duration::from_millis(config.stall_ms.get());
    ctx.listen(async move |drive, ctx| drive::drive(drive, patience, &ctx).await);
    ctx.provide(begin::begin_step);
    ctx.provide(async |step: PreStep, _| Ok(Some(step.messages)));
    Ok(())
}

dsh_abi::plugin!(apply, shared);

/// The row that provides the loop to this scope.
async fn loop_row(ctx: &Context) -> Result<Option<String>> {
    let found = ctx.members::<Advance>().await?;
    Ok(found.into_iter().find(|service| service.name.is_empty()).map(|service| service.row))
}
