//! Child agents.

use crate::support::*;
use nix::sys::signal::Signal;

fn task(prompt: &str, background: bool) -> Value {
    json!({"description": "A part", "prompt": prompt, "run_in_background": background})
}

fn is_child(request: &Request) -> bool {
    request.tools().contains(&"report")
}

/// The next two requests, the parent's first.
pub fn parent_and_child(rig: &Rig) -> (Request, Request) {
    let a = rig.model.next();
    let b = rig.model.next();
    if is_child(&a) { (b, a) } else { (a, b) }
}

#[test]
fn fresh_and_forked_children_work_at_once_each_in_a_log_of_its_own() {
    let rig = Rig::new();
    let mut talk = rig.converse(&[]);
    talk.call("bash", json!({"command": "echo remembered"}));
    talk.answer("First.");
    talk.host.wait().success();
    let host = rig.start(&["headless", "--continue", "more"]);
    let calls = [("subagent", "fresh"), ("subagent_fork", "forked")].map(|(tool, word)| {
        with(call_delta(word, tool, &task(word, false).to_string()), "index", word.len())
    });
    rig.model.next().delta(json!({ "tool_calls": calls })).finish("tool_calls").done();
    for child in [rig.model.next(), rig.model.next()] {
        let word = child.last_text().rsplit('\n').next().unwrap().to_owned();
        child.assert_paired();
        assert_eq!(child.body.to_string().contains("remembered"), word == "forked");
        child.answer(&format!("From {word}."));
    }
    let last = rig.model.next().answer("Done.");
    assert_eq!(
        each(&last.messages()[last.messages().len() - 2..], "/content"),
        json!(["From fresh.", "From forked."])
    );
    assert_eq!(host.wait().success().stdout, "Done.\n");

    let sessions = json_lines(&rig.session(&["list", "--json"]));
    let children: Vec<_> = sessions.iter().filter(|it| it["parent"].is_string()).cloned().collect();
    assert_eq!((sessions.len(), each(&children, "/title")), (3, json!(["A part", "A part"])));
    assert_eq!(rig.turn(&["--continue", "again"], "Fine.")[0], "go");
}

#[test]
fn a_background_child_reports_wakes_its_parent_through_a_reload_and_can_be_continued() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "go"]);
    rig.model.next().call("subagent", json!({"description": "A part", "prompt": "count"}));
    let (parent, child) = parent_and_child(&rig);
    let id = parent.last_text().split(' ').nth(1).unwrap().to_owned();
    parent.answer("Waiting.");
    host.wait_for("Waiting.");
    rig.reload("subagent", "tool-subagent");
    child.call("report", json!({"output": "Half way."}));
    let (parent, child) = parent_and_child(&rig);
    assert_has(
        parent.call("send_message", json!({"subagent_id": id, "message": "Hurry."})).last_text(),
        &["Half way."],
    );
    rig.model.next().answer("Still waiting.");
    host.wait_for("Still waiting.");
    child.answer("Nearly.");
    assert_eq!(rig.model.next().answer("Three.").last_text(), "Hurry.");

    assert_has(
        rig.model.next().call("list_agents", json!({})).last_text(),
        &["has finished:\n\nThree."],
    );
    let listed =
        rig.model.next().call("send_message", json!({"subagent_id": id, "message": "And on?"}));
    assert_has(listed.last_text(), &[&id, "A part"]);
    let (parent, child) = parent_and_child(&rig);
    assert_has(&child.body.to_string(), &["Three.", "And on?"]);
    parent.call("interrupt_agent", json!({"agent_id": id}));
    assert_eq!(rig.model.next().answer("Done.").last_text(), "Stopped.");
    host.wait().success();
}

#[test]
fn a_child_has_its_parents_guards_and_no_wider_grant() {
    let rig = Rig::new();
    let rules = json!([{"insert": [{"id": "rules", "name": "policy-rules", "config": {"deny": [{"tool": "bash", "reason": "no shell"}]}}]}]);
    let preset = rig.layer("preset.yml", rules);
    let rig = rig.patched(json!([{"id": "loop", "name": "loop-plan"}, {"id": "approval", "config": {"allow": ["workspace-write"]}}]));
    let mut talk = rig.converse(&["--preset", &preset]);
    talk.call("subagent", task("write", false));
    assert!(!talk.request().body.to_string().contains("sandbox_permissions"));
    assert_has(&talk.call("bash", json!({"command": "true"})), &["denied: no shell"]);
    assert_has(&talk.call("terminal_open", json!({})), &["denied: no shell"]);
    // Past its own planning, it still has only what its parent had while planning.
    talk.answer("A plan.");
    assert_has(&talk.resume(), &["Execution phase"]);
    let write = ("write", json!({"file_path": "a", "content": ""}));
    assert_has(&talk.call(write.0, write.1.clone()), &["read-only"]);
    assert_has(
        &talk.call("write", escalated(write, "workspace-write").1),
        &["cannot have more than its parent"],
    );
    assert!(!rig.workspace.join("a").exists());
}

#[test]
fn cancelling_a_parent_stops_all_descendants_and_their_processes() {
    let rig = Rig::new();
    let mark = long_sleep();
    let host = rig.serve("base");
    rig.ctl(&["send", "go"]).success();
    rig.model.next().call("subagent", task("child", true));
    let (parent, child) = parent_and_child(&rig);
    parent.answer("Waiting.");
    child.call("bash", json!({"command": format!("setsid sleep {mark} & sleep {mark}; true"), "run_in_background": true}));
    rig.model.next().call("terminal_open", json!({}));
    rig.model.next().call("terminal_send", json!({"sessionId": "terminal-1", "text": format!("sleep {mark}"), "run_in_background": true}));
    rig.model.next().call("subagent_fork", task("grandchild", false));
    rig.model.next().bash(&format!("sleep {mark}; true"));
    wait_until("all run", || processes_with(&mark) == 4);

    rig.ctl(&["cancel"]).success();
    wait_until("all have gone", || processes_with(&mark) == 0);
    rig.ctl(&["send", "next"]).success();
    assert_eq!(rig.model.next().answer("Fine.").last_text(), "next");
    host.stop(Signal::SIGTERM).success();
    let children = json_lines(&rig.session(&["list", "--json"]))
        .into_iter()
        .filter(|it| it["parent"].is_string());
    let ends: Vec<_> = children
        .flat_map(|it| of_type(&rig.exported(it["id"].as_str().unwrap()), "turn/end"))
        .collect();
    assert_eq!(each(&ends, "/reason/reason/kind"), json!(["parent", "parent"]));
}

#[test]
fn a_kind_of_child_has_its_own_tools_model_and_loop_and_depth_is_limited() {
    let rig = Rig::new();
    let rows = json!([{"id": "loop", "name": "loop-plan"}, {"id": "rules", "name": "policy-rules", "config": {"hide": ["write", "terminal_*"]}}]);
    rig.layer("user/state/reviewer.yml", json!([{ "insert": rows }]));
    let kinds = json!({"reviewer": {"description": "Reviews.", "preset": "reviewer.yml", "model": "deepseek/strict"}});
    let rig = rig.patched(json!([{"id": "subagent", "config": {"agents": kinds, "maxDepth": 1}}]));
    let mut talk = rig.converse(&[]);
    assert_has(&talk.request().body.to_string(), &["- reviewer: Reviews."]);
    assert_has(
        &talk.call("subagent", with(task("look", false), "agent", "nobody")),
        &["there are: reviewer"],
    );
    assert_has(
        &talk.call("subagent", with(task("look", false), "agent", "reviewer")),
        &["Planning phase"],
    );
    let child = talk.request();
    assert_eq!(child.body["model"], "strict");
    assert!(
        ["write", "terminal_open", "subagent"].iter().all(|tool| !child.tools().contains(tool))
            && child.tools().contains(&"read")
    );
    let results = ["A plan.", "Carried out.", "Looks good."]
        .map(|answer| (talk.answer(answer), talk.resume()).1);
    assert_eq!(
        (&*results[2], &talk.request().body["model"]),
        ("Looks good.", &json!("deepseek-flash"))
    );
    assert!(talk.request().tools().contains(&"write"));
    talk.end().success();
}

#[test]
fn what_a_child_uses_counts_against_its_parents_limits() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "--max-tokens", "50000", "go"]);
    rig.model.next().call("subagent", task("spend", false));
    let usage = json!({"usage": {"prompt_tokens": 60_000, "completion_tokens": 1}});
    rig.model.next().delta(json!({"content": "Spent."})).finish("stop").event(usage).done();
    host.wait().exits(3, &["tokens of its 50000"]);
}

#[test]
fn children_that_work_at_once_share_one_budget_and_one_that_is_stopped_still_counts() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "--max-tokens", "50000", "go"]);
    let calls = ["a", "b"].map(|id| call_delta(id, "subagent", &task("spend", false).to_string()));
    rig.model.next().delta(json!({ "tool_calls": calls })).finish("tool_calls").done();
    let spend = |mut request: Request| {
        let usage = json!({"usage": {"prompt_tokens": 30_000, "completion_tokens": 0}});
        request.delta(json!({"tool_calls": [call_delta("c", "job_list", "{}")]}));
        request.finish("tool_calls").event(usage).done();
    };
    let [first, second] = [(); 2].map(|()| rig.model.next());
    spend(first);
    let _unanswered = rig.model.next();
    spend(second);
    host.wait_for("* the turn has used");
    host.stop(nix::sys::signal::Signal::SIGINT).exits(130, &["tokens of its 50000"]);
    let sessions = json_lines(&rig.session(&["list", "--json"]));
    let parent = sessions.iter().find(|it| it["parent"].is_null()).unwrap();
    let used = of_type(&rig.exported(parent["id"].as_str().unwrap()), "subagent/usage");
    let tokens = each(&used, "/usage/deepseek~1deepseek-flash/inputTokens");
    assert_eq!(tokens, json!([30_000, 30_000]));
}

#[test]
fn another_product_is_a_child_over_acp() {
    let Some(python) = python_with_peers() else { return };
    let rig = Rig::new();
    rig.layer("user/state/other.yml", json!([{"insert": [{"id": "loop", "name": "loop-acp", "config": {"command": [python, fixture("acp_agent.py")]}}]}]));
    let rig = rig.patched(json!([
        {"id": "subagent", "config": {"agents": {"other": {"description": "Another product.", "preset": "other.yml"}}}},
        {"insert": [{"id": "rules", "name": "policy-rules", "config": {"deny": [{"command": "rm"}]}}]},
    ]));
    let mark = long_sleep();
    let mut talk = rig.converse(&[]);
    let other = |command: &str| with(task(command, false), "agent", "other");
    assert_eq!(
        talk.call("subagent", other("touch made ../outside")),
        "Trying.\n\nIt ended with 1."
    );
    assert!(rig.workspace.join("made").exists() && !rig.root.join("outside").exists());
    assert_eq!(talk.call("subagent", other("rm made")), "Trying.\n\nRefused.");
    talk.begin("subagent", other(&format!("sleep {mark}; true")));
    wait_until("it runs", || processes_with(&mark) == 1);
    rig.ctl(&["cancel"]).success();
    talk.host.wait().exits(130, &[]);
    assert_eq!(processes_with(&mark), 0);
}

#[test]
fn a_childs_answer_outlasts_its_reply_to_a_job() {
    let rig = Rig::new();
    let mut talk = rig.converse(&[]);
    let gate = rig.gate();
    talk.call("subagent", task("work", false));
    talk.call("bash", json!({"command": gate.command, "run_in_background": true}));
    let running = gate.reached();
    talk.answer("The answer.");
    drop(running);
    assert_has(&talk.resume(), &["has ended"]);
    talk.answer("Nothing to add.");
    assert_eq!(talk.resume(), "The answer.\n\nNothing to add.");
    talk.end().success();
}
