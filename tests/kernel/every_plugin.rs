//! Law R4: each bundled plugin is reloaded while the model streams, and again while a tool runs.

use crate::support::*;

static COLLECTOR: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    let collector = Model::start();
    let url = collector.url.clone();
    std::thread::spawn(move || {
        collector.all().for_each(|mut request| request.refuse(200, "", "{}"))
    });
    url
});

/// What a plugin that `headless` lacks adds to it.
fn entries_for(plugin: &str, rig: &Rig) -> Value {
    match plugin {
        "loop-plan" => json!([{"id": "loop", "name": plugin}]),
        "model-replay" => {
            let script = vec![json!({"text": "Scripted."}); 4];
            json!([{"insert": [row("router", json!({"scripted_step": 4})), {"id": "scripted", "name": plugin, "config": {"script": script}}]}])
        }
        "ui-demo" => {
            let config = json!({"banner": "", "args": ["go"], "files": {}, "cues": {}});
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

/// Plays one turn, reloading the rows of `reloaded`. Gives all that the model and the person saw.
fn play(plugin: &str, reloaded: &[String]) -> String {
    let rig = Rig::new();
    rig.write("libprobe.so", probe(0));
    let allow =
        rig.layer("allow.yml", json!([{"id": "approval", "config": {"allow": ["network"]}}]));
    let dump = rig
        .run(&[
            "headless",
            "--patch",
            &allow,
            "--patch",
            &rig.layer("patch.yml", entries_for(plugin, &rig)),
            "--dump-config",
        ])
        .success();
    let layer: Value = serde_yaml::from_str(&dump.stdout).unwrap();
    let runs = |row: &&Value| row["disabled"] != true && row["configFile"].is_null();
    let rows: Vec<_> = layer[0]["insert"].as_array().unwrap().iter().filter(runs).collect();
    let profile = rig.write("profile.yml", layer.to_string());
    let reload = |generation: u8| {
        let mut layer = layer.clone();
        for plugin in
            reloaded.iter().filter(|plugin| rows.iter().any(|row| row["name"] == **plugin))
        {
            let file = rig.write(
                &format!("{plugin}-{generation}.so"),
                [bundled(plugin), vec![generation]].concat(),
            );
            let rows = layer[0]["insert"].as_array_mut().unwrap().iter_mut();
            rows.filter(|row| row["name"] == *plugin)
                .for_each(|row| row["name"] = json!(format!("{file}#{plugin}")));
        }
        rig.write("profile.yml", layer.to_string());
        rig.ctl(&["reload"]).success();
    };

    let gate = rig.gate();
    let task = if plugin == "ui-demo" { "--json" } else { "go" };
    let mut host = rig.start(&["run", &profile, task]);
    let mut first = rig.model.next();
    first.delta(json!({"reasoning_content": "Hm.", "content": "Half"}));
    reload(1);
    first.delta(json!({"content": " and half."}));
    let mut requests =
        vec![first.bash(&format!("echo kept > \"$TMPDIR/note\"; {}; echo through", gate.command))];
    let running = gate.reached();
    reload(2);
    drop(running);
    requests
        .push(rig.model.next().call("bash", escalated(bash("cat \"$TMPDIR/note\""), "network").1));
    requests.push(rig.model.next().call("glob", json!({"pattern": "*"})));
    if plugin == "model-replay" {
        assert_eq!(host.wait().success().stdout, "Scripted.\n");
    } else {
        let last = rig.model.next();
        assert_eq!(
            each(&last.messages()[last.messages().len() - 5..], "/content"),
            json!(["through\n", "", "kept\n", "", "No matches.\n"])
        );
        let status = rig.status();
        for plugin in
            reloaded.iter().filter(|plugin| rows.iter().any(|row| row["name"] == **plugin))
        {
            let rows = status["rows"].as_array().unwrap().iter();
            let mut new = rows
                .filter(|row| row["name"].as_str().unwrap().ends_with(&format!("-2.so#{plugin}")));
            // Their own tests use the successor: a turn like this one has no call for them.
            let unused = ["tool-mcp", "tool-terminal", "tool-todo", "tool-web", "model-anthropic"]
                .contains(&&**plugin);
            assert!(
                new.any(|row| unused || row["calls"] != 0),
                "the new instance of {plugin} was never called"
            );
        }
        requests.push(last.answer("Done."));
        wait_until("the turn ends", || {
            requests.extend(rig.model.waiting().map(|request| request.answer("Done.")));
            !host.is_running()
        });
        assert_has(&host.wait().success().stdout, &["Done."]);
    }

    if plugin == "store-sqlite" {
        rig.use_sqlite();
    }
    let log = rig.exported(&rig.session_id());
    assert_eq!(of_type(&log, "host/reloaded").len(), if reloaded.is_empty() { 0 } else { 2 });
    let steps: Vec<_> = log
        .iter()
        .map(|event| &event["type"])
        .filter(|it| {
            !["host/reloaded", "host/composition", "assistant/chunk"]
                .contains(&it.as_str().unwrap())
        })
        .collect();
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
    // These serve no such turn, and have tests of their own.
    let apart = [
        "ui-secret",
        "ui-doctor",
        "ui-session",
        "ui-replay",
        "loop-acp",
        "ui-common",
        "ui-chat",
        "ui-sdk",
        "ui-acp",
        "ui-web",
        "ui-batch",
    ];
    for plugin in bundled_plugins().into_iter().filter(|plugin| !apart.contains(&&**plugin)) {
        let expected = undisturbed
            .entry(entries_for(&plugin, &Rig::new()).to_string())
            .or_insert_with(|| play(&plugin, &[]));
        assert_eq!(play(&plugin, std::slice::from_ref(&plugin)), *expected, "{plugin}");
    }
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
