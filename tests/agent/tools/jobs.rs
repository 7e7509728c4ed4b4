//! Commands in the background.

use crate::support::*;

fn job(command: &str) -> Value {
    json!({"command": command, "description": "A job", "run_in_background": true})
}

#[test]
fn output_comes_in_pieces_and_a_job_that_was_awaited_wakes_nobody() {
    let Some(rig) = super::rig() else { return };
    let gate = rig.gate();
    let mut talk = rig.converse(&[]);
    assert_has(&talk.call("bash", job(&format!("echo one; {}; echo two >&2; exit 4", gate.command))), &["bash-1"]);
    let running = gate.reached();
    assert_eq!(talk.call("job_output", json!({"job_id": "bash-1"})), "one\n[running]");
    assert_eq!(talk.call("job_list", json!({})), "bash-1 [running] A job\n");
    talk.begin("job_output", json!({"job_id": "bash-1", "wait": true}));
    wait_until("the call waits", || talk.host.stderr().matches("> job_output").count() == 2);
    rig.status();
    drop(running);
    assert_eq!(talk.resume(), "two\n[ended, exit code: 4]");
    assert_eq!(talk.call("job_output", json!({"job_id": "bash-1"})), "[ended, exit code: 4]");
    assert_has(&talk.call("job_output", json!({"job_id": "bash-7"})), &["there is no `bash-7`"]);
    assert_eq!(talk.end().success().stdout, "Done.\n");
}

#[test]
fn a_job_that_ends_wakes_the_agent_also_after_reloads() {
    let Some(rig) = super::rig() else { return };
    let gate = rig.gate();
    let mut talk = rig.converse(&["--linger", "10m"]);
    talk.call("bash", job(&format!("{}; echo built", gate.command)));
    talk.answer("Waiting.");
    let running = gate.reached();
    talk.host.wait_for("waiting up to");
    for (id, plugin) in [("bash", "tool-bash"), ("agents", "core-agents"), ("ui", "ui-headless")] {
        rig.reload(id, plugin);
    }
    rig.reload_world();
    drop(running);
    assert_has(&talk.resume(), &["Job bash-1 (A job) has ended, exit code: 0"]);
    assert_eq!(talk.call("job_output", json!({"job_id": "bash-1"})), "built\n[ended, exit code: 0]");
    assert_eq!(talk.end().success().stdout, "Waiting.\nDone.\n");
}

#[test]
fn jobs_are_limited_killed_with_their_children_and_ended_with_the_host() {
    let Some(rig) = super::rig() else { return };
    let mark = long_sleep();
    let mut talk = rig.converse(&["--linger", "0"]);
    for _ in 0..10 {
        talk.call("bash", job(&format!("sleep {mark} & sleep {mark}; true")));
    }
    assert_has(&talk.call("bash", job("true")), &["10 are running", "bash-10"]);
    wait_until("all run", || processes_with(&mark) == 20);
    assert_eq!(talk.call("job_kill", json!({"job_id": "bash-2"})), "[ended, killed by signal: SIGTERM]");
    wait_until("both have gone", || processes_with(&mark) == 18);
    talk.end().exits(0, &["ending job bash-1, job bash-3"]);
    wait_until("all have gone", || processes_with(&mark) == 0);
}

#[test]
fn a_flood_keeps_its_end_and_wakes_are_limited() {
    let Some(rig) = super::rig() else { return };
    let gate = rig.gate();
    let mut talk = rig.converse(&["--linger", "10m"]);
    talk.call("bash", job(&format!("{}; yes | head -c 50000000; echo last", gate.command)));
    for turn in 1..=4 {
        talk.answer("Waiting.");
        wait_until("the turn has ended", || talk.host.stdout().lines().count() == turn);
        drop(gate.reached());
        if turn < 4 {
            talk.resume();
            let output = talk.call("job_output", json!({"job_id": "bash-1"}));
            assert!(turn > 1 || output.starts_with("[… 45805701 earlier") && output.ends_with("y\nlast\n[ended, exit code: 0]"));
            talk.call("bash", job(&gate.command));
        }
    }
    talk.host.wait().success();
    assert!(rig.model.waiting().is_none());
}

#[test]
fn long_output_is_saved_and_a_job_that_died_with_its_host_is_reported() {
    let Some(rig) = super::rig() else { return };
    let mut talk = rig.converse(&["--linger", "0"]);
    let command = format!("seq 200000; touch printed; sleep {}", long_sleep());
    talk.call("bash", json!({"command": command, "run_in_background": true}));
    wait_until("it has printed", || rig.workspace.join("printed").exists());
    assert_has(&talk.call("job_output", json!({"job_id": "bash-1"})), &["bytes cut; the output, up to 64 MiB, is in"]);
    talk.end().success();
    let told = |history: Value| history.to_string().matches("will not report: job bash-1").count();
    assert_eq!(told(rig.turn(&["--continue", "more"], "Fine.")), 1);
    assert_eq!(told(rig.turn(&["--continue", "more"], "Fine.")), 1);
}
