//! Random sessions with providers that refuse by size, count, role order, ids and content.

use super::*;
use fastrand::Rng;
use std::collections::{BTreeSet, HashSet};

const MODELS: [&str; 5] =
    ["deepseek/vision", "zai/vision", "mistral/pixtral", "openai/gpt-5", "anthropic/claude"];
const FORBIDDEN: &str = "forbidden-word";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Size,
    Messages,
    Images,
    RoleOrder,
    Ids,
    Content,
}

struct Provider {
    model: &'static str,
    max_bytes: usize,
    max_messages: usize,
    max_images: usize,
    takes_turns: bool,
    wants_short_ids: bool,
}

fn items(request: &Request) -> &[Value] {
    let field = if wire_of(request) == Wire::Responses { "input" } else { "messages" };
    request.body[field].as_array().unwrap()
}

/// The ids of the calls, and those that the results name.
fn ids(request: &Request) -> (Vec<&str>, Vec<&str>) {
    let mut calls = Vec::new();
    let mut results = Vec::new();
    for item in items(request) {
        let inner =
            ["content", "tool_calls"].into_iter().filter_map(|key| item[key].as_array()).flatten();
        for part in inner.chain([item]) {
            match part["type"].as_str() {
                Some("function" | "tool_use") => calls.extend(part["id"].as_str()),
                Some("function_call") => calls.extend(part["call_id"].as_str()),
                _ => results.extend(
                    ["tool_call_id", "tool_use_id", "call_id"]
                        .iter()
                        .find_map(|key| part[key].as_str()),
                ),
            }
        }
    }
    (calls, results)
}

impl Provider {
    fn random(model: &'static str, random: &mut Rng) -> Self {
        let is_chat = !model.starts_with("openai") && !model.starts_with("anthropic");
        Self {
            model,
            max_bytes: random.usize(15_000..60_000),
            max_messages: random.usize(18..60),
            max_images: random.usize(1..5),
            takes_turns: is_chat && random.bool(),
            wants_short_ids: is_chat && random.bool(),
        }
    }

    fn faults(&self, request: &Request) -> Vec<Fault> {
        let items = items(request);
        let text = json!(items).to_string();
        let (calls, results) = ids(request);
        assert_eq!(calls, results, "{text}");
        let is_short = |id: &&str| id.len() == 9 && id.chars().all(char::is_alphanumeric);
        let is_reused = calls.iter().collect::<HashSet<_>>().len() < calls.len();
        let speaks_twice = items.windows(2).any(|pair| {
            pair[1]["role"] == "user"
                && ["user", "tool"].iter().any(|role| pair[0]["role"] == *role)
        });
        let checks = [
            (Fault::Size, text.len() > self.max_bytes),
            (Fault::Messages, items.len() > self.max_messages),
            (Fault::Images, text.matches("iVBOR").count() > self.max_images),
            (Fault::RoleOrder, self.takes_turns && speaks_twice),
            (Fault::Ids, is_reused || (self.wants_short_ids && !calls.iter().all(is_short))),
            (Fault::Content, text.contains(FORBIDDEN)),
        ];
        checks.into_iter().filter(|(_, applies)| *applies).map(|(fault, _)| fault).collect()
    }
}

fn wording(fault: Fault, random: &mut Rng) -> (u16, String) {
    let mut word = || (0..random.usize(2..9)).map(|_| random.lowercase()).collect::<String>();
    let nonsense = [word(), word(), word()].join(" ");
    match (fault, random.u8(..3)) {
        (Fault::Size, 0) => (413, nonsense),
        (Fault::Size, 1) => (400, format!("prompt is too long: {nonsense}")),
        (Fault::Content, 0) => (451, nonsense),
        (Fault::Content, 1) => (400, format!("flagged as {nonsense}")),
        (_, 0) => (422, nonsense),
        _ => (400, nonsense),
    }
}

/// The marks of the results that a request has.
fn marks(request: &Request) -> BTreeSet<usize> {
    let text = request.body.to_string();
    text.split("<mark ").skip(1).filter_map(|rest| rest.split_once('>')?.0.parse().ok()).collect()
}

struct Session {
    rig: Rig,
    random: Rng,
    files: usize,
    forbidden: BTreeSet<usize>,
    /// The marks of the results that no provider has taken yet.
    newest: BTreeSet<usize>,
    /// For each step that was refused: how often.
    refusals: Vec<usize>,
}

impl Session {
    /// Plays the provider until it takes the request for a step.
    fn next_step(&mut self, provider: &Provider, task: &str) -> Request {
        let mut owed = None;
        let mut refusals = 0;
        let mut all_faults = Vec::new();
        loop {
            let request = self.rig.model.next();
            let text = request.body.to_string();
            assert_has(&text, &[task]);
            let is_summary = text.contains("about to be shortened");
            if !is_summary {
                owed.get_or_insert_with(|| marks(&request));
            }
            let faults = provider.faults(&request);
            if let Some(fault) = self.random.choice(&faults) {
                let (status, reason) = wording(*fault, &mut self.random);
                refuse(request, status, &reason);
                refusals += 1;
                all_faults.extend(faults);
            } else if is_summary {
                // The model has now read them, and kept what it needs.
                self.newest.clear();
                say(request, "Notes.");
            } else {
                // Older steps are at fault when there are too many, or when they are too large.
                if all_faults.iter().any(|fault| [Fault::Size, Fault::Messages].contains(fault)) {
                    owed = Some(self.newest.clone());
                }
                let lost = &(&owed.unwrap() - &self.forbidden) - &marks(&request);
                assert!(
                    lost.is_empty(),
                    "{lost:?} were lost over {all_faults:?}: {}",
                    json!(items(&request))
                );
                self.newest.clear();
                if refusals > 0 {
                    self.refusals.push(refusals);
                }
                return request;
            }
        }
    }

    /// The name and the arguments of a call that reads a new file.
    fn random_call(&mut self) -> (&'static str, String) {
        self.files += 1;
        let name = format!("{}.png", self.files);
        let arguments = json!({ "file_path": name }).to_string();
        let path = format!("workspace/{name}");
        if self.random.u8(..5) == 0 {
            self.rig.write(&path, picture(8, 8));
            return ("read_image", arguments);
        }
        if self.random.u8(..20) == 0 {
            return ("functions.read", arguments);
        }
        let mut text = format!("<mark {}>\n", self.files);
        if self.random.u8(..8) == 0 {
            text += FORBIDDEN;
            self.forbidden.insert(self.files);
        }
        let most_lines = *self.random.choice(&[1, 60, 400]).unwrap();
        text += &"a line that says little\n".repeat(self.random.usize(..most_lines));
        self.rig.write(&path, text);
        self.newest.insert(self.files);
        ("read", arguments)
    }

    fn turn(&mut self, number: usize, provider: &Provider) {
        let task = format!("This is task {number}.");
        let steps = self.random.usize(1..6);
        let is_stopped = self.random.u8(..4) == 0;
        let limit = (steps + usize::from(!is_stopped)).to_string();
        let mut args = vec!["headless", "--model", provider.model, "--max-steps", &limit, &task];
        if number > 0 {
            args.push("--continue");
        }
        let host = self.rig.start(&args);
        for _ in 0..steps {
            let request = self.next_step(provider, &task);
            let start = if self.random.bool() { 0 } else { self.files };
            let count = self.random.usize(1..4);
            let made: Vec<_> =
                (0..count).map(|at| (format!("call_{}", start + at), self.random_call())).collect();
            let calls: Vec<_> =
                made.iter().map(|(id, (name, arguments))| (&**id, *name, &**arguments)).collect();
            call_all(request, &calls);
        }
        if is_stopped {
            assert_has(&host.wait().stderr, &["step"]);
        } else {
            say(self.next_step(provider, &task), "Done.");
            assert_eq!(host.wait().success().stdout, "Done.\n");
        }
    }
}

fn play_session(seed: u64) -> Vec<usize> {
    let mut random = Rng::with_seed(seed);
    let providers = MODELS.map(|model| Provider::random(model, &mut random));
    let mut session = Session {
        rig: rig(),
        random,
        files: 0,
        forbidden: BTreeSet::new(),
        newest: BTreeSet::new(),
        refusals: Vec::new(),
    };
    for number in 0..3 {
        let provider = session.random.choice(&providers).unwrap();
        session.turn(number, provider);
    }
    session.refusals
}

#[test]
fn every_session_with_strict_providers_goes_on_and_loses_only_what_was_at_fault() {
    let sessions = if thorough() { 1000 } else { 15 };
    let mut refusals = Vec::new();
    let mut failed = Vec::new();
    for seed in 0..sessions {
        match std::panic::catch_unwind(|| play_session(seed)) {
            Ok(counts) => refusals.extend(counts),
            Err(_) => failed.push(seed),
        }
        assert!(failed.len() < 4, "these seeds failed: {failed:?}");
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(refusals.len() as u64 > sessions);
    refusals.sort();
    let [median, high, most] =
        [50, 90, 100].map(|percent| refusals[(refusals.len() - 1) * percent / 100]);
    eprintln!(
        "{} refused steps went on. Refusals: median {median}, nine in ten {high}, most {most}",
        refusals.len()
    );
}
