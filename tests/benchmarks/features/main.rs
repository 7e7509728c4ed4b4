//! Times each feature through each interface, at its usual size and at ten times that.
//! `cargo bench --bench features [-- RUNS] [FEATURE|INTERFACE|sessions|rows|batches|idle]...`
#![allow(dead_code, unused_imports, clippy::print_stdout, reason = "it shares the tests' support")]

mod commands;
mod interfaces;
mod player;
#[path = "../../support/mod.rs"]
mod support;
mod table;
mod work;

use player::{Player, Wire};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use support::*;
use table::Table;
use work::Work;

const SCALES: [usize; 2] = [1, 10];

fn main() {
    let mut words: Vec<_> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if words == [work::MCP_SERVER] {
        return work::serve_mcp();
    }
    let runs = words.extract_if(.., |word| word.parse::<usize>().is_ok()).last();
    let runs = runs.map_or(3, |word| word.parse().unwrap());
    let mut through: Vec<_> =
        words.extract_if(.., |word| interfaces::ALL.contains(&&**word)).collect();
    if through.is_empty() {
        through = interfaces::ALL.map(String::from).into();
    }
    let mut page = through.contains(&"web".into()).then(Browser::start).flatten();
    page.iter_mut().for_each(|page| _ = page.open("about:blank"));
    through.retain(|interface| interface != "web" || page.is_some());
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| word == name);

    let data = Rig::new();
    let mut times = Table::new("ms", runs);
    let mut memory = Table::new("MiB", runs);
    for (feature, about) in work::ALL.into_iter().filter(|(feature, _)| wanted(feature)) {
        for scale in SCALES {
            let work = Work::of(feature, scale, &data);
            let row = format!("`{feature}`: {about}");
            for interface in through.iter().cycle().take(runs * through.len()) {
                // A batch's copies of its workspaces are on this machine.
                let Some(run) = (!work.remote || interface != "batch")
                    .then(|| play(&work, interface, &mut page))
                    .flatten()
                else {
                    continue;
                };
                times.add(&row, interface, scale, run.milliseconds);
                memory.add(&row, interface, scale, run.peak_mib);
            }
        }
        eprintln!("timed {feature}");
    }
    print!("{times}{memory}");

    let mut whole = Table::new("ms", runs);
    for scale in SCALES {
        for store in ["jsonl", "sqlite"].into_iter().filter(|_| wanted("sessions")) {
            commands::sessions(&mut whole, scale, store);
        }
        wanted("rows").then(|| commands::rows(&mut whole, scale));
        wanted("batches").then(|| commands::batch(&mut whole, scale));
    }
    print!("{whole}");

    let stays =
        |interface: &&String| !["headless", "batch"].contains(&&***interface) && wanted("idle");
    for interface in through.iter().filter(stays) {
        let run = play(&Work::of("commands", 1, &data), interface, &mut page).unwrap();
        std::thread::sleep(Duration::from_secs(2));
        let before = wake_ups_of(run.pid);
        std::thread::sleep(Duration::from_secs(3));
        println!("{interface} at rest: {} wake-ups in 3 s", wake_ups_of(run.pid) - before);
    }
}

struct Run {
    /// From the first request until the interface has shown the last reply.
    milliseconds: f64,
    /// Of the host, by its last request.
    peak_mib: f64,
    pid: u32,
    _alive: (Box<dyn std::any::Any>, Rig),
}

fn play(work: &Work, interface: &str, page: &mut Option<Browser>) -> Option<Run> {
    let rig = Rig::new().with("DSH_SKIP_INVARIANTS", true);
    let mut rig = if work.remote { rig.over_ssh(true)? } else { rig };
    let pid = Arc::new(OnceLock::new());
    let peak_kib = Arc::new(OnceLock::new());
    let loops = work.swaps.then(|| [rig.rebuilt("loop-react"), "loop-react".into()]);
    let last = work.scripts[0].len();
    let proof = work.proof;
    let home = rig.home.clone();
    let host = pid.clone();
    let peak = peak_kib.clone();
    let watch = move |step: usize, body: &[u8]| {
        if let Some(loops) = &loops {
            let mut ctl = std::process::Command::new(BINARY);
            let swapped =
                ctl.env("DSH_HOME", &home).args(["ctl", "set", "loop", &loops[step % 2]]).output();
            assert!(swapped.unwrap().stdout.starts_with(b"reloaded"));
        }
        if step == last {
            let end = &body[body.len().saturating_sub(60_000)..];
            assert_has(&String::from_utf8_lossy(end), &[proof]);
            peak.get_or_init(|| status_of(*host.wait(), "VmHWM"));
        }
    };
    let player = Player::start(work.wire, work.tls, &work.scripts, Box::new(watch));
    let (plugin, path) = match work.wire {
        Wire::Chat => ("model-openai", ""),
        Wire::Responses => ("model-openai", "/responses"),
        Wire::Messages => ("model-anthropic", ""),
    };
    rig.patch(json!([{"id": "deepseek", "name": plugin, "config": {"baseUrl": player.url.clone() + path}}]));
    rig.patch(work.patch.clone().into());
    if let Some(certificate) = &player.certificate {
        // Beside the system's roots, whose loading is a part of the cost.
        let file = rig.write("authority.pem", certificate);
        rig = rig.with("NODE_EXTRA_CA_CERTS", file);
    }
    let alive = interfaces::drive(interface, &rig, page, |host| _ = pid.set(host));
    Some(Run {
        milliseconds: player.first_request.get().unwrap().elapsed().as_secs_f64() * 1e3,
        peak_mib: *peak_kib.get().unwrap() as f64 / 1024.0,
        pid: *pid.wait(),
        _alive: (alive, rig),
    })
}
