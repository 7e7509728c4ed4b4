//! What is timed as a whole command: sessions, large profiles and batches.

use crate::player::{Player, Step, Wire, task};
use crate::support::*;
use crate::{Table, work};
use std::time::Instant;

fn timed(rig: &Rig, args: &[&str]) -> f64 {
    let mut command = rig.command(BINARY, args);
    let started = Instant::now();
    let output = command.output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    started.elapsed().as_secs_f64() * 1e3
}

fn playing(scripts: &[Vec<Step>]) -> Rig {
    let player = Player::start(Wire::Chat, false, scripts, Box::new(|_, _| ()));
    Rig::new().with("DEEPSEEK_BASE_URL", player.url).with("DSH_SKIP_INVARIANTS", true)
}

fn batch_of(count: usize, script: usize, rig: &Rig) -> String {
    let line = |id| format!("{}\n", json!({"id": id, "task": task(script)}));
    rig.write("tasks.jsonl", (0..count).map(line).collect::<String>())
}

pub fn sessions(table: &mut Table, scale: usize, store: &str) {
    let reads = (0..300 * scale)
        .map(|at| ("read", json!({"file_path": "a.md", "offset": at % 900 + 1, "limit": 20})));
    let rig = playing(&[reads.map(Step::from).collect(), Vec::new()]);
    rig.patch(json!([{"id": "store", "name": format!("store-{store}")}]));
    rig.write("workspace/a.md", work::prose(1000, 4));
    timed(&rig, &["headless", "--max-steps", "10000", &task(0)]);
    let id = &rig.session_id();
    let file = rig.write("export.jsonl", rig.session(&["export", id]));
    for args in [
        ["show", id],
        ["export", id],
        ["stats", id],
        ["fork", id],
        ["import", &file],
        ["replay", id],
    ] {
        let row = format!("`session {}` of 300 steps, {store}", args[0]);
        table.repeat(&row, scale, || timed(&rig, &[&["session"], &args[..]].concat()));
    }
    table.repeat(&format!("`--resume` of 300 steps, {store}"), scale, || {
        timed(&rig, &["headless", "--resume", id, &task(1)])
    });
    let rig = playing(&[Vec::new()]);
    rig.patch(json!([{"id": "store", "name": format!("store-{store}")}]));
    timed(&rig, &["batch", &batch_of(200 * scale, 0, &rig)]);
    for args in [&["list"][..], &["search", "finished"], &["stats"]] {
        let row = format!("`session {}` of 200 sessions, {store}", args[0]);
        table.repeat(&row, scale, || timed(&rig, &[&["session"], args].concat()));
    }
}

pub fn rows(table: &mut Table, scale: usize) {
    let rig = playing(&[Vec::new(), work::commands(20)]);
    let layer = |path: &str| {
        let row = |at| json!({"id": format!("r{at}"), "name": "policy-rules", "config": {"deny": [{"tool": format!("{path}{at}")}]}});
        rig.layer("rows.yml", json!([{"insert": (0..50 * scale).map(row).collect::<Vec<_>>()}]))
    };
    let patch = layer("a");
    table.repeat("A task with 50 more rows", scale, || {
        timed(&rig, &["headless", "--patch", &patch, &task(0)])
    });
    table.repeat("20 commands past 50 guards", scale, || {
        timed(&rig, &["headless", "--patch", &patch, &task(1)])
    });
    let _host = rig.serve(&rig.layer("many.yml", json!([{"extends": "base"}, {"extends": patch}])));
    table.repeat("A reload of 50 rows", scale, || {
        layer(&fastrand::u32(..).to_string());
        timed(&rig, &["ctl", "reload"])
    });
}

pub fn batch(table: &mut Table, scale: usize) {
    let rig = playing(&[work::commands(3)]);
    let count = 40 * scale;
    let tasks = batch_of(count, 0, &rig);
    table.repeat("`batch` of 40 tasks at once, 3 commands each", scale, || {
        timed(&rig, &["batch", "--jobs", &count.to_string(), &tasks])
    });
}
