//! What is known of models: from the catalogue, from their servers, and from the person.

use super::*;

fn facts(rig: &Rig, id: &str) -> Value {
    listed(rig, &[id]).into_iter().find(|model| model["id"] == id).unwrap()
}

fn cost(rig: &Rig) -> f64 {
    json_lines(&rig.session(&["list", "--json"]))[0]["cost"].as_f64().unwrap()
}

fn answer_with_usage(mut request: Request, prompt_tokens: u64) {
    request.delta(json!({"content": "Done."})).finish("stop");
    request
        .event(json!({"usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 1000}}))
        .done();
}

#[test]
fn a_name_and_a_key_are_enough_for_each_provider() {
    let rig = rig();
    for (model, path, header) in [
        ("gemini/gemini-2.5-pro", "/chat/completions", "authorization: Bearer"),
        ("azure/gpt-5", "/openai/v1/responses", "api-key:"),
        ("azure/claude-opus-5", "/anthropic/v1/messages", "x-api-key:"),
        ("bedrock/anthropic.claude-opus-5", "/anthropic/v1/messages", "authorization: Bearer"),
        ("bedrock/zai.glm-5", "/v1/chat/completions", "authorization: Bearer"),
        ("mistral/mistral-large-latest", "/chat/completions", "authorization: Bearer"),
        ("xai/grok-4", "/responses", "authorization: Bearer"),
        ("groq/openai/gpt-oss-120b", "/openai/v1/chat/completions", "authorization: Bearer"),
        ("moonshot/kimi-k2.5", "/chat/completions", "authorization: Bearer"),
        ("zai/glm-5", "/chat/completions", "authorization: Bearer"),
        ("qwen/qwen3-max", "/chat/completions", "authorization: Bearer"),
        ("lmstudio/some-model", "/v1/chat/completions", "authorization: Bearer"),
    ] {
        let host = rig.start(&["headless", "--model", model, "go"]);
        call(rig.model.next(), "bash", r#"{"command": "echo $((6 * 7)); env"}"#);
        let request = say(rig.model.next(), "Done.");
        assert_eq!(request.path(), path, "{model}");
        assert_eq!(request.body["model"], model.split_once('/').unwrap().1);
        assert_has(&request.head, &[&format!("\n{header} {KEY}").to_lowercase()]);
        assert_has(&request.body.to_string(), &["42"]);
        assert!(!request.body.to_string().contains(KEY), "{model}");
        assert_eq!(host.wait().success().stdout, "Done.\n");
    }
}

#[test]
fn a_provider_says_what_it_lacks_and_costs_nothing_until_it_is_used() {
    let rig = Rig::new();
    rig.run(&["headless", "--model", "mistral/any", "go"])
        .exits(1, &["MISTRAL_API_KEY is not set"]);
    let rig = rig.with("AWS_BEARER_TOKEN_BEDROCK", KEY);
    assert_has(
        &rig.run(&["headless", "--model", "bedrock/any", "go"]).stderr,
        &["needs AWS_REGION"],
    );
    rig.run(&["headless", "--model", "mistrel/any", "go"]).exits(2, &["`mistrel`", "mistral"]);

    let rig = super::rig();
    let _talk = rig.converse(&[]);
    assert!(!rig.status().to_string().contains("mistral"));
    assert_eq!(rig.model.asked(), [""; 0]);
}

#[test]
fn a_provider_from_the_catalogue_outlasts_reloads_in_mid_turn() {
    let rig = rig();
    let mut talk = rig.converse(&["--model", "zai/glm-5"]);
    for (row, plugin) in
        [("models", "core-models"), ("secrets", "core-secrets"), ("http", "core-http")]
    {
        rig.patch(json!([{"id": row, "name": rig.rebuilt(plugin)}]));
        rig.ctl(&["reload"]).success();
        assert_eq!(talk.bash(&format!("echo {row}")), format!("{row}\n"));
    }
    talk.end().success();
}

#[test]
fn the_list_has_what_is_usable_and_names_what_is_missing() {
    let mut rig = rig();
    rig.env.retain(|(name, _)| *name != "MISTRAL_API_KEY");
    let text = rig.run(&["models"]).success().stdout;
    assert_has(
        &text,
        &["deepseek/deepseek-flash", "anthropic/claude-opus-5", "needs MISTRAL_API_KEY"],
    );
    assert!(!text.contains("\nmistral/"));
    let lacking = listed(&rig, &["--all", "mistral/mistral-large-latest"]);
    assert_eq!(each(&lacking, "/usable"), json!([false]));
    for model in listed(&rig, &["anthropic/claude"]) {
        assert!(model["contextWindow"].as_u64() >= Some(200_000), "{model}");
        assert!(model["price"]["output"].as_f64() > Some(0.0), "{model}");
    }
    rig.run(&["models", "--jsno"]).exits(2, &["--jsno"]);
}

#[test]
fn the_default_model_takes_images() {
    let rig = rig();
    rig.write("workspace/a.png", picture(8, 8));
    let host = rig.start(&["headless", "--image", "a.png", "go"]);
    let request = say(rig.model.next(), "Done.");
    assert_eq!(request.body["model"], "deepseek-flash");
    assert_has(&request.body.to_string(), &["iVBOR"]);
    host.wait().success();
}

#[test]
fn a_refresh_brings_new_models_with_their_tiers_and_a_bad_one_changes_nothing() {
    let rig = rig();
    let source = format!("{}/api.json", rig.model.url);
    let rig = rig.with("DSH_CATALOGUE_URL", source);
    let tier = json!({"input": 4, "output": 20, "tier": {"type": "context", "size": 100_000}});
    let model = json!({
        "tool_call": true, "last_updated": "2999-01-01", "limit": {"context": 500_000, "output": 9000},
        "modalities": {"input": ["text"], "output": ["text"]}, "cost": {"input": 2, "output": 10, "tiers": [tier]},
    });
    rig.model.publish(
        "/api.json",
        json!({"zai": {"models": {"glm-99": model, "odd": {"limit": "none"}}}}),
    );
    rig.run(&["models", "--refresh"]).exits(0, &["now has 1 models"]);
    rig.model.publish("/api.json", json!({"error": "down for maintenance"}));
    rig.run(&["models", "--refresh"]).exits(1, &["stays as it was"]);
    assert_eq!(facts(&rig, "zai/glm-99")["contextWindow"], 500_000);

    for (model, tokens, dollars) in
        [("zai/glm-99", 100_000, 0.21), ("zai/glm-99-20990101", 200_000, 0.82)]
    {
        let host = rig.start(&["headless", "--model", model, "go"]);
        answer_with_usage(rig.model.next(), tokens);
        host.wait().success();
        assert!((cost(&rig) - dollars).abs() < 1e-9, "{}", cost(&rig));
    }
}

#[test]
fn a_session_near_the_catalogues_window_is_compacted() {
    let rig = rig();
    let window = facts(&rig, "zai/glm-5")["contextWindow"].as_u64().unwrap();
    let host = rig.start(&["headless", "--model", "zai/glm-5", "go"]);
    for step in 0..3 {
        let mut request = rig.model.next();
        let call = call_delta(&format!("c{step}"), "glob", &format!(r#"{{"pattern": "{step}"}}"#));
        request
            .delta(json!({"content": "word ".repeat(window as usize / 4), "tool_calls": [call]}))
            .finish("tool_calls");
        request.event(json!({"usage": {"prompt_tokens": window * step * 3 / 10, "completion_tokens": window * 3 / 10}})).done();
    }
    assert_has(say(rig.model.next(), "Notes.").last_text(), &["about to be shortened"]);
    say(rig.model.next(), "Done.");
    host.wait().exits(0, &["compacted"]);
}

#[test]
fn local_servers_tell_their_windows_and_the_persons_config_wins() {
    let rig = rig();
    let served = json!([{"id": "a", "max_model_len": 32_768}, {"id": "b", "owned_by": "llamacpp"}]);
    rig.model.publish("/v1/models", json!({ "data": served }));
    rig.model.publish(
        "/props",
        json!({"default_generation_settings": {"n_ctx": 8192}, "modalities": {"vision": true}}),
    );
    rig.model.publish(
        "/api/show",
        json!({"parameters": "top_k 20\nnum_ctx    16384", "capabilities": ["tools"]}),
    );
    rig.model.publish("/api/ps", json!({"models": [{"name": "b:latest", "context_length": 4096}]}));
    let loaded = json!({"key": "c", "type": "llm", "loaded_instances": [{"config": {"context_length": 2048}}]});
    rig.model.publish("/api/v1/models", json!({ "models": [loaded] }));
    let row = json!({"id": "vllm", "name": "model-openai", "config": {"baseUrl": format!("{}/v1", rig.model.url)}});
    rig.patch(json!([{ "insert": [row] }]));
    for (id, window) in [
        ("vllm/a", 32_768),
        ("llama-cpp/b", 8192),
        ("ollama/a", 16_384),
        ("ollama/b", 4096),
        ("lmstudio/c", 2048),
    ] {
        assert_eq!(facts(&rig, id)["contextWindow"], window, "{id}");
    }
    rig.patch(
        json!([{"id": "models", "config": {"models": {"llama-cpp/*": {"contextWindow": 5000}}}}]),
    );
    let mine = facts(&rig, "llama-cpp/b");
    assert_eq!(json!([mine["contextWindow"], mine["images"]]), json!([5000, true]));
}

#[test]
fn hosted_servers_tell_of_new_models_and_are_asked_once() {
    let rig = rig();
    rig.write("workspace/a.png", picture(8, 8));
    let pricing = json!({"prompt": "0.000003", "completion": "0.00001"});
    let entry = json!({"id": "new/model", "architecture": {"input_modalities": ["text", "image"]}, "pricing": pricing});
    rig.model.publish("/models", json!({ "data": [entry] }));
    rig.model.publish(
        "/v1/models/claude-next",
        json!({"max_input_tokens": 2_000_000, "max_tokens": 300_000}),
    );
    for _ in 0..2 {
        let host =
            rig.start(&["headless", "--model", "openrouter/new/model", "--image", "a.png", "go"]);
        answer_with_usage(rig.model.next(), 10_000);
        host.wait().success();
        assert!((cost(&rig) - 0.04).abs() < 1e-9);

        let host = rig.start(&["headless", "--model", "anthropic/claude-next", "go"]);
        assert_eq!(say(rig.model.next(), "Done.").body["max_tokens"], 300_000);
        host.wait().success();
    }
    assert_eq!(rig.model.asked(), ["/models", "/v1/models/claude-next"]);
}

#[test]
fn a_server_whose_template_has_no_tools_is_refused_unless_the_person_only_wants_to_talk() {
    let rig = rig().with("DSH_MODEL", "llama-cpp/any");
    rig.model.publish("/props", json!({"chat_template_caps": {"supports_tools": false}}));
    let ended = rig.run(&["headless", "go"]);
    assert_ne!(ended.code, 0);
    assert_has(&ended.stderr, &["cannot call tools", "--jinja", "tools: false"]);
    assert!(rig.model.waiting().is_none());

    rig.patch(json!([{"id": "models", "config": {"models": {"llama-cpp/any": {"tools": false}}}}]));
    let host = rig.start(&["headless", "go"]);
    assert_eq!(say(rig.model.next(), "Hello.").body["tools"], Value::Null);
    host.wait().success();
}

#[test]
fn a_key_may_come_from_a_command_and_is_masked() {
    let mut rig = rig();
    rig.env.retain(|(name, _)| *name != "ZAI_API_KEY");
    rig.write("workspace/leak", "from-the-vault-0123");
    let command = "echo run >> runs; printf 'from-the-vault-%s\\nnotes\\n' 0123";
    rig.patch(json!([{"id": "secrets", "config": {"commands": {"ZAI_API_KEY": command}}}]));
    let mut talk = rig.converse(&["--model", "zai/glm-5"]);
    assert_has(&talk.request().head, &["bearer from-the-vault-0123\r"]);
    assert!(!talk.bash("cat leak").contains("vault-0123"));
    talk.end().success();
    assert_eq!(rig.read("user/state/runs"), b"run\n");

    rig.patch(json!([{"id": "secrets", "config": {"commands": {"ZAI_API_KEY": "echo locked >&2; exit 3"}}}]));
    rig.run(&["headless", "--model", "zai/glm-5", "go"])
        .exits(1, &["command for ZAI_API_KEY", "locked"]);
}

#[test]
fn a_mistake_in_the_persons_facts_is_named_with_its_line() {
    for (config, complaint) in [
        ("providers: {mistral: {baseURL: x}}", "baseUrl"),
        ("providers: {deepseek: {baseUrl: x}}", "change that row's config"),
        ("models: {big: {images: true}}", "PROVIDER/big"),
        ("models: {zai/big: {contextWindow: 0}}", "a limit of 0"),
    ] {
        let rig = Rig::new();
        rig.write("user/state/patch.yml", format!("- id: models\n  config:\n    {config}\n"));
        assert_has(&rig.run(&["headless", "go"]).stderr, &["patch.yml:3", complaint]);
    }
}

#[test]
fn the_persons_address_for_a_provider_wins() {
    let rig = rig();
    let own = json!({"baseUrl": format!("{}/mine", rig.model.url), "headers": {"x-team": "blue"}});
    rig.patch(json!([{"id": "models", "config": {"providers": {"zai": own}}}]));
    let talk = rig.converse(&["--model", "zai/glm-5"]);
    assert_has(&talk.request().head, &["post /mine/chat/completions", "x-team: blue"]);
}
