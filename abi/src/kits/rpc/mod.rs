//! JSON-RPC 2.0.
//!
//! [`Message`] and [`Client`] do no I/O, so they fit any framing. [`Server`] speaks a message a line on
//! the process's standard streams. All of its state can be handed over, so the row that serves a
//! client can be reloaded under it.

mod client;
mod message;
mod server;
mod streams;

pub use client::{Client, Received};
pub use message::{
    Call, ErrorObject, Invalid, Message, NO_METHOD, encode_call, encode_response, params,
};
pub use server::{Incoming, Server};
pub use streams::Streams;
