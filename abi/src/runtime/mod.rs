//! Turns frames into async functions over serde types.

mod call;
mod config;
mod context;
pub mod error;
mod executor;
pub mod gate;
mod instance;
mod intercept;
mod logging;
mod notify;
mod register;
mod state;
#[cfg(test)]
mod tests;
mod unread;
mod waiting;
#[expect(missing_docs, reason = "only the host uses it")]
pub mod wire;

pub use call::{Call, Memo, Pending, Pin};
pub use context::{Context, Effect, Scope};
pub use intercept::{Next, Received};
pub use notify::Notify;
pub use state::{Handover, OtherVersion, StateHold, Stateful};

pub use unread::Unread;

use crate::Result;
use crate::wire::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A request that one row answers. Declare one with [`service!`](crate::service).
pub trait Service: Serialize + DeserializeOwned + 'static {
    /// The name that calls go by. A name that ends in `/` is a family, such as `tool/`, whose
    /// members each have their own provider.
    const NAME: &'static str;
    /// What the call yields before its result.
    type Item: Serialize + DeserializeOwned + 'static;
    /// The result.
    type Reply: Serialize + DeserializeOwned + 'static;

    #[doc(hidden)]
    fn from_message(message: &Message) -> Result<Self> {
        message.decode()
    }

    #[doc(hidden)]
    fn to_message(&self) -> Result<Message> {
        Message::encode(self)
    }
}

/// A moment that any number of rows hear. Declare one with [`event!`](crate::event).
pub trait Event: Serialize + DeserializeOwned + 'static {
    /// The name that listeners register under.
    const NAME: &'static str;
    /// What a listener gives back to [`Context::parallel`] or [`Context::serial`].
    type Answer: Serialize + DeserializeOwned + 'static;
}

/// Pairs a request type with its name, its result and, if it streams, its items.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Count { to: u32 }
/// dsh_abi::service!(Count = "org.example/count" -> (), yields u32);
/// ```
#[macro_export]
macro_rules! service {
    ($request:ty = $name:literal -> $reply:ty) => {
        $crate::service!($request = $name -> $reply, yields ());
    };
    ($request:ty = $name:literal -> $reply:ty, yields $item:ty) => {
        impl $crate::Service for $request {
            const NAME: &'static str = $name;
            type Item = $item;
            type Reply = $reply;
        }
    };
}

/// Pairs an event's type with its name and, if listeners answer, their answer.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Deployed { url: String }
/// dsh_abi::event!(Deployed = "org.example/deployed");
/// ```
#[macro_export]
macro_rules! event {
    ($event:ty = $name:literal) => {
        $crate::event!($event = $name -> ());
    };
    ($event:ty = $name:literal -> $answer:ty) => {
        impl $crate::Event for $event {
            const NAME: &'static str = $name;
            type Answer = $answer;
        }
    };
}
