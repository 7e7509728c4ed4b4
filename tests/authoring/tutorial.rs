//! Builds each example of `docs/plugins.md` as its reader would, and runs it.

use crate::support::*;
use std::collections::BTreeMap;

type Check = fn(Rig, Value);

/// The code blocks in one language, by their first line, which is a comment that names them.
fn examples(language: &str) -> BTreeMap<String, String> {
    let page = std::fs::read_to_string(repository().join("docs/plugins.md")).unwrap();
    let blocks = page.split("```").filter_map(|block| block.strip_prefix(&format!("{language}\n")));
    blocks
        .map(|code| {
            (
                code.lines().next().unwrap().trim_start_matches(['/', '!', '#', ' ']).into(),
                code.into(),
            )
        })
        .collect()
}

#[test]
fn every_example_builds_and_does_what_the_page_says() {
    let workshop = Rig::new().with_cargo();
    workshop.exec("", BINARY, &["plugin", "new", "example"]);
    workshop.replace(
        "example/Cargo.toml",
        "{ path = \"sdk\" }",
        "{ path = \"sdk\", features = [\"tokio\"] }\ntokio = \"1\"",
    );
    let checks: [(&str, Check); 7] = [
        ("issues", issues),
        ("no-force-push", guard),
        ("short-output", waterfall),
        ("plain-model", adapter),
        ("best-of-three", best_of_three),
        ("counter", counter),
        ("with-tokio", tokio),
    ];
    let mut examples = examples("rust");
    for (name, check) in checks {
        workshop.write("example/src/lib.rs", examples.remove(name).unwrap());
        let rig = Rig::new();
        let library =
            rig.write("libexample.so", std::fs::read(workshop.cargo_build("example")).unwrap());
        check(rig, json!({"id": "example", "name": library}));
    }
    assert_eq!(examples.len(), 0, "an example has no check");
}

#[test]
fn the_template_builds_nothing_of_a_kit() {
    let rig = Rig::new().with_cargo();
    rig.exec("", BINARY, &["plugin", "new", "hello"]);
    let args = ["tree", "--edges", "normal,build", "--prefix", "none", "--format", "{p} [{f}]"];
    let tree = rig.exec("hello", "cargo", &args);
    let find = |name: &str| tree.lines().find(|line| line.starts_with(&format!("{name} v")));
    assert_has(find("dsh-abi").unwrap(), &[" []"]);
    for name in ["httpdate", "lexopt", "rustix", "tempfile", "tokio"] {
        assert_eq!(find(name), None);
    }
}

fn enable(rig: &Rig, row: Value) {
    rig.layer("user/state/patch.yml", json!([{"insert": [row]}]));
}

fn issues(rig: Rig, row: Value) {
    let rig = rig.with("TRACKER", "t0k3n-t0k3n");
    let api = Model::start();
    enable(&rig, with(row.clone(), "config", json!({"url": api.url, "token": "t0k3n-t0k3n"})));
    assert!(!rig.run(&["headless", "go"]).exits(2, &["{secret: NAME}"]).stderr.contains("t0k3n"));
    enable(&rig, with(row, "config", json!({"url": api.url, "token": {"secret": "TRACKER"}})));
    let script = rig.script(&[
        ("file_issue", json!({"title": "A \"bug\""})),
        ("bash", json!({"command": "echo ${TRACKER-unset}"})),
    ]);
    rig.run(&["headless", "--patch", &script, "go"]).exits(3, &["--allow 'tool:file_issue'"]);
    assert!(api.waiting().is_none());

    let host =
        rig.start(&["headless", "--patch", &script, "--allow", "tool:file_issue", "--json", "go"]);
    let mut request = api.next();
    assert_eq!(request.body, json!({"title": "A \"bug\""}));
    assert_has(&request.head, &["post /issues ", "bearer t0k3n-t0k3n"]);
    request.refuse(201, "", "filed with t0k3n-t0k3n");
    assert_eq!(host.wait().success().tool_results(), ["filed with ***", "unset\n"]);
}

fn guard(rig: Rig, row: Value) {
    enable(&rig, row);
    assert_has(&rig.bash("git push --force"), &["denied"]);
    assert_eq!(rig.bash("echo fine"), "fine\n");
}

fn waterfall(rig: Rig, row: Value) {
    enable(&rig, row);
    assert_eq!(rig.bash("echo a; echo a; echo a; echo b"), "a\nb");
}

fn adapter(rig: Rig, row: Value) {
    enable(&rig, with(row, "config", json!({"url": rig.model.url})));
    let host = rig.start(&["headless", "--model", "plain/small", "go"]);
    let mut request = rig.model.next();
    assert_eq!(
        (&request.body["model"], &request.body["messages"]),
        (&json!("small"), &json!(["go"]))
    );
    request.refuse(200, "", "Hello.");
    assert_eq!(host.wait().success().stdout, "Hello.\n");
}

fn best_of_three(rig: Rig, row: Value) {
    let host = rig.start(&["headless", "go"]);
    let request = rig.model.next();
    rig.ctl(&["set", "loop", row["name"].as_str().unwrap()]).success();
    request.bash("echo before");
    for candidates in
        [["touch a", "touch b", "touch c"].map(Ok), ["One.", "Two.", "Three."].map(Err)]
    {
        for (request, candidate) in [(); 3].map(|()| rig.model.next()).into_iter().zip(candidates) {
            assert_has(&request.body.to_string(), &["before\\n"]);
            match candidate {
                Ok(command) => request.bash(command),
                Err(text) => request.answer(text),
            };
        }
        let judge = rig.model.next();
        let wanted = judge
            .last_text()
            .lines()
            .find(|line| line.contains("touch b") || line.contains("Two."))
            .unwrap();
        let number = wanted[..1].to_owned();
        judge.answer(&number);
    }
    assert_eq!(host.wait().success().stdout, "Two.\n");
    assert_eq!(["a", "b", "c"].map(|file| rig.workspace.join(file).exists()), [false, true, false]);
    let log = rig.log();
    assert_eq!(
        each(&of_type(&log, "step/start"), "/loop"),
        json!(["loop-react", "example", "example"])
    );
    assert_eq!(
        (of_type(&log, "turn/start").len(), of_type(&log, "llm/side-request").len()),
        (1, 8)
    );
}

fn counter(rig: Rig, row: Value) {
    enable(&rig, row.clone());
    let host = rig.serve("base");
    assert_eq!(rig.ctl(&["call", "ticket"]).stdout, "Ticket 1\n");
    rig.ctl(&[
        "set",
        "example",
        &rig.write("next.so", [rig.read("libexample.so"), vec![0]].concat()),
    ])
    .success();
    assert_eq!(rig.ctl(&["call", "ticket"]).stdout, "Ticket 2\n");
    host.stop(nix::sys::signal::Signal::SIGTERM).success();
    assert_eq!(each(&of_type(&rig.log(), "org.example/ticket"), "/number"), json!([1, 2]));
    rig.layer("user/state/patch.yml", json!([]));
    let alone = rig.layer("alone.yml", json!([{"insert": [row]}]));
    rig.run(&["run", &alone]).exits(2, &["needs `session/append`"]);
}

fn tokio(rig: Rig, row: Value) {
    enable(&rig, row);
    assert_eq!(rig.tool("nap", json!({})), "Rested.");
}

#[test]
fn the_preset_is_one_agents_alone() {
    let rig = Rig::new();
    let preset = rig.write("careful.yml", &examples("yaml")["careful.yml"]);
    let host = rig.start(&["headless", "--preset", &preset, "go"]);
    let request = rig.model.next();
    assert_has(request.last_text(), &["Planning phase"]);
    assert_eq!(rig.row("loop")["name"], "loop-react");
    request.answer("Plan.");
    (0..2).for_each(|_| drop(rig.model.next().answer("Done.")));
    host.wait().success();
    rig.run(&[
        "headless",
        "--preset",
        &rig.write("bad.yml", "- insert: [{id: x, name: nope}]"),
        "go",
    ])
    .exits(2, &["bad.yml:1"]);
}
