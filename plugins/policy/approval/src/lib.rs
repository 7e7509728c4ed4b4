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
    let state = log.state().await?;
    let asked = Asked { id: new_id(), question };
    log.write(vec![Record::new(&asked)?], true).await?;

    let Answer { outcome, reason } = decide(&asked, &state, lasting, ctx).await?;
    let decided = Decided { id: asked.id, permission: asked.question.permission, outcome, reason };
    log.write(vec![Record::new(&decided)?], true).await?;
    match outcome {
        Decision::AllowedOnce | Decision::AllowedForSession | Decision::AllowedForWorkspace => {
            Ok(())
        }
        Decision::Unavailable => {
            bail!(REFUSED => "this needs the person's approval, and nobody is there to give it; do what you can without it, and say so")
        }
        Decision::Rejected => match decided.reason {
            Some(reason) => bail!(REFUSED => "the person refused: {reason}"),
            None => bail!(REFUSED => "the person refused"),
        },
    }
}

/// Asks the person, unless an earlier answer covers the question.
async fn decide(
    asked: &Asked,
    state: &session::State,
    lasting: &Lasting,
    ctx: &Context,
) -> Result<Answer> {
    let permission = &asked.question.permission;
    if covers(&state.granted, permission) {
        return Ok(Answer { outcome: Decision::AllowedForSession, reason: None });
    }
    let all = &lasting.all(&state.cwd)? | &state.granted;
    if covers(&all, permission) {
        return Ok(Answer { outcome: Decision::AllowedForWorkspace, reason: None });
    }
    let Some(answer) = ctx.serial(asked).await? else {
        return Ok(Answer { outcome: Decision::Unavailable, reason: None });
    };
    match answer.outcome {
        Decision::AllowedForSession => {
            Granted::extend(&ctx.log(&asked.question.agent), [permission.clone()]).await?;
        }
        Decision::AllowedForWorkspace => {
            lasting
                .change(&state.cwd, |saved| saved.extend(parts(permission).map(String::from)))?;
            lasting.apply_to(&state.id, ctx).await?;
        }
        _ => {}
    }
    Ok(answer)
}

fn covers(granted: &BTreeSet<String>, permission: &str) -> bool {
    parts(permission).next().is_some() && parts(permission).all(|part| granted.contains(part))
}
