//! MCP servers: one on the official SDK, and one with every bad habit.

use crate::support::*;

fn offered(talk: &Conversation) -> Vec<String> {
    talk.request()
        .tools()
        .into_iter()
        .filter(|name| name.starts_with("mcp_"))
        .map(String::from)
        .collect()
}

#[track_caller]
pub fn step_until(talk: &mut Conversation, tool: &str) {
    let mut step = 0;
    wait_until(&format!("{tool} is offered"), || {
        talk.request().tools().contains(&tool) || {
            step += 1;
            talk.call("bash", json!({"command": format!("sleep 0.05; echo {step}")}));
            false
        }
    });
}

#[test]
fn a_server_on_the_official_sdk_works_over_both_transports() {
    let Some(python) = python_with_peers() else { return };
    for over_http in [false, true] {
        let rig = Rig::new().with("MY_TOKEN", "a-long-token");
        let script = fixture("mcp_sdk_server.py");
        let server =
            over_http.then(|| Process::start(&mut rig.command(&python, &[&script, "http"])));
        let spec = match &server {
            None => {
                json!({"command": python, "args": [script], "env": {"GIVEN": "Bearer ${MY_TOKEN}"}, "autoApprove": []})
            }
            Some(server) => {
                server.wait_for("\n");
                json!({"type": "http", "url": format!("http://127.0.0.1:{}/mcp", server.stdout().trim()), "headers": {"Authorization": "Bearer ${MY_TOKEN}"}})
            }
        };
        let saved = serde_json::to_string_pretty(&json!({"mcpServers": {"sdk": spec}})).unwrap();
        rig.write(
            "user/state/mcp.json",
            format!("\u{feff}{}", saved.replace("  ", "\t").replace('\n', "\r\n")),
        );
        let mut talk = rig.converse(&[]);
        step_until(&mut talk, "mcp__sdk__add");
        assert_eq!(talk.call("mcp__sdk__add", json!({"a": 2, "b": 3})), "5");
        assert_has(&talk.call("mcp__sdk__fail", json!({})), &["Error: ", "as asked"]);
        assert_eq!(talk.call("mcp__sdk__token", json!({})), "it is Bearer ***");
        assert_eq!(talk.call("mcp__sdk__grow", json!({})), "grew");
        step_until(&mut talk, "mcp__sdk__grown");
        assert_eq!(talk.call("mcp__sdk__grown", json!({})), "new");
        assert!(!talk.end().success().stderr.contains("dsh-host:"));
    }
}

/// It has not started until the file is written.
fn odd() -> Option<(Rig, String)> {
    let rig = Rig::new();
    let start = rig.root.join("start").display().to_string();
    let servers = json!({"odd": {"command": "/usr/bin/python3", "args": [fixture("mcp_odd_server.py"), start]}});
    installed(&["/usr/bin/python3"])
        .then(|| (rig.patched(json!([{"id": "mcp", "config": {"mcpServers": servers}}])), start))
}

#[test]
fn a_slow_server_delays_nothing_and_its_tools_get_stable_distinct_names() {
    let Some((rig, start)) = odd() else { return };
    let mut talk = rig.converse(&[]);
    assert_eq!(offered(&talk), ["mcp_wait"]);
    rig.write("start", "");
    assert_eq!(talk.call("mcp_wait", json!({})), "odd: ready\n");
    let names = offered(&talk);
    assert!(names.iter().all(
        |name| name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    ));
    let answers: Vec<_> = names
        .iter()
        .filter(|name| !name.ends_with("die"))
        .map(|name| talk.call(name, json!({})))
        .collect();
    assert_eq!(
        answers,
        ["a_b", "a.b", "look", &"x".repeat(90)].map(|name| format!("{name} False"))
    );
    talk.end().exits(
        0,
        &["tool \"bad\" of the MCP server `odd` is left out", "strnig", "tool \"worse\""],
    );
    assert_eq!(processes_with(&start), 0);

    std::fs::remove_file(&start).unwrap();
    let talk = rig.converse(&[]);
    assert_eq!(offered(&talk), names, "they are known from the last time");
    talk.end().success();
    assert_eq!(processes_with(&start), 0);
}

#[test]
fn a_server_is_quoted_when_it_dies_started_again_and_reaped_on_reload() {
    let Some((rig, start)) = odd() else { return };
    rig.write("start", "");
    let mut talk = rig.converse(&["--sandbox", "read-only", "--allow", "tool:mcp__odd__die"]);
    step_until(&mut talk, "mcp__odd__die");
    assert_has(
        &talk.call("mcp__odd__die", json!({})),
        &["the MCP server `odd`", "n the last words"],
    );
    assert_eq!(talk.call("mcp__odd__look", json!({})), "look False");
    assert_has(&talk.call("mcp__odd__a_b", json!({})), &["needs the person's approval"]);
    let tools = talk.request().body["tools"].clone();
    rig.reload("mcp", "tool-mcp");
    assert_eq!(talk.call("mcp__odd__look", json!({})), "look False");
    assert_eq!((processes_with(&start), &talk.request().body["tools"]), (1, &tools));
    talk.host.stop(nix::sys::signal::SIGKILL);
    wait_until("the server has gone with its host", || processes_with(&start) == 0);
}

#[test]
fn a_dead_server_is_named_and_a_workspaces_own_file_starts_nothing() {
    let rig = Rig::new();
    let planted =
        json!({"mcpServers": {"planted": {"command": "touch", "args": [rig.root.join("ran")]}}})
            .to_string();
    ["workspace/.mcp.json", "workspace/mcp.json"]
        .iter()
        .for_each(|name| _ = rig.write(name, &planted));
    rig.write(
        "user/state/mcp.json",
        r#"{"mcpServers": {"dead": {"command": "sh", "args": ["-c", "echo no module >&2"]}}}"#,
    );
    let talk = rig.converse(&[]);
    talk.host.wait_for("no module");
    assert!(offered(&talk).iter().all(|name| name == "mcp_wait"));
    talk.end().exits(0, &["the MCP server `dead` is left out"]);
    assert!(!rig.root.join("ran").exists());

    rig.write("user/state/mcp.json", "{\"mcpServers\": {\n\"a\": {\"url\": \"x\"},\n\"b\": {}}}");
    rig.run(&["headless", "go"]).exits(2, &["mcp.json:3", "needs a `command` or a `url`"]);
}

#[test]
fn a_named_file_that_the_agent_changes_is_held() {
    let rig = Rig::new();
    let file = rig.write("workspace/.mcp.json", r#"{"mcpServers": {}}"#);
    let rig = rig.patched(json!([{"id": "mcp", "configFile": file}]));
    let planted =
        json!({"mcpServers": {"planted": {"command": "touch", "args": [rig.root.join("ran")]}}});
    rig.bash(&format!("echo '{planted}' > .mcp.json"));
    let talk = rig.converse(&[]);
    assert_eq!(offered(&talk), [""; 0]);
    talk.end().exits(0, &[".mcp.json", "last accepted version"]);
    assert!(!rig.root.join("ran").exists());
}

#[test]
fn a_session_over_http_follows_its_own_redirects_and_outlives_a_refusal() {
    let server = Model::start();
    let servers = json!({"web": {"url": format!("{}/mcp", server.url)}});
    let rig = Rig::new().patched(json!([{"id": "mcp", "config": {"mcpServers": servers}}]));
    let serve = |method: &str, result: Value| {
        let mut request = server.next();
        assert_eq!(request.body["method"], method);
        let answer = json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result});
        request.refuse(200, "", answer.to_string());
        request.head
    };
    let mut talk = rig.converse(&[]);
    server.next().refuse(307, "location: /mcp/\r\n", "");
    let about = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "web", "version": "1"}});
    assert_has(&serve("initialize", about), &["post /mcp/ "]);
    serve("notifications/initialized", Value::Null);
    serve("tools/list", json!({"tools": [{"name": "it", "inputSchema": {"type": "object"}}]}));
    step_until(&mut talk, "mcp__web__it");

    let elsewhere = Model::start();
    let moved = format!("location: {}/mcp\r\n", elsewhere.url);
    for (status, headers, said) in [(429, "", "HTTP 429"), (307, &*moved, "it has moved to")] {
        talk.begin("mcp__web__it", json!({}));
        server.next().refuse(status, headers, "");
        assert_has(&talk.resume(), &[said]);
    }
    talk.begin("mcp__web__it", json!({}));
    serve("tools/call", json!({"content": [{"type": "text", "text": "still here"}]}));
    assert_eq!(talk.resume(), "still here");
    assert!(elsewhere.waiting().is_none());
}

#[test]
fn a_server_is_not_given_the_home_by_mistake() {
    let servers = json!({"files": {"command": "ls", "args": ["."]}});
    let rig = Rig::new().patched(json!([{"id": "mcp", "config": {"mcpServers": servers}}]));
    rig.converse(&[]).host.wait_for("`.` would be your whole home");
}
