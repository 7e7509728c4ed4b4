//! The reasons to change the running rows, and the report of each change.

use super::target::{Plan, Target};
use super::transaction::{Summary, Terms};
use super::{Host, RowState};
use crate::files::Snapshot;
use crate::kernel::Id;
use crate::layers::{Origin, Sourced};
use crate::link::{Child, DEADLINE};
use crate::loader::Library;
use crate::{os, output, suggest};
use dsh_abi::host::{ReloadResult, Reloaded};
use dsh_abi::{Error, Result, bail};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const HISTORY: usize = 20;
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

pub enum Change {
    /// The watcher has seen a file change.
    Files,
    /// A person asks for the files as they are, held ones included.
    Accept,
    Set {
        row: String,
        name: String,
        cwd: PathBuf,
    },
    Rollback {
        row: String,
        twice: bool,
    },
    /// `plugin dev` has a new build, for every row that runs that plugin.
    Swap(PathBuf),
    AddLayer(PathBuf),
    Restart(Id),
    Unload(Id),
    /// A service has come or gone by itself.
    Needs,
}

/// What `ctl` has put in the place of rows. Each lasts until the files change that row.
pub type Overrides = BTreeMap<String, Override>;

#[derive(Clone)]
pub struct Override {
    /// What the files gave at the time.
    base: Target,
    instead: Target,
    /// It keeps to one content, where a `set` follows its file.
    pinned: bool,
    /// It came from a rollback.
    restored: bool,
}

impl Host {
    /// Makes a change in its turn. It runs to its end even if nobody waits for it.
    pub fn change(&self, change: Change) -> impl Future<Output = Result<String>> + use<> {
        let host = self.shared();
        let task = tokio::task::spawn_local(async move {
            let turn = host.turn.lock().await;
            if os::exiting() {
                bail!("the host is stopping");
            }
            let started = Instant::now();
            let result = host.attempt(change).await;
            let held = host.files.borrow_mut().newly_held();
            drop(turn);
            host.reloaded.notify_waiters();
            if let Some(detail) = held {
                host.report(ReloadResult::Held, detail, started).await;
            }
            match result.map(|summary| [summary.changes, summary.troubles].concat().join("; ")) {
                Ok(detail) if detail.is_empty() => Ok("no row has changed".into()),
                Ok(detail) => Ok(host.report(ReloadResult::Applied, detail, started).await),
                Err(error) => Err(Error::msg(
                    host.report(ReloadResult::RolledBack, error.message, started).await,
                )),
            }
        });
        async { task.await? }
    }

    async fn attempt(&self, change: Change) -> Result<Summary> {
        let running = || self.rows.borrow().iter().map(|slot| slot.target.clone()).collect();
        let terms = match change {
            Change::Restart(instance) => Terms { restart: Some(instance), ..Terms::default() },
            Change::Unload(instance) => {
                Terms { unload: Some(instance), lenient: true, ..Terms::default() }
            }
            Change::Needs => Terms { lenient: true, ..Terms::default() },
            Change::Rollback { row, twice } => return self.roll_back(running(), row, twice).await,
            Change::Swap(path) => return self.swap(running(), &path).await,
            Change::AddLayer(path) if self.sources.borrow().added.contains(&path) => {
                return self.apply_files(None, false).await;
            }
            Change::AddLayer(path) => {
                self.sources.borrow_mut().added.push(path);
                let result = self.apply_files(None, false).await;
                self.sources.borrow_mut().added.pop_if(|_| result.is_err());
                return result;
            }
            Change::Set { row, name, cwd } => {
                let name =
                    Sourced { value: name.replace('$', "$$"), origin: Origin::command_line(cwd) };
                return self.apply_files(Some((row, name)), false).await;
            }
            Change::Files => return self.apply_files(None, false).await,
            Change::Accept => {
                self.files.borrow_mut().accept()?;
                return self.apply_files(None, true).await;
            }
        };
        self.transact(running(), terms).await
    }

    async fn apply_files(
        &self,
        set: Option<(String, Sourced<String>)>,
        retry: bool,
    ) -> Result<Summary> {
        let mut targets = self.read_targets()?;
        let mut overrides = self.overrides.borrow().clone();
        overrides.retain(|id, over| {
            targets.iter().any(|it| it.row.id.value == *id && it.runs_like(&over.base))
        });
        if let Some((id, name)) = set {
            let base = targets[position(&targets, &id)?].clone();
            let mut row = base.row.clone();
            row.rename(name);
            row.disabled = None;
            overrides.insert(
                id,
                Override {
                    base,
                    instead: Target { row, plan: None },
                    pinned: false,
                    restored: false,
                },
            );
        }
        for target in &mut targets {
            match overrides.get(&target.row.id.value) {
                Some(over) if over.pinned => *target = over.instead.clone(),
                Some(over) => *target = self.target(over.instead.row.clone()),
                None => {}
            }
        }
        let summary = self.transact(targets, Terms { retry, ..Terms::default() }).await?;
        self.overrides.replace(overrides);
        self.files.borrow_mut().forget_unread();
        Ok(summary)
    }

    async fn roll_back(&self, targets: Vec<Target>, id: String, twice: bool) -> Result<Summary> {
        let at = position(&targets, &id)?;
        if !twice && self.overrides.borrow().get(&id).is_some_and(|over| over.restored) {
            return Ok(Summary::default());
        }
        let Some(instead) = self.rows.borrow()[at].previous.clone() else {
            bail!(
                "row `{id}` has not changed since the host started, so there is nothing to bring back"
            );
        };
        self.pin(targets, vec![(at, instead)], true).await
    }

    async fn swap(&self, targets: Vec<Target>, path: &Path) -> Result<Summary> {
        let library =
            Library::copied(Snapshot::of_file(std::fs::File::open(path)?, &self.run_folder.path)?);
        library.check_file()?;
        let mut replacements = Vec::new();
        for library in library.members()? {
            let name = Child::try_loading(&library).await?.name;
            let kernel = self.kernel.state();
            for (at, slot) in self.rows.borrow().iter().enumerate() {
                let link = slot.instance().and_then(|id| kernel.link_of(id));
                if link.is_some_and(|link| link.manifest().name == name)
                    && let Some(old) = slot.target.plan()
                    && old.library.hash != library.hash
                {
                    let plan = Plan { library: library.clone(), ..old.clone() };
                    replacements
                        .push((at, Target { row: slot.target.row.clone(), plan: Some(Ok(plan)) }));
                }
            }
        }
        self.pin(targets, replacements, false).await
    }

    async fn pin(
        &self,
        mut targets: Vec<Target>,
        replacements: Vec<(usize, Target)>,
        restored: bool,
    ) -> Result<Summary> {
        let mut overrides = self.overrides.borrow().clone();
        for (at, instead) in replacements {
            let id = instead.row.id.value.clone();
            let replaced = std::mem::replace(&mut targets[at], instead.clone());
            let base = overrides.remove(&id).map_or(replaced, |over| over.base);
            overrides.insert(id, Override { base, instead, pinned: true, restored });
        }
        let summary = self.transact(targets, Terms::default()).await?;
        self.overrides.replace(overrides);
        Ok(summary)
    }

    async fn report(&self, outcome: ReloadResult, detail: String, started: Instant) -> String {
        let milliseconds = (started.elapsed().as_secs_f64() * 1e5).round() / 1e2;
        let reload = Reloaded { outcome, detail, milliseconds, at: dsh_abi::session::now() };
        let sentence = reload.to_string();
        // An interface shows reloads in its own way.
        if self.has_main() || !self.is_attended.get() {
            tracing::info!("{sentence}")
        } else {
            output::complain(&sentence)
        }
        {
            let mut history = self.history.borrow_mut();
            if history.len() == HISTORY {
                history.pop_front();
            }
            history.push_back(reload.clone());
        }
        if let Ok(Err(error)) = tokio::time::timeout(DEADLINE, self.kernel.announce(&reload)).await
        {
            tracing::warn!("a listener to reloads failed: {error}");
        }
        sentence
    }

    /// Replaces an instance whose process has died, with longer waits while it keeps dying.
    pub(super) async fn restart(&self, instance: Id) {
        loop {
            let slot =
                self.rows.borrow().iter().find(|slot| slot.instance() == Some(instance)).cloned();
            let Some(slot) = slot.filter(|_| !os::exiting()) else { return };
            let recent =
                slot.crashes.get().filter(|(_, last)| last.elapsed() < 2 * LONGEST_BACK_OFF);
            let count = recent.map_or(0, |(count, _)| count + 1);
            slot.crashes.set(Some((count, Instant::now())));
            tokio::time::sleep(LONGEST_BACK_OFF.min(FIRST_BACK_OFF * (1 << count.min(16)))).await;
            let _ = self.change(Change::Restart(instance)).await;
        }
    }

    /// Whether some row needs the service, or waits for it.
    pub(super) fn is_needed(&self, service: &[u8]) -> bool {
        let kernel = self.kernel.state();
        self.rows.borrow().iter().any(|slot| match &slot.state {
            RowState::Live(id) => kernel.needs_of(*id).iter().any(|need| *need.service == *service),
            RowState::Waiting(lacking) => lacking.iter().any(|name| name.as_bytes() == service),
            _ => false,
        })
    }
}

fn position(targets: &[Target], id: &str) -> Result<usize> {
    let ids = || targets.iter().map(|target| &*target.row.id.value);
    ids().position(|other| other == id).ok_or_else(|| {
        Error::msg(format_args!("no row has the id `{id}`; {}", suggest::instead_of(id, ids())))
    })
}
