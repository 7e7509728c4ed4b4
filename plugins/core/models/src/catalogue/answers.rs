//! What servers have said, kept in the home. A hosted one is then asked once a day, and its prices
//! are known to commands that ask no server.

use dsh_abi::catalogue::ModelFacts;
use dsh_abi::session::now;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const FRESH_MS: u64 = 24 * 60 * 60 * 1000;

#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// Of the server that gave it.
    address: String,
    at: u64,
    pub facts: ModelFacts,
}

impl Answer {
    pub fn holds_for(&self, address: &str) -> bool {
        self.address == address && now().abs_diff(self.at) < FRESH_MS
    }
}

fn path(home: &Path) -> PathBuf {
    home.join("model-answers.json")
}

/// By `PROVIDER/MODEL`.
pub fn read(home: &Path) -> BTreeMap<String, Answer> {
    let bytes = std::fs::read(path(home)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

/// If this fails, or another host saves at the same moment, the server is only asked again.
pub fn keep(name: String, address: &str, facts: &ModelFacts, home: &Path) {
    let mut all = read(home);
    all.insert(name, Answer { address: address.into(), at: now(), facts: facts.clone() });
    let _ = dsh_abi::save_privately(&path(home), &serde_json::to_vec(&all).unwrap_or_default());
}

pub fn forget(home: &Path) {
    let _ = std::fs::remove_file(path(home));
}
