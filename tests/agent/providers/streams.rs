//! Model streams as servers really send them.

use crate::support::*;
use nix::sys::signal::Signal;
use std::time::{Duration, SystemTime};

fn impatient() -> Rig {
    let rig = Rig::new();
    rig.layer(
        "user/state/patch.yml",
        json!([{"id": "retry", "config": {"initialDelayMs": 1, "maxRetries": 2}}]),
    );
    rig
}

#[test]
fn reasoning_goes_back_in_its_own_field_also_after_a_resume() {
    for field in ["reasoning_content", "reasoning"] {
        let rig = Rig::new();
        let host = rig.start(&["headless", "go"]);
        let mut request = rig.model.next();
        request
            .delta(json!({field: "", "content": null}))
            .delta(json!({field: "Let me "}))
            .delta(json!({field: "see."}));
        request.bash("true");
        let sent = rig.model.next().answer("Done.").messages()[2].clone();
        assert_eq!((&sent[field], &sent["content"]), (&json!("Let me see."), &json!("")));
        host.wait().success();

        let host = rig.start(&["headless", "--continue", "more"]);
        assert_eq!(rig.model.next().answer("Done.").messages()[2], sent);
        host.wait().success();

        let config = json!({"baseUrl": rig.model.url, "sendReasoning": false});
        let patch = rig.layer("patch.yml", json!([{"id": "deepseek", "config": config}]));
        let host = rig.start(&["headless", "--patch", &patch, "--continue", "more"]);
        assert!(rig.model.next().answer("Done.").messages()[2].get(field).is_none());
        host.wait().success();
    }
}

#[test]
fn a_new_id_starts_a_new_call_and_unknown_fields_go_back_to_their_provider() {
    for index in [json!(0), Value::Null] {
        let rig = Rig::new();
        let rig = rig.with("OPENAI_API_KEY", "k");
        let url = rig.model.url.clone();
        let rig = rig.with("OPENAI_BASE_URL", url);
        let host = rig.start(&["headless", "go"]);
        let call = |id, arguments| with(call_delta(id, "bash", arguments), "index", index.clone());
        rig.model
            .next()
            .delta(json!({"reasoning_content": "Hm.", "tool_calls": [with(call("a", r#"{"command":"echo 1"}"#), "signature", "abc")]}))
            .delta(json!({"tool_calls": [call("b", r#"{"command":"#)]}))
            .delta(json!({"tool_calls": [{"index": index, "function": {"arguments": r#""echo 2"}"#}}]}))
            .finish("stop")
            .done();
        let request = rig.model.next().answer("Done.");
        assert_eq!(each(&request.messages()[3..], "/content"), json!(["1\n", "2\n"]));
        assert_eq!(
            each(request.messages()[2]["tool_calls"].as_array().unwrap(), "/signature"),
            json!(["abc", null])
        );
        host.wait().success();

        let host = rig.start(&["headless", "--continue", "--model", "openai/other", "more"]);
        let sent = rig.model.next().answer("Done.").messages()[2].to_string();
        assert!(!sent.contains("signature") && !sent.contains("Hm."), "{sent}");
        host.wait().success();
    }
}

#[test]
fn late_usage_is_counted_and_missing_usage_is_estimated() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "--json", "go"]);
    let usage = json!({"prompt_tokens": 900, "completion_tokens": 9, "prompt_cache_hit_tokens": 800, "completion_tokens_details": {"reasoning_tokens": 4}});
    let call = json!({"tool_calls": [call_delta("1", "bash", r#"{"command":"true"}"#)]});
    rig.model
        .next()
        .delta(call)
        .finish("tool_calls")
        .event(json!({"choices": [], "usage": usage}))
        .done();
    rig.model.next().answer("12345678");
    let usage = each(&of_type(&host.wait().success().events(), "assistant/message"), "/usage");
    assert_eq!(
        usage[0],
        json!({"inputTokens": 100, "outputTokens": 9, "cacheReadTokens": 800, "reasoningTokens": 4})
    );
    assert_eq!((&usage[1]["estimated"], &usage[1]["outputTokens"]), (&json!(true), &json!(2)));
}

#[test]
fn a_stream_that_breaks_runs_nothing_and_repeats_no_text() {
    let endings: [fn(&mut Request); 3] = [
        |request| _ = request.event(json!({"error": {"message": "overloaded"}})).raw(b""),
        |request| _ = request.raw(b"data: {\"choi").raw(b""),
        |request| request.hang_up(),
    ];
    for ending in endings {
        let rig = impatient();
        let host = rig.start(&["headless", "go"]);
        let mut first = rig.model.next();
        ending(first.delta(json!({"content": "Hello", "tool_calls": [call_delta("1", "bash", r#"{"command":"touch ran"}"#)]})));
        assert_eq!(rig.model.next().answer("Hello again").body, first.body);
        assert_eq!(host.wait().exits(0, &["retry 1 of 2"]).stdout, "Hello again\n");
        assert_eq!(
            each(&of_type(&rig.log(), "assistant/message"), "/message/content"),
            json!([[{"type": "text", "text": "Hello again"}]])
        );
        assert!(!rig.workspace.join("ran").exists());
    }
}

#[test]
fn any_split_of_a_stream_decodes_the_same() {
    let stream = "\u{feff}: ping\r\n\r\nevent: x\r\ndata:{\"choices\":[{\"delta\":\r\ndata: {\"content\":\"né\"}}]}\r\n\r\n\
                  data: {\"choices\":[{\"delta\":{\"content\":\" 😀\"},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]";
    for seed in 0..4 {
        let rig = Rig::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let host = rig.start(&["headless", "go"]);
        let mut request = rig.model.next();
        let mut rest = stream.as_bytes();
        while !rest.is_empty() {
            request.raw(rest.split_off(..random.usize(1..=rest.len().min(7))).unwrap());
        }
        request.raw(b"");
        assert_eq!(host.wait().success().stdout, "né 😀\n");
    }
}

#[test]
fn retry_after_is_a_visible_wait_that_can_be_cancelled_or_else_too_long() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(59));
    for (header, waits) in [("3", 3000..=3000), (&*date, 1..=59_000)] {
        let rig = Rig::new();
        let host = rig.start(&["headless", "go"]);
        rig.model.next().refuse(429, &format!("retry-after: {header}\r\n"), "slow down");
        host.wait_for("retry 1 of 5 in");
        host.stop(Signal::SIGINT).exits(130, &["slow down"]);
        assert!(waits.contains(&of_type(&rig.log(), "llm/retry")[0]["delayMs"].as_u64().unwrap()));
    }
    let rig = Rig::new();
    let host = rig.start(&["headless", "go"]);
    rig.model.next().refuse(429, "retry-after: 86400\r\n", "slow down");
    host.wait().exits(1, &["come back in 24 hours"]);
}

#[test]
fn errors_get_their_codes_and_only_passing_ones_are_retried() {
    for (status, body, code, requests, window) in [
        (
            400,
            "request (3021 tokens) exceeds the available context size (2048 tokens)",
            "CONTEXT_WINDOW_EXCEEDED",
            1,
            json!(2048),
        ),
        (
            500,
            "This model's maximum context length is 8192 tokens",
            "CONTEXT_WINDOW_EXCEEDED",
            1,
            json!(8192),
        ),
        (
            400,
            "prompt is too long: 250000 tokens > 200000 maximum",
            "CONTEXT_WINDOW_EXCEEDED",
            1,
            json!(200_000),
        ),
        (
            400,
            r#"{"error":{"code":"context_length_exceeded"}}"#,
            "CONTEXT_WINDOW_EXCEEDED",
            1,
            Value::Null,
        ),
        (429, r#"{"error":{"type":"insufficient_quota"}}"#, "QUOTA", 1, Value::Null),
        (400, "no", "INVALID_REQUEST", 1, Value::Null),
        (404, "", "HTTP_404", 1, Value::Null),
        (200, "<html>Sign in</html>", "MALFORMED_RESPONSE", 1, Value::Null),
        (200, "data: [DONE]\n\n", "EMPTY_RESPONSE", 3, Value::Null),
        (503, "<html>Busy</html>", "SERVER", 3, Value::Null),
    ] {
        let rig = impatient();
        let host = rig.start(&["headless", "go"]);
        (0..requests).for_each(|_| rig.model.next().refuse(status, "", body));
        host.wait().exits(1, &["provider `deepseek`"]);
        let error = &of_type(&rig.log(), "turn/end")[0]["reason"]["error"];
        assert_eq!((&error["code"], &error["contextWindow"]), (&json!(code), &window), "{body}");
    }
}

#[test]
fn a_server_that_cuts_the_prompt_is_reported() {
    let rig = Rig::new();
    let host = rig.start(&["headless", &"word ".repeat(8000)]);
    let usage = json!({"usage": {"prompt_tokens": 4096, "completion_tokens": 1}});
    rig.model.next().delta(json!({"content": "Hm."})).finish("stop").event(usage).done();
    host.wait().exits(0, &["it read 4096", "OLLAMA_CONTEXT_LENGTH"]);
}

#[test]
fn cut_arguments_do_not_run_and_never_go_back_as_invalid_json() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "go"]);
    let cut = |request: &mut Request, arguments, reason| {
        request
            .delta(json!({"tool_calls": [call_delta("1", "bash", arguments)]}))
            .finish(reason)
            .done();
    };
    cut(&mut rig.model.next(), r#"{"command": "touch ran"#, "tool_calls");
    for _ in 0..3 {
        let mut request = rig.model.next();
        assert_has(request.last_text(), &["did not run", "cut off"]);
        assert_eq!(
            request.messages()[request.messages().len() - 2]["tool_calls"][0]["function"]["arguments"],
            "{}"
        );
        cut(&mut request, "", "length");
    }
    host.wait().exits(1, &["output limit"]);
    assert!(!rig.workspace.join("ran").exists());
}

#[test]
fn the_first_byte_and_silence_have_their_own_limits() {
    for (setting, speaks) in [("firstByteTimeoutMs", false), ("silenceTimeoutMs", true)] {
        let rig = Rig::new();
        let config = json!({"baseUrl": rig.model.url, setting: 200});
        let patch = rig.layer(
            "patch.yml",
            json!([{"id": "deepseek", "config": config}, {"id": "retry", "disabled": true}]),
        );
        let host = rig.start(&["headless", "--patch", &patch, "go"]);
        let mut request = rig.model.next();
        if speaks {
            request.delta(json!({"content": "Well"}));
        }
        host.wait().exits(1, &[setting]);
    }
}

#[test]
fn every_call_gets_a_result_in_the_models_order() {
    let rig = Rig::new();
    rig.write("workspace/a", "first");
    let host = rig.start(&["headless", "go"]);
    let calls = [
        ("grep", r#"{"pattern":"fir"}"#),
        ("read", r#"{"file_path":"a"}"#),
        ("nope", "{}"),
        ("read", ""),
        ("read", "[1]"),
    ];
    let deltas: Vec<_> = calls
        .iter()
        .zip(0..)
        .map(|((name, arguments), at)| with(call_delta("same", name, arguments), "index", at))
        .collect();
    rig.model.next().delta(json!({ "tool_calls": deltas })).finish("tool_calls").done();
    let request = rig.model.next().answer("Done.");
    let asked = request.messages()[2]["tool_calls"].as_array().unwrap();
    let results = &request.messages()[3..];
    assert_eq!(each(asked, "/id"), each(results, "/tool_call_id"));
    assert_ne!(asked[0]["id"], asked[1]["id"]);
    let expected = [
        "a\n  1: first",
        "1: first",
        "no tool `nope`",
        "missing field `file_path`",
        "not a JSON object",
    ];
    results
        .iter()
        .zip(expected)
        .for_each(|(result, text)| assert_has(result["content"].as_str().unwrap(), &[text]));
    host.wait().success();
}
