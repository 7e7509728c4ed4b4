//! Law U1, as a property: whatever two hosts and the person do in one workspace, and whenever a host is
//! killed, all that the person wrote can be had back.

use super::*;
use std::collections::BTreeSet;

const FILES: [&str; 4] = ["a", "b", "sub/c", "sub/d"];

struct Game<'a> {
    rig: &'a Rig,
    random: fastrand::Rng,
    editors: [Editor<'a>; 2],
    turns: [u32; 2],
    /// What the person has written, and not replaced themselves.
    written: BTreeSet<String>,
    /// By file: what they saved there while no call ran, if nothing has touched it since.
    surely_theirs: BTreeMap<&'static str, String>,
    /// The files that running commands have written.
    in_use: Vec<&'static str>,
    story: Vec<String>,
}

#[test]
fn nothing_that_the_person_wrote_is_ever_lost() {
    for seed in if thorough() { 0..60 } else { 16..20 } {
        let rig = Rig::new();
        rig.person("mkdir sub");
        let mut game = Game {
            rig: &rig,
            random: fastrand::Rng::with_seed(seed),
            editors: [(); 2].map(|()| Editor::new(&rig, json!({}))),
            turns: [0; 2],
            written: BTreeSet::new(),
            surely_theirs: BTreeMap::new(),
            in_use: Vec::new(),
            story: vec![format!("seed {seed}")],
        };
        for _ in 0..24 {
            let who = game.random.usize(..2);
            game.step(who);
        }
        let found = game.dig();
        let lost = &game.written - &found;
        assert!(lost.is_empty(), "{lost:?} after {:#?}", game.story);
    }
}

impl Game<'_> {
    fn step(&mut self, who: usize) {
        match self.random.u8(..8) {
            0..2 => self.save(),
            2..5 => self.turn(who),
            5..7 => self.take_back(who, "/undo"),
            _ => self.take_back(who, "/redo"),
        }
    }

    fn content(&self, file: &str) -> String {
        std::fs::read_to_string(self.rig.workspace.join(file)).unwrap_or_default()
    }

    /// What is saved over a command's own file while it runs cannot be told from the command's work.
    fn free_file(&mut self) -> &'static str {
        let free: Vec<_> = FILES.into_iter().filter(|it| !self.in_use.contains(it)).collect();
        self.random.choice(free).unwrap()
    }

    fn save(&mut self) {
        let file = self.free_file();
        let text = format!("the person's {}", self.story.len());
        self.written.remove(&self.content(file));
        self.rig.write(&format!("workspace/{file}"), &text);
        self.story.push(format!("{text} in {file}"));
        self.written.insert(text.clone());
        self.surely_theirs.remove(file);
        if self.in_use.is_empty() {
            self.surely_theirs.insert(file, text);
        }
    }

    fn turn(&mut self, who: usize) {
        self.turns[who] += 1;
        let id = self.editors[who].prompt("go");
        let mut request = self.rig.model.next();
        for _ in 0..self.random.usize(1..=3) {
            if self.random.bool() {
                self.save();
            }
            let file = self.free_file();
            let command = match self.random.u8(..4) {
                0 => format!("rm -f {file}"),
                _ => format!("echo agent {} > {file}", self.story.len()),
            };
            self.story.push(format!("{who}, in turn {}: {command}", self.turns[who]));
            self.surely_theirs.remove(file);
            let gate = self.rig.gate();
            request.bash(&format!("{command}; {}", gate.command));
            let running = gate.reached();
            self.in_use.push(file);
            if self.in_use.len() == 1 && self.random.bool() {
                self.step(1 - who);
            }
            self.in_use.pop();
            if self.random.u8(..8) == 0 {
                self.story.push(format!("{who} is killed"));
                self.editors[who].restart();
                self.editors[who].command("/undo");
                return;
            }
            drop(running);
            request = self.rig.model.next();
        }
        request.answer("Done.");
        self.editors[who].client.until(|it| it["id"] == id);
    }

    fn take_back(&mut self, who: usize, command: &str) {
        let editor = &mut self.editors[who];
        let preview = editor.command(command);
        let Some(choice) = editor.choice(" seen:") else { return };
        self.story.push(format!("{who}: {command}\n{preview}"));
        if self.random.u8(..6) == 0 {
            editor.prompt(&choice);
            editor.restart();
        }
        editor.command(choice.split(" seen:").next().unwrap());
        if command == "/redo" {
            let contents = FILES.map(|file| self.content(file));
            self.surely_theirs.retain(|_, text| contents.contains(text));
        }
        for (file, text) in &self.surely_theirs {
            assert_eq!(self.content(file), *text, "{:#?}", self.story);
        }
    }

    /// Gives every content that the commands can bring to light.
    fn dig(&mut self) -> BTreeSet<String> {
        let contents = |rig| tree(rig).into_values().map(|(_, it)| String::from_utf8(it).unwrap());
        let mut found = BTreeSet::from_iter(contents(self.rig));
        for (editor, turns) in self.editors.iter_mut().zip(self.turns) {
            let rewinds = (1..=turns).rev().map(|turn| format!("/rewind {turn}"));
            for command in ["/redo".to_owned()].into_iter().chain(rewinds) {
                while editor.command(&command).contains(" seen:") {
                    editor.command(&format!("{command} files copies"));
                    found.extend(contents(self.rig));
                }
            }
        }
        found
    }
}
