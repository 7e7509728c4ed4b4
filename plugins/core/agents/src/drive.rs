//! One step of a turn, by whichever loop is registered at that moment.

use dsh_abi::agents::{Advance, Agent, Outcome, SendMessage, TurnStopping};
use dsh_abi::host::{Composition, CountCalls, Describe, Rollback};
use dsh_abi::log::{EndReason, Notice, Queue};
use dsh_abi::session::Log;
use dsh_abi::{Context, Error, Result, Scope, Service, code, event, service};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const NO_PROGRESS: &str = "NO_PROGRESS";
const MAX_SILENT_STEPS: u32 = 10;

#[derive(Serialize, Deserialize)]
pub struct Drive {
    pub agent: Agent,
    pub turn: Scope,
    /// The step before failed in the loop itself.
    pub recovering: bool,
}
event!(Drive = "core-agents/drive");

#[derive(Serialize, Deserialize)]
pub struct Stepped {
    pub agent: String,
    pub end: Option<EndReason>,
    pub recovering: bool,
}
service!(Stepped = "core-agents/stepped" -> ());

pub async fn drive(drive: Drive, patience: Duration, ctx: &Context) -> Result<()> {
    let agent = drive.agent.id;
    let turn = ctx.in_scope(drive.turn);
    let (end, recovering) = match step(&agent, patience, &turn).await {
        Ok(end) => (end, false),
        Err(error) if !drive.recovering && recover(&agent, &error, &turn).await == Ok(true) => {
            (None, true)
        }
        Err(error) => (Some(EndReason::Error { error }), false),
    };
    ctx.call(&Stepped { agent, end, recovering }).await
}

async fn step(agent: &str, patience: Duration, ctx: &Context) -> Result<Option<EndReason>> {
    let log = ctx.log(agent);
    let before = log.state().await?;
    let outcome = advance(agent, patience, &log, ctx).await?;
    let state = log.state().await?;
    match outcome {
        Outcome::Stop(EndReason::Completed) if state.at == before.at => {
            Err(no_progress("began no step"))
        }
        Outcome::Stop(EndReason::Completed) if state.queued_steps > 0 => Ok(None),
        Outcome::Stop(EndReason::Completed) => {
            let Some(message) =
                ctx.serial(&TurnStopping { agent: agent.into(), at: state.at }).await?
            else {
                return Ok(Some(EndReason::Completed));
            };
            ctx.call(&SendMessage {
                agent: agent.into(),
                message,
                queue: Queue::NextStep,
                wake: false,
            })
            .await?;
            Ok(None)
        }
        Outcome::Stop(reason) => Ok(Some(reason)),
        Outcome::Continue if state.at == before.at => Err(no_progress("began no step")),
        Outcome::Continue if state.silent_steps >= MAX_SILENT_STEPS => {
            Err(no_progress(&format!("ran {MAX_SILENT_STEPS} steps without asking the model")))
        }
        Outcome::Continue => Ok(None),
    }
}

async fn advance(agent: &str, patience: Duration, log: &Log, ctx: &Context) -> Result<Outcome> {
    let mut advance = ctx.call(&Advance { agent: agent.into() });
    let mut idle_at = None;
    loop {
        if let Some(outcome) = ctx.timeout(patience / 2, &mut advance).await {
            return outcome;
        }
        let only_the_loop_runs = ctx.call(&CountCalls { except: Advance::NAME.into() }).await? == 0;
        let now = Some(log.state().await?.length).filter(|_| only_the_loop_runs);
        if now.is_some() && now == idle_at {
            return Err(no_progress(&format!("did nothing for {patience:?}")));
        }
        idle_at = now;
    }
}

fn no_progress(what: &str) -> Error {
    Error::new(NO_PROGRESS, format_args!("the loop {what}; give the row `loop` another plugin"))
}

/// If the fault is the loop's own, brings back the loop before it.
async fn recover(agent: &str, error: &Error, ctx: &Context) -> Result<bool> {
    let Some(row) = crate::loop_row(ctx).await? else { return Ok(false) };
    // A preset's row has no earlier version.
    if row.contains('/')
        || error.is(code::ABORTED)
        || !(error.is(NO_PROGRESS) || error.row.as_ref() == Some(&row))
    {
        return Ok(false);
    }
    ctx.call(&Rollback { row }).await?;
    let text = format!("the new loop failed, so the turn goes on with the one before it: {error}");
    ctx.log(agent).append(&Notice { text }).await.map(|()| true)
}

pub async fn log_composition(agent: &str, ctx: &Context) -> Result<()> {
    let log = ctx.log(agent);
    let now = ctx.call(&Describe {}).await?;
    if log.latest::<Composition>().await?.as_ref() != Some(&now) {
        log.append(&now).await?;
    }
    Ok(())
}
