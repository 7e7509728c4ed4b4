//! The policy in words, for the model.

use crate::Config;
use crate::policy::{holds_home, withheld};
use dsh_abi::prompt::{Assemble, PerTurn, Placement, Section};
use dsh_abi::world::{Grant, SandboxMode};
use dsh_abi::{Context, Result};
use std::rc::Rc;

const MAX_NAMED_VARIABLES: usize = 30;
const ASKING: &str = "For more, give a call `sandbox_permissions`, at once if you know that it needs them: \
    `packages` (installs), `net:HOST[:PORT]` (HTTP, or a port of localhost), `read:PATH`, `path:PATH` (writing), \
    or else `network`, `workspace-write` or `danger-full-access`. Commas join several.";

pub fn provide(config: Rc<Config>, ctx: &Context) -> Result<()> {
    let texts = PerTurn::new(ctx);
    ctx.provide_member("world", &Placement { order: 50 }, async move |Section(about), call| {
        // What is approved during a turn is told in a result, and does not cost the provider's cache.
        let (grant, text) = texts.get(&about, section(&about, &config, &call)).await?;
        if grant.mode == about.mode {
            return Ok(text);
        }
        text_for(&Grant { mode: about.mode, ..grant }, true, &config, &call).await
    })?;
    Ok(())
}

async fn section(about: &Assemble, config: &Config, ctx: &Context) -> Result<(Grant, String)> {
    // The far end of a remote world has no log, and is given the grant with the call.
    let state = ctx.log(&about.agent).state().await.ok();
    let granted = match &state {
        Some(state) => Grant::left_by(&[state.grant()]),
        None => Grant::of(ctx),
    };
    let grant =
        Grant { mode: about.mode, workspace: about.cwd.clone(), ..granted.unwrap_or_default() };
    ctx.emit(&crate::pool::WorksIn { owner: about.agent.clone(), workspace: about.cwd.clone() })?;
    let may_ask = state.is_none_or(|state| state.depth == 0);
    let text = text_for(&grant, may_ask, config, ctx).await?;
    Ok((grant, text))
}

async fn text_for(grant: &Grant, may_ask: bool, config: &Config, ctx: &Context) -> Result<String> {
    let system = std::env::consts::OS;
    let mut sentences =
        vec![format!("The workspace is {}, on {system}.", grant.workspace.display())];
    if grant.mode != SandboxMode::DangerFullAccess {
        sentences.push(describe(grant, false));
        if may_ask {
            sentences.push(ASKING.into());
        }
    }
    let names: Vec<_> = withheld(config, &ctx.declared_secrets().await?).into_iter().collect();
    if !names.is_empty() {
        let named = names[..names.len().min(MAX_NAMED_VARIABLES)].join(", ");
        let more = if names.len() > MAX_NAMED_VARIABLES { " and more" } else { "" };
        sentences.push(format!("Commands do not get these secret variables: {named}{more}."));
    }
    Ok(sentences.join(" "))
}

/// What a confined call may do. Only a worker that has started knows whether it `has_tmp`.
pub fn describe(grant: &Grant, has_tmp: bool) -> String {
    let temporary = if has_tmp { "/tmp and $TMPDIR" } else { "$TMPDIR" };
    let writing = if holds_home(&grant.workspace) {
        format!(
            "{temporary}: the workspace holds the user's home folder, so it is read-only and private until they \
             start in a narrower one"
        )
    } else if grant.mode == SandboxMode::ReadOnly {
        format!("{temporary}, so the workspace is read-only")
    } else {
        let separator = if has_tmp { "," } else { " and" };
        format!("the workspace{separator} {temporary}, and not to git's hooks or config")
    };
    let mut text = format!("The sandbox allows writing only in {writing}.");
    if grant.mode == SandboxMode::WorkspaceWrite && grant.workspace.join(".git").is_file() {
        text += " In a linked worktree git can commit, but a rebase or deleting a branch needs wider \
                 access from its start.";
    }
    if grant.mode == SandboxMode::WorkspaceWrite
        && let Some(root) = crate::git::root_of(&grant.workspace)
        && root != grant.workspace
    {
        text += &format!(
            " Git can commit, but a checkout, merge or stash that changes files outside the workspace needs \
             `path:{}` from its start.",
            root.display()
        );
    }
    text += " Of the user's home it shows only toolchains and their settings.";
    let paths = grant.paths().map(|path| format!("path:{}", path.display()));
    let mut held: Vec<_> = paths.chain(grant.permissions().map(|it| it.to_string())).collect();
    if grant.network {
        held.push("network".into());
    } else {
        text += " It has no network, but your own servers work.";
    }
    if !held.is_empty() {
        text += &format!(" Beyond that you have: {}.", held.join(", "));
    }
    text
}
