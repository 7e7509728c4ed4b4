//! State that moves to the successor when a row is reloaded.

use super::instance::{Instance, Work};
use super::{Call, Context, Effect, Event, Notify, Service};
use crate::wire::{Frame, Message};
use crate::{Result, ResultExt, bail};
use dsh_abi_raw::{DSH_FLAG_STATEFUL, DSH_STATEFUL};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

/// How a row's state is passed on. The row's kept effects go with it.
pub trait Handover: 'static {
    /// Change it when a successor could misread `Saved`. A reload across versions needs
    /// [`migrate`](Self::migrate), and is rolled back without it.
    const VERSION: u32 = 1;
    /// What the successor gets. It may hold [`Bytes`](crate::Bytes) and
    /// [`Descriptor`](crate::Descriptor)s.
    type Saved: Serialize + DeserializeOwned;

    /// Describes the state, and keeps it usable: the reload may still be rolled back. The services
    /// that the row needs can be called.
    fn save(&self, ctx: &Context) -> impl Future<Output = Result<Self::Saved>>;

    /// Takes the predecessor's state, before the row goes live.
    fn restore(&self, saved: Self::Saved) -> Result<()>;

    /// Converts what a build with another `VERSION` has saved.
    fn migrate(other: OtherVersion) -> Result<Self::Saved> {
        bail!(
            "the running row's state has version {}, and this library reads version {}; give it \
             `Handover::migrate`, or restart the host to use it",
            other.version,
            Self::VERSION
        )
    }
}

/// State that was saved with another [`Handover::VERSION`].
pub struct OtherVersion<'a> {
    /// That version. After a rollback it is a later one.
    pub version: u32,
    saved: &'a Message,
}

impl OtherVersion<'_> {
    /// `T` is what `Saved` was in that version.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let saved: Versioned<T> =
            self.saved.decode().context(|| "the saved state is unreadable")?;
        Ok(saved.state)
    }
}

/// Plain data goes over as it is.
impl<T: Clone + Serialize + DeserializeOwned + 'static> Handover for RefCell<T> {
    type Saved = T;

    async fn save(&self, _: &Context) -> Result<T> {
        Ok(self.borrow().clone())
    }

    fn restore(&self, saved: T) -> Result<()> {
        self.replace(saved);
        Ok(())
    }
}

/// Registers handlers that use a row's state. They must be short, since a reload waits for them,
/// and once begun they are never cancelled.
pub struct Stateful<T> {
    ctx: Context,
    state: Rc<T>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    state: T,
}

impl Context {
    /// While starting: declares the row's one piece of state.
    pub fn stateful<T: Handover>(&self, state: T) -> Stateful<T> {
        let state = Rc::new(state);
        self.instance.state.keeper.replace(Some(state.clone()));
        self.instance.port.send(Frame::new(DSH_STATEFUL, 0));
        Stateful { ctx: Self { flags: DSH_FLAG_STATEFUL, ..self.clone() }, state }
    }

    /// Lets a task use the row's state: a hand-over waits until the hold is dropped. If the state
    /// has gone to a successor, this never returns.
    pub async fn hold_state(&self) -> StateHold {
        let slot = &self.instance.state;
        slot.waiting.until(|| (!slot.frozen.get()).then_some(())).await;
        slot.holds.set(slot.holds.get() + 1);
        StateHold(self.instance.clone())
    }

    /// Whether the row's state now belongs to its successor, so that an undo must leave it be.
    pub fn handed_over(&self) -> bool {
        self.instance.state.frozen.get() || self.instance.state.borrowed(&self.instance)
    }
}

impl<T: Handover> Stateful<T> {
    /// Like [`Context::provide`], with the state as the first argument.
    pub fn provide<S: Service>(
        &self,
        serve: impl AsyncFn(Rc<T>, S, Call<S>) -> Result<S::Reply> + 'static,
    ) -> Effect {
        let state = self.state.clone();
        self.ctx.provide(async move |request, call| serve(state.clone(), request, call).await)
    }

    /// Like [`Context::listen`], with the state as the first argument.
    pub fn listen<E: Event>(
        &self,
        hear: impl AsyncFn(Rc<T>, E, Context) -> Result<E::Answer> + 'static,
    ) -> Effect {
        let state = self.state.clone();
        self.ctx.listen(async move |event, ctx| hear(state.clone(), event, ctx).await)
    }
}

impl<T> Deref for Stateful<T> {
    type Target = Rc<T>;

    fn deref(&self) -> &Rc<T> {
        &self.state
    }
}

/// See [`Context::hold_state`].
pub struct StateHold(Rc<Instance>);

impl Drop for StateHold {
    fn drop(&mut self) {
        let slot = &self.0.state;
        slot.holds.set(slot.holds.get() - 1);
        slot.waiting.changed();
    }
}

trait Keeper {
    fn save(self: Rc<Self>, ctx: Context) -> Work<Message>;
    fn restore(&self, saved: &Message) -> Result<()>;
}

impl<T: Handover> Keeper for T {
    fn save(self: Rc<Self>, ctx: Context) -> Work<Message> {
        Box::pin(async move {
            let state = Handover::save(&*self, &ctx).await?;
            Message::encode(&Versioned { version: T::VERSION, state })
        })
    }

    fn restore(&self, saved: &Message) -> Result<()> {
        let Versioned { version, .. } = saved.decode::<Versioned<serde::de::IgnoredAny>>()?;
        let saved = OtherVersion { version, saved };
        let state = if version == T::VERSION { saved.read()? } else { T::migrate(saved)? };
        Handover::restore(self, state)
    }
}

#[derive(Default)]
pub struct Slot {
    keeper: RefCell<Option<Rc<dyn Keeper>>>,
    frozen: Cell<bool>,
    restored: Cell<bool>,
    holds: Cell<usize>,
    waiting: Notify,
}

impl Slot {
    pub fn save(&self, ctx: Context) -> Work<Message> {
        self.frozen.set(true);
        let keeper = self.keeper.borrow().clone();
        Box::pin(async move {
            let slot = &ctx.instance.state;
            slot.waiting.until(|| (slot.holds.get() == 0).then_some(())).await;
            let Some(keeper) = keeper else { bail!("the row has no state") };
            keeper.save(ctx).await
        })
    }

    pub fn restore(&self, saved: Message) -> Work<Message> {
        self.restored.set(true);
        let keeper = self.keeper.borrow().clone();
        Box::pin(async move {
            let Some(keeper) = keeper else { bail!("the row has no state") };
            keeper.restore(&saved).map(|()| Message::default())
        })
    }

    pub fn resume(&self) {
        self.frozen.set(false);
        self.waiting.changed();
    }

    pub fn clear(&self) {
        drop(self.keeper.take());
    }

    /// State that was restored in a reload that never committed is still the predecessor's.
    fn borrowed(&self, instance: &Instance) -> bool {
        self.restored.get() && instance.deferred.borrow().is_some()
    }
}
