//! Keeps the running rows equal to the last good configuration.

mod children;
mod order;
mod reload;
mod services;
mod start;
pub mod status;
mod target;
mod transaction;
mod watcher;

pub use reload::Change;
pub use watcher::watch;

use crate::bundle::Bundle;
use crate::files::Files;
use crate::home::RunFolder;
use crate::kernel::{Id, Kernel, ROOT};
use crate::layers::Sources;
use crate::link::DEADLINE;
use crate::loader::Libraries;
use crate::os;
use dsh_abi::host::{Main, Reloaded, Stopping};
use dsh_abi::{Result, Service};
use reload::Overrides;
use rustc_hash::FxHashSet;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::Instant;
use target::Target;
use tokio::sync::{Mutex, Notify};
use transaction::Terms;

pub struct Host {
    this: Weak<Self>,
    pub kernel: Kernel,
    pub run_folder: RunFolder,
    pub sources: RefCell<Sources>,
    pub libraries: Libraries,
    pub files: RefCell<Files>,
    pub rows: RefCell<Vec<Slot>>,
    /// The latest reloads, oldest first.
    pub history: RefCell<VecDeque<Reloaded>>,
    /// Woken after each attempt to change the rows.
    pub reloaded: Notify,
    /// Whether a person watches this host, which is not so for the trial of a plugin.
    pub is_attended: Cell<bool>,
    bundle: &'static Bundle,
    home: PathBuf,
    overrides: RefCell<Overrides>,
    /// The live instances, each after those that it needs.
    start_order: RefCell<Vec<Id>>,
    /// The plugins that have started in a child once, by library hash and name.
    rehearsed: RefCell<FxHashSet<(Rc<str>, Option<String>)>>,
    /// Changes take turns, in the order in which they arrive.
    turn: Mutex<()>,
}

/// A configured row, and what has become of it.
#[derive(Clone)]
pub struct Slot {
    pub target: Target,
    pub state: RowState,
    /// What it ran before its last change.
    previous: Option<Target>,
    place: Rc<Cell<usize>>,
    /// How often in a row its process has died young, and when it last did.
    crashes: Rc<Cell<Option<(u32, Instant)>>>,
}

#[derive(Clone)]
pub enum RowState {
    Live(Id),
    /// For these services.
    Waiting(Vec<String>),
    /// It is optional, and could not start.
    Failed(String),
    Disabled,
    /// It has unloaded itself.
    Unloaded,
}

impl Slot {
    pub fn id(&self) -> &str {
        &self.target.row.id.value
    }

    pub fn instance(&self) -> Option<Id> {
        match self.state {
            RowState::Live(instance) => Some(instance),
            _ => None,
        }
    }
}

impl Host {
    pub fn new(
        sources: Sources,
        bundle: &'static Bundle,
        home: PathBuf,
    ) -> anyhow::Result<Rc<Self>> {
        let run_folder = RunFolder::create(&home)?;
        Ok(Rc::new_cyclic(|this: &Weak<Self>| Self {
            this: this.clone(),
            kernel: Kernel::start(this.clone()),
            files: RefCell::new(Files::new(&home, &run_folder)),
            run_folder,
            sources: RefCell::new(sources),
            libraries: Libraries::default(),
            rows: RefCell::default(),
            history: RefCell::default(),
            reloaded: Notify::new(),
            is_attended: Cell::new(false),
            bundle,
            home,
            overrides: RefCell::default(),
            start_order: RefCell::default(),
            rehearsed: RefCell::default(),
            turn: Mutex::new(()),
        }))
    }

    pub async fn boot(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        let targets = self.read_targets()?;
        if let Some(held) = self.files.borrow_mut().newly_held() {
            tracing::warn!("{held}; until then its last accepted version is used");
        }
        let summary = self.transact(targets, Terms::default()).await?;
        summary.troubles.iter().for_each(|trouble| tracing::warn!("{trouble}"));
        Ok(())
    }

    /// Stages every row, and unloads them again. Those of `plugins` may not be optional.
    pub async fn rehearse(&self, plugins: &[String]) -> Result<()> {
        let mut targets = self.read_targets()?;
        for target in &mut targets {
            target.row.optional &= !plugins.contains(&target.row.name.value);
        }
        self.transact(targets, Terms { dry: true, ..Terms::default() }).await.map(drop)
    }

    pub fn has_main(&self) -> bool {
        self.kernel.state().provider(ROOT, Main::NAME.as_bytes()).is_some()
    }

    /// Unloads every row, each before those that it needs.
    pub async fn shut_down(&self) {
        os::begin_exit();
        let _turn = self.turn.lock().await;
        let _ = tokio::time::timeout(DEADLINE, self.kernel.announce(&Stopping {})).await;
        self.kernel.finish_retiring().await;
        for instance in self.start_order.take().into_iter().rev() {
            self.kernel.unload(instance, false).await;
        }
        let _ = std::fs::remove_dir_all(&self.run_folder.path);
    }

    fn shared(&self) -> Rc<Self> {
        self.this.upgrade().expect("the host is only reached through its `Rc`")
    }
}
