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
        call.send(&transcript::plain(&reply.text)).await?;
        Ok(0)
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
    let mut lines = Vec::new();
    let mut choices = Vec::new();
    for agent in agents.iter().filter(|agent| agent.parent.is_none()) {
        for permission in ctx.log(&agent.id).state().await?.granted {
            lines.push(format!("{permission:30} for session {}", agent.id));
            choices.push(choice_to_revoke(&permission));
        }
    }
    for permission in lasting.saved(workspace)? {
        lines.push(format!("{permission:30} always in this folder"));
        choices.push(choice_to_revoke(&permission));
    }
    for permission in &lasting.configured {
        lines.push(format!("{permission:30} everywhere, by `allow` in row `{}`", ctx.row()));
    }
    if lines.is_empty() {
        return Ok(format!("Nothing is approved in {}.", workspace.display()).into());
    }
    Ok(Reply { text: lines.join("\n"), choices, session: None })
}

fn choice_to_revoke(permission: &str) -> (String, String) {
    (format!("Revoke {permission}"), format!("/grants revoke {permission}"))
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
