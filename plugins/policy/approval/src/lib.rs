//! Puts questions to the person, logs them with their answers, and remembers what was granted.

mod grants;
mod lasting;

use dsh_abi::agents::PreStep;
use dsh_abi::approval::{Answer, Asked, Decided, Decision, Granted, Question, REFUSED, parts};
use dsh_abi::log::Record;
use dsh_abi::message::new_id;
use dsh_abi::{Context, Next, Received, Result, bail, session};
use lasting::Lasting;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::rc::Rc;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// Permissions that are always given, as `--allow` takes them.
    allow: BTreeSet<String>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<session::Append>();
    let lasting = Rc::new(Lasting::new(config.allow, ctx.home()));
    grants::register(lasting.clone(), &ctx)?;
    let shared = lasting.clone();
    ctx.intercept(async move |step: Received<PreStep>, next: Next<PreStep>| {
        if step.at.step == 1 {
            shared.apply_to(&step.agent, &next).await?;
        }
        next.run(&step).await
    });
    ctx.provide(async move |question, call| require(question, &lasting, &call).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn require(question: Question, lasting: &Lasting, ctx: &Context) -> Result<()> {
    let log = ctx.log(&question.agent);
    let permission = question.permission.clone();
    let state = log.state().await?;
    let asked = Asked { id: new_id(), question };
    log.write(vec![Record::new(&asked)?], true).await?;

    let answer = |outcome| Answer { outcome, reason: None };
    let covered = |by: &BTreeSet<String>| {
        parts(&permission).next().is_some() && parts(&permission).all(|part| by.contains(part))
    };
    let Answer { outcome, reason } = if covered(&state.granted) {
        answer(Decision::AllowedForSession)
    } else if covered(&(&lasting.all(&state.cwd)? | &state.granted)) {
        answer(Decision::AllowedForWorkspace)
    } else {
        let given = ctx.serial(&asked).await?.unwrap_or(answer(Decision::Unavailable));
        match given.outcome {
            Decision::AllowedForSession => Granted::extend(&log, [permission.clone()]).await?,
            Decision::AllowedForWorkspace => {
                lasting.change(&state.cwd, |saved| {
                    saved.extend(parts(&permission).map(String::from))
                })?;
                lasting.apply_to(&state.id, ctx).await?;
            }
            _ => {}
        }
        given
    };
    let decided = Decided { id: asked.id, permission, outcome, reason };
    log.write(vec![Record::new(&decided)?], true).await?;
    match (outcome, decided.reason) {
        (
            Decision::AllowedOnce | Decision::AllowedForSession | Decision::AllowedForWorkspace,
            _,
        ) => Ok(()),
        (Decision::Unavailable, _) => {
            bail!(REFUSED => "this needs the person's approval, and nobody is there to give it; do what you can without it, and say so")
        }
        (Decision::Rejected, Some(reason)) => bail!(REFUSED => "the person refused: {reason}"),
        (Decision::Rejected, None) => bail!(REFUSED => "the person refused"),
    }
}
