//! A rig's stored sessions.

use super::*;
use std::fs;
use std::path::PathBuf;

impl Rig {
    /// Plays a turn with one answer, and gives the texts of the history that the model was sent.
    #[track_caller]
    pub fn turn(&self, args: &[&str], answer: &str) -> Value {
        let host = self.start(&[&["headless"], args].concat());
        let request = self.model.next().answer(answer);
        host.wait().success();
        each(&request.messages()[1..], "/content")
    }

    pub fn use_sqlite(&self) {
        self.write("user/state/patch.yml", "- {id: store, name: store-sqlite}");
    }

    /// What a `session` command that must succeed prints.
    #[track_caller]
    pub fn session(&self, args: &[&str]) -> String {
        self.run(&[&["session"], args].concat()).success().stdout
    }

    /// Of the latest session.
    pub fn session_id(&self) -> String {
        json_lines(&self.session(&["list", "--json"]))[0]["id"].as_str().unwrap().into()
    }

    pub fn exported(&self, id: &str) -> Vec<Value> {
        json_lines(&self.session(&["export", id])).split_off(1)
    }

    /// The one stored log.
    pub fn log_path(&self) -> PathBuf {
        let only = |folder: PathBuf| fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
        only(only(self.home.join("sessions"))).join("session.jsonl.zst")
    }

    /// Its events, read as any zstd program would.
    pub fn log(&self) -> Vec<Value> {
        let text = zstd::decode_all(fs::File::open(self.log_path()).unwrap()).unwrap();
        json_lines(str::from_utf8(&text).unwrap()).split_off(1)
    }
}
