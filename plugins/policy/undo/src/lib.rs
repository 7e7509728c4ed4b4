//! `/undo`, `/rewind` and `/redo`. The workspace is looked at before a turn's first call that could
//! write, and again when the agent or a subagent rests. What differs between the two is the turn's.

mod commands;
mod restore;
mod scan;
mod vault;

use dsh_abi::agents::{Opened, Status};
use dsh_abi::host::Stopping;
use dsh_abi::log::Notice;
use dsh_abi::tools::Execute;
use dsh_abi::world::{Confinement, SandboxMode};
use dsh_abi::{Context, Handover, Received, Result, bail, service};
use futures_util::lock::Mutex;
use scan::Workspace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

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

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// How much is stored for each workspace. The oldest turns go first.
    max_bytes: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_bytes: 512 << 20 }
    }
}

#[derive(Serialize, Deserialize)]
struct MayWrite {
    agent: String,
}

service!(MayWrite = "policy-undo/may-write" -> ());

/// By agent that may be changing files: whose changes those are. A subagent can outlast its turn.
type Writing = BTreeMap<String, Turn>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Turn {
    workspace: PathBuf,
    session: String,
    number: u32,
}

struct Undo {
    max_bytes: u64,
    writing: RefCell<Writing>,
    workspaces: RefCell<BTreeMap<PathBuf, Rc<Mutex<Option<Workspace>>>>>,
    /// Held while a turn ends, so that a command waits for that look and needs no second one.
    ending: Mutex<()>,
    /// Ends a look that no turn is waiting for.
    leaving: Arc<AtomicBool>,
}

async fn apply(ctx: Context, Config { max_bytes }: Config) -> Result<()> {
    let undo = ctx.stateful(Undo {
        max_bytes,
        writing: RefCell::default(),
        workspaces: RefCell::default(),
        ending: Mutex::new(()),
        leaving: Arc::default(),
    });
    undo.provide(async |undo, MayWrite { agent }, call| undo.begin(agent, &call).await);
    undo.listen(
        async |undo, status: Status, ctx| {
            if status.running { Ok(()) } else { undo.end(&status.agent, &ctx).await }
        },
    );
    undo.provide(commands::perform);
    ctx.intercept(async |execute: Received<Execute>, next| {
        if !WRITE_NOTHING.contains(&&*execute.0.name) {
            next.call(&MayWrite { agent: execute.0.agent.clone() }).await?;
        }
        next.run(&execute).await
    });
    let this = Rc::clone(&undo);
    ctx.listen(async move |Opened(agent), ctx| {
        let state = ctx.log(&agent.id).state().await?;
        if agent.parent.is_none() && state.mode != SandboxMode::ReadOnly {
            let leaving = this.leaving.clone();
            // The first call that could write tries again, and says what is wrong.
            let _ = this.work(&state.cwd, &ctx, move |workspace| workspace.prepare(&leaving)).await;
        }
        Ok(())
    });
    let leaving = undo.leaving.clone();
    ctx.listen(async move |_: Stopping, _| {
        leaving.store(true, Relaxed);
        Ok(())
    });
    commands::register(&ctx)
}

dsh_abi::plugin!(apply);

impl Undo {
    /// Runs `work` on a thread, once all earlier work on that workspace is done.
    async fn work<T: Send + 'static>(
        &self,
        cwd: &Path,
        ctx: &Context,
        work: impl FnOnce(&mut Workspace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.in_turn(cwd, ctx, || work).await
    }

    /// The same, for work that is decided only once it can begin.
    async fn in_turn<T: Send + 'static, W: FnOnce(&mut Workspace) -> Result<T> + Send + 'static>(
        &self,
        cwd: &Path,
        ctx: &Context,
        decide: impl FnOnce() -> W,
    ) -> Result<T> {
        let slot = self.workspaces.borrow_mut().entry(cwd.into()).or_default().clone();
        let (mut slot, ctx) = (slot.lock().await, ctx.root());
        if ctx.members::<Confinement>().await?.is_empty() {
            bail!("the workspace is on another machine");
        }
        let (work, open, cwd, home, max_bytes) =
            (decide(), slot.take(), cwd.to_owned(), ctx.home().to_owned(), self.max_bytes);
        let (workspace, result) = ctx
            .blocking(move || {
                let mut workspace =
                    open.map_or_else(|| Workspace::open(&cwd, &home, max_bytes), Ok)?;
                let result = work(&mut workspace);
                Ok((workspace, result))
            })
            .await?;
        *slot = Some(workspace);
        result
    }

    /// What has changed counts for each turn that may be writing there, and else as the person's.
    async fn look(&self, cwd: &Path, ctx: &Context) -> Result<()> {
        let decide = || {
            let mut latest = BTreeMap::new();
            for turn in self.writing.borrow().values().filter(|turn| turn.workspace == cwd) {
                let number = latest.entry(turn.session.clone()).or_default();
                *number = turn.number.max(*number);
            }
            move |it: &mut Workspace| it.scan(&Vec::from_iter(latest), &AtomicBool::new(false))
        };
        self.in_turn(cwd, ctx, decide).await
    }

    async fn begin(&self, writer: String, ctx: &Context) -> Result<()> {
        let mut state = ctx.log(&writer).state().await?;
        // A subagent that is continued by itself has a parent in its state, but none that is open.
        while state.depth > 0
            && let Some(parent) = ctx.live_agent(&state.id).await?.and_then(|it| it.parent)
        {
            state = ctx.log(&parent).state().await?;
        }
        // A subagent can wake within the same turn, and the end of its last run must not forget this one.
        if writer != state.id {
            drop(self.ending.lock().await);
        }
        let log = ctx.log(&state.id);
        let turn = Turn { workspace: state.cwd, session: state.id, number: state.at.turn };
        let has_begun = self.writing.borrow().values().any(|other| *other == turn);
        let looked = if has_begun { Ok(()) } else { self.look(&turn.workspace, ctx).await };
        self.writing.borrow_mut().insert(writer, turn);
        let Err(error) = looked else { return Ok(()) };
        log.append(&Notice { text: format!("this turn's files cannot be undone: {error}") }).await
    }

    /// Fails unless the session and its subagents rest, and then records what they have changed.
    async fn settle(&self, session: &str, ctx: &Context) -> Result<()> {
        let mut writers = self.writing.borrow().clone();
        writers.retain(|writer, turn| turn.session == session && writer != session);
        for writer in writers.keys().map(String::as_str).chain([session]) {
            if ctx.log(writer).state().await?.turn_open {
                let who = if writer == session { "the agent" } else { "a subagent" };
                bail!("{who} is working; wait, or stop it");
            }
            self.end(writer, ctx).await?;
        }
        Ok(())
    }

    async fn end(&self, agent: &str, ctx: &Context) -> Result<()> {
        let _ending = self.ending.lock().await;
        let Some(turn) = self.writing.borrow().get(agent).cloned() else { return Ok(()) };
        // A failure was reported when the turn began.
        let _ = self.look(&turn.workspace, ctx).await;
        self.writing.borrow_mut().retain(|id, now| id != agent || *now != turn);
        Ok(())
    }
}

impl Handover for Undo {
    type Saved = Writing;

    /// Two copies of SQLite in one process would drop each other's locks, so ours are closed first.
    async fn save(&self, _: &Context) -> Result<Writing> {
        self.leaving.store(true, Relaxed);
        for workspace in self.workspaces.take().into_values() {
            workspace.lock().await.take();
        }
        self.leaving.store(false, Relaxed);
        Ok(self.writing.borrow().clone())
    }

    fn restore(&self, saved: Writing) -> Result<()> {
        self.writing.replace(saved);
        Ok(())
    }
}
