//! `/undo`, `/rewind` and `/redo`. The workspace is looked at before and after each call that could
//! write. What differs between the two is the turn's, and everything else is the person's.

mod commands;
mod forks;
mod keep;
mod ledger;
mod listing;
mod plan;
mod request;
mod restore;
mod scan;
mod vault;
mod watch;
mod window;
mod workspace;

use dsh_abi::agents::Opened;
use dsh_abi::host::Stopping;
use dsh_abi::world::{Confinement, SandboxMode};
use dsh_abi::{Context, Handover, Result, bail};
use futures_util::lock::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use workspace::Workspace;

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

struct Undo {
    max_bytes: u64,
    workspaces: RefCell<BTreeMap<PathBuf, Rc<Mutex<Option<Workspace>>>>>,
    /// The windows that this host has open.
    open: RefCell<Vec<watch::Open>>,
    /// Whether a task renews the open windows.
    renewing: Cell<bool>,
    /// By session: what it was last told that undo cannot do.
    told: RefCell<BTreeMap<String, String>>,
    /// By session: its latest preview.
    shown: RefCell<BTreeMap<String, commands::Shown>>,
    /// Ends a look that no turn is waiting for.
    leaving: Arc<AtomicBool>,
}

async fn apply(ctx: Context, Config { max_bytes }: Config) -> Result<()> {
    let undo = ctx.stateful(Undo {
        max_bytes,
        workspaces: RefCell::default(),
        open: RefCell::default(),
        renewing: Cell::default(),
        told: RefCell::default(),
        shown: RefCell::default(),
        leaving: Arc::default(),
    });
    watch::register(&undo, &ctx);
    undo.provide(commands::perform);
    undo.listen(forks::offer);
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

dsh_abi::plugin!(apply, shared);

impl Undo {
    /// Runs `work` on a thread, once all earlier work on that workspace is done.
    async fn work<T: Send + 'static>(
        &self,
        cwd: &Path,
        ctx: &Context,
        work: impl FnOnce(&mut Workspace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.workspaces.borrow_mut().entry(cwd.into()).or_default().clone();
        let mut slot = slot.lock().await;
        let ctx = ctx.root();
        if ctx.members::<Confinement>().await?.is_empty() {
            bail!("the workspace is on another machine");
        }
        let known = slot.take();
        let cwd = cwd.to_owned();
        let home = ctx.home().to_owned();
        let max_bytes = self.max_bytes;
        let on_thread = move || {
            let mut workspace = Workspace::at(&cwd, known, &home, max_bytes)?;
            let result = work(&mut workspace);
            Ok((workspace, result))
        };
        let (workspace, result) = ctx.blocking(on_thread).await?;
        *slot = Some(workspace);
        result
    }
}

impl Handover for Undo {
    const VERSION: u32 = 2;
    type Saved = Vec<watch::Open>;

    /// Two copies of SQLite in one process would drop each other's locks, so ours are closed first.
    async fn save(&self, _: &Context) -> Result<Self::Saved> {
        self.leaving.store(true, Relaxed);
        for workspace in self.workspaces.take().into_values() {
            workspace.lock().await.take();
        }
        self.leaving.store(false, Relaxed);
        Ok(self.open.borrow().clone())
    }

    fn restore(&self, saved: Self::Saved) -> Result<()> {
        self.open.replace(saved);
        Ok(())
    }
}
