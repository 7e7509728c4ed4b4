//! Requests for the catalogue's models, held against the types that the providers publish.

use super::*;
use std::collections::BTreeSet;

const EFFORTS: [&str; 9] =
    ["default", "off", "minimal", "low", "medium", "high", "xhigh", "max", "5000"];

/// Has the model think, speak and look at a picture, and gives the request that follows.
fn second_request(rig: &Rig) -> Request {
    let mut request = rig.model.next();
    let arguments = r#"{"file_path": "a.png"}"#;
    match wire_of(&request) {
        Wire::Chat => {
            request.delta(json!({"reasoning_content": "Hm.", "content": "Looking."}));
            call(request, "read_image", arguments)
        }
        Wire::Responses => {
            let items = [
                json!({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "SEALED"}),
                json!({"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Looking."}]}),
                json!({"type": "function_call", "call_id": "c", "name": "read_image", "arguments": arguments}),
            ];
            play(request, &response(&items))
        }
        Wire::Messages => {
            let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "SIGNED"});
            play(
                request,
                &message(&[(thinking, vec![]), tool_use("t", "read_image", arguments)], "tool_use"),
            )
        }
    };
    say(rig.model.next(), "Done.")
}

#[test]
fn requests_fit_the_providers_own_types_at_every_effort() {
    let Some(python) = python_with_peers() else { return };
    let rig = rig().with("DSH_SKIP_INVARIANTS", true);
    rig.write("workspace/a.png", picture(8, 8));
    let mut models = listed(&rig, &[]);
    if !thorough() {
        // One for each provider and way of thinking.
        let mut seen = BTreeSet::new();
        models.retain(|it| {
            seen.insert(
                json!([
                    it["provider"],
                    it["thinkingBudget"].is_null(),
                    it["quirks"]["fixedThinking"]
                ])
                .to_string(),
            )
        });
    }
    let mut client = rig.client(&["sdk"]);
    let mut lines = String::new();
    for model in &models {
        for effort in EFFORTS {
            let settings = json!({"cwd": rig.workspace, "provider": model["provider"], "model": model["model"], "reasoningEffort": effort});
            client.ok("initialize", settings);
            client.ok("subscribe", json!({"methods": []}));
            let session = json!({"sessionId": format!("s{}", lines.len())});
            client.ok(
                "session/prompt",
                with(session.clone(), "contentBlocks", json!([{"type": "text", "text": "go"}])),
            );
            eprintln!("{} at {effort}", model["id"]);
            let request = second_request(&rig);
            lines += &format!(
                "{}\n",
                json!({"facts": model, "effort": effort, "path": request.path(), "body": request.body})
            );
            client.ok("session/close", session);
        }
    }
    let requests = rig.write("requests.jsonl", lines);
    let report = rig.exec("", &python, &[&fixture("published_types.py"), &requests]);
    assert_eq!(report, format!("{} requests fit\n", models.len() * EFFORTS.len()));
    eprintln!("{} models: {report}", models.len());
}
