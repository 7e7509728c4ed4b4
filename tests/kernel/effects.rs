//! Laws E1 to E4, and A3.

use crate::support::*;
use nix::sys::signal::Signal;

fn undos(stderr: &str) -> Vec<&str> {
    stderr.lines().filter_map(|line| line.strip_prefix("undo ")).collect()
}

#[test]
fn a_signal_unwinds_every_row_in_reverse_past_failing_undos() {
    for (signal, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 0)] {
        let rig = Rig::new();
        let user = row("user", json!({"needs": "a", "undos": ["1", "fail", "panic", "4"]}));
        let host =
            rig.serve_rows(&[user, row("provider", json!({"provides": "a", "undos": ["5"]}))]);
        let rehearsed = host.stderr().len();
        let ended =
            host.stop(signal).exits(code, &["row `user`: undoing `probe undo` failed: panicked"]);
        assert_eq!(
            undos(&ended.stderr[rehearsed..]),
            ["user 4", "user panic", "user fail", "user 1", "provider 5"]
        );
        assert_eq!(std::fs::read_dir(rig.home.join("run")).unwrap().count(), 0);
    }
}

#[test]
fn a_start_that_fails_leaves_nothing_behind() {
    let rig = Rig::new();
    let good = row("good", json!({"provides": "a"}));
    let host = rig.serve_rows(std::slice::from_ref(&good));
    for (start, cause) in [
        ("fail", "told to fail"),
        ("panic", "told to panic"),
        ("call", "while starting"),
        ("hang", "took over 5s"),
    ] {
        let before = host.stderr().len();
        let bad = row("bad", json!({"provides": "b", "undos": ["1", "2"], "start": start}));
        rig.profile(None, &[good.clone(), bad]);
        wait_until("it rolls back", || host.stderr()[before..].contains("rolled back"));
        assert_has(&host.stderr()[before..], &["row `bad`", cause]);
        assert_eq!(undos(&host.stderr()[before..]), ["bad 2", "bad 1"]);
        rig.ctl(&["good", "call", "b"]).exits(1, &["no row provides `probe/b`"]);
    }
}

#[test]
fn a_panic_names_its_row_and_the_host_lives() {
    let rig = Rig::new();
    let host = rig.serve_rows(&[row("p", json!({}))]);
    rig.ctl(&["p", "end", "panic"]).exits(1, &["row `p` panicked at", "told to panic"]);
    rig.ask(&["p", "end-in-task", "panic"]);
    host.wait_for("row `p`: task `probe task` failed: panicked");
    assert_eq!(rig.ask(&["p", "who"])["asked"], 1);
}

#[test]
fn a_panic_has_a_backtrace_on_request() {
    let rig = Rig::new().with("RUST_BACKTRACE", 1);
    let host = rig.serve_rows(&[row("p", json!({}))]);
    let told = rig.ctl(&["p", "end", "panic"]).exits(1, &["told to panic"]).stderr;
    assert!(!told.contains("   0: "), "{told}");
    host.wait_for("   0: ");
}

#[test]
fn a_row_that_hears_of_a_closed_agent_may_call_the_agents_services() {
    let rig = Rig::new();
    let profile = rig.profile(Some("headless"), &[row("p", json!({"asks_on_close": true}))]);
    let host = rig.start(&["run", &profile, "go"]);
    let task = json!({"description": "A part", "prompt": "help", "run_in_background": false});
    rig.model.next().call("subagent", task);
    rig.model.next().answer("From the child.");
    rig.model.next().answer("Done.");
    host.wait().exits(0, &["2 open"]);
}

#[test]
fn a_removed_row_gets_a_deadline_and_cannot_register_meanwhile() {
    let rig = Rig::new();
    let keeper = row("keeper", json!({}));
    let host = rig.serve_rows(&[keeper.clone(), row("p", json!({"undos": ["last"]}))]);
    let stuck = rig.start(&["ctl", "p", "wait-for", "never"]);
    host.wait_for("waiting for never");
    let before = host.stderr().len();
    rig.reload_rows(&[keeper]).success();
    stuck.wait().exits(1, &["row `p` was unloaded"]);
    wait_until("it has unwound", || rig.status()["retiring"] == json!([]));
    let stderr = host.stderr().split_off(before);
    assert!(stderr.find("cancelling calls").unwrap() < stderr.find("undo p last").unwrap());
}

#[test]
fn a_row_waits_for_what_it_needs_and_stops_when_that_goes() {
    let rig = Rig::new();
    let optional = with(row("optional", json!({"needs": "b", "provides": "c"})), "optional", true);
    let _host = rig.serve_rows(&[
        row("user", json!({"needs": "a"})),
        row("p", json!({"provides": "a"})),
        optional,
        row("late", json!({})),
    ]);
    assert_eq!(rig.row("optional")["waitsFor"], json!(["probe/b"]));
    rig.ctl(&["late", "call", "c"]).exits(1, &["no row provides"]);
    rig.ask(&["late", "provide", "b"]);
    wait_until("it starts", || rig.row("optional")["state"] == "active");

    rig.ask(&["p", "unload"]);
    wait_until("it unloads", || rig.row("p")["state"] == "unloaded");
    assert_eq!(
        (&rig.row("user")["state"], &rig.row("user")["waitsFor"]),
        (&json!("waiting"), &json!(["probe/a"]))
    );
    rig.ctl(&["reload"]).success();
    assert_eq!(rig.ask(&["user", "call"])["by"], "p:");
}

#[test]
fn replacing_a_provider_restarts_only_those_that_hold_it_and_only_once() {
    let rig = Rig::new();
    let rows = |label: &str| {
        [
            row("a", json!({"provides": "a", "label": label})),
            row("b", json!({"provides": "b", "holds": "a", "undos": ["held"]})),
            row("both", json!({"holds": "ab", "undos": ["held"]})),
            row("caller", json!({"needs": "ab", "undos": ["needed"]})),
        ]
    };
    let host = rig.serve_rows(&rows("old"));
    let before = host.stderr().len();
    rig.reload_rows(&rows("new")).success();
    wait_until("the old rows have gone", || rig.status()["retiring"] == json!([]));
    let stderr = host.stderr().split_off(before);
    let mut undone = undos(&stderr);
    undone.sort_unstable();
    assert_eq!(undone, ["b held", "both held"]);
    assert_eq!(
        (
            rig.ask(&["caller", "call"])["by"].as_str(),
            rig.status()["reloads"].as_array().unwrap().len()
        ),
        (Some("a:new"), 1)
    );
}

#[test]
fn a_dependency_cycle_is_named() {
    let rig = Rig::new();
    let rows = [("x", "a", "b"), ("y", "b", "c"), ("z", "c", "a")]
        .map(|(id, provides, needs)| row(id, json!({"provides": provides, "needs": needs})));
    rig.run(&["run", &rig.profile(None, &rows)]).exits(2, &["dependency cycle (x -> y -> z -> x)"]);
}

#[test]
fn only_an_optional_row_may_fail_and_safe_mode_leaves_all_others_out() {
    let rig = Rig::new();
    let failing = row("failing", json!({"start": "fail"}));
    let missing = json!({"id": "missing", "name": "./libgone.so"});
    let required = rig.profile(Some("headless"), &[failing.clone(), missing.clone()]);
    rig.run(&["run", &required, "go"]).exits(2, &["row `failing`"]);
    let patch = rig.layer("patch.yml", json!([{"id": "loop", "name": "./libgone.so"}]));
    let host = rig.start(&["run", &required, "--patch", &patch, "--safe", "go"]);
    rig.model.next().answer("Done.");
    host.wait().success();

    let host = rig.start(&[
        "run",
        &rig.profile(Some("headless"), &[failing, missing].map(|row| with(row, "optional", true))),
        "go",
    ]);
    let request = rig.model.next();
    assert_eq!(rig.row("missing")["state"], "failed");
    rig.write("libgone.so", probe(1));
    wait_until("it starts once it is there", || rig.row("missing")["state"] == "active");
    request.answer("Done.");
    host.wait().exits(0, &["row `failing`", "told to fail", "row `missing`", "does not exist"]);
}

#[test]
fn rows_that_are_removed_together_go_before_what_they_need() {
    let rig = Rig::new();
    let rows = [
        row("keeper", json!({})),
        row("a", json!({"provides": "a", "undos": ["last"]})),
        row("b", json!({"needs": "a", "undos": ["call"]})),
    ];
    let host = rig.serve_rows(&rows);
    let before = host.stderr().len();
    rig.reload_rows(&rows[..1]).success();
    wait_until("both have gone", || rig.status()["retiring"] == json!([]));
    assert_eq!(undos(&host.stderr()[before..]), ["b a:", "a last"]);
}
