//! One change of the running rows: stage, hand over, commit, retire. Until the commit, the running
//! rows are not touched.

use super::order::Order;
use super::start::StartOptions;
use super::target::Target;
use super::{Host, RowState, Slot};
use crate::kernel::Id;
use dsh_abi::host::Launch;
use dsh_abi::{Error, Result};
use futures_util::StreamExt;
use rustc_hash::{FxHashMap, FxHashSet};

/// How many rows start at once, each of which may be a process.
const STAGED_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Terms {
    /// Replace this instance even though its row is unchanged.
    pub restart: Option<Id>,
    /// This instance has unloaded itself.
    pub unload: Option<Id>,
    /// A service has gone by itself, so a row that needs it must wait: there is nothing to refuse.
    pub lenient: bool,
    /// Try failed and unloaded rows again.
    pub retry: bool,
    /// Only find out whether it would work.
    pub dry: bool,
}

#[derive(Default)]
pub struct Summary {
    pub changes: Vec<String>,
    /// Optional rows that did not start.
    pub troubles: Vec<String>,
}

struct Transaction<'a> {
    host: &'a Host,
    terms: Terms,
    old: FxHashMap<String, Slot>,
    new: Vec<Slot>,
    /// Instances that this transaction started.
    staged: FxHashSet<Id>,
    troubles: Vec<String>,
}

#[derive(Clone, Copy)]
struct Succession {
    old: Id,
    new: Option<Id>,
    /// The same as `new`, if that takes the state.
    heir: Option<Id>,
}

impl Host {
    pub(super) async fn transact(&self, targets: Vec<Target>, terms: Terms) -> Result<Summary> {
        let old = self.rows.borrow().iter().map(|slot| (slot.id().into(), slot.clone())).collect();
        let mut transaction = Transaction {
            host: self,
            terms,
            old,
            new: Vec::new(),
            staged: FxHashSet::default(),
            troubles: Vec::new(),
        };
        let prepared = transaction.prepare(targets).await;
        if prepared.is_err() || transaction.terms.dry {
            transaction.roll_back().await;
            return prepared.map(|_| Summary::default());
        }
        Ok(transaction.commit(prepared?).await)
    }
}

impl Transaction<'_> {
    async fn prepare(&mut self, targets: Vec<Target>) -> Result<(Vec<Id>, Vec<Succession>)> {
        let mut to_start = Vec::new();
        for target in targets {
            let (slot, must_start) = self.slot_for(target);
            if must_start {
                to_start.push(self.new.len());
            }
            self.new.push(slot);
        }
        loop {
            self.stage(&to_start).await?;
            self.check_conflicts()?;
            to_start = self.holders();
            if to_start.is_empty() {
                break;
            }
        }
        let order = self.check_needs()?;
        let successions = self.successions();
        self.hand_over(&successions).await?;
        for &instance in order.iter().filter(|id| self.staged.contains(id)) {
            let running = self.host.kernel.state().check_running(instance);
            running.map_err(|error| self.blame(instance, error))?;
        }
        Ok((order, successions))
    }

    fn slot_for(&self, target: Target) -> (Slot, bool) {
        let enabled = target.plan.is_some();
        let Some(old) = self.old.get(&target.row.id.value) else {
            let slot = Slot {
                target,
                state: RowState::Disabled,
                previous: None,
                place: Default::default(),
                crashes: Default::default(),
            };
            return (slot, enabled);
        };
        if !target.runs_like(&old.target) {
            let previous = old.instance().map(|_| old.target.clone()).or(old.previous.clone());
            return (Slot { target, state: RowState::Disabled, previous, ..old.clone() }, enabled);
        }
        let (state, must_start) = match &old.state {
            RowState::Live(id) if self.terms.unload == Some(*id) => (RowState::Unloaded, false),
            RowState::Live(id) if self.terms.restart != Some(*id) => (RowState::Live(*id), false),
            RowState::Live(_) | RowState::Waiting(_) => (RowState::Disabled, true),
            RowState::Failed(_) if !target.row.optional => (RowState::Disabled, true),
            idle => (idle.clone(), enabled && self.terms.retry),
        };
        (Slot { target, state, ..old.clone() }, must_start)
    }

    async fn stage(&mut self, rows: &[usize]) -> Result<()> {
        let host = self.host;
        let start = async |Slot { target, place, .. }: &Slot| {
            let plan = target.plan.clone().expect("a disabled row is not started")?;
            let options = StartOptions::top_level(
                &target.row.id.value,
                &plan.library,
                &plan.config,
                place.clone(),
            );
            let options =
                StartOptions { launch: target.row.isolate.then(Launch::default), ..options };
            host.stage(&options).await.map_err(|error| target.blame(error))
        };
        let starts = futures_util::stream::iter(rows).map(|&at| start(&self.new[at]));
        let results: Vec<_> = starts.buffered(STAGED_AT_ONCE).collect().await;
        self.staged.extend(results.iter().flatten());
        for (&at, result) in rows.iter().zip(results) {
            match result {
                Ok(instance) => self.new[at].state = RowState::Live(instance),
                Err(error) => self.give_up(at, error)?,
            }
        }
        Ok(())
    }

    /// Only an optional row may fail, and never at the cost of a version that works.
    fn give_up(&mut self, at: usize, error: Error) -> Result<()> {
        let slot = &mut self.new[at];
        if !slot.target.row.optional || self.old.get(slot.id()).and_then(Slot::instance).is_some() {
            return Err(error);
        }
        self.troubles.push(format!("{error} (the row is optional, so the rest goes on)"));
        slot.state = RowState::Failed(error.message);
        Ok(())
    }

    fn planned(&self) -> Vec<Id> {
        self.new.iter().filter_map(Slot::instance).collect()
    }

    fn outgoing(&self) -> Vec<Id> {
        let planned: FxHashSet<_> = self.planned().into_iter().collect();
        let running = self.host.start_order.borrow();
        running.iter().rev().copied().filter(|id| !planned.contains(id)).collect()
    }

    fn check_conflicts(&mut self) -> Result<()> {
        let outgoing = self.outgoing();
        let mut accepted = FxHashSet::default();
        // Required rows first, so that an optional one is the one to give way.
        let mut rows: Vec<_> = (0..self.new.len()).collect();
        rows.sort_by_key(|&at| self.new[at].target.row.optional);
        for at in rows {
            let Some(id) = self.new[at].instance().filter(|id| self.staged.contains(id)) else {
                continue;
            };
            let rival = |other, live: bool| {
                accepted.contains(&other) || (live && !outgoing.contains(&other))
            };
            let checked = self.host.kernel.state().check_conflicts(id, rival);
            match checked {
                Ok(()) => _ = accepted.insert(id),
                Err(error) => self.give_up(at, self.new[at].target.blame(error))?,
            }
        }
        Ok(())
    }

    /// The rows that would run on, but hold on to a provider that is being replaced.
    fn holders(&self) -> Vec<usize> {
        let kernel = self.host.kernel.state();
        let replaced: FxHashSet<_> =
            self.outgoing().into_iter().flat_map(|id| kernel.services_of(id)).collect();
        let must_restart = |id: Id| {
            let mut needs = kernel.needs_of(id).iter();
            !self.staged.contains(&id)
                && needs.any(|need| need.holds && replaced.contains(&need.service))
        };
        (0..self.new.len())
            .filter(|&at| self.new[at].instance().is_some_and(must_restart))
            .collect()
    }

    fn check_needs(&mut self) -> Result<Vec<Id>> {
        let kernel = self.host.kernel.state();
        let order = Order::of(&kernel, &self.planned());
        for (instance, lacking) in &order.stuck {
            let Some(slot) = self.new.iter_mut().find(|slot| slot.instance() == Some(*instance))
            else {
                continue;
            };
            let error = slot.target.blame(Error::msg(order.explain(&kernel, *instance)));
            let same = self.old.get(slot.id()).filter(|old| old.target.runs_like(&slot.target));
            let was_waiting = same.is_some_and(|old| {
                matches!(old.state, RowState::Waiting(_))
                    && old.target.row.optional == slot.target.row.optional
            });
            let breaks_itself =
                same.is_none() && self.old.get(slot.id()).and_then(Slot::instance).is_some();
            if !was_waiting {
                if breaks_itself || !(slot.target.row.optional || self.terms.lenient) {
                    return Err(error);
                }
                self.troubles.push(format!("{error} (the row waits, and the rest goes on)"));
            }
            slot.state =
                RowState::Waiting(lacking.iter().map(|service| service.text().into()).collect());
        }
        Ok(order.ready)
    }

    /// Pairs each outgoing instance with what takes its place: the row of the same id, or else a new
    /// row of the same plugin, since that is how a row is renamed.
    fn successions(&self) -> Vec<Succession> {
        let kernel = self.host.kernel.state();
        let plugin = |id| kernel.link_of(id).map(|link| &link.manifest().name);
        let is_new = |slot: &&Slot| self.old.get(slot.id()).and_then(Slot::instance).is_none();
        let mut unclaimed: Vec<_> =
            self.new.iter().filter(is_new).filter_map(Slot::instance).collect();
        let pair = |old| {
            let row = kernel.row_of(old);
            let same_id = self.new.iter().find(|slot| *slot.id() == *row).and_then(Slot::instance);
            let new = same_id
                .or_else(|| unclaimed.extract_if(.., |new| plugin(*new) == plugin(old)).next());
            let heir = new.filter(|&new| {
                kernel.has_state(old) && kernel.has_state(new) && plugin(new) == plugin(old)
            });
            Succession { old, new, heir }
        };
        self.outgoing().into_iter().map(pair).collect()
    }

    fn blame(&self, instance: Id, error: Error) -> Error {
        match self.new.iter().find(|slot| slot.instance() == Some(instance)) {
            Some(slot) => slot.target.blame(error),
            None => error,
        }
    }

    /// Each row saves while the rows that it needs still answer.
    async fn hand_over(&self, successions: &[Succession]) -> Result<()> {
        let kernel = &self.host.kernel;
        for &Succession { old, new, heir } in successions {
            if !kernel.state().has_state(old) {
                continue;
            }
            // A row that cannot save can still be removed.
            if let (Err(error), Some(new)) = (kernel.hand_over(old, heir).await, new) {
                return Err(self.blame(new, error));
            }
        }
        Ok(())
    }

    async fn roll_back(&mut self) {
        for old in self.outgoing() {
            self.host.kernel.state().resume(old);
        }
        self.host.kernel.state().deliver_queued();
        for instance in self.staged.drain() {
            self.host.kernel.unload(instance, false).await;
        }
    }

    async fn commit(mut self, (order, successions): (Vec<Id>, Vec<Succession>)) -> Summary {
        let host = self.host;
        let outgoing = self.outgoing();
        let incoming: Vec<_> = order.iter().copied().filter(|id| self.staged.remove(id)).collect();
        let changes = self.describe_changes();
        {
            let mut kernel = host.kernel.state();
            for &Succession { old, new, heir } in &successions {
                kernel.succeed(old, new);
                match heir {
                    Some(heir) => kernel.complete_hand_over(old, heir),
                    None => kernel.resume(old),
                }
            }
            self.new.iter().enumerate().for_each(|(at, slot)| slot.place.set(at));
            kernel.commit(&outgoing, &incoming);
        }
        host.rows.replace(self.new);
        host.start_order.replace(order);
        let (replaced, removed): (Vec<_>, Vec<_>) =
            successions.into_iter().partition(|it| it.new.is_some());
        // Removed rows go one by one, each before those that it needs.
        for group in replaced.into_iter().map(|one| vec![one]).chain([removed]) {
            let kernel = host.kernel.clone();
            tokio::task::spawn_local(async move {
                for Succession { old, new, .. } in group {
                    kernel.unload(old, new.is_some()).await;
                }
            });
        }
        for unused in self.staged {
            host.kernel.unload(unused, false).await;
        }
        Summary { changes, troubles: self.troubles }
    }

    fn describe_changes(&self) -> Vec<String> {
        let running =
            |slot: &Slot| slot.instance().map(|id| (id, slot.target.row.name.value.clone()));
        let mut changes = Vec::new();
        for slot in &self.new {
            let id = slot.id();
            changes.push(match (self.old.get(id).and_then(running), running(slot)) {
                (Some((_, old)), Some((_, new))) if old != new => {
                    format!("row `{id}`: {old} -> {new}")
                }
                (Some((old, _)), Some((new, name))) if old != new => {
                    format!("row `{id}`: {name} replaced")
                }
                (None, Some((_, name))) => format!("row `{id}`: {name} started"),
                (Some((_, name)), None) => format!("row `{id}`: {name} stopped"),
                _ => continue,
            });
        }
        let kept: FxHashSet<_> = self.new.iter().map(Slot::id).collect();
        let rows = self.host.rows.borrow();
        let removed =
            rows.iter().filter(|old| old.instance().is_some() && !kept.contains(old.id()));
        changes.extend(removed.map(|old| format!("row `{}`: removed", old.id())));
        if changes.is_empty() && !rows.iter().filter_map(Slot::instance).eq(self.planned()) {
            changes.push("rows reordered".into());
        }
        changes
    }
}
