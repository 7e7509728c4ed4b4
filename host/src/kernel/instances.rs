//! The life of one started plugin: staged, live, retiring, unwinding, gone.

use super::calls::Caller;
use super::registry::{Owner, Scope, Stop};
use super::{Id, Kernel, State};
use crate::link::{DEADLINE, Link};
use crate::loader::Library;
use dsh_abi::wire::raw::*;
use dsh_abi::wire::{Bytes, Frame, Message, Start};
use dsh_abi::{Error, Result, bail, code};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::timeout;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Staged,
    Live,
    /// Hidden from new calls, and finishing those that it has.
    Retiring,
    Unwinding,
}

#[derive(Clone)]
pub struct Need {
    pub service: Bytes,
    pub holds: bool,
}

pub struct Instance {
    pub owner: Rc<Owner>,
    pub phase: Phase,
    pub scope: Rc<Scope>,
    pub link: Option<Box<dyn Link>>,
    library: Library,
    pub confine: Option<Vec<String>>,
    /// Added to the grant of each of its calls.
    pub restriction: Bytes,
    pub needs: Vec<Need>,
    /// Why its start fails, or why its process is gone.
    pub fault: Option<Error>,
    pub stack: BTreeSet<Id>,
    pub handles: FxHashMap<u64, Id>,
    pub outgoing: FxHashMap<u64, Id>,
    pub pins: FxHashMap<u64, Vec<(Vec<Stop>, String)>>,
    pub stateful: bool,
    pub frozen: bool,
    pub handed_over: bool,
    /// Cloned by each running call that uses its state.
    pub state_lease: Rc<()>,
    unloading: bool,
    /// Its row has been removed, so its calls have a deadline.
    removed: bool,
}

/// What the kernel needs to know of a new instance.
pub struct NewInstance {
    pub id: Id,
    pub link: Box<dyn Link>,
    pub library: Library,
    pub scope: Id,
    pub order: (Rc<Cell<usize>>, Id),
    pub confine: Option<Vec<String>>,
    pub restriction: Bytes,
    pub start: Start,
}

impl Instance {
    pub fn may_use(&self, name: &[u8]) -> Result<()> {
        let matches = |pattern: &String| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == pattern.as_bytes(),
        };
        if self.confine.as_ref().is_some_and(|allowed| !allowed.iter().any(matches)) {
            let row = &self.owner.row;
            let name = String::from_utf8_lossy(name);
            bail!(code::REFUSED => "row `{row}` is confined, and may not use `{name}`");
        }
        Ok(())
    }
}

impl Kernel {
    /// Starts an instance whose registrations nobody sees yet. If that fails, nothing is left.
    pub async fn stage(&self, new: NewInstance) -> Result<()> {
        let id = new.id;
        let message = Message::encode(&new.start)?;
        self.state().admit_instance(new)?;
        let start = self.request(id, Frame { message, ..Frame::new(DSH_START, 0) });
        let call = start.id;
        let started = timeout(DEADLINE, start.result()).await.unwrap_or_else(|_| {
            let mut state = self.state();
            state.abandon(call);
            state.kill(id);
            bail!("its start took over {DEADLINE:?}; a start only registers, and tasks do the rest")
        });
        let fault = self.state().instances.get(&id).and_then(|it| it.fault.clone());
        let started = started.and(fault.map_or(Ok(()), Err));
        if started.is_err() {
            self.unload(id, false).await;
        }
        started
    }

    /// Hides an instance, lets its calls end, undoes its effects and frees it. If `patient`, the
    /// calls get a deadline only once the host is stopping.
    pub async fn unload(&self, id: Id, patient: bool) {
        if !self.state().begin_unloading(id) {
            return self.until(|state| !state.instances.contains_key(&id)).await;
        }
        let quiet = |state: &State| Rc::strong_count(&state.instances[&id].owner.lease) == 1;
        if patient {
            self.until(|state| state.stopping || state.instances[&id].removed || quiet(state))
                .await;
        }
        if timeout(DEADLINE, self.until(quiet)).await.is_err() {
            let row = self.state().row_of(id);
            tracing::warn!(
                "row `{row}` is unloading: cancelling calls that took over {DEADLINE:?}"
            );
            let error = Error::new(code::ABORTED, format_args!("row `{row}` was unloaded"));
            let mut state = self.state();
            for call in state.select(|call| call.is_served_by(id)) {
                state.cancel(call, error.clone());
            }
        }
        while let Some(effect) = self.newest_effect(id) {
            self.undo(effect).await;
        }
        let link = self.state().remove_instance(id);
        if let Some(link) = link {
            link.close().await;
        }
        let mut state = self.state();
        state.instances.remove(&id);
        state.notify();
    }

    fn newest_effect(&self, id: Id) -> Option<Id> {
        let mut state = self.state();
        let instance = state.instances.get_mut(&id)?;
        // One that never went live still may not call anybody.
        if instance.phase != Phase::Staged {
            instance.phase = Phase::Unwinding;
        }
        instance.stack.last().copied()
    }

    /// Puts a deadline on the rows that are retiring, and waits until they have gone.
    pub async fn finish_retiring(&self) {
        self.state().stopping = true;
        self.state().notify();
        self.until(|state| state.retiring().is_empty()).await;
    }
}

impl State {
    pub(super) fn admit_instance(&mut self, new: NewInstance) -> Result<()> {
        let NewInstance { id, link, library, scope, order, confine, restriction, start } = new;
        let instance = Instance {
            owner: Rc::new(Owner {
                id,
                row: start.row.into(),
                live: Cell::new(false),
                order,
                lease: Rc::new(()),
                calls: Cell::new(0),
                time: Cell::default(),
                successor: Default::default(),
            }),
            phase: Phase::Staged,
            scope: self.open_scope(scope)?,
            link: Some(link),
            library,
            confine,
            restriction,
            needs: Vec::new(),
            fault: None,
            stack: BTreeSet::new(),
            handles: FxHashMap::default(),
            outgoing: FxHashMap::default(),
            pins: FxHashMap::default(),
            stateful: false,
            frozen: false,
            handed_over: false,
            state_lease: Rc::new(()),
            unloading: false,
            removed: false,
        };
        self.instances.insert(id, instance);
        Ok(())
    }

    pub(super) fn declare(&mut self, from: Id, frame: &Frame) {
        let Some(instance) = self.instances.get_mut(&from) else { return };
        match frame.kind {
            _ if instance.phase != Phase::Staged => {
                tracing::warn!(
                    "row `{}`: needs and state are declared while starting",
                    instance.owner.row
                );
            }
            DSH_STATEFUL => instance.stateful = true,
            _ => {
                let holds = frame.flags & DSH_FLAG_HOLD != 0;
                instance.needs.push(Need { service: frame.name.clone(), holds });
            }
        }
    }

    /// Notes which instance takes the place of `old`. If none does, the earlier versions of its row
    /// that are still finishing their calls get a deadline too.
    pub fn succeed(&mut self, old: Id, successor: Option<Id>) {
        match successor.and_then(|id| self.instances.get(&id)).zip(self.instances.get(&old)) {
            Some((new, old)) => _ = old.owner.successor.set(new.owner.clone()),
            None => {
                let row = self.row_of(old);
                self.instances
                    .values_mut()
                    .filter(|it| it.unloading && it.owner.row == row)
                    .for_each(|it| it.removed = true);
                self.notify();
            }
        }
    }

    /// Swaps instances in one step: no call sees a part of it.
    pub fn commit(&mut self, outgoing: &[Id], incoming: &[Id]) {
        for (ids, phase) in [(outgoing, Phase::Retiring), (incoming, Phase::Live)] {
            for instance in ids.iter().filter_map(|id| self.instances.get(id)) {
                instance.owner.live.set(phase == Phase::Live);
            }
            for id in ids {
                self.instances.entry(*id).and_modify(|instance| instance.phase = phase);
            }
        }
        for &id in incoming {
            self.send(id, Frame::new(DSH_ACTIVATE, 0));
        }
        for &id in outgoing {
            self.reattach_calls(id);
        }
        self.deliver_queued();
    }

    fn begin_unloading(&mut self, id: Id) -> bool {
        let Some(instance) = self.instances.get_mut(&id).filter(|it| !it.unloading) else {
            return false;
        };
        instance.unloading = true;
        if instance.phase == Phase::Live {
            instance.phase = Phase::Retiring;
            instance.owner.live.set(false);
            self.reattach_calls(id);
        }
        true
    }

    /// Ends every call to and from an instance that will say no more.
    fn disconnect(&mut self, id: Id, error: &Error) {
        for call in self.select(|call| call.is_served_by(id)) {
            self.fail(call, error.clone());
        }
        for call in self.select(|call| matches!(call.caller, Caller::Row(row, _) if row == id)) {
            self.abandon(call);
        }
        self.instances.entry(id).and_modify(|instance| instance.pins.clear());
    }

    fn remove_instance(&mut self, id: Id) -> Option<Box<dyn Link>> {
        let instance = self.instances.get_mut(&id)?;
        // Freeing these names runs the library's code, which must come before its pages go.
        instance.needs.clear();
        let link = instance.link.take();
        let message = format!("row `{}` was unloaded", self.row_of(id));
        self.disconnect(id, &Error::new(code::ABORTED, message));
        link
    }

    /// Its registrations stay until it is replaced, so that a dead guard still stops calls.
    pub(super) fn lose(&mut self, id: Id, cause: &str) {
        let Some(instance) = self.instances.get_mut(&id) else { return };
        let mut error = match instance.phase {
            Phase::Staged => Error::new(code::CRASHED, format_args!("its process {cause}")),
            _ => Error::new(
                code::CRASHED,
                format_args!("the process of row `{}` {cause}", instance.owner.row),
            ),
        };
        error.row = Some(instance.owner.row.to_string());
        instance.fault = Some(error.clone());
        let was_live = instance.phase == Phase::Live;
        self.disconnect(id, &error);
        if let Some(supervision) = self.supervision.upgrade().filter(|_| was_live) {
            supervision.crashed(id, &error);
        }
    }

    /// Ends an instance that no longer answers, where that is possible.
    pub(super) fn kill(&self, id: Id) {
        if let Some(process) = self.link_of(id).and_then(Link::process) {
            process.kill();
        }
    }

    pub fn check_running(&self, id: Id) -> Result<()> {
        match self.instances.get(&id).filter(|instance| instance.link.is_some()) {
            Some(Instance { fault: Some(error), .. }) if error.is(code::CRASHED) => {
                Err(error.clone().with("delivered", false))
            }
            Some(_) => Ok(()),
            None => bail!(code::NO_SERVICE => "the row that had the service was unloaded"),
        }
    }

    pub fn row_of(&self, id: Id) -> Rc<str> {
        self.instances.get(&id).map(|it| it.owner.row.clone()).unwrap_or_default()
    }

    pub fn order_of(&self, id: Id) -> Rc<Cell<usize>> {
        self.instances.get(&id).map(|it| it.owner.order.0.clone()).unwrap_or_default()
    }

    pub fn library_of(&self, id: Id) -> Option<Library> {
        self.instances.get(&id).map(|instance| instance.library.clone())
    }

    pub fn calls_of(&self, id: Id) -> u64 {
        self.instances.get(&id).map_or(0, |instance| instance.owner.calls.get())
    }

    pub fn time_of(&self, id: Id) -> Duration {
        self.instances.get(&id).map_or(Duration::ZERO, |instance| instance.owner.time.get())
    }

    pub fn needs_of(&self, id: Id) -> &[Need] {
        self.instances.get(&id).map_or(&[], |instance| &instance.needs)
    }

    pub fn link_of(&self, id: Id) -> Option<&dyn Link> {
        self.instances.get(&id)?.link.as_deref()
    }

    /// The labels of an instance's effects, oldest first.
    pub fn stack_of(&self, id: Id) -> Vec<String> {
        let stack = self.instances.get(&id).into_iter().flat_map(|instance| &instance.stack);
        stack.map(|effect| self.effects[effect].label.text().into_owned()).collect()
    }

    /// The rows of instances that are on their way out.
    pub fn retiring(&self) -> Vec<Rc<str>> {
        let leaving =
            self.instances.values().filter(|it| it.unloading || it.phase >= Phase::Retiring);
        leaving.map(|instance| instance.owner.row.clone()).collect()
    }

    /// The restrictions that a call carries, in the form that a row's calls inherit.
    pub fn restrictions_of(&self, call: Id) -> Bytes {
        let grant =
            self.calls.get(&call).map(|call| &call.request.grant).filter(|grant| grant.len() > 2);
        grant.map(|grant| grant.slice(1..grant.len() - 1)).unwrap_or_default()
    }
}
