//! A process whose output can be read while it runs.

use super::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::process::{Child, Command};
use tempfile::NamedTempFile;

pub struct Process {
    child: Child,
    outputs: [NamedTempFile; 2],
}

pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .stdout(outputs[0].reopen().unwrap())
            .stderr(outputs[1].reopen().unwrap())
            .spawn()
            .unwrap();
        Self { child, outputs }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    fn output(&self, which: usize) -> String {
        String::from_utf8_lossy(&std::fs::read(self.outputs[which].path()).unwrap()).into()
    }

    pub fn stdout(&self) -> String {
        self.output(0)
    }

    pub fn stderr(&self) -> String {
        self.output(1)
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("the process prints {text:?}"), || {
            self.stderr().contains(text) || self.stdout().contains(text)
        });
    }

    pub fn stop(self, signal: Signal) -> Ended {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        wait_until("the process ends", || !self.is_running());
        Ended {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- a process had printed:\n{}", self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0, &[])
    }

    #[track_caller]
    pub fn exits(self, code: i32, complaint: &[&str]) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        assert_has(&self.stderr, complaint);
        self
    }

    /// For a run with `--json`.
    pub fn events(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }

    pub fn tool_results(&self) -> Vec<String> {
        let text = |result: &Value| {
            result["message"]["content"][0]["content"][0]["text"].as_str().unwrap().to_owned()
        };
        of_type(&self.events(), "tool/result").iter().map(text).collect()
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The payloads of the events of one type.
pub fn of_type(events: &[Value], kind: &str) -> Vec<Value> {
    events.iter().filter(|event| event["type"] == kind).map(|event| event["data"].clone()).collect()
}

pub fn each(items: &[Value], pointer: &str) -> Value {
    items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// How many processes have this word among their arguments.
pub fn processes_with(word: &str) -> usize {
    let arguments = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|it| std::fs::read(it.path().join("cmdline")).ok());
    arguments
        .filter(|line| line.split(|byte| *byte == 0).any(|argument| argument == word.as_bytes()))
        .count()
}
