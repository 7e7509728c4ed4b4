//! `/undo`, `/rewind` and `/redo`. The workspace is looked at before a turn's first call that could
//! write, and again when the agent rests. What differs between the two is the turn's.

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

/// By session: its workspace, and the turn that may be changing that.
type Writing = BTreeMap<String, (PathBuf, u32)>;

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
        let slot = self.workspaces.borrow_mut().entry(cwd.into()).or_default().clone();
        let (mut slot, ctx) = (slot.lock().await, ctx.root());
        if ctx.members::<Confinement>().await?.is_empty() {
            bail!("the workspace is on another machine");
        }
        let (open, cwd, home, max_bytes) =
            (slot.take(), cwd.to_owned(), ctx.home().to_owned(), self.max_bytes);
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
        let turns = self
            .writing
            .borrow()
            .iter()
            .filter(|(_, (place, _))| place == cwd)
            .map(|(id, (_, turn))| (id.clone(), *turn))
            .collect::<Vec<_>>();
        self.work(cwd, ctx, move |workspace| workspace.scan(&turns, &AtomicBool::new(false))).await
    }

    async fn begin(&self, mut agent: String, ctx: &Context) -> Result<()> {
        let mut state = ctx.log(&agent).state().await?;
        // A subagent that is continued by itself has a parent in its state, but none that is open.
        while state.depth > 0
            && let Some(parent) = ctx.live_agent(&agent).await?.and_then(|it| it.parent)
        {
            (state, agent) = (ctx.log(&parent).state().await?, parent);
        }
        if self.writing.borrow().get(&agent).is_some_and(|(_, turn)| *turn == state.at.turn) {
            return Ok(());
        }
        let looked = self.look(&state.cwd, ctx).await;
        self.writing.borrow_mut().insert(agent.clone(), (state.cwd, state.at.turn));
        match looked {
            Ok(()) => Ok(()),
            Err(error) => {
                ctx.log(&agent)
                    .append(&Notice {
                        text: format!("this turn's files cannot be undone: {error}"),
                    })
                    .await
            }
        }
    }

    async fn end(&self, agent: &str, ctx: &Context) -> Result<()> {
        let _ending = self.ending.lock().await;
        let Some(turn) = self.writing.borrow().get(agent).cloned() else { return Ok(()) };
        // A failure was reported when the turn began.
        let _ = self.look(&turn.0, ctx).await;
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
