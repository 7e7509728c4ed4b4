//! `/grants` and `ctl grants`: what the person has approved, and taking it away.

use crate::lasting::Lasting;
use dsh_abi::agents::{Agent, List};
use dsh_abi::approval::{Granted, Revoked};
use dsh_abi::commands::{Command, Reply};
use dsh_abi::host::Control;
use dsh_abi::{Context, Result, bail, code, transcript};
use std::path::Path;
use std::rc::Rc;

pub fn register(lasting: Rc<Lasting>, ctx: &Context) -> Result<()> {
    let shared = lasting.clone();
    ctx.command(
        "grants [revoke PERMISSION]",
        "List what you have approved, or take it away",
        async move |Command { agent, words }, ctx| {
            let workspace = ctx.log(&agent).state().await?.cwd;
            run(&words, &workspace, &shared, &ctx.root()).await
        },
    )?;
    ctx.provide_member("grants", &(), async move |Control { args, cwd, .. }, call| {
        let reply = run(&args, &cwd, &lasting, &call).await?;
        call.send(&transcript::plain(&reply.text)).await.map(|()| 0)
    })?;
    Ok(())
}

async fn run(
    words: &[String],
    workspace: &Path,
    lasting: &Lasting,
    ctx: &Context,
) -> Result<Reply> {
    let mut agents = Vec::new();
    for agent in ctx.call(&List {}).await? {
        if ctx.log(&agent.id).state().await?.cwd == workspace {
            agents.push(agent);
        }
    }
    match words {
        [] => list(workspace, &agents, lasting, ctx).await,
        [verb, rest @ ..] if verb == "revoke" && !rest.is_empty() => {
            revoke(&rest.join(" "), workspace, &agents, lasting, ctx).await.map(Into::into)
        }
        _ => bail!(code::USAGE => "use: grants, or grants revoke PERMISSION"),
    }
}

async fn list(
    workspace: &Path,
    agents: &[Agent],
    lasting: &Lasting,
    ctx: &Context,
) -> Result<Reply> {
    let mut grants = Vec::new();
    for agent in agents.iter().filter(|agent| agent.parent.is_none()) {
        let granted = ctx.log(&agent.id).state().await?.granted;
        grants.extend(granted.into_iter().map(|it| (it, format!("for session {}", agent.id))));
    }
    let saved = lasting.saved(workspace)?;
    grants.extend(saved.into_iter().map(|it| (it, "always in this folder".into())));
    let revoke = |(it, _): &(String, _)| (format!("Revoke {it}"), format!("/grants revoke {it}"));
    let choices = grants.iter().map(revoke).collect();
    let everywhere = format!("everywhere, by `allow` in row `{}`", ctx.row());
    grants.extend(lasting.configured.iter().map(|it| (it.clone(), everywhere.clone())));
    if grants.is_empty() {
        return Ok(format!("Nothing is approved in {}.", workspace.display()).into());
    }
    let lines: Vec<_> = grants.iter().map(|(it, reach)| format!("{it:30} {reach}")).collect();
    Ok(Reply { text: lines.join("\n"), choices, session: None })
}

async fn revoke(
    permission: &str,
    workspace: &Path,
    agents: &[Agent],
    lasting: &Lasting,
    ctx: &Context,
) -> Result<String> {
    if lasting.configured.contains(permission) {
        bail!(code::USAGE => "`{permission}` is in `allow` of row `{}`; remove it from that layer", ctx.row());
    }
    let mut found = lasting.saved(workspace)?.contains(permission);
    if found {
        lasting.change(workspace, |saved| _ = saved.remove(permission))?;
    }
    for agent in agents {
        let log = ctx.log(&agent.id);
        let mut permissions = log.state().await?.granted;
        if permissions.remove(permission) {
            found = true;
            log.append(&Granted { permissions }).await?;
        }
        lasting.apply_to(&agent.id, ctx).await?;
    }
    if !found {
        bail!(code::USAGE => "`{permission}` is not approved in {}; `grants` lists what is", workspace.display());
    }
    for agent in agents {
        ctx.parallel(&Revoked { agent: agent.id.clone(), permission: permission.into() }).await?;
    }
    Ok(format!("`{permission}` is revoked, and nothing runs with it any more."))
}
