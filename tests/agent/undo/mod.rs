//! Taking turns back.

mod interleaved;
mod persons;
mod turns;

use crate::support::*;
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

/// Commands go through the editor's protocol, where each has an answer to wait for.
struct Editor<'a> {
    rig: &'a Rig,
    client: Client,
    session: Value,
    /// What the latest command said.
    said: String,
}

impl<'a> Editor<'a> {
    fn new(rig: &'a Rig, config: Value) -> Self {
        let row = json!({"id": "undo", "name": "policy-undo", "config": config});
        rig.layer("undo.yml", json!([{"insert": [row]}]));
        let mut client = Self::host(rig);
        let mut opened = client.ok("session/new", json!({"cwd": rig.workspace, "mcpServers": []}));
        Self { rig, client, session: opened["sessionId"].take(), said: String::new() }
    }

    fn host(rig: &Rig) -> Client {
        rig.client(&["acp", "--patch", rig.root.join("undo.yml").to_str().unwrap()])
    }

    /// Kills the host, and goes on with the session in another.
    fn restart(&mut self) {
        self.client.child.kill().unwrap();
        self.client.child.wait().unwrap();
        self.client = Self::host(self.rig);
        let session =
            json!({"sessionId": self.session, "cwd": self.rig.workspace, "mcpServers": []});
        self.client.ok("session/load", session);
    }

    fn prompt(&mut self, text: &str) -> u32 {
        self.client.send(
            "session/prompt",
            json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]}),
        )
    }

    fn command(&mut self, line: &str) -> String {
        let id = self.prompt(line);
        self.client.seen.clear();
        self.client.until(|it| it["id"] == id);
        let seen = self.client.seen.iter();
        self.said =
            seen.filter_map(|it| it["params"]["update"]["content"]["text"].as_str()).collect();
        self.said.clone()
    }

    /// The command of one of the choices that were last offered.
    fn choice(&self, label: &str) -> Option<String> {
        let line = self.said.lines().find(|line| line.starts_with('/') && line.contains(label))?;
        Some(line.split("  ").next()?.into())
    }

    #[track_caller]
    fn choose(&mut self, label: &str) -> String {
        let line = self.choice(label).unwrap_or_else(|| panic!("no {label:?} in {}", self.said));
        self.command(&line)
    }

    /// Ends with a preview.
    fn turn(&mut self, command: &str) -> String {
        let id = self.prompt("go");
        self.rig.model.next().bash(command);
        self.finish(id)
    }

    fn finish(&mut self, prompt: u32) -> String {
        self.rig.model.next().answer("Done.");
        self.client.until(|it| it["id"] == prompt);
        self.command("/undo")
    }
}

/// Every file, link and folder, with its mode and content.
fn tree(rig: &Rig) -> BTreeMap<String, (u32, Vec<u8>)> {
    let describe = |name: &str| {
        let path = rig.workspace.join(name);
        let about = path.symlink_metadata().unwrap();
        let content = match path.read_link() {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) if about.is_dir() => Vec::new(),
            Err(_) => std::fs::read(&path).unwrap(),
        };
        (name.into(), (about.permissions().mode(), content))
    };
    rig.exec("workspace", "find", &["."]).lines().map(describe).collect()
}
