//! Messages and Responses, switching models, effort and images. `streams` has Chat Completions.

use super::*;

fn thoughtful() -> Vec<Value> {
    let thinking = vec![
        json!({"type": "thinking_delta", "thinking": "Hm."}),
        json!({"type": "signature_delta", "signature": "SIGNED"}),
    ];
    let blocks = [
        (json!({"type": "thinking", "thinking": ""}), thinking),
        (json!({"type": "redacted_thinking", "data": "SEALED"}), vec![]),
        tool_use("a.1", "bash", r#"{"command":"echo 1"}"#),
        tool_use("b", "bash", r#"{"command":"true"}"#),
    ];
    message(&blocks, "tool_use")
}

#[test]
fn messages_carry_thinking_results_and_cache_breakpoints_and_are_priced() {
    let rig = rig();
    let host =
        rig.start(&["headless", "--model", "anthropic/claude-opus-5", "--effort", "high", "go"]);
    let first = play(rig.model.next(), &thoughtful());
    assert_has(&first.head, &[&format!("x-api-key: {KEY}"), "anthropic-version: 2023-06-01"]);
    let body = &first.body;
    let settings = json!([
        body["thinking"]["type"],
        body["output_config"],
        body["max_tokens"],
        body["system"][0]["cache_control"]["type"]
    ]);
    assert_eq!(settings, json!(["adaptive", {"effort": "high"}, 128_000, "ephemeral"]));
    assert_eq!(body["tools"][0]["input_schema"]["type"], "object");
    let expected = json!([
        {"role": "user", "content": [{"type": "text", "text": "go"}]},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "SIGNED"},
            {"type": "redacted_thinking", "data": "SEALED"},
            {"type": "tool_use", "id": "a_1", "name": "bash", "input": {"command": "echo 1"}},
            {"type": "tool_use", "id": "b", "name": "bash", "input": {"command": "true"}},
        ]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "a_1", "content": [{"type": "text", "text": "1\n"}], "is_error": false},
            {"type": "tool_result", "tool_use_id": "b", "content": "(no output)", "is_error": false, "cache_control": {"type": "ephemeral"}},
        ]},
    ]);
    assert_eq!(say(rig.model.next(), "Done.").body["messages"], expected);
    assert_eq!(host.wait().success().stdout, "Done.\n");
    let cost = json_lines(&rig.session(&["list", "--json"]))[0]["cost"].as_f64().unwrap();
    assert!(
        (cost - 2.0 * (10.0 * 5.0 + 4000.0 * 0.5 + 200.0 * 6.25 + 30.0 * 25.0) / 1e6).abs() < 1e-9
    );
}

#[test]
fn signed_thinking_goes_only_to_the_model_that_made_it_and_not_once_it_is_refused() {
    let rig = rig().with("DSH_MODEL", "anthropic/one");
    let _host = rig.serve("base");
    let tail = rig.start(&["ctl", "tail"]);
    rig.ctl(&["send", "go"]).success();
    play(rig.model.next(), &thoughtful());
    let mut request = rig.model.next();
    for (model, signed) in [
        ("anthropic/two", false),
        ("deepseek/other", false),
        ("openai/other", false),
        ("anthropic/one", true),
    ] {
        assert_eq!(rig.ctl(&["model", model, "low"]).success().stdout, format!("{model} (low)\n"));
        call(request, "glob", &json!({ "pattern": model }).to_string());
        request = rig.model.next();
        let sent = request.body.to_string();
        assert_eq!(
            ["SIGNED", "SEALED", "Hm."].map(|word| sent.contains(word)),
            [signed; 3],
            "{model}"
        );
    }
    rig.reload("store", "store-jsonl");
    request.refuse(
        400,
        "",
        r#"{"error":{"message":"messages.1.content.0: Invalid `signature` in `thinking` block"}}"#,
    );
    assert!(!say(rig.model.next(), "Done.").body.to_string().contains("SIGNED"));
    tail.wait_for("completed");
    rig.reload("anthropic", "model-anthropic");
    rig.ctl(&["send", "more"]).success();
    assert!(!rig.model.next().body.to_string().contains("SIGNED"));
    rig.ctl(&["model", "hihg"]).exits(2, &["nor an effort"]);
}

#[test]
fn responses_carry_encrypted_reasoning_and_phases() {
    let rig = rig();
    let host =
        rig.start(&["headless", "--json", "--model", "openai/gpt-5.1", "--effort", "off", "go"]);
    let reasoning = json!({"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "SEALED"});
    let streamed = [
        json!({"type": "response.output_item.added", "item": {"type": "reasoning", "id": "r"}}),
        json!({"type": "response.reasoning_summary_text.delta", "item_id": "r", "delta": "Hm."}),
    ];
    let said = json!({"type": "message", "id": "m", "phase": "commentary", "content": [{"type": "output_text", "text": "Looking."}]});
    let call = json!({"type": "function_call", "call_id": "c", "name": "bash", "arguments": r#"{"command":"echo 1"}"#});
    let first = play(
        rig.model.next(),
        &[&streamed[..], &response(&[reasoning.clone(), said, call.clone()])].concat(),
    );
    let body = &first.body;
    assert_eq!(
        json!([
            body["store"],
            body["reasoning"]["effort"],
            body["tools"][0]["name"],
            body["tools"][0]["strict"]
        ]),
        json!([false, "none", "bash", false])
    );
    assert_eq!(body["tools"][0]["parameters"]["type"], "object");
    let expected = json!([
        {"role": "user", "content": "go"},
        reasoning,
        {"type": "message", "role": "assistant", "phase": "commentary", "content": "Looking."},
        call,
        {"type": "function_call_output", "call_id": "c", "output": "1\n"},
    ]);
    assert_eq!(say(rig.model.next(), "Done.").body["input"], expected);
    let logged = of_type(&host.wait().success().events(), "assistant/message").remove(0);
    assert_eq!(
        logged["usage"],
        json!({"inputTokens": 100, "outputTokens": 30, "cacheReadTokens": 3000, "cacheWriteTokens": 900})
    );
    assert_eq!(logged["message"]["content"][0], json!({"type": "reasoning", "text": "Hm."}));
}

#[test]
fn on_both_wires_half_a_call_never_runs_and_is_retried_or_explained() {
    let touch = r#"{"command":"touch ran"}"#;
    let call = |arguments: &str| json!({"type": "function_call", "call_id": "c", "name": "bash", "arguments": arguments});
    let cases = [
        (
            "anthropic/any",
            message(&[tool_use("t", "bash", touch)], "")[..4].to_vec(),
            [json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})].to_vec(),
            message(&[tool_use("t", "bash", &touch[..20])], "max_tokens"),
        ),
        (
            "openai/any",
            response(&[call(touch)])[..1].to_vec(),
            vec![
                json!({"type": "error", "code": "server_error", "message": "Overloaded"}),
                json!({"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded", "message": "Overloaded"}}}),
            ],
            vec![response(&[call(&touch[..20])]).remove(0), json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}})],
        ),
    ];
    for (model, half, errors, cut) in cases {
        let rig = rig();
        let host = rig.start(&["headless", "--model", model, "go"]);
        let first = play(rig.model.next(), &half);
        for error in errors {
            assert_eq!(
                play(rig.model.next(), &[half.clone(), vec![error]].concat()).body,
                first.body
            );
        }
        play(rig.model.next(), &cut);
        let sent = say(rig.model.next(), "Done.").body.to_string();
        assert!(sent.contains("cut off") && !sent.contains("touch"), "{sent}");
        assert_eq!(host.wait().exits(0, &["ended in the middle", "Overloaded"]).stdout, "Done.\n");
        assert!(!rig.workspace.join("ran").exists());
    }
}

#[test]
fn openrouters_signed_reasoning_is_joined_and_sent_back() {
    let rig = rig();
    let host =
        rig.start(&["headless", "--model", "openrouter/anthropic/claude", "--effort", "low", "go"]);
    let mut request = rig.model.next();
    assert_eq!(
        json!([request.body["model"], request.body["reasoning"]]),
        json!(["anthropic/claude", {"effort": "low"}])
    );
    assert_eq!(request.body["cache_control"], json!({"type": "ephemeral"}));
    for piece in
        [json!({"text": "H"}), json!({"text": "m."}), json!({"text": "", "signature": "SIGNED"})]
    {
        request.delta(json!({"reasoning": piece["text"], "reasoning_details": [with(with(piece, "type", "reasoning.text"), "index", 0)]}));
    }
    request.bash("true");
    let details =
        json!([{"type": "reasoning.text", "index": 0, "text": "Hm.", "signature": "SIGNED"}]);
    assert_eq!(rig.model.next().answer("Done.").messages()[2]["reasoning_details"], details);
    host.wait().success();
}

#[test]
fn images_reach_each_wire_and_never_a_model_that_cannot_see() {
    for (model, of_task, of_result) in [
        (
            "deepseek/vision",
            "/messages/1/content/1/image_url/url",
            "/messages/4/content/1/image_url/url",
        ),
        ("openai/gpt-5", "/input/0/content/1/image_url", "/input/2/output/1/image_url"),
        (
            "anthropic/claude",
            "/messages/0/content/1/source/data",
            "/messages/2/content/0/content/1/source/data",
        ),
    ] {
        let rig = rig().patched(json!([{"id": "compaction", "config": {"contextWindow": 20_000}}]));
        rig.write("workspace/small.png", picture(500, 500));
        rig.write("workspace/wide.png", picture(4000, 10));
        rig.write("workspace/torn.png", &picture(50, 50)[..500]);
        let host = rig.start(&["headless", "--model", model, "--image", "small.png", "go"]);
        call(rig.model.next(), "read_image", r#"{"file_path":"wide.png"}"#);
        let body = call(rig.model.next(), "read_image", r#"{"file_path":"torn.png"}"#).body;
        // The start of a PNG, and its width and height.
        assert_has(
            body.pointer(of_task).unwrap().as_str().unwrap(),
            &["iVBORw0KGgoAAAANSUhEUgAAAfQAAAH0"],
        );
        assert_has(
            body.pointer(of_result).unwrap().as_str().unwrap(),
            &["iVBORw0KGgoAAAANSUhEUgAAB9AAAAAF"],
        );
        assert_has(&say(rig.model.next(), "Done.").body.to_string(), &["torn.png: it is damaged"]);
        let progress = host.wait().success().stderr;
        assert!(!progress.contains("compacted") && !progress.contains("cutting"), "{progress}");

        let sent =
            rig.turn(&["--continue", "--model", "deepseek/blind", "more"], "Fine.").to_string();
        assert!(!sent.contains("iVBOR") && sent.contains("An image is left out"));
        rig.run(&["headless", "--model", "deepseek/blind", "--image", "small.png", "go"])
            .exits(2, &["not known to take images", "images: true"]);
    }
}

#[test]
fn only_deepseek_gets_a_reasoning_field_with_a_call_that_had_none() {
    for (model, sent) in [("deepseek/any", json!(" ")), ("openrouter/any", Value::Null)] {
        let rig = rig();
        let mut talk = rig.converse(&["--model", model]);
        talk.call("bash", json!({"command": "true"}));
        assert_eq!(talk.request().messages()[2]["reasoning_content"], sent);
        assert_eq!(talk.request().body["cache_control"], Value::Null);
    }
}
