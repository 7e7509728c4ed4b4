//! The person's own scripts.

use crate::support::*;

fn rig(moment: &str, matcher: &str, commands: &[&str]) -> Rig {
    let rig = Rig::new();
    let hooks = commands.iter().map(|command| json!({"type": "command", "command": command}));
    let settings = json!({"model": "other", "hooks": {moment: [{"matcher": matcher, "hooks": hooks.collect::<Value>()}]}});
    rig.write("user/state/hooks.json", settings.to_string());
    rig
}

fn saying(json: Value) -> String {
    format!("echo '{json}'")
}

#[test]
fn a_hook_sees_each_call_once_and_denies_it_by_its_exit_code() {
    let script = "tee -a \"${CLAUDE_PROJECT_DIR}/seen\" | grep -q 'rm ' && { echo 'not that' >&2; exit 2; }; echo >> seen";
    let rig = rig("PreToolUse", "Bash|Write", &[script])
        .patched(json!([{"id": "approval", "config": {"allow": ["network"]}}]));
    let typed = ("terminal_send", json!({"sessionId": "terminal-1", "text": "rm x"}));
    let results = rig.tools(&[
        escalated(bash("echo fine"), "network"),
        ("glob", json!({"pattern": "x"})),
        bash("rm -r ."),
        typed,
    ]);
    assert_eq!(results[..3], ["fine\n", "No matches.\n", "Error: the call was denied: not that"]);
    assert_eq!(results[3], results[2]);
    let seen: Vec<Value> = serde_json::Deserializer::from_slice(&rig.read("workspace/seen"))
        .into_iter()
        .flatten()
        .collect();
    assert_eq!(each(&seen, "/tool_input/command"), json!(["echo fine", "rm -r .", "rm x"]));
    let facts = json!([
        seen[0]["hook_event_name"],
        seen[0]["tool_name"],
        seen[0]["cwd"],
        seen[0]["session_id"]
    ]);
    assert_eq!(facts, json!(["PreToolUse", "Bash", rig.workspace, rig.session_id()]));
}

#[test]
fn a_hook_can_deny_or_ask_and_never_allow() {
    let decide = |word: &str| {
        saying(
            json!({"hookSpecificOutput": {"permissionDecision": word, "permissionDecisionReason": "Because."}}),
        )
    };
    let outcome = |commands: &[&str], call| {
        let rig = rig("PreToolUse", "", commands);
        rig.run(&["headless", "--patch", &rig.script(&[call]), "--json", "go"])
            .tool_results()
            .remove(0)
    };
    assert_has(
        &outcome(&[&decide("allow"), &decide("deny"), &decide("allow")], bash("true")),
        &["denied: Because."],
    );
    assert_has(&outcome(&[&decide("ask")], bash("true")), &["needs the person's approval"]);
    assert_has(
        &outcome(&[&decide("allow")], escalated(bash("true"), "network")),
        &["needs the person's approval"],
    );
    assert_has(&outcome(&["./misspelt.sh"], bash("true")), &["denied", "exit code: 127"]);
    assert_has(&outcome(&["touch ../outside"], bash("true")), &["denied", "\"unconfined\": true"]);
    assert_eq!(outcome(&["exit 1"], bash("echo ran")), "ran\n");
}

#[test]
fn hooks_add_context_at_a_prompt_and_around_a_call() {
    let context = |text: &str| json!([{"hooks": [{"command": saying(json!({"hookSpecificOutput": {"additionalContext": text}}))}]}]);
    let hooks = json!({
        "SessionStart": context("At the start."),
        "UserPromptSubmit": [{"hooks": [{"command": "grep -q secret && exit 2; touch ../outside; echo At the prompt.", "unconfined": true}]}],
        "PreToolUse": context("Before."),
        "PostToolUse": [{"hooks": [{"command": "grep -o 'printed' | tail -1 >&2; exit 2"}]}],
    });
    let rig = Rig::new().patched(json!([{"id": "hooks", "config": {"hooks": hooks}}]));
    let mut talk = rig.converse(&[]);
    talk.call("bash", json!({"command": "echo print''ed"}));
    let seen = each(&talk.request().messages()[1..], "/content");
    assert_eq!(
        seen,
        json!([
            "go",
            "At the start.",
            "At the prompt.",
            "",
            "printed\n\n[hook] printed",
            "Before."
        ])
    );
    talk.end().success();
    rig.run(&["headless", "a secret"]).exits(3, &["a hook refused the prompt"]);
}

#[test]
fn a_stop_hook_keeps_the_turn_going_and_any_can_end_it() {
    let once = format!(
        "grep -q '\"stop_hook_active\":true' || {}",
        saying(json!({"decision": "block", "reason": "Run the tests."}))
    );
    let stopping = rig("Stop", "", &[&once]);
    let mut talk = stopping.converse(&[]);
    talk.answer("Finished.");
    assert_has(&talk.resume(), &["Run the tests."]);
    assert_eq!(talk.end().success().stdout, "Done.\n");

    let rig =
        rig("PreToolUse", "*", &[&saying(json!({"continue": false, "stopReason": "Enough."}))]);
    rig.run(&["headless", "--patch", &rig.script(&[bash("touch ran")]), "go"])
        .exits(130, &["a hook ends the turn: Enough."]);
    assert!(!rig.workspace.join("ran").exists());
}

#[test]
fn settings_as_other_programs_write_them_work_or_say_why_not() {
    let rig = rig(
        "PreToolUse",
        "Bash",
        &["echo banner; echo '{\"decision\": \"block\", \"reason\": \"smile\"}'"],
    );
    rig.replace("user/state/hooks.json", "smile", "\\ud83d\\ude00");
    assert_has(&rig.bash("true"), &["denied: 😀"]);
    rig.replace("user/state/hooks.json", "\"model\"", "\"disableAllHooks\": true, \"model\"");
    assert_eq!(rig.bash("echo ran"), "ran\n");
    rig.write("user/state/hooks.json", "{\"permissions\": {}}");
    rig.write(
        "user/state/mcp.json",
        json!({"mcpServers": {"old": {"type": "sse", "url": "x", "env": {"PORT": 80}}}})
            .to_string(),
    );
    assert_eq!(rig.bash("echo ran"), "ran\n");
    rig.write("user/state/hooks.json", "{\"PreToolUse\": []}");
    rig.run(&["headless", "go"]).exits(2, &["go under `hooks`"]);
    self::rig("PreToolUse", "Bash(git push*)", &["true"])
        .run(&["headless", "go"])
        .exits(2, &["would never fit"]);

    let rig = self::rig("SessionStart", "resume", &["echo resumed"]);
    assert_eq!(rig.turn(&["one"], "Fine."), json!(["one"]));
    assert_has(&rig.turn(&["--continue", "two"], "Fine.").to_string(), &["resumed"]);
}

#[test]
fn matchers_arguments_and_paths_are_those_of_the_common_format() {
    for (matcher, fits) in
        [("Edit, Read", true), ("^Rea", true), ("Rea", false), ("Edit|Write", false)]
    {
        let result =
            rig("PreToolUse", matcher, &["exit 2"]).tool("read", json!({"file_path": "a"}));
        assert_eq!(result.contains("denied"), fits, "{matcher}: {result}");
    }
    let rig = Rig::new();
    let args = ["-c", "echo \"$0\" >&2; cat >&2; exit 2", "${CLAUDE_PROJECT_DIR}/a; b"];
    let settings = |hook| json!({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}).to_string();
    rig.write("user/state/hooks.json", settings(json!({"command": "sh", "args": args})));
    let whole = |name| rig.workspace.join(name).display().to_string();
    assert_has(&rig.tool("read", json!({"file_path": "./é"})), &[&whole("a; b"), &whole("é")]);
    rig.write("user/state/hooks.json", settings(json!({"command": "true", "if": "Bash(git *)"})));
    rig.run(&["headless", "go"]).exits(2, &["`if` is not supported"]);
    rig.write(
        "user/state/hooks.json",
        json!({"hooks": {"Stop": [{"type": "command"}]}}).to_string(),
    );
    rig.run(&["headless", "go"]).exits(2, &["it belongs at another depth"]);
}
