//! What a provider is sent, where its wire alone does not say.

use super::*;

fn first_body(rig: &Rig, model: &str, effort: &str) -> (Value, String) {
    let host = rig.start(&["headless", "--model", model, "--effort", effort, "go"]);
    let body = say(rig.model.next(), "Done.").body;
    (body, host.wait().success().stderr)
}

#[test]
fn an_effort_becomes_the_nearest_that_the_model_takes() {
    let rig = rig();
    let (body, said) = first_body(&rig, "openai/gpt-5", "max");
    assert_eq!(body["reasoning"]["effort"], "high");
    assert_has(&said, &["has no effort `max`, so it gets `high`"]);
    let (body, said) = first_body(&rig, "openai/gpt-4.1", "high");
    assert_eq!(body["reasoning"], Value::Null);
    assert_has(&said, &["takes no effort"]);
    let (body, _) = first_body(&rig, "anthropic/claude-haiku-4-5", "high");
    assert_eq!(body["thinking"], json!({"type": "enabled", "budget_tokens": 16_384}));
    assert_eq!(json!([body["output_config"], body["max_tokens"]]), json!([null, 64_000]));
}

#[test]
fn claude_shows_its_thinking_and_streams_large_arguments() {
    let (body, _) = first_body(&rig(), "anthropic/claude-opus-5", "default");
    assert_eq!(body["thinking"], json!({"type": "adaptive", "display": "summarized"}));
    assert_eq!(body["tools"][0]["eager_input_streaming"], true);
}

#[test]
fn responses_servers_get_a_cache_key_and_are_asked_for_encrypted_reasoning() {
    for model in ["openai/gpt-5", "azure/gpt-5"] {
        let rig = rig();
        let (body, _) = first_body(&rig, model, "default");
        assert_eq!(body["prompt_cache_key"], rig.session_id());
        assert_eq!(body["include"], json!(["reasoning.encrypted_content"]));
    }
}

#[test]
fn deepseek_gets_reasoning_with_each_reply_also_of_another_model() {
    let rig = rig();
    rig.turn(&["--model", "zai/glm-5", "go"], "Done.");
    let talk = rig.converse(&["--continue", "--model", "deepseek/deepseek-flash"]);
    assert_eq!(talk.request().messages()[2]["reasoning_content"], " ");
}

#[test]
fn reused_ids_and_odd_names_do_not_reach_the_next_provider() {
    let rig = rig();
    let host = rig.start(&["headless", "--model", "moonshot/kimi-k2.5", "go"]);
    for (name, word) in [("bash", "one"), ("bash", "two"), ("functions.bash", "three")] {
        call_all(
            rig.model.next(),
            &[("functions.bash:0", name, &format!(r#"{{"command": "echo {word}"}}"#))],
        );
    }
    say(rig.model.next(), "Done.").assert_paired();
    host.wait().success();

    let host = rig.start(&["headless", "--continue", "--model", "anthropic/claude-opus-5", "more"]);
    let request = say(rig.model.next(), "Done.");
    let ids = [1, 3, 5].map(|at| &request.messages()[at]["content"][0]["id"]);
    assert_eq!(ids, [2, 4, 6].map(|at| &request.messages()[at]["content"][0]["tool_use_id"]));
    assert!(ids[0] != ids[1] && ids[1] != ids[2] && ids[0] != ids[2]);
    assert!(ids.iter().all(|id| id.as_str().unwrap().chars().all(char::is_alphanumeric)));
    assert_eq!(request.messages()[5]["content"][0]["name"], "functions_bash");
    host.wait().success();
}

#[test]
fn mistral_never_gets_the_user_straight_after_a_result() {
    let rig = rig().with("DSH_MODEL", "mistral/mistral-large-latest");
    let host = rig.start(&["headless", "--max-steps", "1", "go"]);
    rig.model.next().bash("true");
    host.wait();
    let talk = rig.converse(&["--continue"]);
    let sent = talk.request().messages();
    assert_eq!(
        each(sent, "/role"),
        json!(["system", "user", "assistant", "tool", "assistant", "user"])
    );
    assert_eq!(sent[3]["tool_call_id"].as_str().unwrap().len(), 9);
}

#[test]
fn a_servers_schema_is_mended_and_one_that_is_still_refused_costs_only_its_tool() {
    if !installed(&["python3"]) {
        return;
    }
    let rig = rig();
    let server = json!({"command": "python3", "args": [fixture("mcp_odd_server.py"), "/"]});
    rig.write("user/state/mcp.json", json!({"mcpServers": {"odd": server}}).to_string());
    let mut talk = rig.converse(&[]);
    crate::agent::mcp::step_until(&mut talk, "mcp__odd__look");
    let offered = talk.request().tools().len();
    let tools = talk.request().body["tools"].as_array().unwrap();
    let look = tools.iter().find(|tool| tool["function"]["name"] == "mcp__odd__look").unwrap();
    let members = json!([{"type": "number"}, {"type": "string"}]);
    assert_eq!(
        look["function"]["parameters"]["properties"]["at"]["items"],
        json!({ "anyOf": members })
    );

    talk.begin("glob", json!({"pattern": "*"}));
    let request = super::refusals::refuse_while(&rig, 400, "Bad request", |body| {
        body.contains("mcp__odd__look")
    });
    assert_eq!(request.tools().len(), offered - 1);
    call(request, "glob", r#"{"pattern": "**"}"#);
    assert_eq!(say(rig.model.next(), "Done.").tools().len(), offered - 1);
    talk.host.wait().exits(0, &["no longer offered mcp__odd__look"]);
}
