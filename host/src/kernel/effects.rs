//! The effect stack of each row and scope, and its unwinding.

use super::calls::Caller;
use super::instances::Phase;
use super::registry::{Entry, Scope};
use super::{Id, Kernel, State};
use crate::link::DEADLINE;
use dsh_abi::wire::raw::DSH_UNDO;
use dsh_abi::wire::{Bytes, Frame};
use dsh_abi::{Error, Result, bail, code};
use std::rc::Rc;
use tokio::time::timeout;

pub struct Effect {
    pub owner: Id,
    scope: Rc<Scope>,
    pub label: Bytes,
    /// The owner's own id for it, or 0.
    handle: u64,
    pub kept: bool,
    pub undo: Undo,
}

pub enum Undo {
    Registration(Rc<Entry>),
    /// The plugin does it.
    Own,
    Scope(Rc<Scope>),
    Row(Id),
    /// Dropping the value does it.
    Drop(#[expect(dead_code, reason = "only dropped")] Box<dyn std::any::Any>),
}

impl State {
    pub(super) fn record(
        &mut self,
        id: Id,
        owner: Id,
        scope: &Rc<Scope>,
        label: Bytes,
        undo: Undo,
    ) {
        if let Some(instance) = self.instances.get_mut(&owner) {
            instance.stack.insert(id);
        }
        scope.effects.borrow_mut().insert(id);
        let effect = Effect { owner, scope: scope.clone(), label, handle: 0, kept: false, undo };
        self.effects.insert(id, effect);
    }

    pub(super) fn name_effect(&mut self, owner: Id, handle: u64, id: Id) {
        if let (Some(instance), Some(effect)) =
            (self.instances.get_mut(&owner), self.effects.get_mut(&id))
        {
            instance.handles.insert(handle, id);
            effect.handle = handle;
        }
    }

    pub(super) fn record_own_effect(&mut self, from: Id, frame: &Frame) {
        let id = self.new_id();
        let instance = &self.instances[&from];
        let asked = self.scope_for(instance, frame.scope, None);
        let scope = asked.as_ref().unwrap_or(&instance.scope).clone();
        self.record(id, from, &scope, frame.name.clone(), Undo::Own);
        self.name_effect(from, frame.id, id);
        if asked.is_err() {
            // Its scope has closed meanwhile, which would have undone it.
            let kernel = self.kernel();
            tokio::task::spawn_local(async move { kernel.undo(id).await });
        }
    }

    pub(super) fn release_own_effect(&mut self, from: Id, handle: u64) {
        if let Some(&id) = self.instances[&from].handles.get(&handle)
            && let Some(Effect { undo: Undo::Registration(entry), .. }) = self.take_effect(id)
        {
            self.announce(&entry);
        }
    }

    /// Records something that the host did for the row `owner`.
    pub fn add_effect(
        &mut self,
        owner: Id,
        scope: Id,
        label: String,
        kept: bool,
        undo: Undo,
    ) -> Result<Id> {
        let id = match &undo {
            Undo::Scope(scope) => scope.id,
            _ => self.new_id(),
        };
        if self.instances.get(&owner).is_none_or(|it| it.phase == Phase::Unwinding) {
            bail!(code::REFUSED => "a row that is unloading cannot add an effect");
        }
        let scope = self.open_scope(scope)?;
        self.record(id, owner, &scope, label.into(), undo);
        self.effects.entry(id).and_modify(|effect| effect.kept = kept);
        Ok(id)
    }

    pub fn add_scope(&mut self, owner: Id, parent: Id, label: &str, kept: bool) -> Result<Id> {
        let scope = Scope::new(self.new_id(), Some(self.open_scope(parent)?));
        let id = self.add_effect(
            owner,
            parent,
            format!("scope {label}"),
            kept,
            Undo::Scope(scope.clone()),
        )?;
        self.scopes.insert(id, scope);
        Ok(id)
    }

    pub(super) fn open_scope(&self, id: Id) -> Result<Rc<Scope>> {
        self.scopes
            .get(&id)
            .cloned()
            .ok_or_else(|| Error::new(code::ABORTED, "the scope has closed"))
    }

    pub fn failed_undos(&self) -> usize {
        self.failed_undos
    }

    /// Whether the effect belongs to some version of the row that `instance` runs.
    pub fn may_release(&self, instance: Id, effect: Id) -> bool {
        let row = |id| self.instances.get(&id).map(|it| &it.owner.row);
        self.effects.get(&effect).is_none_or(|effect| row(effect.owner) == row(instance))
    }

    /// Takes an effect off its stacks, so that it is undone once at most.
    fn take_effect(&mut self, id: Id) -> Option<Effect> {
        let effect = self.effects.remove(&id)?;
        effect.scope.effects.borrow_mut().remove(&id);
        if let Some(instance) = self.instances.get_mut(&effect.owner) {
            instance.stack.remove(&id);
            instance.handles.remove(&effect.handle);
        }
        if let Undo::Registration(entry) = &effect.undo {
            effect.scope.remove(entry);
        }
        Some(effect)
    }

    /// Refuses new calls in a scope, and cancels those that entered it from outside. They take
    /// what they caused with them.
    fn close_scope(&mut self, id: Id) {
        self.scopes.remove(&id);
        let entered = self.select(|call| {
            let from_outside = self
                .calls
                .get(&call.request.parent)
                .is_none_or(|up| !up.request.scope.is_within(id));
            call.request.scope.is_within(id)
                && from_outside
                && !matches!(call.caller, Caller::Emitter)
        });
        for call in entered {
            self.abandon(call);
        }
    }
}

impl Kernel {
    pub async fn undo(&self, id: Id) {
        let Some(effect) = self.state().take_effect(id) else { return };
        let row = self.state().row_of(effect.owner);
        let label = effect.label.text();
        tracing::debug!("row `{row}`, instance {}: undo {label}", effect.owner);
        match effect.undo {
            Undo::Registration(_) | Undo::Drop(_) => {}
            Undo::Own => {
                let frame = Frame { target: effect.handle, ..Frame::new(DSH_UNDO, 0) };
                let undone = timeout(DEADLINE, self.request(effect.owner, frame).result()).await;
                let undone = undone.unwrap_or_else(|_| {
                    self.state().kill(effect.owner);
                    bail!("it took over {DEADLINE:?}")
                });
                // Its process had already died, which has been reported.
                if let Some(error) =
                    undone.err().filter(|error| !error.facts.contains_key("delivered"))
                {
                    tracing::error!("row `{row}`: undoing `{label}` failed: {error}");
                    self.state().failed_undos += 1;
                }
            }
            Undo::Scope(scope) => {
                self.state().close_scope(id);
                let newest = || scope.effects.borrow().last().copied();
                while let Some(nested) = newest() {
                    Box::pin(self.undo(nested)).await;
                }
            }
            Undo::Row(child) => Box::pin(self.unload(child, false)).await,
        }
    }
}
