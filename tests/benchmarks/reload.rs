//! What a call and a reload cost, and whether ten thousand reloads leave anything behind.
//! `cargo bench --bench reload [-- calls|latency|soak]`

#![allow(dead_code, unused_imports, clippy::print_stdout, reason = "it shares the tests' support")]

#[path = "../support/mod.rs"]
mod support;

use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;
use support::*;

fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, run) in [("calls", calls as fn()), ("latency", latency), ("soak", soak)] {
        if asked.is_empty() || asked.iter().any(|word| word == name) {
            run();
        }
    }
}

/// The median and the worst.
fn spread(samples: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by(f64::total_cmp);
    (samples[samples.len() / 2], samples[samples.len() - 1])
}

fn calls() {
    let rig = Rig::new();
    let rows = |isolate| {
        [row("driver", json!({})), with(row("p", json!({"provides": "a"})), "isolate", isolate)]
    };
    let _host = rig.serve_rows(&rows("none"));
    let [near, far] = ["none", "process"].map(|isolate| {
        rig.reload_rows(&rows(isolate)).success();
        spread((0..7).map(|_| rig.ask(&["driver", "time", "20000"]).as_f64().unwrap())).0
    });
    let pipe = spread((0..7).map(|_| over_a_bare_pipe(20_000))).0;
    println!("a typed call between two plugins: {near:.2} µs");
    println!("the same with `isolate: process`: {far:.2} µs ({:.1}x)", far / near);
    println!("the same message through `cat` on a pipe: {pipe:.2} µs ({:.1}x)", pipe / near);
}

/// The least that a call to another process could cost: the far side does not even parse.
fn over_a_bare_pipe(count: u32) -> f64 {
    #[derive(Serialize, Deserialize)]
    struct Request {
        trail: Vec<String>,
        newer: String,
    }
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = cat.stdin.take().unwrap();
    let mut output = BufReader::new(cat.stdout.take().unwrap()).lines();
    let started = Instant::now();
    for _ in 0..count {
        let request = Request { trail: vec!["one".into(), "two".into()], newer: "three".into() };
        input.write_all((serde_json::to_string(&request).unwrap() + "\n").as_bytes()).unwrap();
        serde_json::from_str::<Request>(&output.next().unwrap().unwrap()).unwrap();
    }
    let microseconds = started.elapsed().as_secs_f64() * 1e6 / f64::from(count);
    drop(input);
    cat.wait().unwrap();
    microseconds
}

fn latency() {
    let rig = Rig::new();
    let _host = rig.serve(&rig.profile(Some("base"), &[row("p", json!({}))]));
    let (median, worst) = spread((1..=50).map(|build| {
        std::fs::write(rig.root.join("libprobe.so"), probe(build)).unwrap();
        let written = Instant::now();
        wait_until("the new build answers", || rig.ask(&["p", "who"])["build"] == build);
        written.elapsed().as_secs_f64() * 1e3
    }));
    let status = rig.status();
    let (transaction, _) = spread(
        status["reloads"].as_array().unwrap().iter().map(|it| it["milliseconds"].as_f64().unwrap()),
    );
    println!(
        "from a library's last write to its first answer: median {median:.1} ms, worst of 50 {worst:.1} ms"
    );
    println!("the transaction within that: median {transaction:.1} ms");
}

#[derive(Debug)]
struct Usage {
    threads: u64,
    descriptors: usize,
    files: usize,
    resident_kib: u64,
}

fn usage(rig: &Rig, host: &Process) -> Usage {
    wait_until("old instances have gone", || rig.status()["retiring"] == json!([]));
    let count = |folder: &std::path::Path| folder.read_dir().unwrap().count();
    Usage {
        threads: status_of(host.pid(), "Threads"),
        descriptors: descriptors_of(host.pid()),
        files: rig
            .home
            .join("run")
            .read_dir()
            .unwrap()
            .map(|folder| count(&folder.unwrap().path()))
            .sum(),
        resident_kib: status_of(host.pid(), "VmRSS"),
    }
}

fn soak() {
    let rig = Rig::new();
    let rows = |label: u32, start: &str| {
        let config =
            json!({"provides": "a", "thread": true, "label": label.to_string(), "start": start});
        [row("driver", json!({})), with(row("p", config), "name", "./libp.so")]
    };
    let mut build = 1;
    rig.write("libp.so", probe(build));
    let host = rig.serve_rows(&rows(0, ""));
    rig.ask(&["driver", "hammer", "call"]);
    let started = Instant::now();
    let mut early = None;
    for reload in 1..=10_000 {
        let ended = match reload % 30 {
            9 => rig.reload_rows(&rows(reload, "panic")),
            19 => {
                rig.write("profile.yml", "- insert: [");
                rig.ctl(&["reload"])
            }
            29 => {
                rig.write("libp.so", &probe(build)[..100_000]);
                let ended = rig.reload_rows(&rows(reload, ""));
                rig.write("libp.so", probe(build));
                ended
            }
            _ => {
                if reload % 20 == 0 {
                    build += 1;
                    rig.write("libp.so", probe(build));
                }
                rig.reload_rows(&rows(reload, ""))
            }
        };
        ended.exits(i32::from(reload % 10 == 9), &[]);
        if reload == 200 {
            early = Some((usage(&rig, &host), build));
        }
    }
    let (early, early_builds) = early.unwrap();
    let late = usage(&rig, &host);
    let tally = rig.ask(&["driver", "tally"]);
    let each_kib =
        (late.resident_kib - early.resident_kib) as f64 / f64::from(build - early_builds);
    println!(
        "10,000 reloads in {:.0?}, 1,000 of them broken, with {} new libraries",
        started.elapsed(),
        build - 1
    );
    println!(
        "outcomes of the calls meanwhile: {tally}\nafter 200: {early:?}\nat the end: {late:?}"
    );
    println!("memory for each retired library: {each_kib:.1} KiB");
    assert_eq!(tally.as_object().unwrap().keys().collect::<Vec<_>>(), ["ok"]);
    assert!(
        late.threads <= early.threads
            && late.descriptors <= early.descriptors + 1
            && late.files <= early.files + 1
    );
    assert!(each_kib < 64.0);

    let refusal = (build + 1..2000).find_map(|build| {
        rig.write("libp.so", probe(build));
        Some(rig.ctl(&["reload"])).filter(|ended| ended.code != 0)
    });
    println!("past the limit: {}", refusal.unwrap().exits(1, &["can take no more"]).stderr.trim());
    let [driver, p] = rows(0, "");
    rig.reload_rows(&[driver, with(p, "isolate", "process")]).success();
    assert_eq!(rig.ask(&["driver", "tally"]).as_object().unwrap().len(), 1);
}
