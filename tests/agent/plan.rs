//! `loop-plan`, and swapping loops in the middle of a turn.

use crate::support::*;

fn use_loop(rig: &Rig, name: &str, config: Value) -> String {
    rig.layer(
        "profile.yml",
        json!([{"extends": "headless"}, {"id": "loop", "name": name, "config": config}]),
    )
}

fn told(rig: &Rig, text: &str) -> Request {
    let request = rig.model.next();
    assert_has(request.last_text(), &[text]);
    request
}

#[test]
fn it_cannot_write_while_planning_and_a_failed_verification_sends_it_back() {
    let rig = Rig::new();
    let host =
        rig.start(&["run", &use_loop(&rig, "loop-plan", json!({"check": "cat second"})), "go"]);
    let first = told(&rig, "Planning phase").bash("touch early");
    told(&rig, "read-only").call("write", json!({"file_path": "early", "content": ""}));
    told(&rig, "read-only").answer("The plan.");
    assert!(!rig.workspace.join("early").exists());
    let executing = told(&rig, "Execution phase").bash("touch first && echo made");
    assert_eq!(executing.body["tools"], first.body["tools"]);
    told(&rig, "made").answer("Did it.");
    told(&rig, "Verification phase").answer("It is wrong.\n\n**Verdict:** FAIL");
    told(&rig, "Verification failed").answer("Did it again.");
    told(&rig, "Verification phase").answer("All is well.");
    told(&rig, "second: No such file").bash("touch second");
    rig.model.next().answer("Now it is there.");
    told(&rig, "Verification phase").answer("Verified.");
    assert_eq!(host.wait().success().stdout, "Verified.\n");
}

#[test]
fn it_gives_up_after_its_rounds() {
    let rig = Rig::new();
    let host = rig.start(&["run", &use_loop(&rig, "loop-plan", json!({"maxRounds": 1})), "go"]);
    for answer in ["The plan.", "Did it.", "VERDICT: FAIL"] {
        rig.model.next().answer(answer);
    }
    host.wait().exits(1, &["failed verification"]);
}

#[test]
fn loops_are_swapped_in_any_phase_of_one_turn() {
    for phase in 0..3 {
        let rig = Rig::new();
        let host = rig.start(&["run", &use_loop(&rig, "loop-react", json!({})), "go"]);
        let request = told(&rig, "go");
        use_loop(&rig, "loop-plan", json!({}));
        host.wait_for("loop-react -> loop-plan");
        request.bash("echo one");

        let mut request = told(&rig, "Planning phase");
        for _ in 0..phase {
            request.answer("Next.");
            request = told(&rig, "phase");
        }
        use_loop(&rig, "loop-react", json!({}));
        host.wait_for("loop-plan -> loop-react");
        request.bash("echo two");
        told(&rig, "no longer apply").bash("touch made");
        let last = rig.model.next().answer("Done.");
        assert_has(&last.body.to_string(), &[r#""one\n""#, r#""two\n""#]);
        host.wait().success();

        let log = rig.log();
        let loops: Vec<_> =
            [vec!["loop-react"], vec!["loop-plan"; phase + 1], vec!["loop-react"; 2]].concat();
        assert_eq!(each(&of_type(&log, "step/start"), "/loop"), json!(loops));
        assert_eq!(
            (of_type(&log, "turn/start").len(), of_type(&log, "request/header").len()),
            (1, 1)
        );
        assert_eq!(of_type(&log, "host/composition").len(), 3);
        assert!(rig.workspace.join("made").exists());
    }
}

#[test]
fn a_truncated_library_changes_nothing_and_says_why() {
    let rig = Rig::new();
    let host = rig.start(&["run", &use_loop(&rig, "loop-react", json!({})), "go"]);
    let request = rig.model.next();
    let library = built("loop-plan");
    let before = rig.row("loop")["instance"].clone();
    use_loop(&rig, &rig.write("half.so", &library[..library.len() / 2]), json!({}));
    host.wait_for("rolled back");
    assert_eq!(rig.row("loop")["instance"], before);
    request.answer("Done.");
    host.wait().exits(0, &["profile.yml:1: row `loop`", "truncated"]);
}

#[test]
fn a_new_loop_that_fails_does_not_cost_the_turn() {
    for (fault, cause) in [
        ("panic", "row `loop` panicked"),
        ("fail", "told to fail"),
        ("idle", "without asking the model"),
        ("hang", "did nothing"),
        ("miscall", "not a run of messages"),
    ] {
        let rig = Rig::new();
        rig.layer("user/state/patch.yml", json!([{"id": "agents", "config": {"stallMs": 300}}]));
        let host = rig.start(&["run", &use_loop(&rig, "loop-react", json!({})), "go"]);
        let request = rig.model.next();
        use_loop(&rig, &rig.write("libprobe.so", probe(0)), json!({ "agent_loop": fault }));
        rig.ctl(&["reload"]).success();
        request.bash("echo one");
        told(&rig, "one").answer("Done.");
        host.wait().exits(0, &["goes on with the one before it", cause]);
    }
}

#[test]
fn a_loop_that_gives_up_fails_the_turn_and_is_not_rolled_back() {
    let rig = Rig::new();
    let host = rig.start(&["run", &use_loop(&rig, "loop-react", json!({})), "go"]);
    let request = rig.model.next();
    use_loop(&rig, &rig.write("libprobe.so", probe(0)), json!({"agent_loop": "give-up"}));
    rig.ctl(&["reload"]).success();
    request.bash("echo one");
    assert!(!host.wait().exits(1, &["the tests still fail"]).stderr.contains("the one before it"));
    assert!(rig.model.waiting().is_none());
}

#[test]
fn a_loop_with_no_predecessor_leaves_a_session_that_can_be_resumed() {
    let rig = Rig::new();
    let profile =
        use_loop(&rig, &rig.write("libprobe.so", probe(0)), json!({"agent_loop": "panic"}));
    rig.run(&["run", &profile, "go"]).exits(1, &["row `loop` panicked", "--resume"]);
    let host = rig.start(&["headless", "--continue"]);
    assert_eq!(rig.model.next().answer("Done.").messages()[1]["content"], "go");
    host.wait().success();
}
