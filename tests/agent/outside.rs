//! Tests that need something from outside the project. Run them with `cargo test -- --ignored`.

use crate::support::*;

/// Each wire: the start of its captures' names, its row, and where its events have text and counts.
fn wires(url: &str) -> [(&'static str, Value, &'static [&'static str]); 3] {
    let row = |name: &str, path: &str| {
        let config = json!({"baseUrl": format!("{url}{path}"), "maxTokens": 100, "body": {"temperature": 0}});
        json!([{"insert": [{"id": "wire", "name": name, "config": config}]}, {"id": "models", "config": {"default": "wire/any"}}])
    };
    [
        (
            "chat",
            row("model-openai", "/v1"),
            &["/choices/0/delta/content", "/choices/0/delta/tool_calls/0/function/arguments"],
        ),
        ("responses", row("model-openai", "/v1/responses"), &["/delta"]),
        ("messages", row("model-anthropic", ""), &["/delta/text", "/delta/partial_json"]),
    ]
}

#[test]
#[ignore = "set DSH_CAPTURES to a folder of llama-server's responses"]
fn captured_streams_decode() {
    let folder = std::path::PathBuf::from(std::env::var_os("DSH_CAPTURES").unwrap());
    let mut decoded = 0;
    for (name, at) in
        ["text.sse", "after-tool.sse", "tool-call.sse", "tool-call-cut.sse", "overflow.json"]
            .into_iter()
            .flat_map(|name| (0..3).map(move |at| (name, at)))
    {
        let rig = Rig::new();
        let (wire, rows, pointers) = wires(&rig.model.url)[at].clone();
        let rig = rig.patched(rows);
        let stream = std::fs::read_to_string(folder.join(format!("{wire}-{name}"))).unwrap();
        let host = rig.start(&["headless", "--json", "--max-steps", "1", "go"]);
        decoded += 1;
        if name == "overflow.json" {
            rig.model.next().refuse(400, "", stream);
            let error =
                of_type(&host.wait().events(), "turn/end").remove(0)["reason"]["error"].take();
            assert_eq!(
                (&error["code"], &error["contextWindow"]),
                (&json!("CONTEXT_WINDOW_EXCEEDED"), &json!(2048))
            );
            continue;
        }
        rig.model.next().raw(stream.as_bytes()).raw(b"");
        let events: Vec<Value> = stream
            .lines()
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
            .collect();
        let joined: String = events
            .iter()
            .flat_map(|event| pointers.iter().filter_map(|it| event.pointer(it)?.as_str()))
            .collect();
        let reply = of_type(&host.wait().events(), "assistant/message").remove(0);
        let [block] = &reply["message"]["content"].as_array().unwrap()[..] else {
            panic!("{wire}-{name}: {reply}")
        };
        assert_eq!(
            block.get("text").unwrap_or(&block["arguments"]),
            &json!(joined),
            "{wire}-{name}"
        );
        assert_eq!(block["name"] == "read_file", stream.contains("read_file"), "{wire}-{name}");

        let count = |keys: &[&str]| {
            let places = ["/usage", "/response/usage", "/message/usage"];
            let last = |key: &&str| {
                events
                    .iter()
                    .rev()
                    .find_map(|it| places.iter().find_map(|at| it.pointer(at)?[key].as_u64()))
            };
            keys.iter().filter_map(last).sum::<u64>()
        };
        let ours = |key: &str| reply["usage"][key].as_u64().unwrap_or(0);
        assert_eq!(
            ours("inputTokens") + ours("cacheReadTokens"),
            count(&["prompt_tokens", "input_tokens", "cache_read_input_tokens"])
        );
        assert_eq!(ours("outputTokens"), count(&["completion_tokens", "output_tokens"]));
    }
    assert_eq!(decoded + 1, folder.read_dir().unwrap().count(), "all but requests.json");
}

#[test]
#[ignore = "set LLAMA_ARG_PORT to the port of a llama-server on this machine"]
fn each_wire_completes_turns_against_llama_server() {
    for (wire, rows, _) in wires(&format!("127.0.0.1:{}", std::env::var("LLAMA_ARG_PORT").unwrap()))
    {
        // The history has a call and its result, which the server must accept too.
        let rig = Rig::new();
        rig.bash("true");
        let rig = rig.patched(rows);
        for (country, capital) in [("France", "Paris"), ("Italy", "Rome")] {
            let ended =
                rig.run(&["headless", "--continue", &format!("What is the capital of {country}?")]);
            assert!(ended.success().stdout.contains(capital), "{wire}");
        }
        assert!(of_type(&rig.log(), "assistant/message")[3]["usage"]["outputTokens"].is_u64());
        assert!(of_type(&rig.log(), "assistant/message")[3]["usage"].get("estimated").is_none());
    }
}

#[test]
#[ignore = "set LLAMA_ARG_PORT to the port of a llama-server on this machine"]
fn a_real_model_calls_a_real_tool_through_llama_server() {
    let rig = Rig::new().with("LLAMA_ARG_PORT", std::env::var("LLAMA_ARG_PORT").unwrap());
    rig.write("workspace/calc.py", "def add(a, b):\n    return a - b\n");
    let task = "Use the bash tool to run: cat calc.py";
    let args = ["headless", "--json", "--model", "llama-cpp/any", "--max-steps", "1", task];
    // A small machine takes minutes to read the prompt.
    let output = rig.command(BINARY, &args).output().unwrap();
    let results = of_type(&json_lines(str::from_utf8(&output.stdout).unwrap()), "tool/result");
    assert_has(&json!(results).to_string(), &["return a - b"]);
}

#[test]
#[ignore = "set LLAMA_ARG_PORT to the port of a llama-server whose template has no tools"]
fn a_server_without_tools_is_named() {
    let rig = Rig::new().with("LLAMA_ARG_PORT", std::env::var("LLAMA_ARG_PORT").unwrap());
    let ended = rig.run(&["headless", "--model", "llama-cpp/any", "go"]);
    assert_ne!(ended.code, 0);
    assert_has(&ended.stderr, &["cannot call tools", "--jinja"]);
}
