//! Making calls and dispatching events.

use super::instance::{Instance, Outgoing};
use super::{Context, Event, Service};
use crate::wire::{Bytes, Frame, Message};
use crate::{Error, Result, ResultExt, code};
use dsh_abi_raw::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;
use std::task::{self, Poll, ready};

impl Context {
    /// Calls a service through its interceptors. The call starts now. Await the value for the
    /// result, or read its items first. Dropping it cancels the call.
    pub fn call<S: Service>(&self, request: &S) -> Pending<S::Reply, S::Item> {
        self.open(DSH_CALL, S::NAME.into(), request.to_message())
    }

    /// Makes a call that nobody waits for and whose failure does not matter, as a `Drop` may need to.
    pub fn detach<S: Service>(&self, request: S) {
        let ctx = self.clone();
        self.root().spawn(S::NAME, async move { ctx.call(&request).await.map(drop).or(Ok(())) });
    }

    /// Calls one member of a family of services, such as the tool `bash`.
    pub fn call_member<S: Service>(&self, member: &str, request: &S) -> Pending<S::Reply, S::Item> {
        self.open(DSH_CALL, format!("{}{member}", S::NAME).into(), request.to_message())
    }

    /// Notifies the listeners, and waits for none of them.
    pub fn emit<E: Event>(&self, event: &E) -> Result<()> {
        let message = Message::encode(event)?;
        self.instance.port.send(self.frame(DSH_EMIT, E::NAME.into(), message));
        Ok(())
    }

    /// Runs all listeners at once, and waits for all. Fails if any of them did.
    pub fn parallel<E: Event>(&self, event: &E) -> Pending<Vec<E::Answer>> {
        let channel = match Message::encode(event) {
            Ok(message) => {
                let frame = self.frame(DSH_PARALLEL, E::NAME.into(), message);
                Channel::open(&self.instance, Frame { flags: DSH_FLAG_ATTACHMENTS, ..frame })
            }
            Err(error) => Channel::failed(&self.instance, error),
        };
        Pending { channel, read: Some(Message::decode_each), items: PhantomData }
    }

    /// Asks each listener in turn until one answers. One that fails is logged and passed over.
    pub fn serial<A, E: Event<Answer = Option<A>>>(&self, event: &E) -> Pending<Option<A>> {
        self.open(DSH_SERIAL, E::NAME.into(), Message::encode(event))
    }

    /// Looks up these services and events together. Calls through the pin reach what was
    /// registered at this moment, whatever is reloaded meanwhile.
    pub fn pin(&self, names: &[&str]) -> Result<Pin> {
        let frame = self.frame(DSH_PIN, Bytes::default(), Message::encode(names)?);
        let pin = Pin(Self { pin: frame.id, ..self.clone() });
        self.instance.port.send(frame);
        Ok(pin)
    }

    fn frame(&self, kind: u32, name: Bytes, message: Message) -> Frame {
        Frame {
            parent: self.parent,
            scope: self.scope.0,
            target: self.pin,
            grant: self.restriction.clone(),
            name,
            message,
            ..Frame::new(kind, self.instance.new_id())
        }
    }

    pub(super) fn open<R, I>(
        &self,
        kind: u32,
        name: Bytes,
        message: Result<Message>,
    ) -> Pending<R, I> {
        let channel = match message {
            Ok(message) => Channel::open(&self.instance, self.frame(kind, name, message)),
            Err(error) => Channel::failed(&self.instance, error),
        };
        channel.into()
    }
}

/// A context whose calls go to the registrations that [`Context::pin`] found.
pub struct Pin(Context);

impl Deref for Pin {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.0
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.instance.port.send(Frame::new(DSH_CANCEL, self.0.pin));
    }
}

/// The caller's end of a call, without types.
pub(super) struct Channel {
    instance: Rc<Instance>,
    id: u64,
    name: Bytes,
    consumed: u64,
}

impl Channel {
    pub fn open(instance: &Rc<Instance>, frame: Frame) -> Self {
        let id = frame.id;
        let name = frame.name.clone();
        instance.outgoing.borrow_mut().insert(id, Outgoing::default());
        instance.port.send(frame);
        Self { instance: instance.clone(), id, name, consumed: 0 }
    }

    fn failed(instance: &Rc<Instance>, error: Error) -> Self {
        let id = instance.new_id();
        let call = Outgoing { result: Some(Err(error)), ..Outgoing::default() };
        instance.outgoing.borrow_mut().insert(id, call);
        Self { instance: instance.clone(), id, name: Bytes::default(), consumed: 0 }
    }

    pub fn poll_item(&mut self, waker: &mut task::Context) -> Poll<Result<Option<Message>>> {
        let mut outgoing = self.instance.outgoing.borrow_mut();
        let Some(call) = outgoing.get_mut(&self.id) else { return Poll::Ready(Ok(None)) };
        if let Some(item) = call.items.pop_front() {
            self.consumed += 1;
            if self.consumed == DSH_WINDOW / 2 && call.result.is_none() {
                let target = std::mem::take(&mut self.consumed);
                self.instance.port.send(Frame { target, ..Frame::new(DSH_CREDIT, self.id) });
            }
            return Poll::Ready(Ok(Some(item)));
        }
        match &call.result {
            Some(Ok(_)) => Poll::Ready(Ok(None)),
            Some(Err(error)) => Poll::Ready(Err(error.clone())),
            None => {
                call.waker = Some(waker.waker().clone());
                Poll::Pending
            }
        }
    }

    pub fn poll_result(&mut self, waker: &mut task::Context) -> Poll<Result<Message>> {
        while ready!(self.poll_item(waker))?.is_some() {}
        let call = self.instance.outgoing.borrow_mut().remove(&self.id);
        let taken = || Err(Error::msg("the call's result was already taken"));
        Poll::Ready(call.and_then(|call| call.result).unwrap_or_else(taken))
    }

    fn decode<T: DeserializeOwned>(&self, message: &Message) -> Result<T> {
        self.checked(message.decode())
    }

    fn checked<T>(&self, decoded: Result<T>) -> Result<T> {
        decoded.context(|| format!("`{}` gave an invalid answer", self.name.text()))
    }

    /// Sends each item on to the caller of `call`, and gives the result.
    pub async fn forward(&mut self, call: &Context) -> Result<Message> {
        while let Some(item) = poll_fn(|waker| self.poll_item(waker)).await? {
            call.send_item(item).await?;
        }
        poll_fn(|waker| self.poll_result(waker)).await
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let call = self.instance.outgoing.borrow_mut().remove(&self.id);
        if call.is_some_and(|call| call.result.is_none()) {
            self.instance.port.send(Frame::new(DSH_CANCEL, self.id));
        }
    }
}

/// A call under way, which yields items of type `I` and then a result of type `R`.
#[must_use = "dropping a call cancels it"]
pub struct Pending<R, I = ()> {
    pub(super) channel: Channel,
    /// How to read the result, if not as one value.
    read: Option<fn(&Message) -> Result<R>>,
    items: PhantomData<fn() -> I>,
}

impl<R, I> From<Channel> for Pending<R, I> {
    fn from(channel: Channel) -> Self {
        Self { channel, read: None, items: PhantomData }
    }
}

impl<R: DeserializeOwned, I: DeserializeOwned> Pending<R, I> {
    /// The next item, `None` after the last one, or the call's error.
    pub async fn item(&mut self) -> Result<Option<I>> {
        let item = poll_fn(|waker| self.channel.poll_item(waker)).await?;
        item.map(|item| self.channel.decode(&item)).transpose()
    }

    /// Passes every item on to `call`'s caller, unparsed, and gives the result.
    pub async fn forward<S: Service<Item = I>>(mut self, call: &Call<S>) -> Result<R> {
        let result = self.channel.forward(call).await?;
        self.channel.decode(&result)
    }
}

impl<R: DeserializeOwned, I> Future for Pending<R, I> {
    type Output = Result<R>;

    fn poll(mut self: std::pin::Pin<&mut Self>, waker: &mut task::Context) -> Poll<Result<R>> {
        let result = ready!(self.channel.poll_result(waker))?;
        Poll::Ready(self.channel.checked(self.read.unwrap_or(Message::decode)(&result)))
    }
}

/// What was made of a call's result, kept for as long as the result stays the same. It spares a
/// call that is made at every step the parsing. The result must have no attachments.
pub struct Memo<T>(RefCell<VecDeque<(Bytes, Rc<T>)>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Memo<T> {
    /// Agents with different presets get different results.
    const KEPT: usize = 8;

    /// Awaits the call, and runs `make` unless its result is one of the last few.
    pub async fn of<R: DeserializeOwned>(
        &self,
        mut call: Pending<R>,
        make: impl FnOnce(R) -> Result<T>,
    ) -> Result<Rc<T>> {
        let result = poll_fn(|waker| call.channel.poll_result(waker)).await?;
        if let Some((_, made)) = self.0.borrow().iter().find(|(json, _)| *json == result.json) {
            return Ok(made.clone());
        }
        let made = Rc::new(make(call.channel.decode(&result)?)?);
        let mut kept = self.0.borrow_mut();
        kept.truncate(Self::KEPT - 1);
        kept.push_front((result.json, made.clone()));
        Ok(made)
    }
}

/// The call of `S` that a handler serves. It is also the [`Context`] for the handler's own calls.
pub struct Call<S>(Context, PhantomData<fn(S)>);

impl<S: Service> Call<S> {
    pub(super) fn new(ctx: Context) -> Self {
        Self(ctx, PhantomData)
    }

    /// Sends an item, after waiting while the caller is behind.
    pub async fn send(&self, item: &S::Item) -> Result<()> {
        self.0.send_item(Message::encode(item)?).await
    }

    /// Sends an item at once, however far behind the caller is.
    pub fn push(&self, item: &S::Item) -> Result<()> {
        self.0.push_item(Message::encode(item)?)
    }
}

impl<S> Clone for Call<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<S> Deref for Call<S> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.0
    }
}

impl Context {
    async fn send_item(&self, item: Message) -> Result<()> {
        poll_fn(|waker| match self.instance.incoming.borrow_mut().get_mut(&self.parent) {
            Some(call) if call.credit <= 0 => {
                call.waiting.push(waker.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        })
        .await;
        self.push_item(item)
    }

    fn push_item(&self, message: Message) -> Result<()> {
        let mut incoming = self.instance.incoming.borrow_mut();
        let ended = || Error::new(code::ABORTED, "the call has ended");
        incoming.get_mut(&self.parent).ok_or_else(ended)?.credit -= 1;
        self.instance.port.send(Frame { message, ..Frame::new(DSH_ITEM, self.parent) });
        Ok(())
    }
}

pub(super) fn encoded(result: Result<impl Serialize>) -> Result<Message> {
    Message::encode(&result?)
}
