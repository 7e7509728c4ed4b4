//! `session replay`, `session import`, and traces.

use crate::support::*;

fn edit_a_file(rig: &Rig) -> String {
    let path = rig.write("workspace/a.txt", "old\n");
    let edit = ("edit", json!({"file_path": path, "old_string": "old", "new_string": "new"}));
    rig.tools(&[read("a.txt"), edit, bash("cat a.txt; pwd")]);
    rig.session_id()
}

#[test]
fn a_session_that_edits_files_replays_and_a_difference_is_shown() {
    let rig = Rig::new();
    let id = edit_a_file(&rig);
    rig.write("workspace/a.txt", "later\n");
    rig.write("start/a.txt", "old\n");
    for options in [&[][..], &["--from", "../start"]] {
        assert_eq!(
            rig.session(&[&["replay", &id], options].concat()),
            "All 8 messages are the same.\n"
        );
    }
    assert_eq!(
        (rig.read("start/a.txt"), rig.read("workspace/a.txt")),
        ("old\n".into(), "later\n".into())
    );
    assert_eq!(json_lines(&rig.session(&["list", "--json"])).len(), 1);

    let differs = rig.run(&["session", "replay", &id, "--from", "."]).exits(1, &[]);
    assert_has(&differs.stdout, &["message 3, in turn 1, step 1", "old", "later"]);
    let short =
        rig.layer("short.yml", json!([{"id": "budget", "config": {"limits": {"maxSteps": 2}}}]));
    let unused = rig.run(&["session", "replay", &id, "--patch", &short]).exits(1, &[]);
    assert_has(&unused.stdout, &["not used up"]);
    rig.run(&["session", "replay", &id, "--run-tools"]).exits(2, &["--from DIR"]);
}

#[test]
fn a_replay_keeps_the_limits_that_the_session_was_given() {
    let rig = Rig::new();
    rig.write("user/state/patch.yml", "- {id: budget, config: {limits: {maxSteps: 1}}}");
    let script = rig.script(&[bash("echo 1"), bash("echo 2")]);
    rig.run(&["headless", "--patch", &script, "--max-steps", "9", "go"]).success();
    assert_has(&rig.session(&["replay", &rig.session_id()]), &["All 6 messages"]);
}

#[test]
fn tools_run_in_a_copy_of_the_recorded_commit() {
    if !installed(&["git"]) {
        return;
    }
    let rig = Rig::new();
    rig.write("workspace/a.txt", "old\n");
    let commit =
        "git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a";
    rig.exec("workspace", "sh", &["-ec", commit]);
    let file = rig.write("log.jsonl", rig.session(&["export", &edit_a_file(&rig)]));
    rig.exec("workspace", "sh", &["-ec", commit]);
    assert_has(&rig.session(&["replay", &file, "--run-tools"]), &["All 8 messages"]);
}

#[test]
fn upstreams_format_0_imports_and_continues() {
    let rig = Rig::new();
    let message = |role: &str, source: Value, content: Value| json!({"id": "m", "role": role, "source": source, "content": [content]});
    let model =
        json!({"kind": "model", "provider": "deepseek-official", "model": "deepseek-v4-flash"});
    let call = json!({"type": "tool-call", "id": "c", "name": "bash", "arguments": "{}"});
    let events = [
        json!({"type": "session", "version": 0, "id": "theirs", "createdAt": 1, "cwd": rig.workspace}),
        json!({"type": "turn/start", "seq": 0, "time": 1, "data": {"turn": 1}}),
        json!({"type": "step/start", "seq": 1, "time": 1, "data": {"turn": 1, "step": 1}}),
        json!({"type": "user/message", "seq": 2, "time": 1, "surfaceOp": "append", "data": message("user", json!({"kind": "user"}), json!({"type": "text", "text": "a"}))}),
        json!({"type": "tool-call-chunks", "seq0": 3, "time0": 1, "data": {"turn": 1, "step": 1, "index": 0, "id": "c", "dt": [0, 0], "args": ["{", "", "}"]}}),
        json!({"type": "assistant/message", "seq": 6, "time": 1, "surfaceOp": "append", "sourceEventSeqs": [3, 4, 5], "data": {"turn": 1, "step": 1, "message": message("assistant", model, call)}}),
        json!({"type": "tool/call", "seq": 7, "time": 1, "data": {"turn": 1, "step": 1, "callId": "c", "name": "bash", "arguments": "{}"}}),
        json!({"type": "todo/write", "seq": 8, "time": 1, "data": {"todos": []}}),
    ];
    let text: String = events.iter().map(|event| format!("{event}\n")).collect();
    let file =
        rig.write("theirs/session.jsonl.zstd", zstd::encode_all(text.as_bytes(), 1).unwrap());
    assert_eq!(rig.session(&["import", &file]), "theirs\n");
    let history = rig.turn(&["--resume", "theirs", "b"], "B");
    assert_eq!((&history[0], &history[3]), (&json!("a"), &json!("b")));
    assert_eq!(
        each(&of_type(&rig.log(), "tool/result"), "/error/code"),
        json!(["TOOL_OUTCOME_UNKNOWN"])
    );
    // Found by fuzzing: a call in a message that is not a reply.
    let odd = text.replace("theirs", "odd").replace("assistant/message", "tool/result");
    rig.session(&["import", &rig.write("odd.jsonl", odd)]);
    assert_eq!(rig.turn(&["--resume", "odd", "b"], "B"), json!(["a", "b"]));
    let newer = rig.write("newer.jsonl", text.replace("\"version\":0", "\"version\":9"));
    rig.run(&["session", "import", &newer]).exits(1, &["newer.jsonl", "format 9"]);
}

#[test]
#[ignore = "needs a log that upstream's runtime wrote, named by DSH_UPSTREAM_LOG"]
fn a_log_of_upstreams_runtime_imports_and_continues() {
    let rig = Rig::new();
    let file = std::env::var("DSH_UPSTREAM_LOG").unwrap();
    let theirs = zstd::decode_all(std::fs::File::open(&file).unwrap()).unwrap();
    let results = of_type(&json_lines(str::from_utf8(&theirs).unwrap()), "tool/result").len();
    rig.session(&["import", &file, "--cwd", "."]);
    let host = rig.start(&["headless", "--continue", "next"]);
    let request = rig.model.next().answer("Done.");
    host.wait().success();
    request.assert_paired();
    assert!(results > 0);
    assert_eq!(request.messages().iter().filter(|it| it["role"] == "tool").count(), results);
}

#[test]
fn traces_follow_the_genai_conventions_and_hold_no_content() {
    let rig = Rig::new();
    let collector = Model::start();
    let row =
        json!({"id": "traces", "name": "observe-telemetry", "config": {"endpoint": collector.url}});
    let mut host = rig.start(&[
        "headless",
        "--patch",
        &rig.layer("traces.yml", json!([{"insert": [row]}])),
        "private",
    ]);
    rig.model.next().bash("echo private");
    rig.model.next().answer("private");
    let mut spans = Vec::new();
    wait_until("the host ends", || {
        if let Some(mut request) = collector.waiting() {
            assert!(request.head.starts_with("post /v1/traces "));
            spans.extend(
                request.body["resourceSpans"][0]["scopeSpans"][0]["spans"]
                    .as_array()
                    .unwrap()
                    .clone(),
            );
            request.refuse(200, "", "{}");
        }
        !host.is_running()
    });
    host.wait().success();
    let chat = "chat deepseek-flash";
    assert_eq!(
        each(&spans, "/name"),
        json!([chat, "execute_tool bash", chat, "invoke_agent dsh-host"])
    );
    assert!(spans[..3].iter().all(|span| span["parentSpanId"] == spans[3]["spanId"]));
    assert_has(&spans[0].to_string(), &["gen_ai.operation.name", "gen_ai.usage.input_tokens"]);
    assert!(!json!(spans).to_string().contains("private"));
}
