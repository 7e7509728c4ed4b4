//! What the tests and the benchmarks share.

mod browser;
mod client;
mod libraries;
mod model;
mod process;
mod remote;
mod rig;
mod sessions;
mod site;
mod terminal;
mod tls;
mod usage;

pub use browser::*;
pub use client::*;
pub use libraries::*;
pub use model::*;
pub use process::*;
pub use rig::*;
pub use serde_json::{Value, json};
pub use site::*;
pub use terminal::*;
pub use tls::*;
pub use usage::*;

use std::path::Path;
use std::time::{Duration, Instant};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Whether sampled tests try every case, which takes minutes.
pub fn thorough() -> bool {
    std::env::var_os("DSH_THOROUGH").is_some()
}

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

/// Whether these programs are installed. A test that needs them is skipped without them, except in CI.
pub fn installed(programs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap();
    let missing = programs
        .iter()
        .find(|name| !std::env::split_paths(&path).any(|folder| folder.join(name).exists()));
    if let Some(missing) = missing {
        assert!(std::env::var_os("CI").is_none(), "CI must install {missing}");
        eprintln!("skipped, for lack of {missing}");
    }
    missing.is_none()
}

pub fn fixture(name: &str) -> String {
    repository().join("tests/fixtures").join(name).display().to_string()
}

/// A Python that has the packages of `tests/fixtures/requirements.txt`, if `DSH_TEST_PYTHON` names one.
pub fn python_with_peers() -> Option<String> {
    let python = std::env::var("DSH_TEST_PYTHON").ok();
    if python.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI must set DSH_TEST_PYTHON");
        eprintln!("skipped, for lack of DSH_TEST_PYTHON");
    }
    python
}

/// A word that no other process has among its arguments, and that `sleep` takes for ten minutes.
pub fn long_sleep() -> String {
    format!("600.{}", fastrand::u32(..))
}
