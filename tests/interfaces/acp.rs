//! The Agent Client Protocol.

use crate::support::*;

#[test]
fn the_official_python_client_is_shown_all_that_an_editor_can_show() {
    let Some(python) = python_with_peers() else { return };
    let rig = Rig::new();
    let script = Process::start(
        &mut rig
            .command(&python, &[&fixture("acp_client.py"), BINARY, &fixture("mcp_sdk_server.py")]),
    );
    let mut request = rig.model.next();
    while !request.tools().contains(&"mcp__sdk__add") {
        let wait =
            request.tools().into_iter().find(|name| name.ends_with("_wait")).unwrap().to_owned();
        request.call(&wait, json!({}));
        request = rig.model.next();
    }
    request.delta(json!({"reasoning_content": "Hm."}));
    request.call("mcp__sdk__add", json!({"a": 1, "b": 2}));
    assert_eq!(
        rig.model
            .next()
            .call("write", json!({"file_path": "new", "content": "text\n"}))
            .last_text(),
        "3"
    );
    rig.model
        .next()
        .call("todo_write", json!({"todos": [{"content": "Check", "status": "pending"}]}));
    rig.model.next().call("bash", escalated(bash("echo allowed"), "network").1);
    assert_eq!(rig.model.next().answer("Done.").last_text(), "allowed\n");
    rig.model.next().delta(json!({"content": "Cancel now"}));

    let shown = script.wait().success().stdout;
    let (live, loaded) = shown.split_once("LOADING").unwrap();
    let path = json!(rig.workspace.join("new"));
    let both = [
        r#""text":"Hm.""#,
        r#""text":"Done.""#,
        r#""newText":"text\n""#,
        &format!(r#""locations":[{{"path":{path}"#),
        r#""content":"Check""#,
    ];
    assert_has(live, &both);
    assert_has(
        live,
        &[
            "ASKED bash needs `network`",
            "STOP end_turn",
            "STOP cancelled",
            r#""name":"loop""#,
            r#""currentModeId":"read-only""#,
            "tokens in",
            "TITLE Do it",
        ],
    );
    assert_has(loaded, &both);
    assert_has(loaded, &["user_message_chunk", "MODE read-only"]);
}

#[test]
fn a_prompt_is_answered_once_through_a_reload_and_a_failure_is_an_error() {
    let rig = Rig::new();
    let mut client = rig.client(&["acp"]);
    let session =
        client.ok("session/new", json!({"cwd": rig.workspace, "mcpServers": []}))["sessionId"]
            .clone();
    let prompt = json!({"sessionId": session, "prompt": [{"type": "text", "text": "go"}]});
    let id = client.send("session/prompt", prompt.clone());
    let mut request = rig.model.next();
    request.delta(json!({"content": "Half"}));
    rig.ctl(&["set", "ui", &rig.rebuilt("ui-acp")]).success();
    request.answer(" done.");
    assert_eq!(client.until(|it| it["id"] == id)["result"]["stopReason"], "end_turn");
    let text: String = client
        .seen
        .iter()
        .filter_map(|it| it["params"]["update"]["content"]["text"].as_str())
        .collect();
    assert_eq!(text, "Half done.");
    let second = client.send("session/prompt", prompt);
    rig.model.next().refuse(404, "", "no such model");
    assert_has(&client.until(|it| it["id"] == second)["error"].to_string(), &["no such model"]);
    assert_eq!(client.seen.iter().filter(|it| it["id"] == id).count(), 1);
}

#[test]
fn relative_paths_of_an_editors_server_start_from_the_workspace() {
    let rig = Rig::new();
    let mut client = rig.client(&["acp"]);
    let args = ["-c", r#"echo "$PWD|$0|$1" > "$0/said""#, ".", "a/b"];
    let servers = json!([{"name": "files", "command": "sh", "args": args, "env": []}]);
    client.ok("session/new", json!({"cwd": rig.workspace, "mcpServers": servers}));
    let said = format!("{}|{}|a/b\n", rig.root.join("user").display(), rig.workspace.display());
    wait_until("the server has written", || {
        std::fs::read_to_string(rig.workspace.join("said")).is_ok_and(|text| text == said)
    });
}
