//! Opens a window when a call that could write begins, and closes it when the call ends.

use crate::Undo;
use crate::window::{RENEWAL, Window, Writes};
use dsh_abi::agents::Status;
use dsh_abi::log::Notice;
use dsh_abi::message::new_id;
use dsh_abi::session::{Forked, State};
use dsh_abi::tools::{Dispatch, Invoke, Starting};
use dsh_abi::{Context, Received, Result, Stateful, bail, service};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// A subagent's own calls count for its first ancestor.
const WRITE_NOTHING: [&str; 13] = [
    "read",
    "read_image",
    "glob",
    "grep",
    "lsp",
    "skill",
    "todo_write",
    "ask_user_question",
    "web_fetch",
    "web_search",
    "list_agents",
    "subagent",
    "subagent_fork",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Open {
    agent: String,
    /// The call and the one that made it. There is neither once only jobs hold the window open.
    calls: Vec<String>,
    workspace: PathBuf,
    /// Where its file is.
    folder: PathBuf,
    window: Window,
}

#[derive(Serialize, Deserialize)]
struct Ended {
    agent: String,
    call: String,
}

service!(Ended = "policy-undo/ended" -> ());

pub fn register(undo: &Stateful<Undo>, ctx: &Context) {
    undo.listen(async |undo, Starting(invoke), ctx| {
        if WRITE_NOTHING.contains(&&*invoke.name) {
            return Ok(());
        }
        begin(undo, invoke, &ctx).await
    });
    ctx.intercept(async |dispatch: Received<Dispatch>, next| {
        let result = next.run(&dispatch).await;
        let Invoke { agent, call_id, name, .. } = &dispatch.0;
        if !WRITE_NOTHING.contains(&&**name) {
            // Should this fail, the window closes when the agent rests.
            let _ = next.call(&Ended { agent: agent.clone(), call: call_id.clone() }).await;
        }
        result
    });
    undo.provide(async |undo, Ended { agent, call }, ctx| undo.end_call(&agent, &call, &ctx).await);
    undo.listen(async |undo, status: Status, ctx| {
        // It may already run again.
        let has_windows = undo.open.borrow().iter().any(|open| open.agent == status.agent);
        if !status.running && has_windows {
            let state = ctx.log(&status.agent).state().await?;
            let is_over = |open: &Open| !state.turn_open || open.window.began < state.turn_started;
            undo.close(|open| open.agent == status.agent && is_over(open), &ctx).await;
        }
        Ok(())
    });
}

async fn begin(undo: Rc<Undo>, invoke: Invoke, ctx: &Context) -> Result<()> {
    let own = ctx.log(&invoke.agent).state().await?;
    let start = own.working_directory.clone().unwrap_or_else(|| own.cwd.clone());
    let state = first_ancestor(own, ctx).await?;
    let log = ctx.log(&state.id);
    let forked = log.latest::<Forked>().await?;

    let window = Window {
        id: new_id(),
        session: state.id.clone(),
        turn: state.at.turn,
        began: 0,
        writes: writes_of(&invoke, &start),
        unlisted: None,
    };
    let others = undo.windows_in(&state.cwd);
    let opened = undo.work(&state.cwd, ctx, move |workspace| {
        let window = workspace.open_window(window, &others)?;
        if let Some(forked) = forked {
            workspace.vault.inherit(&window.session, &forked)?;
            workspace.vault.part_from_original(&window.session)?;
        }
        Ok((window, workspace.windows_folder(), workspace.not_covered()))
    });
    let notice = match opened.await {
        Ok((window, folder, not_covered)) => {
            let open = Open {
                agent: invoke.agent,
                calls: [invoke.call_id].into_iter().chain(invoke.parent).collect(),
                workspace: state.cwd.clone(),
                folder,
                window,
            };
            undo.open.borrow_mut().push(open);
            keep_renewing(&undo, ctx);
            not_covered
        }
        Err(error) => Some(format!("turn {}'s files cannot be undone: {error}", state.at.turn)),
    };
    let Some(text) = notice else { return Ok(()) };
    let last = undo.told.borrow_mut().insert(state.id, text.clone());
    if last.as_ref() != Some(&text) {
        log.append(&Notice { text }).await?;
    }
    Ok(())
}

/// What a call says that it writes. A relative path starts from `folder`.
fn writes_of(invoke: &Invoke, folder: &Path) -> Writes {
    match (&*invoke.name, invoke.arguments["file_path"].as_str()) {
        ("write" | "edit", Some(path)) if !path.starts_with('$') => {
            Writes::File(folder.join(dsh_abi::in_home(path)))
        }
        _ => Writes::of_command(invoke.arguments["command"].as_str().unwrap_or_default()),
    }
}

async fn first_ancestor(mut state: State, ctx: &Context) -> Result<State> {
    // A subagent that is continued by itself has a parent in its state, but none that is open.
    while state.depth > 0
        && let Some(parent) = ctx.live_agent(&state.id).await?.and_then(|it| it.parent)
    {
        state = ctx.log(&parent).state().await?;
    }
    Ok(state)
}

fn keep_renewing(undo: &Rc<Undo>, ctx: &Context) {
    if undo.renewing.replace(true) {
        return;
    }
    let undo = undo.clone();
    let root = ctx.root();
    ctx.root().spawn("renew the windows", async move {
        while !undo.open.borrow().is_empty() {
            root.sleep(RENEWAL).await?;
            for open in undo.open.borrow().iter() {
                // This host still knows of it.
                let _ = open.window.renew(&open.folder);
            }
        }
        undo.renewing.set(false);
        Ok(())
    });
}

impl Undo {
    pub fn windows_in(&self, workspace: &Path) -> Vec<Window> {
        let open = self.open.borrow();
        open.iter().filter(|it| it.workspace == workspace).map(|it| it.window.clone()).collect()
    }

    async fn end_call(&self, agent: &str, call: &str, ctx: &Context) -> Result<()> {
        let is_its = |open: &Open| open.agent == agent && open.calls.iter().any(|it| it == call);
        let is_jobs = |open: &Open| open.agent == agent && open.calls.is_empty();
        let underway = ctx.log(agent).state().await?.underway;
        if !underway.iter().any(|name| name.starts_with("job ")) {
            self.close(|open| is_its(open) || is_jobs(open), ctx).await;
            return Ok(());
        }
        // A job can write after the call, so another window goes on where this one ends.
        let ending = self.open.borrow().iter().find(|open| is_its(open)).cloned();
        if let Some(mut open) = ending
            && !self.open.borrow().iter().any(is_jobs)
        {
            open.calls.clear();
            open.window = Window { id: new_id(), writes: Writes::of_command(""), ..open.window };
            open.window.save(&open.folder)?;
            self.open.borrow_mut().push(open);
        }
        self.close(is_its, ctx).await;
        Ok(())
    }

    async fn close(&self, is_over: impl Fn(&Open) -> bool, ctx: &Context) {
        let over: Vec<_> = self.open.borrow().iter().filter(|it| is_over(it)).cloned().collect();
        let Some(first) = over.first() else { return };
        let ids: BTreeSet<_> = over.iter().map(|open| open.window.id.clone()).collect();
        let windows = self.windows_in(&first.workspace);
        // Its file stands for it until the look, so that it is neither renewed nor taken for open after that.
        self.open.borrow_mut().retain(|open| !ids.contains(&open.window.id));
        let close = move |it: &mut crate::Workspace| it.close_windows(&ids, windows);
        // What went wrong is reported by the next call's look.
        let _ = self.work(&first.workspace, ctx, close).await;
    }

    /// Fails unless the session and its subagents rest, and then records what they have changed.
    pub async fn settle(&self, state: &State, ctx: &Context) -> Result<()> {
        if state.turn_open {
            bail!("the agent is working; wait, or stop it");
        }
        let is_its = |open: &Open| open.window.session == state.id;
        let writers: Vec<_> =
            self.open.borrow().iter().filter(|it| is_its(it)).map(|it| it.agent.clone()).collect();
        for writer in writers {
            if ctx.log(&writer).state().await?.turn_open {
                bail!("a subagent is working; wait, or stop it");
            }
        }
        self.close(is_its, ctx).await;
        Ok(())
    }
}
