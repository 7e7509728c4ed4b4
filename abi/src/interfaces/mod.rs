//! The typed interfaces between the bundled plugins. They only ever gain optional fields.

pub mod agents;
pub mod approval;
pub mod budget;
pub mod catalogue;
pub mod commands;
pub mod feed;
pub mod host;
pub mod http;
pub mod images;
pub mod log;
pub mod message;
pub mod models;
mod open_enum;
pub mod panels;
pub mod processes;
pub mod prompt;
pub mod questions;
pub mod sandbox;
pub mod secrets;
pub mod session;
pub mod store;
pub mod tools;
pub mod world;

/// JSON that is passed on without being parsed.
pub type RawJson = Box<serde_json::value::RawValue>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
