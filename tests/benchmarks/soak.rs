//! One host under mixed load and faults: no event may be lost, nothing may hang, and memory must stay
//! flat. It needs `unshare` and `prlimit`. `cargo bench --bench soak [-- MINUTES]`
#![allow(dead_code, unused_imports, clippy::print_stdout, reason = "it shares the tests' support")]

#[path = "../support/mod.rs"]
mod support;

use nix::sys::signal::{Signal, kill};
use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use support::*;

const SESSIONS: usize = 4;
const TURNS: usize = 5;
const CALM: &str = "Only answer.";
const INSIDE: &str = "DSH_SOAK_HAS_MOUNTS";
const FAULTS: [&str; 7] = [
    "reload",
    "broken library",
    "broken layer",
    "cancel",
    "killed child",
    "full disk",
    "no descriptors",
];
const ROWS: [(&str, &str); 12] = [
    ("store", "store-jsonl"),
    ("session", "core-session"),
    ("agents", "core-agents"),
    ("tools", "core-tools"),
    ("http", "core-http"),
    ("loop", "loop-react"),
    ("world", "world-local"),
    ("bash", "tool-bash"),
    ("files", "tool-files"),
    ("subagent", "tool-subagent"),
    ("common", "ui-common"),
    ("ui", "ui-sdk"),
];

struct Soak {
    rig: Rig,
    client: Client,
    counts: BTreeMap<String, usize>,
}

fn main() {
    if std::env::var_os(INSIDE).is_none() {
        // A disk that can really fill up takes a mount.
        let mut again = Command::new("unshare");
        panic!(
            "{}",
            again
                .args(["--map-root-user", "--mount"])
                .args(std::env::args())
                .env(INSIDE, "")
                .exec()
        );
    }
    let minutes: f64 = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(60.0);
    let mut soak = Soak::start();
    let started = Instant::now();
    let pid = soak.client.child.id();
    let mut samples = Vec::new();
    for round in (0..).take_while(|_| started.elapsed().as_secs_f64() < minutes * 60.0) {
        soak.round(round);
        samples.push([
            status_of(pid, "RssAnon"),
            descriptors_of(pid) as u64,
            status_of(pid, "Threads"),
        ]);
        if round % 50 == 0 {
            eprintln!(
                "{:.0?}: KiB, descriptors and threads are {:?}",
                started.elapsed(),
                samples[round]
            );
        }
    }
    soak.client.finish();
    println!("{:.0?}: {:#?}", started.elapsed(), soak.counts);
    for (at, (name, slack)) in
        [("KiB of memory", 2048), ("descriptors", 16), ("threads", 2)].iter().enumerate()
    {
        let tenths = samples.chunks_exact(samples.len() / 10).take(10);
        let least: Vec<_> =
            tenths.map(|tenth| tenth.iter().map(|it| it[at]).min().unwrap()).collect();
        println!("{name} at rest, in each tenth: {least:?}");
        assert!(least[9] <= least[2] + slack);
    }
    soak.rig.exec("", "umount", &["user/state"]);
}

/// Calls tools at random, and sometimes fails or drops the stream.
fn play(mut request: Request) {
    request.assert_paired();
    std::thread::sleep(Duration::from_millis(fastrand::u64(..40)));
    let file = format!("{}.txt", fastrand::u8(..8));
    let choice =
        if request.body.to_string().contains(CALM) { usize::MAX } else { fastrand::usize(..20) };
    match choice {
        0 => request.delta(json!({"content": "Half of"})).hang_up(),
        1 => request.refuse(503, "", "overloaded"),
        2..=5 => _ = request.bash("sleep 0.03; seq 2000"),
        6 => _ = request.bash("seq 100000"),
        7 => _ = request.call("bash", json!({"command": "sleep 0.05", "run_in_background": true})),
        8 | 9 => {
            _ = request.call("write", json!({"file_path": file, "content": "text\n".repeat(500)}))
        }
        10..=12 => _ = request.call("read", json!({ "file_path": file })),
        13 => _ = request.call("grep", json!({"pattern": "te.t"})),
        14 => _ = request.call("subagent", json!({"description": "A part", "prompt": CALM})),
        _ => _ = request.answer(&"Some words. ".repeat(200)),
    }
}

impl Soak {
    fn start() -> Self {
        let model = Model::start();
        let rig =
            Rig::new().with("DEEPSEEK_BASE_URL", &model.url).with("DSH_SKIP_INVARIANTS", true);
        std::thread::spawn(|| {
            model.all().for_each(|request| _ = std::thread::spawn(|| play(request)))
        });
        rig.exec("", "mount", &["-t", "tmpfs", "-o", "size=256m", "home", "user/state"]);
        for (_, plugin) in ROWS {
            rig.rebuilt(plugin);
        }
        rig.write("broken.so", &built("loop-react")[..100_000]);
        let mut client = rig.client(&["sdk", "--patch", &Self::save_layer(&rig)]);
        client.ok("initialize", json!({"cwd": rig.workspace}));
        Self { rig, client, counts: BTreeMap::new() }
    }

    fn save_layer(rig: &Rig) -> String {
        rig.layer(
            "soak.yml",
            json!([{"id": "retry", "config": {"initialDelayMs": fastrand::u8(1..20)}}]),
        )
    }

    fn count(&mut self, what: &str, more: usize) {
        *self.counts.entry(what.into()).or_default() += more;
    }

    fn round(&mut self, round: usize) {
        let (sessions, mut sent): (Vec<_>, Vec<_>) =
            ((0..SESSIONS).map(|at| format!("s{round}-{at}")).collect(), Vec::new());
        for turn in 0..=TURNS {
            for session in &sessions {
                let text = if turn == TURNS { CALM } else { "Work." };
                let prompt = json!({"sessionId": session, "contentBlocks": [{"type": "text", "text": text}]});
                sent.push(self.client.ok("session/prompt", prompt)["messageId"].clone());
            }
            if turn < TURNS {
                std::thread::sleep(Duration::from_millis(fastrand::u64(..100)));
                self.inflict(fastrand::choice(FAULTS).unwrap(), &sessions[turn % SESSIONS]);
            }
            for session in &sessions {
                self.client.ok("session/wait", json!({ "sessionId": session }));
            }
        }
        for session in &sessions {
            self.client.ok("session/close", json!({ "sessionId": session }));
        }
        let seen = std::mem::take(&mut self.client.seen);
        let stored: Vec<_> =
            sessions.iter().flat_map(|session| self.check_log(session, &seen)).collect();
        let queued = each(&of_type(&stored, "agent/inbox/spliced"), "/inserted/0/id");
        assert!(sent.iter().all(|id| queued.as_array().unwrap().contains(id)), "a prompt is lost");
        self.count("sessions", SESSIONS);
        self.remove_old_logs();
    }

    /// That the host has let go of each shows when its store is reloaded.
    fn remove_old_logs(&self) {
        let inside =
            |folder: std::path::PathBuf| folder.read_dir().unwrap().map(|it| it.unwrap().path());
        for log in inside(self.rig.home.join("sessions")).flat_map(inside) {
            if log.metadata().unwrap().modified().unwrap().elapsed().unwrap_or_default()
                > 2 * PATIENCE
            {
                std::fs::remove_dir_all(log).unwrap();
            }
        }
    }

    /// The stored log must be just what the client was told, and its last turn must have completed.
    fn check_log(&mut self, session: &str, seen: &[Value]) -> Vec<Value> {
        let told = seen
            .iter()
            .filter(|it| it["method"] == "session.event" && it["params"]["sessionId"] == session);
        let (told, stored): (Vec<_>, _) =
            (told.map(|it| &it["params"]["event"]).collect(), self.rig.exported(session));
        if let Some(at) =
            (0..told.len().max(stored.len())).find(|at| told.get(*at).copied() != stored.get(*at))
        {
            panic!(
                "{session}, event {at}: told {:?}, and stored {:?}",
                told.get(at),
                stored.get(at)
            );
        }
        let ends = of_type(&stored, "turn/end");
        assert_eq!(ends.len(), of_type(&stored, "turn/start").len(), "{session}");
        // The end of a background job can start one more turn, just as the session is closed.
        let last = ends.iter().rfind(|end| end["reason"]["reason"]["kind"] != "disposed").unwrap();
        assert_eq!(last["reason"]["kind"], "completed", "{session}: {ends:?}");
        ends.iter().for_each(|end| {
            self.count(
                &format!("turns that ended as {}", end["reason"]["kind"].as_str().unwrap()),
                1,
            )
        });
        for (what, kind) in [("steps", "step/start"), ("dropped or refused streams", "llm/retry")] {
            self.count(what, of_type(&stored, kind).len());
        }
        self.count("events", stored.len());
        stored
    }

    fn inflict(&mut self, fault: &str, session: &str) {
        self.count(&format!("fault: {fault}"), 1);
        let rig = &self.rig;
        let pid = self.client.child.id();
        let a_while = || std::thread::sleep(Duration::from_millis(150));
        let (row, plugin) = fastrand::choice(ROWS).unwrap();
        let copy = format!("{}/{plugin}.so#{plugin}", rig.root.display());
        let swap = || rig.ctl(&["set", row, if fastrand::bool() { plugin } else { &copy }]);
        match fault {
            "reload" => _ = swap().success(),
            "broken library" => _ = rig.ctl(&["set", row, "../broken.so"]).exits(1, &["truncated"]),
            "broken layer" => {
                rig.write("soak.yml", "- id: [");
                rig.ctl(&["reload"]).exits(1, &["invalid YAML"]);
                Self::save_layer(rig);
                rig.ctl(&["reload"]).success();
            }
            "cancel" => _ = self.client.ok("session/cancel", json!({ "sessionId": session })),
            "killed child" => {
                let victim = fastrand::choice(descendants_of(pid));
                victim
                    .map(|victim| kill(nix::unistd::Pid::from_raw(victim as i32), Signal::SIGKILL));
            }
            "full disk" => {
                let ballast = rig.home.join("ballast");
                std::io::copy(
                    &mut std::io::repeat(0),
                    &mut std::fs::File::create(&ballast).unwrap(),
                )
                .unwrap_err();
                a_while();
                // This reload may go either way.
                swap();
                std::fs::remove_file(ballast).unwrap();
            }
            _ => {
                let limit = |most: usize| {
                    rig.exec(
                        "",
                        "prlimit",
                        &["--pid", &pid.to_string(), &format!("--nofile={most}:")],
                    )
                };
                limit(descriptors_of(pid) - fastrand::usize(..12));
                a_while();
                limit(1024);
            }
        }
    }
}
