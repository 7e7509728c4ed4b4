//! Replies and failures, in the shapes that hosted providers give them.

use super::*;

#[test]
fn content_may_come_in_parts_and_between_keepalives() {
    let rig = rig();
    let host =
        rig.start(&["headless", "--json", "--model", "mistral/magistral-medium-latest", "go"]);
    let mut request = rig.model.next();
    request.raw(b"data: : keepalive\n\n");
    request.delta(
        json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]}),
    );
    request.delta(json!({"content": [{"type": "text", "text": "Look"}]}));
    request.raw(b"data: : keepalive\n\n").delta(json!({"content": "ing."}));
    request.bash("true");
    let sent = say(rig.model.next(), "Done.").messages()[2]["content"].clone();
    assert_eq!(
        json!([sent[0]["thinking"][0]["text"], sent[1]["text"]]),
        json!(["Hm.", "Looking."])
    );
    host.wait().success();
}

#[test]
fn reasoning_that_only_the_total_has_is_counted() {
    let rig = rig();
    let host = rig.start(&["headless", "--json", "go"]);
    let usage = json!({"prompt_tokens": 300, "completion_tokens": 20, "total_tokens": 520, "completion_tokens_details": {"reasoning_tokens": 200}});
    rig.model
        .next()
        .delta(json!({"content": "Done."}))
        .finish("stop")
        .event(json!({ "usage": usage }))
        .done();
    let logged = of_type(&host.wait().success().events(), "assistant/message").remove(0);
    assert_eq!(logged["usage"]["outputTokens"], 220);
}

#[test]
fn a_gateway_passes_on_the_cause_and_a_refused_signature_is_dropped() {
    let wrapped = |cause: &str| {
        let raw = json!({"error": {"message": cause}}).to_string();
        json!({"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}}).to_string()
    };
    let rig = rig();
    let host = rig.start(&["headless", "--model", "openrouter/anthropic/claude", "go"]);
    let mut request = rig.model.next();
    request.delta(json!({"reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "signature": "SIGNED"}]}));
    request.bash("true");
    let mut request = rig.model.next();
    assert_has(&request.body.to_string(), &["SIGNED"]);
    request.refuse(400, "", wrapped("the signature of a thinking block is not valid"));
    let mut request = rig.model.next();
    assert!(!request.body.to_string().contains("SIGNED"));
    request.refuse(404, "", wrapped("this model has been withdrawn"));
    host.wait().exits(1, &["Provider returned error: this model has been withdrawn"]);
}

#[test]
fn a_wait_that_is_only_said_in_words_is_kept() {
    let limit = |wait: &str| json!({"error": {"code": "rate_limit_exceeded", "message": format!("Too many tokens. Please try again in {wait}.")}});
    let rig = rig();
    let host = rig.start(&["headless", "--json", "go"]);
    play(rig.model.next(), &[limit("120ms")]);
    play(rig.model.next(), &[limit("2m30s")]);
    let retries = of_type(&host.wait().exits(1, &["come back in 3 minutes"]).events(), "llm/retry");
    assert_eq!(each(&retries, "/delayMs"), json!([120]));
}

#[test]
fn a_quota_for_the_minute_is_retried_and_one_for_the_account_is_not() {
    let rig = rig();
    let host = rig.start(&["headless", "--model", "gemini/gemini-2.5-pro", "go"]);
    let details = json!([{"violations": [{"quotaId": "RequestsPerMinutePerProject"}]}]);
    let error = json!([{"error": {"code": 429, "message": "You exceeded your current quota.", "details": details}}]);
    rig.model.next().refuse(429, "", error.to_string());
    refuse(rig.model.next(), 429, "You exceeded your current quota.");
    host.wait().exits(1, &["Add credit"]);
}

#[test]
fn the_server_may_say_whether_to_retry() {
    let rig = rig();
    let host = rig.start(&["headless", "go"]);
    rig.model.next().refuse(404, "x-should-retry: true\r\n", "still being deployed");
    rig.model.next().refuse(500, "x-should-retry: false\r\n", "broken for good");
    host.wait().exits(1, &["broken for good"]);
    assert!(rig.model.waiting().is_none());
}

#[test]
fn a_failure_may_be_a_finish_reason() {
    let rig = rig();
    let host = rig.start(&["headless", "go"]);
    rig.model.next().delta(json!({"content": "Half"})).finish("network_error").done();
    rig.model.next().bash("seq 5000");
    rig.model.next().finish("model_context_window_exceeded").done();
    let mut request = rig.model.next();
    if request.last_text().contains("about to be shortened") {
        say(request, "Notes.");
        request = rig.model.next();
    }
    assert!(!say(request, "Done.").body.to_string().contains("\\n2500\\n"));
    assert_eq!(host.wait().success().stdout, "Done.\n");
}

#[test]
fn a_models_refusal_keeps_its_explanation_and_its_cost() {
    let rig = rig();
    let host = rig.start(&["headless", "--model", "anthropic/claude-opus-5", "go"]);
    let mut events = message(&[], "refusal");
    events[2]["delta"]["stop_details"] =
        json!({"type": "refusal", "explanation": "It asks for malware."});
    play(rig.model.next(), &events);
    host.wait().exits(1, &["It asks for malware.", "/rewind"]);
    let session = json_lines(&rig.session(&["list", "--json"])).remove(0);
    assert!((session["cost"].as_f64().unwrap() - 0.00405).abs() < 1e-9, "{session}");
}
