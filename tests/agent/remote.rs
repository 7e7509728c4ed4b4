//! What only a remote world does. `tools` has the tests that it shares with the local one.

use crate::support::*;

fn run(talk: &mut Conversation, command: &str) -> String {
    talk.call("bash", json!({ "command": command }))
}

#[test]
fn the_program_is_copied_once_and_the_far_sandbox_holds() {
    let Some(rig) = Rig::new().over_ssh(false) else { return };
    rig.write("workspace/AGENTS.md", "Far rules.");
    rig.write("user/.ssh/id", "private");
    let copies = || {
        rig.root
            .join("user/.cache/dsh-host")
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().metadata().unwrap().modified().unwrap())
    };
    let mut talk = rig.converse(&["--allow", "path:../extra"]);
    assert_has(
        talk.request().messages()[0]["content"].as_str().unwrap(),
        &["/workspace, on linux", "Far rules."],
    );
    assert!(!talk.request().tools().contains(&"publish_port"));
    assert_has(
        &run(&mut talk, "echo ${SSH_CONNECTION%% *}; touch ../extra/a ../b; cat ~/.ssh/id"),
        &["127.0.0.1\n", "../b", "sandbox"],
    );
    assert!(rig.root.join("extra/a").exists() && !rig.root.join("b").exists());
    talk.end().success();
    let before: Vec<_> = copies().collect();
    assert_eq!(rig.bash("echo again"), "again\n");
    assert_eq!((before.len(), before), (1, copies().collect()));
}

#[test]
fn a_dropped_connection_fails_the_call_and_the_next_one_connects_again() {
    let Some(rig) = Rig::new().over_ssh(true) else { return };
    let mark = long_sleep();
    let mut talk = rig.converse(&[]);
    talk.begin("bash", json!({"command": format!("sleep {mark}; true")}));
    wait_until("it runs", || processes_with(&mark) == 1);
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", talk.host.pid())).unwrap();
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(children.trim().parse().unwrap()),
        nix::sys::signal::SIGKILL,
    )
    .unwrap();
    assert_has(&talk.resume(), &["the connection through `ssh", "was lost", "connects again"]);
    wait_until("the far end has cleaned up", || processes_with(&mark) == 0);
    assert_eq!(run(&mut talk, "echo back"), "back\n");
    talk.end().success();
}

#[test]
fn a_machine_that_cannot_be_reached_is_named_with_the_cause() {
    let command = json!(["sh", "-c", "echo Permission denied >&2; exit 255"]);
    let rig = Rig::new()
        .patched(json!([{"id": "world", "name": "world-remote", "config": {"command": command}}]));
    rig.run(&["headless", "go"])
        .exits(1, &["cannot reach the remote world through `sh -c", ". Permission denied"]);
}
