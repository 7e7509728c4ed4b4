//! Lessons from stored sessions.

use crate::support::*;

fn learn(rig: &Rig, args: &[&str]) -> String {
    rig.run(&[&["learn"], args].concat()).success().stdout
}

fn first_request(rig: &Rig) -> Request {
    let host = rig.start(&["headless", "go"]);
    let request = rig.model.next().answer("Done.");
    host.wait().success();
    request
}

#[test]
fn a_planted_failure_gives_its_fix_which_lands_only_when_approved_and_is_then_measured() {
    let rig = Rig::new();
    rig.write("workspace/tests.sh", "true");
    for n in 0..3 {
        // A failure that an edit mends, one that is followed by a look, and one that is flaky.
        let check = format!("test -e fixed{n}");
        rig.tools(&[
            bash(&check),
            ("write", json!({"file_path": format!("fixed{n}"), "content": ""})),
            bash(&check),
            bash("cat nothing"),
            bash("ls"),
            bash("command none"),
            bash("command true"),
        ]);
        rig.tools(&[bash("rm flaky"), bash("touch flaky"), bash("rm flaky")]);
    }
    let planted = [bash("./tests.sh"), bash("ls -l tests.sh"), bash("sh tests.sh")];
    rig.tools(&planted);
    rig.tools(&planted);
    rig.session(&["fork", &rig.session_id()]);
    assert_eq!(learn(&rig, &[]), "There is nothing to propose.\n");

    rig.tools(&planted);
    let proposal = learn(&rig, &[]);
    let lesson = "Here `./tests.sh` fails. Run `sh tests.sh` in its place.";
    assert_has(
        &proposal,
        &[lesson, "Seen in 3 sessions", &format!("session {}, event", rig.session_id())],
    );
    assert_eq!(proposal.matches("To land it").count(), 1);
    let id = &proposal[..8];
    let is_told = || first_request(&rig).body.to_string().contains(lesson);
    assert!(!is_told());
    learn(&rig, &["approve", id]);
    assert!(is_told());
    assert_has(
        &learn(&rig, &["report"]),
        &["before 0.27 (n = 11), after 0.00 (n = 1)", "learn revert"],
    );
    learn(&rig, &["revert", id]);
    assert!(!is_told());
}

#[test]
fn approvals_refusals_and_idle_tools_give_lessons_that_widen_nothing() {
    let rig = Rig::new();
    let outside = || bash("touch ../outside/file");
    for _ in 0..3 {
        let mut client = rig.client(&[
            "sdk",
            "--patch",
            &rig.script(&[
                outside(),
                escalated(outside(), "path:../outside"),
                escalated(bash("true"), "network"),
            ]),
        ]);
        client.ok("initialize", json!({"cwd": rig.workspace}));
        client.ok("subscribe", json!({"methods": ["approval.requested"]}));
        client.send("session/prompt", json!({"sessionId": fastrand::u64(..).to_string(), "contentBlocks": [{"type": "text", "text": "go"}]}));
        let mut session = Value::Null;
        for outcome in ["allowed-once", "rejected"] {
            let asked = client.until(|it| it["method"] == "approval.requested")["params"].take();
            client.send("request/respond", json!({"id": asked["id"], "outcome": outcome}));
            session = asked["sessionId"].clone();
        }
        client.ok("session/wait", json!({ "sessionId": session }));
    }
    (0..17).for_each(|_| _ = rig.tool("todo_write", json!({"todos": []})));
    let proposals = learn(&rig, &[]);
    assert_has(
        &proposals,
        &[
            "needs `path:../outside`. Ask for that",
            "refuses `network`",
            "Hide these unused tools",
            "terminal_open",
        ],
    );
    for proposal in proposals.split_terminator("\n\n") {
        learn(&rig, &["approve", &proposal[..8]]);
    }
    assert_eq!(
        first_request(&rig).tools(),
        [
            "bash",
            "edit",
            "glob",
            "grep",
            "job_kill",
            "job_list",
            "job_output",
            "read",
            "read_image",
            "todo_write",
            "write"
        ]
    );
    let script = rig.script(&[escalated(outside(), "path:../outside")]);
    rig.run(&["headless", "--patch", &script, "go"]).exits(3, &["approval"]);
}
