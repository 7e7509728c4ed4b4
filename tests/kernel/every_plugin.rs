//! Law R4: each bundled plugin is reloaded while the model streams, while a tool runs, and while an
//! approval waits. All that time a job runs, and a message is queued.

use crate::support::*;

/// The plugins that serve no such turn, each with the file and the name of the test that reloads it.
const APART: [(&str, &str, &str); 11] = [
    ("loop-acp", HERE, "another_product_finishes_its_step_through_a_reload_of_its_loop"),
    ("ui-acp", "interfaces/acp.rs", "a_prompt_is_answered_once_through_a_reload"),
    ("ui-batch", HERE, "a_batch_runs_each_task_once_through_its_reload"),
    ("ui-chat", "interfaces/chat.rs", "its_own_reload_keeps_the_draft"),
    ("ui-doctor", HERE, "the_doctor_and_the_list_of_models_report_once"),
    ("ui-models", HERE, "the_doctor_and_the_list_of_models_report_once"),
    ("ui-replay", HERE, "a_replay_refuses_its_own_reload"),
    ("ui-sdk", "interfaces/sdk.rs", "approvals_steering_cancelling_forking_and_closing"),
    ("ui-secret", "authoring/secrets.rs", "a_stored_key_is_used"),
    ("ui-session", HERE, "a_log_is_exported_once_through_a_reload"),
    ("ui-web", "interfaces/web.rs", "a_refresh_a_lost_connection_and_its_own_reload"),
];
const HERE: &str = "kernel/every_plugin.rs";

/// It has no row to reload. The world mounts it for each worker, which the turn has it do after a reload.
const MOUNTED: &str = "core-sandboxes";

static COLLECTOR: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    let collector = Model::start();
    let url = collector.url.clone();
    std::thread::spawn(move || {
        collector.all().for_each(|mut request| request.refuse(200, "", "{}"))
    });
    url
});

const TASK: [&str; 3] = ["--linger", "10m", "go"];

/// What a plugin that `headless` lacks adds to it.
fn entries_for(plugin: &str, rig: &Rig) -> Value {
    match plugin {
        "loop-plan" => json!([{"id": "loop", "name": plugin}]),
        "model-replay" => {
            let script = vec![json!({"text": "Scripted."}); 5];
            json!([{"insert": [row("router", json!({"scripted_step": 5})), {"id": "scripted", "name": plugin, "config": {"script": script}}]}])
        }
        "ui-demo" => {
            let config = json!({"banner": "", "args": TASK, "files": {}, "cues": {}});
            json!([{"insert": [{"id": "demo", "name": plugin, "config": config}], "before": "ui"}])
        }
        "store-sqlite" => json!([{"id": "store", "name": plugin}]),
        "observe-telemetry" => {
            let config = json!({"endpoint": COLLECTOR.as_str()});
            json!([{"insert": [{"id": "traces", "name": plugin, "config": config}]}])
        }
        "policy-rules" => {
            json!([{"insert": [{"id": "rules", "name": plugin, "config": {"deny": [{"command": "rm"}]}}]}])
        }
        "tool-ask" | "tool-code" | "tool-extend" => json!([{"id": plugin[5..], "disabled": false}]),
        "policy-undo" => json!([{"insert": [{"id": "undo", "name": plugin}]}]),
        "observe-learner" => json!([{"id": "learned", "config": {}}]),
        "tool-mcp" => json!([{"id": "mcp", "config": {"mcpServers": {}}}]),
        "policy-hooks" => {
            json!([{"id": "hooks", "config": {"hooks": {"PreToolUse": [{"hooks": [{"command": "true"}]}]}}}])
        }
        "world-remote" => {
            json!([{"id": "world", "name": plugin, "config": {"command": ["env", rig.far_home()], "binary": BINARY}}])
        }
        _ => json!([]),
    }
}

/// The profile as one layer, in which a test can rename any row.
fn flat_profile(plugin: &str, rig: &Rig) -> Value {
    rig.write("libprobe.so", probe(0));
    let person = row("person", json!({"attends": true}));
    let attended = rig
        .layer("attended.yml", json!([{"id": "common", "disabled": false}, {"insert": [person]}]));
    let patch = rig.layer("patch.yml", entries_for(plugin, rig));
    let dump = rig.run(&["headless", "--patch", &attended, "--patch", &patch, "--dump-config"]);
    serde_yaml::from_str(&dump.success().stdout).unwrap()
}

/// The same layer, in which these plugins come from libraries with other content.
fn with_copies(layer: &Value, plugins: &[&String], rig: &Rig) -> Value {
    let mut layer = layer.clone();
    let mut copies = std::collections::HashMap::new();
    for plugin in plugins {
        let file = copies.entry(package_of(plugin)).or_insert_with_key(|package| {
            rig.write(&format!("{package}.so"), [built(package), vec![0]].concat())
        });
        for row in layer[0]["insert"].as_array_mut().unwrap() {
            if row["name"] == **plugin {
                row["name"] = json!(format!("{file}#{plugin}"));
            }
        }
    }
    layer
}

/// Answers every request until `done`.
fn answer_until(rig: &Rig, requests: &mut Vec<Request>, mut done: impl FnMut() -> bool) {
    wait_until("the turns end", || {
        requests.extend(rig.model.waiting().map(|request| request.answer("Done.")));
        done()
    });
}

fn assert_successor_was_called(plugin: &str, status: &Value) {
    let rows = status["rows"].as_array().unwrap().iter();
    let mut new =
        rows.filter(|row| row["name"].as_str().unwrap().ends_with(&format!(".so#{plugin}")));
    // Their own tests use the successor: a turn like this one has no call for them.
    let unused =
        ["tool-mcp", "tool-terminal", "tool-todo", "tool-web", "model-anthropic"].contains(&plugin);
    assert!(
        new.any(|row| unused || row["calls"] != 0),
        "the new instance of {plugin} was never called"
    );
}

/// Plays a turn in which the rows of `reloaded` are reloaded, and then those of the queued message
/// and of the job. Gives all that the model and the person saw.
fn play(plugin: &str, reloaded: &[String]) -> String {
    let rig = Rig::new();
    let layer = flat_profile(plugin, &rig);
    let runs = |row: &&Value| row["disabled"] != true && row["configFile"].is_null();
    let rows: Vec<_> = layer[0]["insert"].as_array().unwrap().iter().filter(runs).collect();
    let present: Vec<_> =
        reloaded.iter().filter(|plugin| rows.iter().any(|row| row["name"] == **plugin)).collect();
    let profile = rig.write("profile.yml", layer.to_string());
    // A new library is what takes time, so the rows go to a copy, back, and to the copy again.
    let copied = with_copies(&layer, &present, &rig);
    let reload = |layer: &Value| {
        rig.write("profile.yml", layer.to_string());
        rig.ctl(&["reload"]).success();
    };

    let task = if plugin == "ui-demo" { &["--json"][..] } else { &TASK };
    let mut host = rig.start(&[&["run", &profile], task].concat());
    let job_gate = rig.gate();
    let job =
        json!({"command": format!("{}; echo built", job_gate.command), "run_in_background": true});
    let mut requests = vec![rig.model.next().call("bash", job)];
    let job = job_gate.reached();
    let mut streaming = rig.model.next();
    rig.ctl(&["send", "Queued."]).success();

    streaming.delta(json!({"reasoning_content": "Hm.", "content": "Half"}));
    reload(&copied);
    streaming.delta(json!({"content": " and half."}));
    let gate = rig.gate();
    let command = format!("echo kept > \"$TMPDIR/note\"; {}; echo through", gate.command);
    requests.push(streaming.bash(&command));
    let running = gate.reached();
    reload(&layer);
    drop(running);
    let needs_approval = escalated(bash("cat \"$TMPDIR/note\""), "network").1;
    requests.push(rig.model.next().call("bash", needs_approval));
    host.wait_for("an approval waits");
    reload(&copied);
    wait_until("it is approved", || rig.ctl(&["approve"]).code == 0);
    requests.push(rig.model.next().call("glob", json!({"pattern": "*"})));

    answer_until(&rig, &mut requests, || host.stderr().contains("waiting up to"));
    let history = requests.last().unwrap().messages();
    assert_eq!(history.iter().filter(|message| message["content"] == "Queued.").count(), 1);
    drop(job);
    let woken = rig.model.next();
    assert_has(&woken.body.to_string(), &["has ended, exit code: 0"]);
    let status = rig.status();
    present.iter().for_each(|plugin| assert_successor_was_called(plugin, &status));
    requests.push(woken.call("job_output", json!({"job_id": "bash-1"})));
    answer_until(&rig, &mut requests, || !host.is_running());
    let printed = host.wait().success().stdout;
    assert_has(&printed, &[if plugin == "model-replay" { "Scripted." } else { "Done." }]);

    if plugin == "store-sqlite" {
        rig.use_sqlite();
    }
    let log = rig.exported(&rig.session_id());
    assert_eq!(of_type(&log, "host/reloaded").len(), if reloaded.is_empty() { 0 } else { 3 });
    assert_eq!(each(&of_type(&log, "turn/end"), "/reason/kind"), json!(vec!["completed"; 3]));
    assert_eq!(each(&of_type(&log, "approval/decided"), "/outcome"), json!(["allowed-once"]));
    assert_eq!(
        each(&of_type(&log, "tool/result")[1..], "/message/content/0/content/0/text"),
        json!(["through\n", "kept\n", "No matches.\n", "built\n[ended, exit code: 0]"])
    );
    // New hooks judge an approved call again, since they know nothing of their predecessors' verdict.
    let may_differ = ["host/reloaded", "host/composition", "assistant/chunk", "hook/result"];
    let kinds = log.iter().map(|event| event["type"].as_str().unwrap());
    let steps: Vec<_> = kinds.filter(|kind| !may_differ.contains(kind)).collect();
    let seen = json!([
        requests.iter().map(|it| &it.body).collect::<Vec<_>>(),
        steps,
        each(&of_type(&log, "tool/result"), "/message/content")
    ])
    .to_string();
    let workspace = seen.split("The workspace is ").nth(1).unwrap().split(", on").next().unwrap();
    seen.replace(workspace, "WORKSPACE").replace(rig.root.to_str().unwrap(), "ROOT")
}

#[test]
fn each_bundled_plugin_is_reloaded_without_a_trace() {
    let mut undisturbed = std::collections::HashMap::new();
    for plugin in bundled_plugins() {
        if plugin == MOUNTED || APART.iter().any(|(apart, ..)| *apart == plugin) {
            continue;
        }
        let expected = undisturbed
            .entry(entries_for(&plugin, &Rig::new()).to_string())
            .or_insert_with(|| play(&plugin, &[]));
        assert_eq!(play(&plugin, std::slice::from_ref(&plugin)), *expected, "{plugin}");
    }
}

#[test]
fn each_bundled_plugin_is_reloaded_apart_if_it_serves_no_such_turn() {
    for (plugin, file, test) in APART {
        assert!(bundled_plugins().contains(&plugin.into()), "{plugin} is not bundled");
        let source = std::fs::read_to_string(repository().join("tests").join(file)).unwrap();
        let Some((_, rest)) = source.split_once(&format!("#[test]\nfn {test}")) else {
            panic!("{file} has no test {test}, or ignores it")
        };
        let body = rest.split("\n}\n").next().unwrap();
        assert_has(body, &[&format!("\"{plugin}\""), "rig.rebuilt("]);
    }
    for profile in repository().join("profiles").read_dir().unwrap() {
        let text = std::fs::read_to_string(profile.unwrap().path()).unwrap();
        assert!(!text.contains(MOUNTED), "{MOUNTED} has a row, so the turn must reload it");
    }
}

/// Gives a row another library, and checks that it has a new instance.
#[track_caller]
fn replace(rig: &Rig, id: &str, library: &str) {
    let before = rig.row(id)["instance"].take();
    rig.ctl(&["set", id, library]).success();
    assert!(before.is_u64() && rig.row(id)["instance"] != before);
}

/// A layer that holds up the work until the file `go-on` exists.
fn stalling(rig: &Rig) -> String {
    rig.write("libprobe.so", probe(0));
    let config = json!({"stalls_until": rig.root.join("go-on")});
    rig.layer("stall.yml", json!([{"insert": [row("stall", config)]}]))
}

#[test]
fn a_batch_runs_each_task_once_through_its_reload() {
    let rig = Rig::new();
    let lines =
        ["first", "second"].map(|id| json!({"id": id, "task": id, "check": "test -f made"}));
    let tasks = rig.write("tasks.jsonl", format!("{}\n{}\n", lines[0], lines[1]));
    let host = rig.start(&["batch", &tasks, "--jobs", "1"]);
    for task in ["first", "second"] {
        let gate = rig.gate();
        let request = rig.model.next();
        assert_eq!(request.last_text(), task);
        request.bash(&format!("{}; touch made", gate.command));
        let running = gate.reached();
        replace(&rig, "ui", &rig.rebuilt("ui-batch"));
        drop(running);
        rig.model.next().answer(task);
    }
    let results = host.wait().exits(0, &["2/2"]).events();
    assert_eq!(each(&results, "/answer"), json!(["first", "second"]));
    assert!(rig.model.waiting().is_none());
}

#[test]
fn the_doctor_and_the_list_of_models_report_once_through_a_reload() {
    for (command, plugin) in [("doctor", "ui-doctor"), ("models", "ui-models")] {
        let rig = Rig::new();
        let host = rig.start(&[command, "--patch", &stalling(&rig)]);
        host.wait_for("stalled");
        replace(&rig, "ui", &rig.rebuilt(plugin));
        rig.write("go-on", "");
        assert_eq!(host.wait().success().stdout, rig.run(&[command]).success().stdout);
    }
}

#[test]
fn a_log_is_exported_once_through_a_reload() {
    let rig = Rig::new();
    rig.bash("echo recorded");
    let id = rig.session_id();
    let host = rig.start(&["session", "--patch", &stalling(&rig), "export", &id]);
    host.wait_for("stalled");
    replace(&rig, "ui", &rig.rebuilt("ui-session"));
    rig.write("go-on", "");
    assert_eq!(host.wait().success().stdout, rig.session(&["export", &id]));
}

#[test]
fn a_replay_refuses_its_own_reload_and_comes_to_its_verdict() {
    let rig = Rig::new();
    rig.bash("echo recorded");
    let recording = rig.write("log.jsonl", rig.session(&["export", &rig.session_id()]));
    let config = json!({"recording": recording, "workspace": rig.workspace});
    let row = json!({"id": "ui", "name": rig.rebuilt("ui-replay"), "config": config});
    let replay = rig.layer("replay.yml", json!([row]));
    let host = rig.start(&["headless", "--patch", &replay, "--patch", &stalling(&rig)]);
    host.wait_for("stalled");
    rig.rebuilt("ui-replay");
    rig.ctl(&["reload"]).exits(1, &["row `ui`", "a replay that has begun"]);
    rig.write("go-on", "");
    assert_eq!(host.wait().success().stdout, "All 4 messages are the same.\n");
}

#[test]
fn another_product_finishes_its_step_through_a_reload_of_its_loop() {
    let Some(python) = python_with_peers() else { return };
    let rig = Rig::new();
    let config = json!({"command": [python, fixture("acp_agent.py")]});
    rig.patch(json!([{"id": "loop", "name": rig.rebuilt("loop-acp"), "config": config}]));
    let gate = rig.gate();
    let host = rig.start(&["headless", &gate.command]);
    let running = gate.reached();
    rig.ctl(&["send", "exit 7"]).success();
    let before = rig.row("loop")["instance"].take();
    rig.rebuilt("loop-acp");
    rig.ctl(&["reload"]).success();
    assert_ne!(rig.row("loop")["instance"], before);
    drop(running);
    assert_eq!(
        host.wait().success().stdout,
        "Trying.\n\nIt ended with 0.\nTrying.\n\nIt ended with 7.\n"
    );
}

#[test]
fn all_are_reloaded_in_one_transaction() {
    assert_eq!(play("", &bundled_plugins()), play("", &[]));
}

#[test]
fn a_background_process_survives_a_reload_of_its_world_and_its_sandbox() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "go"]);
    rig.model.next().bash("sleep 600 & echo $! > pid");
    let request = rig.model.next();
    for (id, plugin) in [("world", "world-local"), ("sandbox", "sandbox-landlock")] {
        rig.reload(id, plugin);
    }
    request.bash("cat /proc/$(cat pid)/comm");
    assert_eq!(rig.model.next().answer("Done.").last_text(), "sleep\n");
    host.wait().success();
}

#[test]
fn rows_that_are_renamed_keep_their_state() {
    let rig = Rig::new();
    let rows = serde_yaml::from_str::<Value>(&rig.run(&["headless", "--dump-config"]).stdout)
        .unwrap()[0]["insert"]
        .take();
    let renamed = |ending: &str| {
        let rename = |row: &Value| match row["name"].as_str().unwrap().starts_with("model-") {
            true => row.clone(),
            false => with(row.clone(), "id", format!("{}{ending}", row["id"].as_str().unwrap())),
        };
        rig.write(
            "profile.yml",
            json!([{"insert": rows.as_array().unwrap().iter().map(rename).collect::<Value>()}])
                .to_string(),
        )
    };
    let host = rig.start(&["run", &renamed(""), "--json", "go"]);
    let mut request = rig.model.next();
    request.delta(json!({"content": "Half"}));
    host.wait_for("text-delta");
    renamed("-2");
    rig.ctl(&["reload"]).success();
    request.answer(" done.");
    assert_eq!(host.wait().success().events(), rig.log());
    assert_eq!(each(&rig.log(), "/seq"), (0..rig.log().len()).collect::<Value>());
}
