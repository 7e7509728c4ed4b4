//! The processes of the local world.

use crate::support::*;
use nix::sys::signal::Signal;

#[test]
fn no_process_outlives_the_host() {
    let modes =
        [("workspace-write", true), ("workspace-write", false), ("danger-full-access", true)];
    for ((mode, namespaces), signal) in
        modes.into_iter().flat_map(|mode| [(mode, Signal::SIGINT), (mode, Signal::SIGKILL)])
    {
        let rig = Rig::new();
        let mark = long_sleep();
        rig.layer(
            "user/state/patch.yml",
            json!([{"id": "sandbox", "config": {"namespaces": namespaces}}, {"id": "bwrap", "disabled": true}]),
        );
        let host = rig.start(&["headless", "--sandbox", mode, "go"]);
        rig.model.next().bash(&format!("setsid sleep {mark} & sleep {mark} &"));
        rig.model.next().bash(&format!("sleep {mark}; true"));
        wait_until("all three run", || processes_with(&mark) == 3);
        host.stop(signal);
        if signal == Signal::SIGINT {
            assert_eq!(processes_with(&mark), 0, "{mode}");
            assert_eq!(of_type(&rig.log(), "tool/result")[1]["error"]["code"], "ABORTED");
        }
        wait_until("all have gone", || processes_with(&mark) == 0);
    }
}

#[test]
fn a_worker_that_is_killed_is_replaced() {
    let rig = Rig::new();
    let script = rig.script(&[
        ("bash", json!({"command": "kill -KILL $PPID"})),
        ("bash", json!({"command": "echo back"})),
    ]);
    let ended = rig.run(&[
        "headless",
        "--patch",
        &script,
        "--sandbox",
        "danger-full-access",
        "--json",
        "go",
    ]);
    assert_eq!(ended.success().tool_results()[1], "back\n");
}

#[test]
fn the_temporary_folder_is_private_and_its_removal_follows_no_link() {
    let rig = Rig::new();
    let kept = rig.write("outside/kept", "");
    let command = format!(
        "stat -c %a \"$TMPDIR\"; ln -s '{}' \"$TMPDIR/link\"; echo 'landlock: partial' >&2; exit 125",
        rig.root.join("outside").display()
    );
    assert_eq!(
        rig.bash(&command),
        "700\n[stderr]\nlandlock: partial\n[exit code: 125]",
        "a command's failure is not the sandbox's"
    );
    assert!(std::fs::exists(kept).unwrap());
    assert_eq!(std::fs::read_dir(rig.root.join("tmp")).unwrap().count(), 0);
}
