//! Logs that are resumed, torn, damaged or in use.

use crate::support::*;
use nix::sys::signal::Signal;

#[test]
fn continue_takes_the_workspaces_latest_session_and_resume_takes_any() {
    let mut rig = Rig::new();
    rig.turn(&["a"], "A");
    let id = rig.session_id();
    rig.turn(&["b"], "B");
    let first = std::mem::replace(&mut rig.workspace, rig.root.join("tmp"));
    rig.turn(&["elsewhere"], "E");
    rig.workspace = first;
    assert_eq!(rig.turn(&["--continue", "c"], "C"), json!(["b", "B", "c"]));
    assert_eq!(rig.turn(&["--resume", &id, "d"], "D"), json!(["a", "A", "d"]));
}

#[test]
fn after_a_kill_no_call_runs_again_and_each_has_a_result() {
    let rig = Rig::new();
    let gate = rig.gate();
    let host = rig.start(&["headless", "go"]);
    let commands = [
        "echo 1 >> ran".into(),
        format!("echo 2 >> ran; {}", gate.command),
        "echo 3 >> ran".into(),
    ];
    let calls = commands
        .iter()
        .zip(["a", "b", "c"])
        .map(|(command, id)| call_delta(id, "bash", &json!({ "command": command }).to_string()));
    rig.model
        .next()
        .delta(json!({"tool_calls": calls.collect::<Vec<_>>()}))
        .finish("tool_calls")
        .done();
    let _running = gate.reached();
    rig.run(&["headless", "--continue", "me too"])
        .exits(1, &[&format!("in use by process {}", host.pid())]);
    host.stop(Signal::SIGKILL);

    rig.turn(&["--continue", "again"], "Done.");
    let log = rig.log();
    assert_eq!(
        each(&of_type(&log, "tool/result"), "/error/code"),
        json!([null, "TOOL_OUTCOME_UNKNOWN", "TOOL_NOT_STARTED"])
    );
    assert_eq!(
        each(&of_type(&log, "turn/end"), "/reason/kind"),
        json!(["interrupted", "completed"])
    );
    assert_eq!(rig.read("workspace/ran"), b"1\n2\n");
}

#[test]
fn a_torn_end_is_mended_and_damage_elsewhere_is_refused() {
    let rig = Rig::new();
    rig.turn(&["a"], "A");
    let first = std::fs::read(rig.log_path()).unwrap().len();
    rig.turn(&["--continue", "b"], "B");
    let whole = std::fs::read(rig.log_path()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let cuts = [first + 2, whole.len() - 1, whole.len()]
        .into_iter()
        .chain((0..4).map(|_| random.usize(first..whole.len())));
    for (cut, padding) in cuts.flat_map(|cut| [(cut, 0), (cut, 300)]) {
        std::fs::write(rig.log_path(), [&whole[..cut], &vec![0; padding]].concat()).unwrap();
        let host = rig.start(&["headless", "--continue", "c"]);
        let mut history = each(&rig.model.next().answer("C").messages()[1..], "/content");
        // Input that was queued and never taken gets its turn first.
        if history.as_array().unwrap().last().unwrap() == "b" {
            history = each(&rig.model.next().answer("C").messages()[1..], "/content");
        }
        host.wait().success();
        assert_eq!(history.as_array().unwrap()[..2], ["a", "A"]);
        assert!(cut < whole.len() - 1 || history == json!(["a", "A", "b", "B", "c"]), "{history}");
        assert_eq!(rig.log().last().unwrap()["type"], "turn/end");
    }
    let mut damaged = whole.clone();
    damaged[first - 40] ^= 0x55;
    std::fs::write(rig.log_path(), &damaged).unwrap();
    rig.run(&["headless", "--continue", "c"]).exits(1, &["session.jsonl.zst", "damaged"]);
    assert_eq!(std::fs::read(rig.log_path()).unwrap(), damaged);
}

#[test]
fn a_plugins_own_event_locks_a_session_only_if_it_says_so() {
    for (kind, opens) in [("ignorable", true), ("required", false)] {
        let rig = Rig::new();
        let host = rig.start(&["run", &rig.profile(Some("headless"), &[row("p", json!({}))]), "a"]);
        let request = rig.model.next();
        rig.ctl(&["p", "log-own", "undeclared"]).exits(1, &["not ignorable"]);
        rig.ask(&["p", "log-own", kind]);
        let session = rig.rebuilt("core-session");
        rig.layer(
            "profile.yml",
            json!([{"extends": "headless"}, {"id": "session", "name": session}]),
        );
        rig.ctl(&["reload"]).success();
        request.answer("A");
        host.wait().success();
        if opens {
            assert_eq!(rig.turn(&["--continue", "b"], "B"), json!(["a", "A", "b"]));
        } else {
            rig.run(&["headless", "--continue", "b"])
                .exits(1, &["`probe/own`", "enable the plugin"]);
        }
    }
}
