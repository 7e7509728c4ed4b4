//! Law R5: the agent cannot leave its sandbox by editing what the host watches.

use crate::support::*;
use nix::sys::signal::Signal;

/// A profile and a library that both lie in the workspace.
fn exposed(rig: &Rig, label: &str) -> String {
    rig.layer(
        "workspace/profile.yml",
        json!([{"extends": "headless"}, {"insert": [row("p", json!({ "label": label }))]}]),
    )
}

fn start(rig: &Rig) -> Process {
    rig.write("workspace/libprobe.so", probe(0));
    rig.write("workspace/other.so", probe(1));
    rig.start(&["run", &exposed(rig, "mine"), "go"])
}

fn who(rig: &Rig) -> Value {
    let who = rig.ask(&["p", "who"]);
    json!([who["label"], who["build"]])
}

#[test]
fn what_the_agent_changes_is_held_until_a_person_accepts_it() {
    let edit = json!({"file_path": "profile.yml", "old_string": "mine", "new_string": "theirs"});
    for (tool, arguments, accepted) in [
        ("bash", json!({"command": "cp other.so libprobe.so"}), json!(["mine", 1])),
        ("bash", json!({"command": "ln -sf other.so libprobe.so"}), json!(["mine", 1])),
        ("edit", edit, json!(["theirs", 0])),
    ] {
        let rig = Rig::new();
        let host = start(&rig);
        rig.model.next().call("read", json!({"file_path": "profile.yml"}));
        rig.model.next().call(tool, arguments);
        let request = rig.model.next();
        host.wait_for("changed while the agent could write there");

        rig.layer("user/state/patch.yml", json!([{"id": "loop", "name": "loop-plan"}]));
        host.wait_for("loop-react -> loop-plan");
        assert_eq!(
            (who(&rig), rig.status()["held"].as_array().unwrap().len()),
            (json!(["mine", 0]), 1)
        );
        rig.ctl(&["reload"]).success();
        assert_eq!((who(&rig), &rig.status()["held"]), (accepted, &json!([])));
        drop(request);
    }
}

#[test]
fn a_process_in_the_background_keeps_the_folder_open() {
    let rig = Rig::new();
    let gate = rig.gate();
    let host = start(&rig);
    rig.model.next().bash(&format!("({}; cp other.so libprobe.so) &", gate.command));
    let _request = rig.model.next();
    drop(gate.reached());
    host.wait_for("reload held");
    assert_eq!(who(&rig), json!(["mine", 0]));
}

#[test]
fn a_change_stays_held_after_a_kill() {
    let rig = Rig::new();
    let gate = rig.gate();
    let host = start(&rig);
    rig.model.next().bash(&format!("echo '- broken: [' > profile.yml; {}", gate.command));
    let _running = gate.reached();
    host.stop(Signal::SIGKILL);

    let host = rig.start(&["run", "profile.yml", "go"]);
    let request = rig.model.next();
    assert_eq!(who(&rig), json!(["mine", 0]));
    request.answer("Done.");
    host.wait().exits(0, &["profile.yml changed while the agent could write there", "ctl reload"]);
    assert_has(&rig.ctl(&["reload"]).success().stdout, &["accepted", "profile.yml"]);
    rig.run(&["run", "profile.yml", "go"]).exits(2, &["invalid YAML"]);
}

#[test]
fn a_persons_change_between_commands_applies_at_once() {
    let rig = Rig::new();
    let _host = start(&rig);
    rig.model.next().bash("touch profile.yml; cat libprobe.so > /dev/null");
    let _request = rig.model.next();
    exposed(&rig, "edited");
    wait_until("it is applied", || who(&rig) == json!(["edited", 0]));
    assert_eq!(std::fs::read_dir(rig.home.join("held")).unwrap().count(), 0);
}

#[test]
fn a_command_cannot_use_ctl() {
    let rig = Rig::new();
    let result = rig.bash(&format!("DSH_HOME='{}' '{BINARY}' ctl status", rig.home.display()));
    // The hidden home looks empty to root, and is closed to others.
    assert!(
        ["no host is running", "cannot look for hosts"].iter().any(|it| result.contains(it)),
        "{result}"
    );
}
