//! Offering services, listening to events, and declaring needs.

use super::call::encoded;
use super::instance::Handler;
use super::{Call, Context, Effect, Event, Service};
use crate::wire::{Bytes, Frame, Message};
use crate::{Result, ResultExt};
use dsh_abi_raw::*;
use serde::Serialize;
use std::rc::Rc;

impl Context {
    /// Becomes the provider of `S` in this scope.
    pub fn provide<S: Service>(
        &self,
        serve: impl AsyncFn(S, Call<S>) -> Result<S::Reply> + 'static,
    ) -> Effect {
        self.register(DSH_PROVIDE, S::NAME.into(), Message::default(), provider(serve))
    }

    /// Becomes the provider of one member of a family. `about` is what
    /// [`host::List`](crate::host::List) tells of it.
    pub fn provide_member<S: Service>(
        &self,
        member: &str,
        about: &impl Serialize,
        serve: impl AsyncFn(S, Call<S>) -> Result<S::Reply> + 'static,
    ) -> Result<Effect> {
        let name = format!("{}{member}", S::NAME).into();
        Ok(self.register(DSH_PROVIDE, name, Message::encode(about)?, provider(serve)))
    }

    /// Hears `E` in this scope and in those below it.
    pub fn listen<E: Event>(
        &self,
        hear: impl AsyncFn(E, Context) -> Result<E::Answer> + 'static,
    ) -> Effect {
        let handler = handler(async move |ctx, frame| {
            encoded(hear(request(&frame, Message::decode)?, ctx).await)
        });
        self.register(DSH_LISTEN, E::NAME.into(), Message::default(), handler)
    }

    /// While starting: keeps the row from going live unless some row provides `S`.
    pub fn needs<S: Service>(&self) {
        self.instance.port.send(Frame { name: S::NAME.into(), ..Frame::new(DSH_NEED, 0) });
    }

    /// Like [`needs`](Self::needs), and restarts the row whenever the provider is replaced.
    pub fn holds<S: Service>(&self) {
        let need = Frame { name: S::NAME.into(), flags: DSH_FLAG_HOLD, ..Frame::new(DSH_NEED, 0) };
        self.instance.port.send(need);
    }

    /// A context for services whose calls have no end in sight. A reload cancels such a call here
    /// and makes it again on the successor, and the caller notices nothing.
    pub fn reattaching(&self) -> Self {
        Self { flags: self.flags | DSH_FLAG_REATTACH, ..self.clone() }
    }

    pub(super) fn register(&self, kind: u32, name: Bytes, about: Message, run: Handler) -> Effect {
        let id = self.instance.new_id();
        self.instance.handlers.borrow_mut().insert(id, run);
        let scope = self.scope.0;
        let flags = self.flags;
        self.instance.port.send(Frame {
            name,
            scope,
            flags,
            message: about,
            ..Frame::new(kind, id)
        });
        Effect { instance: self.instance.clone(), id }
    }
}

fn provider<S: Service>(serve: impl AsyncFn(S, Call<S>) -> Result<S::Reply> + 'static) -> Handler {
    handler(async move |ctx, frame| {
        encoded(serve(request(&frame, S::from_message)?, Call::new(ctx)).await)
    })
}

pub(super) fn handler(run: impl AsyncFn(Context, Frame) -> Result<Message> + 'static) -> Handler {
    let run = Rc::new(run);
    Rc::new(move |ctx, frame| {
        let run = run.clone();
        Box::pin(async move { run(ctx, frame).await })
    })
}

pub(super) fn request<T>(frame: &Frame, decode: fn(&Message) -> Result<T>) -> Result<T> {
    decode(&frame.message).context(|| format!("invalid request to `{}`", frame.name.text()))
}
