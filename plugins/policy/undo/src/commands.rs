//! The commands. Each shows what it would do, and acts only when it is given again with a choice.

use crate::plan::{Fate, Plan, Way};
use crate::request::{MAX_OFFERED, Request, What};
use crate::{Undo, forks};
use dsh_abi::agents::SendMessage;
use dsh_abi::commands::{Command, Reply};
use dsh_abi::entry::Entry;
use dsh_abi::host::{OpenFolder, Release};
use dsh_abi::log::{Queue, TurnStart};
use dsh_abi::message::Message;
use dsh_abi::session::{Fork, Forked, State};
use dsh_abi::{Call, Context, Error, Result, code, service};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::rc::Rc;

const CAVEAT: &str =
    "Ignored files that a command changed, commits and the branch stay as they are.";

/// A command, after its name.
#[derive(Serialize, Deserialize)]
pub struct Perform(String, Command);

service!(Perform = "policy-undo/perform" -> Reply);

/// A preview that the person has seen.
pub struct Shown {
    way: Way,
    fingerprint: String,
}

enum Outcome {
    Done { plan: Plan, copied: Vec<PathBuf> },
    Outdated,
}

pub fn register(ctx: &Context) -> Result<()> {
    let commands = [
        ("undo", "", "Take back the latest turn that changed files"),
        ("rewind", " [TURN] [files|conversation|both] [keep PATH…]", "Go back to before any turn"),
        ("redo", "", "Bring back the files that were last undone"),
    ];
    for (name, hint, description) in commands {
        ctx.command(&format!("{name}{hint}"), description, async move |command, ctx| {
            ctx.call(&Perform(name.into(), command)).await
        })?;
    }
    Ok(())
}

pub async fn perform(
    undo: Rc<Undo>,
    Perform(name, Command { agent, words }): Perform,
    call: Call<Perform>,
) -> Result<Reply> {
    let state = call.log(&agent).state().await?;
    undo.settle(&state, &call).await?;
    let is_fork = call.log(&agent).latest::<Forked>().await?.is_some();
    let turns = 1..=state.at.turn + u32::from(is_fork);
    let usage = || {
        let forms = "/undo, /redo, or /rewind [TURN] [files|conversation|both] [keep PATH…]";
        Error::new(code::USAGE, format!("use {forms}, with a turn from 1 to {}", state.at.turn))
    };
    let (way, words) = match (&*name, &words[..]) {
        ("rewind", []) => return list_turns(&agent, &call).await,
        ("rewind", [word]) if word == "leave" => {
            return Ok("The files stay as they are.".to_owned().into());
        }
        ("rewind", [turn, rest @ ..]) => {
            let turn = turn.parse().ok().filter(|it| turns.contains(it)).ok_or_else(usage)?;
            (Way::Back(turn), rest)
        }
        ("undo", []) => match undo.latest_turn(&state, &call).await? {
            Some(turn) => (Way::Back(turn), &[][..]),
            None => {
                let text = "No turn's changes to files are left to undo. /rewind takes back the conversation.";
                return Ok(text.to_owned().into());
            }
        },
        ("redo", words) => (Way::Forward, words),
        _ => return Err(usage()),
    };
    let request = Request::parse(way, words).ok_or_else(usage)?;
    match request.what {
        What::Preview => undo.preview(&state, &request, &call).await,
        What::Choose => request.choose(&undo.plan(&state, &request, &call).await?),
        What::Files | What::Conversation | What::Both => undo.act(&state, request, &call).await,
    }
}

async fn list_turns(session: &str, ctx: &Context) -> Result<Reply> {
    let mut choices = Vec::new();
    let mut turn = None;
    for event in ctx.read_log(session).await?.1 {
        if let Some(start) = event.read::<TurnStart>()? {
            turn = Some(start.turn);
        }
        if let Some(Entry::User { text, .. }) = Entry::of(&event)?
            && let Some(turn) = turn.take()
        {
            let first_line = text.lines().next().unwrap_or_default();
            choices.push((format!("Turn {turn}: {first_line:.70}"), format!("/rewind {turn}")));
        }
    }
    let text = if choices.is_empty() {
        "There has been no turn yet."
    } else {
        "Go back to before which turn?"
    };
    let choices = choices.into_iter().rev().take(MAX_OFFERED).collect();
    Ok(Reply { text: text.into(), choices, session: None })
}

async fn tell(agent: &str, text: String, ctx: &Context) -> Result<()> {
    ctx.call(&SendMessage {
        agent: agent.into(),
        message: Message::from_plugin(ctx.plugin(), text),
        queue: Queue::NextStep,
        wake: false,
    })
    .await
}

impl Undo {
    /// Runs `work` once the store knows of all that has happened.
    async fn up_to_date<T: Send + 'static>(
        &self,
        state: &State,
        ctx: &Context,
        work: impl FnOnce(&str, &mut crate::Workspace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = state.id.clone();
        let forked = ctx.log(&session).latest::<Forked>().await?;
        let open = self.windows_in(&state.cwd);
        let caught_up = move |workspace: &mut crate::Workspace| {
            workspace.catch_up(&session, &open)?;
            if let Some(forked) = forked {
                workspace.vault.inherit(&session, &forked)?;
            }
            work(&session, workspace)
        };
        self.work(&state.cwd, ctx, caught_up).await
    }

    async fn latest_turn(&self, state: &State, ctx: &Context) -> Result<Option<u32>> {
        let latest =
            self.up_to_date(state, ctx, |session, it| it.vault.latest_turn(session)).await?;
        // A fork has the original's later turns as one.
        Ok(latest.map(|turn| turn.min(state.at.turn + 1)))
    }

    pub async fn plan(&self, state: &State, request: &Request, ctx: &Context) -> Result<Plan> {
        let request = request.clone();
        self.up_to_date(state, ctx, move |session, it| request.plan(session, it)).await
    }

    async fn preview(&self, state: &State, request: &Request, ctx: &Context) -> Result<Reply> {
        let plan = self.plan(state, request, ctx).await;
        if let Ok(plan) = &plan {
            let shown = Shown { way: request.way, fingerprint: plan.fingerprint()? };
            self.shown.borrow_mut().insert(state.id.clone(), shown);
        }
        let Way::Back(turn) = request.way else {
            let plan = plan?;
            let choices = request.choices(&plan, &[(What::Files, "Do that")])?;
            return Ok(Reply { text: request.describe(&plan), choices, session: None });
        };
        let has_turn = turn <= state.at.turn;
        let mut main = vec![(What::Files, "Restore the files")];
        if has_turn {
            main.push((What::Both, "Restore the files and the conversation"));
        }
        let (about, mut choices) = match plan {
            Ok(plan) => (request.describe(&plan), request.choices(&plan, &main)?),
            Err(error) if error.is(code::USAGE) => return Err(error),
            Err(error) => (format!("The files cannot be restored: {error}"), Vec::new()),
        };
        if has_turn {
            let only = ("Only the conversation".into(), format!("/rewind {turn} conversation"));
            choices.insert(choices.len().min(2), only);
        }
        let text = format!("Back to before turn {turn}:\n{about}\n{CAVEAT}");
        Ok(Reply { text, choices, session: None })
    }

    async fn act(&self, state: &State, request: Request, ctx: &Context) -> Result<Reply> {
        let mut lines = Vec::new();
        if request.what != What::Conversation {
            let Outcome::Done { plan, copied } = self.restore(state, request.clone(), ctx).await?
            else {
                let again = self.preview(state, &request.as_preview(), ctx).await?;
                let text =
                    format!("Nothing was changed: the preview was out of date.\n{}", again.text);
                return Ok(Reply { text, ..again });
            };
            lines = report(state, request.way, &plan, ctx).await?;
            for path in copied {
                lines.push(format!("{} (the other version)", path.display()));
            }
        }
        let mut session = None;
        if let Way::Back(turn) = request.way
            && request.what != What::Files
        {
            let copy = ctx.call(&Fork { session: state.id.clone(), turn: Some(turn - 1) }).await?;
            if request.what == What::Both {
                forks::note_restored(&copy, turn, ctx).await?;
            }
            lines.push(format!(
                "This is a copy of the conversation before turn {turn}. The original is {}.",
                state.id
            ));
            session = Some(copy);
        }
        Ok(Reply { text: lines.join("\n"), choices: Vec::new(), session })
    }

    async fn restore(&self, state: &State, request: Request, ctx: &Context) -> Result<Outcome> {
        let shown = self.shown.borrow_mut().remove(&state.id).filter(|it| it.way == request.way);
        let seen = request.seen.clone().or(shown.map(|it| it.fingerprint));
        let open = self.windows_in(&state.cwd);
        // What comes back may be the agent's, so the host must hold it if it is a layer or a library.
        let effect = ctx.call(&OpenFolder { path: state.cwd.clone(), kept: false }).await?;
        let written = self.up_to_date(state, ctx, move |session, workspace| {
            workspace.locked(|workspace| {
                let plan = request.plan(session, workspace)?;
                if seen.is_some() && seen != Some(plan.fingerprint()?) {
                    return Ok(Outcome::Outdated);
                }
                let copied = workspace.carry_out(&plan, request.way, request.copies, &open)?;
                Ok(Outcome::Done { plan, copied })
            })
        });
        let written = written.await;
        ctx.call(&Release { effect }).await?;
        written
    }
}

/// Tells the model, and gives what the person is told.
async fn report(state: &State, way: Way, plan: &Plan, ctx: &Context) -> Result<Vec<String>> {
    let count = plan.listed_steps().count();
    let left = plan.left_alone();
    let (to_person, mut to_model) = match way {
        _ if count == 0 => ("No file was changed.".into(), None),
        Way::Back(turn) => (
            format!(
                "Put {count} file(s) back as they were before turn {turn}. /redo takes that back."
            ),
            Some(format!("The user has undone your changes to files from turn {turn} on.")),
        ),
        Way::Forward => (
            format!("The changes are back in {count} file(s)."),
            Some("The user has brought back the changes to files that they had undone.".into()),
        ),
    };
    if let Way::Back(turn) = way
        && turn > state.at.turn
        && plan.with(Fate::Step).next().is_some()
    {
        // These were the original's turns, of which this model knows nothing.
        to_model = None;
        if left.is_empty() {
            forks::note_restored(&state.id, turn, ctx).await?;
        }
    }
    if let Some(mut text) = to_model {
        if !left.is_empty() {
            let some = &left[..left.len().min(MAX_OFFERED)];
            text += &format!(" These are exceptions:\n{}", some.join("\n"));
        }
        tell(&state.id, text, ctx).await?;
    }
    Ok([to_person].into_iter().chain(left).collect())
}
