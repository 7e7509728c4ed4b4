//! Waterfalls: wrapping a service, without losing the fields that this plugin does not know.

use super::register::{handler, request};
use super::{Call, Context, Effect, Pending, Service};
use crate::Result;
use crate::wire::Message;
use dsh_abi_raw::{DSH_INTERCEPT, DSH_NEXT};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::ops::{Deref, DerefMut};

impl Context {
    /// Wraps every call of `S` in this scope and below. The interceptor may go on with a changed
    /// request, go on more than once, or answer by itself. Earlier rows wrap later ones.
    pub fn intercept<S: Service>(
        &self,
        wrap: impl AsyncFn(Received<S>, Next<S>) -> Result<Received<S::Reply>> + 'static,
    ) -> Effect {
        let handler = handler(async move |ctx, frame| {
            let value = request(&frame, S::from_message)?;
            let received = Received { value, original: Some(frame.message), changed: false };
            wrap(received, Next(Call::new(ctx))).await?.encode()
        });
        self.register(DSH_INTERCEPT, S::NAME.into(), Message::default(), handler)
    }
}

/// The rest of a waterfall. It is also the [`Call`] that the interceptor serves.
pub struct Next<S>(Call<S>);

impl<S: Service> Next<S> {
    /// Goes on, passes every item back as it comes, and gives the result.
    pub async fn run(&self, request: &Received<S>) -> Result<Received<S::Reply>> {
        let message = self.stream(request).channel.forward(self).await?;
        Ok(Received { value: message.decode()?, original: Some(message), changed: false })
    }

    /// Goes on, and leaves it to the interceptor to read the items and send them on.
    pub fn stream(&self, request: &Received<S>) -> Pending<S::Reply, S::Item> {
        self.open(DSH_NEXT, S::NAME.into(), request.encode())
    }

    /// The same waterfall, whose rest runs under one more restriction.
    pub fn restricted(&self, restriction: &impl Serialize) -> Result<Self> {
        Ok(Self(Call::new(self.0.restricted(restriction)?)))
    }
}

impl<S> Deref for Next<S> {
    type Target = Call<S>;

    fn deref(&self) -> &Call<S> {
        &self.0
    }
}

/// A request or result on its way through an interceptor. Read and change it like a `T`. Fields
/// that are newer than `T` stay in it, and if it is not changed it is not encoded again.
pub struct Received<T> {
    value: T,
    original: Option<Message>,
    changed: bool,
}

impl<T: Serialize + DeserializeOwned> Received<T> {
    fn encode(&self) -> Result<Message> {
        let Some(original) = &self.original else { return Message::encode(&self.value) };
        let mut message = original.clone();
        if self.changed {
            let (whole, known): (Value, T) = (original.decode()?, original.decode()?);
            let json = message.attached(|| {
                let mut changed = serde_json::to_value(&self.value)?;
                restore_unknown(&whole, &serde_json::to_value(known)?, &mut changed);
                serde_json::to_vec(&changed)
            })?;
            message.json = json.into();
        }
        Ok(message)
    }
}

/// Copies to `changed` what `whole` has and `known`, its image in the plugin's types, lacks.
fn restore_unknown(whole: &Value, known: &Value, changed: &mut Value) {
    if changed == known {
        *changed = whole.clone();
        return;
    }
    match (whole, known, changed) {
        (Value::Object(whole), Value::Object(known), Value::Object(changed)) => {
            for (key, value) in whole {
                match (known.get(key), changed.get_mut(key)) {
                    (Some(known), Some(changed)) => restore_unknown(value, known, changed),
                    (None, None) => _ = changed.insert(key.clone(), value.clone()),
                    _ => {}
                }
            }
        }
        (Value::Array(whole), Value::Array(known), Value::Array(changed)) => {
            let aligned = changed.len() == known.len();
            for (at, element) in changed.iter_mut().enumerate() {
                let in_place = known.get(at).is_some_and(|old| old == element).then_some(at);
                let moved = || known.iter().position(|old| old == element);
                let from = in_place.or_else(moved).or(aligned.then_some(at));
                if let Some((whole, known)) = from.and_then(|at| whole.get(at).zip(known.get(at))) {
                    restore_unknown(whole, known, element);
                }
            }
        }
        _ => {}
    }
}

impl<T> From<T> for Received<T> {
    fn from(value: T) -> Self {
        Self { value, original: None, changed: true }
    }
}

impl<T> Deref for Received<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Received<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.changed = true;
        &mut self.value
    }
}
