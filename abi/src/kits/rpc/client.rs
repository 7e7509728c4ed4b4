//! The side that asks, one request at a time.

use super::message::{Call, ErrorObject, Invalid, Message, PARSE_ERROR, encode_call};
use crate::{Error, Result};
use serde::Serialize;
use serde_json::Value;

/// Numbers requests, and knows the answer to the latest. Its owner moves the bytes.
#[derive(Default)]
pub struct Client {
    last_id: u64,
}

/// What a message means to a [`Client`].
pub enum Received {
    /// How the latest request went.
    Answer(Result<Value, ErrorObject>),
    /// A request or a notification from the other side.
    Call(Call),
    /// Anything else, such as the answer to an earlier request.
    Other,
}

impl Client {
    /// Encodes the next request.
    pub fn request(&mut self, method: &str, params: &impl Serialize) -> Result<Vec<u8>> {
        self.last_id += 1;
        encode_call(Some(&self.last_id.into()), method, params)
    }

    /// Reads one message, and fails only if it is not JSON.
    pub fn receive(&self, bytes: &[u8]) -> Result<Received> {
        match Message::parse(bytes) {
            Ok(Message::Call(call)) => Ok(Received::Call(call)),
            Ok(Message::Response(id, result)) if id == self.last_id => Ok(Received::Answer(result)),
            // Some servers leave out a result that is null.
            Err(Invalid { id, .. }) if id == self.last_id => Ok(Received::Answer(Ok(Value::Null))),
            Err(Invalid { error, .. }) if error.code == PARSE_ERROR => {
                Err(Error::msg(error.message))
            }
            Ok(Message::Response(..)) | Err(_) => Ok(Received::Other),
        }
    }
}
