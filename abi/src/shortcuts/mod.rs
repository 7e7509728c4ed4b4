//! Methods of [`Context`](crate::Context) that make the usual calls and registrations. Each is only
//! a short way to use an interface.

mod agents;
mod sandbox;
mod services;
mod sessions;
mod tools;
mod world;

pub use sandbox::{Sandboxed, SandboxedRow};
