//! The commands. Each shows what it would do, and acts only when it is given again with a choice.

use crate::Undo;
use crate::restore::Plan;
use crate::scan::Workspace;
use crate::vault::Change;
use dsh_abi::agents::Send;
use dsh_abi::commands::{Command, Reply};
use dsh_abi::entry::Entry;
use dsh_abi::host::{OpenFolder, Release};
use dsh_abi::log::{Queue, TurnStart};
use dsh_abi::message::Message;
use dsh_abi::session::{Fork, State};
use dsh_abi::{Call, Context, Result, bail, code, service};
use serde::{Deserialize, Serialize};
use std::rc::Rc;

const CAVEAT: &str = "That includes what anyone else saved during a turn. Ignored files, commits and the branch stay as they are.";
const MAX_TURNS_OFFERED: usize = 50;

#[derive(Serialize, Deserialize)]
pub struct Perform(String, Command);

service!(Perform = "policy-undo/perform" -> Reply);

pub fn register(ctx: &Context) -> Result<()> {
    let commands = [
        ("undo", "", "Take back the latest turn that changed files"),
        ("rewind", " [TURN] [files|conversation|both]", "Go back to before any turn"),
        ("redo", "", "Bring back the files that were last undone"),
    ];
    commands.into_iter().try_for_each(|(name, hint, description)| {
        ctx.command(&format!("{name}{hint}"), description, async move |command, ctx| {
            ctx.call(&Perform(name.into(), command)).await
        })
    })
}

pub async fn perform(
    undo: Rc<Undo>,
    Perform(name, Command { agent, words }): Perform,
    call: Call<Perform>,
) -> Result<Reply> {
    undo.settle(&agent, &call).await?;
    let state = call.log(&agent).state().await?;
    let turn = |word: &str| word.parse().ok().filter(|turn| (1..=state.at.turn).contains(turn));
    match (&*name, &words.iter().map(String::as_str).collect::<Vec<_>>()[..]) {
        ("undo", []) => match undo
            .work(&state.cwd, &call, move |it| it.vault.latest_turn(&agent))
            .await?
        {
            Some(turn) => undo.preview(&state, turn, &call).await,
            None => Ok(
                "No turn's changes to files are left to undo. /rewind takes back the conversation."
                    .to_owned()
                    .into(),
            ),
        },
        ("rewind", []) => turns(&agent, &call).await,
        ("rewind", [word]) if let Some(turn) = turn(word) => {
            undo.preview(&state, turn, &call).await
        }
        ("rewind", [word, what @ ("files" | "conversation" | "both")])
            if let Some(turn) = turn(word) =>
        {
            undo.rewind(&state, turn, what, &call).await
        }
        ("redo", []) => {
            let plan = undo.work(&state.cwd, &call, move |it| redoing(&agent, it)).await?;
            let choices = Vec::from_iter(
                (plan.conflicts.is_empty() && !plan.is_empty())
                    .then(|| ("Do that".into(), "/redo files".into())),
            );
            Ok(Reply { text: plan.describe(), choices, session: None })
        }
        ("redo", ["files"]) => {
            let redo = move |it: &mut Workspace| {
                redoing(&agent, it)?.carry_out(it).and_then(|()| it.vault.mark_redone(&agent))
            };
            undo.write(&state, redo, &call).await?;
            tell(
                &state.id,
                "The user has brought back the changes to files that they had undone.".into(),
                &call,
            )
            .await?;
            Ok("The changes are back.".to_owned().into())
        }
        _ => {
            bail!(code::USAGE => "use /undo, /redo, or /rewind [TURN] [files|conversation|both], with a turn from 1 to {}", state.at.turn)
        }
    }
}

fn redoing(session: &str, workspace: &Workspace) -> Result<Plan> {
    let undoing = workspace.vault.last_undone(session)?.into_iter().rev();
    Plan::to_reverse(
        undoing
            .map(|Change { path, before, after }| Change { path, before: after, after: before })
            .collect(),
        workspace,
    )
}

async fn turns(session: &str, ctx: &Context) -> Result<Reply> {
    let (mut choices, mut turn) = (Vec::new(), None);
    for event in ctx.read_log(session).await?.1 {
        turn = event.read::<TurnStart>()?.map(|start| start.turn).or(turn);
        if let Some(Entry::User { text, .. }) = Entry::of(&event)?
            && let Some(turn) = turn.take()
        {
            choices.push((
                format!("Turn {turn}: {:.70}", text.lines().next().unwrap_or_default()),
                format!("/rewind {turn}"),
            ));
        }
    }
    let text = if choices.is_empty() {
        "There has been no turn yet."
    } else {
        "Go back to before which turn?"
    }
    .into();
    Ok(Reply {
        text,
        choices: choices.into_iter().rev().take(MAX_TURNS_OFFERED).collect(),
        session: None,
    })
}

async fn tell(agent: &str, text: String, ctx: &Context) -> Result<()> {
    ctx.call(&Send {
        agent: agent.into(),
        message: Message::from_plugin(ctx.plugin(), text),
        queue: Queue::NextStep,
        wake: false,
    })
    .await
}

impl Undo {
    async fn preview(&self, state: &State, turn: u32, ctx: &Context) -> Result<Reply> {
        let session = state.id.clone();
        let plan = self
            .work(&state.cwd, ctx, move |it| Plan::to_reverse(it.vault.since(&session, turn)?, it))
            .await;
        let files = plan.as_ref().is_ok_and(|plan| plan.conflicts.is_empty() && !plan.is_empty());
        let offered = [
            (files, "files", "Restore the files"),
            (files, "both", "Restore the files and the conversation"),
            (true, "conversation", "Only the conversation"),
        ];
        let choices = offered
            .into_iter()
            .filter(|it| it.0)
            .map(|(_, what, label)| (label.into(), format!("/rewind {turn} {what}")))
            .collect();
        let about = plan.map_or_else(
            |error| format!("The files cannot be restored: {error}"),
            |plan| plan.describe(),
        );
        Ok(Reply {
            text: format!("Back to before turn {turn}:\n{about}\n{CAVEAT}"),
            choices,
            session: None,
        })
    }

    async fn rewind(&self, state: &State, turn: u32, what: &str, ctx: &Context) -> Result<Reply> {
        let (from, mut text) = (state.id.clone(), Vec::new());
        if what != "conversation" {
            let session = from.clone();
            let restore = move |it: &mut Workspace| {
                let plan = Plan::to_reverse(it.vault.since(&session, turn)?, it)?;
                plan.carry_out(it)
                    .and_then(|()| it.vault.mark_undone(&session, turn))
                    .map(|()| plan.count())
            };
            let count = self.write(state, restore, ctx).await?;
            tell(
                &from,
                format!("The user has undone your changes to files from turn {turn} on."),
                ctx,
            )
            .await?;
            text.push(format!(
                "Put {count} file(s) back as they were before turn {turn}. /redo takes that back."
            ));
        }
        let mut session = None;
        if what != "files" {
            let to = session
                .insert(ctx.call(&Fork { session: from.clone(), turn: Some(turn - 1) }).await?)
                .clone();
            text.push(format!(
                "This is a copy of the conversation before turn {turn}. The original is {from}."
            ));
            // The conversation can go back where the files cannot.
            let _ = self.work(&state.cwd, ctx, move |it| it.vault.inherit(&from, &to, turn)).await;
        }
        Ok(Reply { text: text.join("\n"), choices: Vec::new(), session })
    }

    /// What comes back may be the agent's, so the host must hold it if it is a layer or a library.
    async fn write<T: std::marker::Send + 'static>(
        &self,
        state: &State,
        work: impl FnOnce(&mut Workspace) -> Result<T> + std::marker::Send + 'static,
        ctx: &Context,
    ) -> Result<T> {
        let effect = ctx.call(&OpenFolder { path: state.cwd.clone(), kept: false }).await?;
        let written = self.work(&state.cwd, ctx, work).await;
        ctx.call(&Release { effect }).await.and(written)
    }
}
