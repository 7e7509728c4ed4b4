//! JSON-RPC for programs.

use crate::support::*;

fn client(rig: &Rig) -> Client {
    let mut client = rig.client(&["sdk"]);
    client.ok("initialize", json!({"cwd": rig.workspace}));
    client
}

fn prompt(session: &str, text: &str) -> Value {
    json!({"sessionId": session, "contentBlocks": [{"type": "text", "text": text}]})
}

fn events(client: &Client, session: &str) -> Vec<Value> {
    let own = client
        .seen
        .iter()
        .filter(|it| it["method"] == "session.event" && it["params"]["sessionId"] == session);
    own.map(|it| it["params"]["event"].clone()).collect()
}

#[test]
fn upstreams_python_client_works_unchanged() {
    let Some(python) = python_with_peers() else { return };
    let rig = Rig::new();
    rig.write("workspace/sub/file", "inner\n");
    let script = Process::start(&mut rig.command(&python, &[&fixture("sdk_client.py"), BINARY]));
    rig.model.next().bash("echo ran");
    rig.model.next().answer("One.");
    rig.model.next().call(
        "subagent",
        json!({"description": "A part", "prompt": "help", "run_in_background": false}),
    );
    rig.model.next().answer("From the child.");
    rig.model.next().answer("Two.");
    rig.model.next().refuse(404, "", "no such model");
    let resumed = rig.model.next().call("read", read("file").1);
    assert_has(&resumed.body.to_string(), &["One.", "From the child.", "Two."]);
    assert_has(rig.model.next().bash("cat file; touch ../above").last_text(), &["inner"]);
    assert_eq!(rig.model.next().answer("Three.").last_text(), "inner\n");
    let expected = json!([
        ["One.", "completed", []],
        ["Two.", "completed", ["subagent.started", "subagent.finished"]],
        ["", "error", []],
        ["Three.", "completed", []],
    ]);
    assert_eq!(json!(json_lines(&script.wait().success().stdout)), expected);
    assert!(rig.workspace.join("above").exists());
}

#[test]
fn approvals_steering_cancelling_forking_and_closing_go_on_through_a_reload() {
    let rig = Rig::new();
    let mut client = client(&rig);
    let session = json!({"sessionId": "a"});
    client.ok("subscribe", json!({"methods": ["session.event", "approval.requested"]}));
    client.ok("session/prompt", prompt("a", "go"));
    rig.model.next().call("bash", escalated(bash("echo allowed"), "network").1);
    let id = client.until(|it| it["method"] == "approval.requested")["params"]["id"].clone();
    client.ok("session/steer", prompt("a", "steered"));
    let waiting = client.send("session/wait", session.clone());
    rig.ctl(&["set", "ui", &rig.rebuilt("ui-sdk")]).success();
    let typo = client.call("request/respond", json!({"id": id, "outcome": "yes"}));
    assert_has(&typo["error"].to_string(), &["-32602", "allowed-once"]);
    let response = json!({"id": id, "outcome": "allowed-once"});
    client.ok("request/respond", response.clone());
    assert_eq!(client.call("request/respond", response)["error"]["code"], -32602);
    assert_has(&rig.model.next().answer("Done.").body.to_string(), &["allowed\\n", "steered"]);
    client.until(|it| it["id"] == waiting);

    client.ok("session/prompt", prompt("a", "never mind"));
    let _unanswered = rig.model.next();
    let fork = client.ok("session/fork", session.clone())["sessionId"].clone();
    client.ok("session/cancel", session.clone());
    client.ok("session/close", session.clone());
    assert_eq!(client.call("session/cancel", session)["error"]["code"], -32002);
    client.ok("session/prompt", prompt(fork.as_str().unwrap(), "other"));
    assert_eq!(each(&rig.model.next().messages()[5..], "/content"), json!(["Done.", "other"]));
    assert_eq!(events(&client, "a"), rig.exported("a"));
    assert_eq!(
        each(&of_type(&rig.exported("a"), "turn/end"), "/reason/kind"),
        json!(["completed", "aborted"])
    );
    client.ok("shutdown", json!({}));
    assert!(client.child.wait().unwrap().success());
}

#[test]
fn bad_lines_and_stray_prints_leave_both_protocols_clean() {
    for profile in ["sdk", "acp"] {
        let rig = Rig::new();
        let mut client = rig.client(&[
            "run",
            &rig.profile(Some(profile), &[row("noisy", json!({"prints": true}))]),
        ]);
        let long = "x".repeat(65 << 20);
        let cases: [(&[u8], i32); 5] = [
            (b"{\"id\": 1,", -32700),
            (b"\xff\xfe", -32700),
            (b"[1]", -32600),
            (long.as_bytes(), -32600),
            (b"\r\n\xef\xbb\xbf{\"id\": 1, \"method\": \"nothing\"}\r", -32601),
        ];
        for (line, code) in cases {
            client.write(line);
            assert_eq!(client.until(|_| true)["error"]["code"], code);
        }
        assert_eq!(client.call("initialize", json!({"cwd": 1}))["error"]["code"], -32602);
        client.ok("initialize", json!({"cwd": ".", "protocolVersion": 1}));
        assert_has(&String::from_utf8_lossy(&rig.read("stderr")), &["a stray print"]);
    }
}

#[test]
fn a_client_that_stops_reading_stalls_no_session_and_loses_no_message() {
    let rig = Rig::new();
    let mut client = client(&rig);
    client.send("session/prompt", prompt("loud", "go"));
    let mut request = rig.model.next();
    for _ in 0..1000 {
        request.delta(json!({"content": "word ".repeat(200)}));
    }
    request.bash("true");
    rig.model.next().answer("Done.");
    client.send("session/prompt", prompt("quiet", "go"));
    rig.model.next().answer("Also done.");
    for session in ["loud", "quiet"] {
        client.ok("session/close", json!({"sessionId": session}));
        assert_eq!(events(&client, session), rig.exported(session));
    }
    assert_eq!(
        client.call("initialize", json!({"cwd": ".", "model": "other"}))["error"]["code"],
        -32602
    );
    assert_eq!(client.call("session/prompt", prompt("../up", "go"))["error"]["code"], -32602);
    assert_eq!(client.call("session/prompt", prompt("loud", "go"))["error"]["code"], -32602);
}
