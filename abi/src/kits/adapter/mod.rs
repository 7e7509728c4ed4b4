//! All that model adapters have in common: keys, the encoded history, event streams, usage and
//! errors. A [`Wire`] only translates.

mod advice;
mod decoded;
mod endpoint;
mod failure;
mod history;
mod request;
mod serve;
mod sse;
mod suit;

pub use decoded::Decoded;
pub use endpoint::Endpoint;
pub use failure::excerpt;

use crate::Result;
use crate::catalogue::ModelFacts;
use crate::message::Message;
use crate::models::Header;
use serde_json::Value;

/// One protocol, in which a JSON request is answered by server-sent events. Provide it with
/// [`Context::model_adapter`](crate::Context::model_adapter).
pub trait Wire: 'static {
    /// What follows the base address.
    const PATH: &'static str;
    /// What the encoding of a message needs to know of those before it.
    type State: Default + Clone;
    /// Reads one reply.
    type Decoder: Decoder;

    /// The wire as one model needs it, if that differs.
    fn for_model(&self, _facts: &ModelFacts) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    /// The request's headers, given the key.
    fn headers(&self, key: Option<&str>) -> Vec<(String, String)> {
        key.iter().map(|key| ("authorization".into(), format!("Bearer {key}"))).collect()
    }

    /// The small fields of a request, which a row's `body` can replace.
    fn settings(&self, header: &Header, max_tokens: Option<u64>) -> Value;

    /// Writes the other fields, each after a comma, and last opens the list of messages.
    fn opening(&self, header: &Header, out: &mut Vec<u8>) -> Result<()>;

    /// Writes a message. A comma that would begin the list is dropped. The message has valid calls,
    /// and only the images, reasoning and replay state that this model may be sent.
    fn message(&self, message: &Message, state: &mut Self::State, out: &mut Vec<u8>) -> Result<()>;

    /// Ends the list and the request.
    fn closing(&self, state: Self::State, out: &mut Vec<u8>) -> Result<()>;
}

/// Turns the events of one reply into chunks.
pub trait Decoder: Default {
    /// Takes the data of the next event.
    fn accept(&mut self, event: &str, reply: &mut Decoded) -> Result<()>;

    /// What is needed in order to send the reply back as it came.
    fn replay_state(self) -> Value;
}

/// What a model is sent for a tool result that is empty, which providers refuse.
pub const NO_OUTPUT: &str = "(no output)";

/// Writes a comma and a value, or with a `key` a comma and a field.
pub fn write_next(
    key: Option<&str>,
    value: &impl serde::Serialize,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.push(b',');
    if let Some(key) = key {
        serde_json::to_writer(&mut *out, key)?;
        out.push(b':');
    }
    Ok(serde_json::to_writer(out, value)?)
}
