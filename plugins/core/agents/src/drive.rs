//! One step of a turn, by whichever loop is registered at that moment.

use dsh_abi::agents::{Advance, Agent, Outcome, SendMessage, TurnStopping};
use dsh_abi::host::{Composition, CountCalls, Describe, Rollback};
use dsh_abi::log::{EndReason, Notice, Position, Queue};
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
    /// Where the session stood before that step, if the loop then asked for another.
    #[serde(default)]
    pub previous: Option<Position>,
}
event!(Drive = "core-agents/drive");

#[derive(Serialize, Deserialize)]
pub struct Stepped {
    pub agent: String,
    pub end: Option<EndReason>,
    pub recovering: bool,
    #[serde(default)]
    pub previous: Option<Position>,
}
service!(Stepped = "core-agents/stepped" -> ());

enum Next {
    /// The loop asks for another step. It was called at this position.
    Step(Position),
    /// The loop is done, but a message has come.
    Input,
    End(EndReason),
}

pub async fn drive(drive: Drive, patience: Duration, ctx: &Context) -> Result<()> {
    let agent = drive.agent.id;
    let turn = ctx.in_scope(drive.turn);
    let next = step(&agent, drive.previous, patience, &turn).await;
    let mut stepped = Stepped { agent, end: None, recovering: false, previous: None };
    match next {
        Ok(Next::Step(previous)) => {
            stepped.previous = Some(previous);
            // Only the next step's look at the session shows whether this one did anything.
            stepped.recovering = drive.recovering && drive.previous.is_none();
        }
        Ok(Next::Input) => {}
        Ok(Next::End(reason)) => stepped.end = Some(reason),
        Err(error) => {
            stepped.recovering =
                !drive.recovering && recover(&stepped.agent, &error, &turn).await == Ok(true);
            if !stepped.recovering {
                stepped.end = Some(EndReason::Error { error });
            }
        }
    }
    ctx.call(&stepped).await
}

async fn step(
    agent: &str,
    previous: Option<Position>,
    patience: Duration,
    ctx: &Context,
) -> Result<Next> {
    let log = ctx.log(agent);
    let state = log.state().await?;
    let before = state.at;
    if previous == Some(before) {
        return Err(no_progress("began no step"));
    }
    if previous.is_some() && state.silent_steps >= MAX_SILENT_STEPS {
        return Err(no_progress(&format!("ran {MAX_SILENT_STEPS} steps without asking the model")));
    }
    let request = Advance { agent: agent.into(), state: Some(state) };
    match advance(&request, patience, &log, ctx).await? {
        Outcome::Continue => Ok(Next::Step(before)),
        Outcome::Stop(EndReason::Completed) => complete(agent, before, ctx).await,
        Outcome::Stop(reason) => Ok(Next::End(reason)),
    }
}

/// The turn ends, unless there is more for the model to read.
async fn complete(agent: &str, before: Position, ctx: &Context) -> Result<Next> {
    let state = ctx.log(agent).state().await?;
    if state.at == before {
        return Err(no_progress("began no step"));
    }
    if state.queued_steps > 0 {
        return Ok(Next::Input);
    }
    let Some(message) = ctx.serial(&TurnStopping { agent: agent.into(), at: state.at }).await?
    else {
        return Ok(Next::End(EndReason::Completed));
    };
    ctx.call(&SendMessage { agent: agent.into(), message, queue: Queue::NextStep, wake: false })
        .await?;
    Ok(Next::Input)
}

/// Calls the loop, and gives up on one that neither calls nor logs anything for `patience`.
async fn advance(
    request: &Advance,
    patience: Duration,
    log: &Log,
    ctx: &Context,
) -> Result<Outcome> {
    let mut advance = ctx.call(request);
    let mut idle_at_length = None;
    loop {
        if let Some(outcome) = ctx.timeout(patience / 2, &mut advance).await {
            return outcome;
        }
        if ctx.call(&CountCalls { except: Advance::NAME.into() }).await? > 0 {
            idle_at_length = None;
            continue;
        }
        let length = log.state().await?.length;
        if idle_at_length == Some(length) {
            return Err(no_progress(&format!("did nothing for {patience:?}")));
        }
        idle_at_length = Some(length);
    }
}

fn no_progress(what: &str) -> Error {
    Error::new(NO_PROGRESS, format_args!("the loop {what}; give the row `loop` another plugin"))
}

/// If the fault is the loop's own, brings back the loop before it.
async fn recover(agent: &str, error: &Error, ctx: &Context) -> Result<bool> {
    let Some(row) = crate::loop_row(ctx).await? else { return Ok(false) };
    // Another row refuses a message that does not fit, but the loop has sent it.
    let is_its_fault =
        error.is(NO_PROGRESS) || error.is(code::BAD_MESSAGE) || error.row.as_ref() == Some(&row);
    // A preset's row has no earlier version.
    if row.contains('/') || error.is(code::ABORTED) || !is_its_fault {
        return Ok(false);
    }
    ctx.call(&Rollback { row }).await?;
    let text = format!("the new loop failed, so the turn goes on with the one before it: {error}");
    ctx.log(agent).append(&Notice { text }).await?;
    Ok(true)
}

pub async fn log_composition(agent: &str, ctx: &Context) -> Result<()> {
    let log = ctx.log(agent);
    let now = ctx.call(&Describe {}).await?;
    if log.latest::<Composition>().await?.as_ref() != Some(&now) {
        log.append(&now).await?;
    }
    Ok(())
}
