//! Tests that need something from outside the project. Run them with `cargo test -- --ignored`.

use crate::support::*;

#[test]
#[ignore = "set DSH_CAPTURES to a folder of llama-server's responses"]
fn captured_streams_decode() {
    let folder = std::path::PathBuf::from(std::env::var_os("DSH_CAPTURES").unwrap());
    for name in ["text", "after-tool", "tool-call", "tool-call-cut"] {
        let stream = std::fs::read_to_string(folder.join(format!("chat-{name}.sse"))).unwrap();
        let events: Vec<Value> = stream
            .lines()
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
            .collect();
        let joined = |pointer| {
            events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect::<String>()
        };

        let rig = Rig::new();
        let host = rig.start(&["headless", "--json", "go"]);
        rig.model.next().raw(stream.as_bytes()).raw(b"");
        if stream.contains("tool_calls") {
            rig.model.next().answer("Done.");
        }
        let reply = of_type(&host.wait().events(), "assistant/message").remove(0);
        let expected = match stream.contains("tool_calls") {
            true => json!({
                "type": "tool-call",
                "id": joined("/choices/0/delta/tool_calls/0/id"),
                "name": "read_file",
                "arguments": joined("/choices/0/delta/tool_calls/0/function/arguments"),
            }),
            false => json!({"type": "text", "text": joined("/choices/0/delta/content")}),
        };
        assert_eq!(reply["message"]["content"], json!([expected]), "{name}");
        let (theirs, ours) = (&events.last().unwrap()["usage"], &reply["usage"]);
        let input =
            ours["inputTokens"].as_u64().unwrap() + ours["cacheReadTokens"].as_u64().unwrap_or(0);
        assert_eq!(
            (&json!(input), &ours["outputTokens"]),
            (&theirs["prompt_tokens"], &theirs["completion_tokens"])
        );
    }
    let rig = Rig::new();
    let host = rig.start(&["headless", "--json", "go"]);
    rig.model.next().refuse(
        400,
        "",
        std::fs::read_to_string(folder.join("chat-overflow.json")).unwrap(),
    );
    let error = of_type(&host.wait().events(), "turn/end").remove(0)["reason"]["error"].take();
    assert_eq!(
        (&error["code"], &error["contextWindow"]),
        (&json!("CONTEXT_WINDOW_EXCEEDED"), &json!(2048))
    );
}

#[test]
#[ignore = "set LLAMA_ARG_PORT to the port of a llama-server on this machine"]
fn a_turn_completes_against_llama_server() {
    let rig = Rig::new();
    let config = json!({"baseUrl": format!("127.0.0.1:{}/v1", std::env::var("LLAMA_ARG_PORT").unwrap()), "body": {"temperature": 0}});
    let patch = rig.layer("patch.yml", json!([{"id": "llama-cpp", "config": config}]));
    let ended = rig.run(&[
        "headless",
        "--patch",
        &patch,
        "--model",
        "llama-cpp/any",
        "What is the capital of France?",
    ]);
    assert_has(&ended.success().stdout, &["Paris"]);
    assert!(of_type(&rig.log(), "assistant/message")[0]["usage"].get("estimated").is_none());
}
