//! Asking for more than the sandbox allows.

use crate::support::*;
use nix::sys::signal::Signal;

#[test]
fn a_headless_run_refuses_exits_with_3_and_names_the_flag() {
    let rig = Rig::new();
    let wanted = rig.write("wanted/old", "");
    let other = rig.write("other/old", "");
    let permission = format!("path:{}", rig.root.join("wanted").display());
    let script = rig.script(&[escalated(bash("rm ../wanted/old ../other/old"), &permission)]);
    let refused = rig
        .run(&["headless", "--patch", &script, "--json", "go"])
        .exits(3, &[&format!("--allow '{permission}'")]);
    assert_has(&refused.tool_results()[0], &["nobody is there"]);
    let events = refused.events();
    assert_eq!(
        each(&of_type(&events, "approval/asked"), "/action"),
        json!(["$ rm ../wanted/old ../other/old"])
    );
    assert_eq!(each(&of_type(&events, "approval/decided"), "/outcome"), json!(["unavailable"]));
    assert!(std::fs::exists(&wanted).unwrap());

    rig.run(&["headless", "--patch", &script, "--allow", &permission, "go"]).success();
    assert_eq!([wanted, other].map(|path| std::fs::exists(path).unwrap()), [false, true]);
}

#[test]
fn a_malformed_request_asks_nobody_and_no_sandbox_means_no_such_parameters() {
    let rig = Rig::new();
    let unjustified = ("bash", with(bash("true").1, "sandbox_permissions", "network"));
    let results = rig.tools(&[
        unjustified,
        escalated(bash("true"), "everything"),
        escalated(("job_list", json!({})), "network"),
        escalated(bash("echo fine"), "workspace-write"),
    ]);
    for (result, text) in
        results.iter().zip(["needs a `justification`", "is no permission", "does not take", "fine"])
    {
        assert_has(result, &[text]);
    }
    for (mode, offered) in [("workspace-write", true), ("danger-full-access", false)] {
        let host = rig.start(&["headless", "--sandbox", mode, "go"]);
        assert_eq!(
            rig.model.next().answer("Done.").body.to_string().contains("sandbox_permissions"),
            offered
        );
        host.wait().success();
    }
}

#[test]
fn no_approval_lets_a_plan_write() {
    let rig = Rig::new();
    let patch = rig.layer("plan.yml", json!([{"id": "loop", "name": "loop-plan"}]));
    let host =
        rig.start(&["headless", "--patch", &patch, "--allow", "danger-full-access,path:.", "go"]);
    rig.model.next().bash("touch made");
    assert_has(rig.model.next().last_text(), &["read-only"]);
    host.stop(Signal::SIGINT);
    assert!(!rig.workspace.join("made").exists());
}

#[test]
fn the_person_sees_the_diff_and_answers_once_for_the_session_or_for_the_workspace() {
    let rig = Rig::new();
    rig.write("outside/f", "old\n");
    let permission = format!("path:{}", rig.root.join("outside").display());
    let begin = || {
        let host = rig.serve("base");
        rig.ctl(&["send", "go"]).success();
        rig.model.next().call("read", json!({"file_path": "../outside/f"}));
        (host, rig.start(&["ctl", "tail"]), rig.model.next())
    };
    let edit = |request: Request, old: &str, new: &str| {
        request.call(
            "edit",
            escalated(
                ("", json!({"file_path": "../outside/f", "old_string": old, "new_string": new})),
                &permission,
            )
            .1,
        );
    };
    let answer = |args: &[&str], expected: &str| {
        wait_until("the question waits", || args.is_empty() || rig.ctl(args).code == 0);
        let request = rig.model.next();
        assert_has(request.last_text(), &[expected]);
        request
    };
    let (host, tail, request) = begin();
    edit(request, "old", "one");
    tail.wait_for("It needs that.\n    edit ../outside/f\n    -old\n    +one");
    for (id, plugin) in [
        ("control", "ui-control"),
        ("approval", "policy-approval"),
        ("tools", "core-tools"),
        ("agents", "core-agents"),
    ] {
        rig.ctl(&["set", id, &rig.rebuilt(plugin)]).success();
    }
    edit(answer(&["refuse", "not", "yet"], "the person refused: not yet"), "old", "one");
    edit(answer(&["approve"], "Edited"), "one", "two");
    edit(answer(&["approve", "--session"], "Edited"), "two", "three");
    answer(&[], "Edited");
    host.stop(Signal::SIGTERM).success();
    assert_eq!(
        each(&of_type(&rig.log(), "approval/decided"), "/outcome"),
        json!(["rejected", "allowed-once", "allowed-for-session"])
    );

    for (args, old, new) in
        [(&["approve", "--workspace"][..], "three", "four"), (&[], "four", "five")]
    {
        let (host, _tail, request) = begin();
        edit(request, old, new);
        answer(args, "Edited");
        host.stop(Signal::SIGTERM).success();
    }
    assert_eq!(rig.read("outside/f"), b"five\n");
}

#[test]
fn hosts_that_save_grants_at_the_same_moment_keep_them_all() {
    let rig = Rig::new();
    let mut editors: Vec<_> = (0..6).map(|_| rig.client(&["acp"])).collect();
    let mut answers = Vec::new();
    for (number, editor) in editors.iter_mut().enumerate() {
        let folder = rig.workspace.join(number.to_string());
        std::fs::create_dir(&folder).unwrap();
        let session = editor.ok("session/new", json!({"cwd": folder, "mcpServers": []}));
        let prompt = json!([{"type": "text", "text": "go"}]);
        editor.send("session/prompt", json!({"sessionId": session["sessionId"], "prompt": prompt}));
        rig.model.next().call("bash", escalated(bash("true"), "network").1);
        let asked = editor.until(|it| it["method"] == "session/request_permission");
        let outcome = json!({"outcome": "selected", "optionId": "allowed-for-workspace"});
        answers.push(json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"outcome": outcome}}));
    }
    for (editor, answer) in editors.iter_mut().zip(answers) {
        editor.write(answer.to_string());
    }
    let _next: Vec<_> = editors.iter().map(|_| rig.model.next()).collect();
    let saved: Value = serde_json::from_slice(&rig.read("user/state/grants.json")).unwrap();
    assert_eq!(saved.as_object().unwrap().len(), 6, "{saved}");
}
