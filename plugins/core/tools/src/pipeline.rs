//! The way of one call: wrappers, approvals, guards, the tool, and what may still change its result.

use crate::registry::Registry;
use crate::tails::Tails;
use crate::workspaces::Workspaces;
use crate::{arguments, masking};
use dsh_abi::approval::{Question, parts};
use dsh_abi::message::Block;
use dsh_abi::tools::*;
use dsh_abi::world::{Grant, Restriction};
use dsh_abi::{Call, Context, Error, Event, Result, ResultExt, Service, bail};
use serde::Deserialize;

pub async fn dispatch(
    Dispatch(invoke): Dispatch,
    tails: &Tails,
    workspaces: &Workspaces,
    call: Call<Dispatch>,
) -> Result<Output> {
    let world = workspaces.reader(&invoke.agent, &call).await?;
    masking::check_arguments(&invoke, &world).await?;
    let execute = Execute(invoke);
    let executed = call.call(&execute).await;
    tails.forget(&execute.0.agent, &execute.0.call_id);
    let mut result = match executed {
        Ok(output) => call.call(&PostExecute { call: execute.0, output }).await,
        failed => failed,
    };
    masking::apply(&mut result, &world, &call).await?;
    result
}

/// The end of the waterfall, so that policies and people judge a call as it will really run.
pub async fn execute(
    Execute(invoke): Execute,
    registry: &Registry,
    call: Call<Execute>,
) -> Result<Output> {
    let tools = registry.tools(&call).await?;
    let about = tools.iter().find(|(name, _)| *name == invoke.name).map(|(_, about)| about);
    if let Some(about) = about {
        arguments::check(&invoke.name, about, &invoke.arguments)?;
    }
    let state = call.log(&invoke.agent).state().await?;
    // A nested call already carries its parent's grant, with what the person added to that.
    let base = match invoke.parent {
        Some(_) => Grant::of(&call)?.restriction(),
        None => state.grant(),
    };
    let checking = call.restricted(&base)?;
    let before = PreExecute(invoke);
    let mut asks: Vec<_> = checking
        .parallel(&before)
        .await
        .context(|| "a policy failed, so the call did not run")?
        .into_iter()
        .flatten()
        .collect();
    let guard = Guard(before.0);
    let mut grant = base.clone();
    if let Some(wider) = escalation(&guard.0, about, &mut grant)? {
        if state.depth > 0 {
            bail!(code::DENIED => "a subagent cannot have more than its parent gave it; report what you need");
        }
        if guard.0.parent.is_some() {
            bail!(code::DENIED => "a nested call has the grant of the outer one; ask for more with that");
        }
        asks.push(wider);
    }
    let mut lasting = Vec::new();
    if !asks.is_empty() {
        // Nobody should be asked about a call that is denied anyway.
        check_guards(&guard, &checking).await?;
        let question = question(&guard.0, asks);
        let asked = question.permission.clone();
        call.require(question).await?;
        let now = call.log(&guard.0.agent).state().await?.grant();
        let applies = |word: &&str| now.clone().widen(word) == Some(false);
        lasting.extend(parts(&asked).filter(applies).map(String::from));
    }
    let starting = Starting(guard.0);
    call.parallel(&starting).await?;
    let guard = Guard(starting.0);
    let Guard(invoke) = &guard;
    let pinned = call
        .restricted(&grant)?
        .pin(&[Guard::NAME, &format!("{}{}", Invoke::NAME, invoke.name)])?;
    check_guards(&guard, &pinned).await?;
    let running = pinned.call_member(&invoke.name, invoke);
    drop(pinned);
    let mut output = running.await.map_err(|error| {
        if error.is(dsh_abi::code::NO_SERVICE) && error.row.is_none() {
            let message = format!("the tool `{}` is no longer there", invoke.name);
            return Error::new(code::UNKNOWN_TOOL, message);
        }
        error
    })?;
    if !lasting.is_empty() {
        let text = format!("\n[`{}` now applies to all your calls.]", lasting.join(","));
        output.content.push(Block::Text { text });
    }
    Ok(output)
}

async fn check_guards(guard: &Guard, ctx: &Context) -> Result<()> {
    let verdicts =
        ctx.parallel(guard).await.context(|| "a guard failed, so the call did not run")?;
    let mut reasons: Vec<_> = verdicts.into_iter().flatten().map(|deny| deny.reason).collect();
    reasons.sort();
    reasons.dedup();
    if !reasons.is_empty() {
        bail!(code::DENIED => "the call was denied: {}", reasons.join("; "));
    }
    Ok(())
}

/// Widens `grant` by what the model asks for, and gives what the person must agree to for that.
fn escalation(
    invoke: &Invoke,
    about: Option<&About>,
    grant: &mut Restriction,
) -> Result<Option<Ask>> {
    let [permissions, _] = Escalation::FIELDS;
    if invoke.arguments[permissions].is_null() {
        return Ok(None);
    }
    if !about.is_some_and(|about| about.parameters.get().contains(permissions)) {
        bail!(code::INVALID_ARGS => "the tool `{}` does not take `{permissions}`", invoke.name);
    }
    let asked = Escalation::deserialize(&invoke.arguments)
        .map_err(|error| Error::new(code::INVALID_ARGS, error))?;
    let list = asked.sandbox_permissions.unwrap_or_default();
    let mut wider = Vec::new();
    for permission in parts(&list) {
        match grant.widen(permission) {
            Some(true) => wider.push(permission),
            Some(false) => {}
            None => bail!(code::INVALID_ARGS =>
                "`{permission}` is no permission; there are read:PATH, path:PATH, packages, net:HOST, net:HOST:PORT, \
                 network, workspace-write and danger-full-access"
            ),
        }
    }
    let reason = asked.justification.filter(|reason| !reason.trim().is_empty());
    if reason.is_none() && !wider.is_empty() {
        bail!(code::INVALID_ARGS => "`{permissions}` needs a `justification`");
    }
    Ok((!wider.is_empty()).then(|| Ask { permission: wider.join(","), reason }))
}

/// However many want an approval, the person is asked once.
fn question(invoke: &Invoke, mut asks: Vec<Ask>) -> Question {
    asks.sort_by(|a, b| a.permission.cmp(&b.permission));
    asks.dedup_by(|a, b| a.permission == b.permission);
    let reasons: Vec<_> = asks.iter().filter_map(|ask| ask.reason.as_deref()).collect();
    Question {
        agent: invoke.agent.clone(),
        call_id: invoke.call_id.clone(),
        tool_name: invoke.name.clone(),
        permission: asks.iter().map(|ask| &*ask.permission).collect::<Vec<_>>().join(","),
        action: invoke.describe(),
        reason: (!reasons.is_empty()).then(|| reasons.join("; ")),
    }
}
