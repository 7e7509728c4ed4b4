//! Limits that end a turn cleanly, and can be raised.

use crate::support::*;

fn costly_call(rig: &Rig) {
    let call = json!({"tool_calls": [call_delta("1", "bash", r#"{"command":"echo $RANDOM"}"#)]});
    let usage = json!({"usage": {"prompt_tokens": 1_000_000, "completion_tokens": 1_000_000}});
    rig.model.next().delta(call).finish("tool_calls").event(usage).done();
}

#[test]
fn a_limit_ends_the_turn_and_a_higher_one_lets_it_go_on() {
    for (flag, low, high) in [
        ("--max-steps", "2", "9"),
        ("--max-tokens", "3000000", "9000000"),
        ("--max-cost", "2", "9"),
    ] {
        let rig = Rig::new();
        rig.write("user/state/patch.yml", "- {id: compaction, disabled: true}");
        let host = rig.start(&["headless", flag, low, "go"]);
        (0..2).for_each(|_| costly_call(&rig));
        host.wait().exits(3, &[&format!("raise that with {flag}")]);
        assert!(rig.model.waiting().is_none());

        let host = rig.start(&["headless", "--continue", flag, high]);
        (0..3).for_each(|_| costly_call(&rig));
        rig.model.next().answer("Done.");
        host.wait().success();
    }
}

#[test]
fn a_limit_on_cost_is_never_silently_ignored() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "--model", "deepseek/unpriced", "--max-cost", "100", "go"]);
    costly_call(&rig);
    host.wait().exits(3, &["needs the price of deepseek/unpriced"]);
}

#[test]
fn time_runs_out_in_the_middle_of_a_command() {
    let rig = Rig::new();
    let mark = format!("600.{}", fastrand::u32(..));
    let script = rig.script(&[bash(&format!("sleep {mark}; true"))]);
    rig.run(&["headless", "--patch", &script, "--timeout", "2s", "go"])
        .exits(3, &["raise that with --timeout"]);
    assert_eq!(processes_with(&mark), 0);
    let log = rig.log();
    assert_eq!(of_type(&log, "tool/call").len(), of_type(&log, "tool/result").len());
    rig.run(&["headless", "--timeout", "soon", "go"]).exits(2, &["such as 90s"]);
}

#[test]
fn endless_repetition_is_stopped_but_progress_is_not() {
    let rig = Rig::new();
    let stuck =
        rig.run(&["headless", "--patch", &rig.script(&vec![bash("true"); 60]), "--json", "go"]);
    assert_eq!(stuck.exits(3, &["same call 50 times"]).tool_results().len(), 50);
    assert_eq!(rig.tools(&vec![bash("echo >> f; wc -l f"); 60]).len(), 60);
}
