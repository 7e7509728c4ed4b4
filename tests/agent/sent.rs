//! Law L2, on the wire. The fold here uses nothing of the SDK or of a plugin.

use crate::support::*;

fn joined(blocks: &Value, kind: &str) -> String {
    let blocks = blocks.as_array().unwrap().iter().filter(|block| block["type"] == kind);
    blocks.map(|block| block["text"].as_str().unwrap()).collect()
}

/// A logged message, in Chat Completions.
fn on_the_wire(message: &Value) -> Value {
    let content = &message["content"];
    if content[0]["type"] == "tool-result" {
        let text = joined(&content[0]["content"], "text");
        return json!({"role": "tool", "tool_call_id": content[0]["toolCallId"], "content": text});
    }
    let mut wire = json!({"role": message["role"], "content": joined(content, "text")});
    let mut calls = Vec::new();
    for call in content.as_array().unwrap().iter().filter(|block| block["type"] == "tool-call") {
        let function = json!({"name": call["name"], "arguments": call["arguments"]});
        calls.push(json!({"id": call["id"], "type": "function", "function": function}));
    }
    if !calls.is_empty() {
        wire["tool_calls"] = calls.into();
    }
    if message["role"] == "assistant" {
        let reasoning = joined(content, "reasoning");
        wire["reasoning_content"] = if reasoning.is_empty() { " " } else { &reasoning }.into();
    }
    wire
}

/// The request that these events make, with `extra` after their history.
fn request_after(events: &[Value], extra: &[Value]) -> Value {
    let mut history: Vec<(&Value, &Value)> = Vec::new();
    for event in events.iter().filter(|event| !event["surfaceOp"].is_null()) {
        let data = &event["data"];
        let entry = (&event["seq"], data.get("message").unwrap_or(data));
        if event["surfaceOp"] == "append" {
            history.push(entry);
            continue;
        }
        let [start, end] = ["start", "end"].map(|edge| {
            history.iter().position(|(seq, _)| **seq == event["surfaceOp"][edge]).unwrap()
        });
        history.drain(start..=end);
        history.insert(start, entry);
    }
    let header = of_type(events, "request/header").pop().unwrap()["header"].take();
    let mut messages = vec![json!({"role": "system", "content": header["system"]})];
    messages.extend(history.iter().map(|(_, message)| on_the_wire(message)));
    messages.extend(extra.iter().map(on_the_wire));
    let tools = header["tools"].as_array().unwrap().iter();
    json!({
        "model": header["config"]["model"],
        "messages": messages,
        "tools": tools.map(|tool| json!({"type": "function", "function": tool})).collect::<Value>(),
        // The provider's row adds these.
        "max_tokens": 256_000,
        "stream": true,
        "stream_options": {"include_usage": true},
    })
}

/// One request for each reply in the log.
fn requests_in(log: &[Value]) -> Vec<Value> {
    let mut requests = Vec::new();
    for (at, event) in log.iter().enumerate() {
        let data = &event["data"];
        if event["type"] == "assistant/message" {
            requests.push(request_after(&log[..at], &[]));
        } else if event["type"] == "llm/side-request" {
            let before = data["before"].as_u64().unwrap() as usize;
            requests.push(request_after(&log[..before], data["extra"].as_array().unwrap()));
        }
    }
    requests
}

#[test]
fn what_the_model_receives_is_a_fold_of_the_exported_log() {
    let rig = Rig::new();
    rig.write("workspace/AGENTS.md", "Say \"please\".\n");
    let output = json!({"hookSpecificOutput": {"additionalContext": "Injected é."}});
    let hook = json!([{"matcher": "Glob", "hooks": [{"command": format!("echo '{output}'")}]}]);
    rig.write("user/state/hooks.json", json!({"hooks": {"PostToolUse": hook}}).to_string());
    let mut received = Vec::new();
    let mut call = |mut request: Request, (name, arguments): (&str, Value)| {
        let call = call_delta(&format!("call-{}", received.len()), name, &arguments.to_string());
        request.delta(json!({"reasoning_content": "Hm.\n", "content": "Next."}));
        request.delta(json!({"tool_calls": [call]})).finish("tool_calls").done();
        received.push(request.body);
    };

    let host = rig.start(&["headless", "go"]);
    call(rig.model.next(), bash("seq 3000"));
    call(rig.model.next(), ("glob", json!({"pattern": "*"})));
    call(rig.model.next(), read("missing"));
    let request = rig.model.next();
    rig.patch(json!([{"id": "todo", "disabled": true}]));
    rig.ctl(&["reload"]).success();
    call(request, bash("seq 2000"));
    let request = rig.model.next();
    rig.ctl(&["compact"]).success();
    call(request, bash("echo last"));
    received.push(rig.model.next().answer("The notes.").body);
    received.push(rig.model.next().answer("Done.").body);
    host.wait().success();
    let host = rig.start(&["headless", "--continue", "again"]);
    received.push(rig.model.next().answer("Done again.").body);
    host.wait().success();

    let expected = requests_in(&rig.exported(&rig.session_id()));
    assert_eq!(received.len(), expected.len());
    for (at, (received, expected)) in received.iter().zip(&expected).enumerate() {
        assert_eq!(received, expected, "request {at}");
    }
    let text = |at: usize| received[at]["messages"].to_string();
    assert_has(&text(2), &["please", "Injected é.", "\\n1500\\n"]);
    assert_ne!(received[3]["tools"], received[4]["tools"]);
    assert_has(&text(7), &["<compacted-summary>\\nThe notes."]);
    assert!(!text(7).contains("seq 3000"));
}
