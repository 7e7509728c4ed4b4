//! What the tests and the benchmarks share.

mod libraries;
mod model;
mod process;
mod rig;

pub use libraries::*;
pub use model::*;
pub use process::*;
pub use rig::*;
pub use serde_json::{Value, json};

use std::path::Path;
use std::time::{Duration, Instant};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
