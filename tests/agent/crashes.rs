//! Hosts that are killed, logs that are cut, and disks that are full.

use crate::support::*;
use nix::sys::signal::Signal;
use std::fs;
use std::time::{Duration, Instant};

/// Answers until the host has ended, and gives the last request.
fn finish(rig: &Rig, mut host: Process) -> Request {
    let mut last = None;
    wait_until("the host ends", || {
        if let Some(request) = rig.model.waiting() {
            request.assert_paired();
            last = Some(request.answer("Done."));
        }
        !host.is_running()
    });
    host.wait().success();
    last.unwrap()
}

fn kill_and_resume(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::new();
    if seed % 4 == 3 {
        rig.use_sqlite();
    }
    let host = rig.start(&["headless", "go"]);
    let mut calls = 0;
    let mut step = |mut request: Request| {
        let deltas = (0..3).map(|_| {
            calls += 1;
            let command = json!({"command": format!("echo c{calls} >> ran")});
            call_delta(&format!("c{calls}"), "bash", &command.to_string())
        });
        request.delta(json!({"tool_calls": deltas.collect::<Value>()})).finish("tool_calls").done();
    };
    (0..random.usize(1..4)).for_each(|_| step(rig.model.next()));
    // The moment is the input here; nothing is waited for.
    let moment = Instant::now() + Duration::from_micros(random.u64(..40_000));
    while Instant::now() < moment {
        rig.model.waiting().map(&mut step);
    }
    host.stop(Signal::SIGKILL);

    rig.model = Model::start();
    let url = rig.model.url.clone();
    let rig = rig.with("DEEPSEEK_BASE_URL", url);
    assert_eq!(finish(&rig, rig.start(&["headless", "--continue", "again"])).last_text(), "again");
    let logged = each(&of_type(&rig.exported(&rig.session_id()), "tool/call"), "/callId");
    let ran = fs::read_to_string(rig.workspace.join("ran")).unwrap_or_default();
    for id in ran.lines() {
        assert!(logged.as_array().unwrap().contains(&json!(id)), "seed {seed}: {id} is not logged");
        assert_eq!(ran.lines().filter(|it| *it == id).count(), 1, "seed {seed}");
    }
}

#[test]
fn a_host_killed_at_any_moment_resumes() {
    (0..if thorough() { 200 } else { 16 }).for_each(kill_and_resume);
}

#[test]
fn a_log_cut_at_any_byte_of_its_last_frame_goes_on() {
    let rig = Rig::new();
    finish(&rig, rig.start(&["headless", "a"]));
    let id = rig.session_id();
    let first = fs::read(rig.log_path()).unwrap().len();
    let mut kept = rig.log().len();
    finish(&rig, rig.start(&["headless", "--continue", "b"]));
    let whole = fs::read(rig.log_path()).unwrap();
    let events = rig.log();
    for cut in (first..=whole.len()).step_by(if thorough() { 1 } else { 37 }) {
        fs::write(rig.log_path(), &whole[..cut]).unwrap();
        let mut readable = Vec::new();
        let _ = zstd::stream::copy_decode(&whole[..cut], &mut readable);
        let lines = readable.iter().filter(|byte| **byte == b'\n').count();
        kept = kept.max(lines - 1);
        finish(&rig, rig.start(&["headless", "--continue", "c"]));
        let after = rig.exported(&id);
        assert_eq!(after[..kept], events[..kept], "cut at {cut}");
        assert_eq!(after, rig.log());
        assert_eq!(after.last().unwrap()["data"]["reason"]["kind"], "completed");
    }
}

#[test]
fn on_a_full_disk_the_tool_does_not_run() {
    let rig = Rig::new();
    finish(&rig, rig.start(&["headless", "a"]));
    let limited = r#"trap '' XFSZ; ulimit -f 64; exec "$0" headless --continue b"#;
    let host = Process::start(&mut rig.command("sh", &["-c", limited, BINARY]));
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..100_000).map(|_| random.alphanumeric()).collect();
    rig.model.next().call("write", json!({"file_path": "ran", "content": "x", "noise": noise}));
    host.wait().exits(1, &["cannot write the log", "session.jsonl.zst"]);
    assert!(!rig.workspace.join("ran").exists());
    assert_eq!(finish(&rig, rig.start(&["headless", "--continue", "c"])).last_text(), "c");
}

#[test]
#[cfg(target_os = "linux")]
fn a_session_that_is_closed_on_a_full_disk_is_stored_and_unlocked_once_there_is_room() {
    let rig = Rig::new();
    let mut client =
        rig.client_of(rig.command("sh", &["-c", r#"trap '' XFSZ; exec "$0" sdk"#, BINARY]));
    client.ok("initialize", json!({"cwd": rig.workspace}));
    client.ok(
        "session/prompt",
        json!({"sessionId": "s", "contentBlocks": [{"type": "text", "text": "go"}]}),
    );
    let request = rig.model.next();
    let pid = client.child.id().to_string();
    let limit = |size| rig.exec("", "prlimit", &["--pid", &pid, size]);
    limit("--fsize=1:");
    request.answer("The last words.");
    client.call("session/wait", json!({"sessionId": "s"}));
    assert_has(
        &client.call("session/close", json!({"sessionId": "s"})).to_string(),
        &["cannot write the log"],
    );
    limit("--fsize=unlimited:");
    wait_until("the log is whole", || {
        json!(rig.exported("s")).to_string().contains("The last words.")
    });
    wait_until("it is unlocked", || rig.run(&["session", "delete", "s"]).code == 0);
    client.finish();
}

#[test]
fn repair_saves_what_it_can_and_keeps_the_original() {
    let rig = Rig::new();
    let mut ends = Vec::new();
    for args in
        [&["headless", "a"][..], &["headless", "--continue", "b"], &["headless", "--continue", "c"]]
    {
        finish(&rig, rig.start(args));
        ends.push(fs::read(rig.log_path()).unwrap().len());
    }
    let id = rig.session_id();
    let mut damaged = fs::read(rig.log_path()).unwrap();
    assert_has(&rig.session(&["repair", &id]), &["is sound"]);
    damaged[ends[0] + 4..ends[0] + 60].fill(0x55);
    fs::write(rig.log_path(), &damaged).unwrap();
    rig.run(&["session", "show", &id]).exits(1, &["damaged", "session repair"]);

    let said = rig.session(&["repair", &id]);
    assert_has(&said, &["has lost events"]);
    let original =
        said.split("The original is in ").nth(1).unwrap().trim_end().trim_end_matches('.');
    assert_eq!(fs::read(original).unwrap(), damaged);
    let request = finish(&rig, rig.start(&["headless", "--continue", "d"]));
    assert_eq!(
        each(&request.messages()[1..], "/content"),
        json!(["a", "Done.", "c", "Done.", "d"])
    );
}
