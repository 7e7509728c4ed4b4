//! A row's handle on the host: who it is, where it acts, and its effects.

use super::gate::contained;
use super::instance::Instance;
use crate::wire::{Bytes, Frame, Message, Start};
use crate::{Result, ResultExt};
use dsh_abi_raw::{DSH_EFFECT, DSH_RELEASE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::rc::Rc;

/// A node of the tree that decides who sees a registration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Scope(pub u64);

/// Registers things and makes calls for one row.
///
/// The context of a call passes that call's scope, cancellation and grant on to the calls that it
/// makes, and stops working when the call ends.
#[derive(Clone)]
pub struct Context {
    pub(super) instance: Rc<Instance>,
    pub(super) scope: Scope,
    pub(super) parent: u64,
    pub(super) pin: u64,
    pub(super) flags: u32,
    pub(super) restriction: Bytes,
    pub(super) grant: Bytes,
}

/// A registration, task or undo on the row's effect stack. Dropping this handle changes nothing.
pub struct Effect {
    pub(super) instance: Rc<Instance>,
    pub(super) id: u64,
}

impl Effect {
    /// Takes the effect off the stack now: a registration is withdrawn, a task is dropped, and an
    /// undo will not run.
    pub fn release(self) {
        self.instance.executor.abort(self.id);
        let undo = self.instance.undos.borrow_mut().remove(&self.id);
        drop(undo);
        if let Some(deferred) = &mut *self.instance.deferred.borrow_mut() {
            deferred.retain(|(id, _)| *id != self.id);
        }
        self.instance.port.send(Frame::new(DSH_RELEASE, self.id));
    }
}

impl Context {
    pub(super) fn new(instance: Rc<Instance>) -> Self {
        let (restriction, grant) = Default::default();
        Self { instance, scope: Scope(0), parent: 0, pin: 0, flags: 0, restriction, grant }
    }

    pub(super) fn serving(instance: Rc<Instance>, call: &Frame) -> Self {
        let scope = Scope(call.scope);
        let grant = call.grant.clone();
        Self { scope, parent: call.id, grant, ..Self::new(instance) }
    }

    fn start(&self) -> &Start {
        self.instance.start.get_or_init(Start::default)
    }

    /// The row's id.
    pub fn row(&self) -> &str {
        &self.start().row
    }

    /// The plugin's name.
    pub fn plugin(&self) -> &'static str {
        self.instance.plugin
    }

    /// The folder in which the host keeps sessions and settings.
    pub fn home(&self) -> &Path {
        &self.start().home
    }

    /// The file that this code was loaded from.
    pub fn library(&self) -> &Path {
        &self.start().library
    }

    /// The scope that this context registers and calls in.
    pub fn scope(&self) -> Scope {
        self.scope
    }

    /// The same context in another scope.
    pub fn in_scope(&self, scope: Scope) -> Self {
        Self { scope, ..self.clone() }
    }

    /// The row's own context, which belongs to no call. Use it for work that outlives the call.
    pub fn root(&self) -> Self {
        Self::new(self.instance.clone())
    }

    /// The restrictions that the call carries, oldest first.
    pub fn grant<R: DeserializeOwned>(&self) -> Result<Vec<R>> {
        let grant: Option<_> = Message::json(self.grant.clone()).decode()?;
        Ok(grant.unwrap_or_default())
    }

    /// A context whose calls, and all that they cause, carry one more restriction.
    pub fn restricted(&self, restriction: &impl Serialize) -> Result<Self> {
        let mut list = self.restriction.to_vec();
        if !list.is_empty() {
            list.push(b',');
        }
        serde_json::to_writer(&mut list, restriction)?;
        Ok(Self { restriction: list.into(), ..self.clone() })
    }

    /// Runs `task` from the moment the row is live until it ends or the row unloads. An error or
    /// a panic in it is logged.
    pub fn spawn(
        &self,
        label: &'static str,
        task: impl Future<Output = Result<()>> + 'static,
    ) -> Effect {
        let effect = self.effect(label);
        let port = self.instance.port;
        let id = effect.id;
        let task = Box::pin(async move {
            if let Err(error) = contained(task).await {
                tracing::error!("task `{label}` failed: {error}");
            }
            port.send(Frame::new(DSH_RELEASE, id));
        });
        match &mut *self.instance.deferred.borrow_mut() {
            Some(deferred) => deferred.push((id, task)),
            None => self.instance.executor.spawn(id, task),
        }
        effect
    }

    /// Runs `undo` when the row unloads or this scope closes, before the undo of anything older.
    pub fn on_undo(
        &self,
        label: &'static str,
        undo: impl Future<Output = Result<()>> + 'static,
    ) -> Effect {
        let effect = self.effect(label);
        self.instance.undos.borrow_mut().insert(effect.id, Box::pin(undo));
        effect
    }

    fn effect(&self, label: &'static str) -> Effect {
        let id = self.instance.new_id();
        let name = label.into();
        let scope = self.scope.0;
        self.instance.port.send(Frame { name, scope, ..Frame::new(DSH_EFFECT, id) });
        Effect { instance: self.instance.clone(), id }
    }

    /// Runs `enter` if the library was started as a [prelude](crate::host::Prelude), which is in
    /// a new process with one thread. Its result goes to the row that asked for that process.
    pub fn prelude<I: DeserializeOwned, R: Serialize>(
        &self,
        enter: impl FnOnce(I) -> Result<R>,
    ) -> Result<()> {
        if let Some(input) = &self.start().prelude {
            let input = I::deserialize(input).context(|| "the prelude's input is invalid")?;
            self.instance.report.replace(Message::encode(&enter(input)?)?);
        }
        Ok(())
    }
}
