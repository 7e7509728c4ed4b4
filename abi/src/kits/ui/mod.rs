//! For interfaces: the options that open a session, and what a log means to a person.

mod agents;
pub mod entry;
pub mod options;
mod sessions;
pub mod transcript;
