//! A request that is passed on without being parsed.

use super::Service;
use crate::wire::Message;
use crate::{RawJson, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::marker::PhantomData;

/// Stands for `S` in a provider, an interceptor or a call, where the request is large and little or
/// none of it is needed.
pub struct Unread<S>(Message, PhantomData<fn(S)>);

impl<S> Unread<S> {
    /// The request as an `S`, or as any type that has a part of its fields.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        self.0.decode()
    }

    /// The same request, for another service that takes it.
    pub fn readdress<T>(self) -> Unread<T> {
        Unread(self.0, PhantomData)
    }
}

impl<S: Service> Service for Unread<S> {
    const NAME: &'static str = S::NAME;
    type Item = S::Item;
    type Reply = S::Reply;

    fn from_message(message: &Message) -> Result<Self> {
        Ok(Self(message.clone(), PhantomData))
    }

    fn to_message(&self) -> Result<Message> {
        Ok(self.0.clone())
    }
}

impl<S> Serialize for Unread<S> {
    fn serialize<O: Serializer>(&self, out: O) -> Result<O::Ok, O::Error> {
        self.read::<RawJson>().map_err(serde::ser::Error::custom)?.serialize(out)
    }
}

impl<'de, S> Deserialize<'de> for Unread<S> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self(Message::json(RawJson::deserialize(input)?.get().to_owned()), PhantomData))
    }
}
