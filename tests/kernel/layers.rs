//! Laws P1 to P3.

use crate::support::*;

fn dump(rig: &Rig, args: &[&str]) -> (String, Vec<Value>) {
    let text = rig.run(&[args, &["--dump-config"]].concat()).success().stdout;
    let rows =
        serde_yaml::from_str::<Value>(&text).unwrap()[0]["insert"].as_array().unwrap().clone();
    (text, rows)
}

#[test]
fn layers_fold_in_order_and_nothing_is_merged() {
    let rig = Rig::new();
    rig.write("deep/base.yml", "- insert:\n  - {id: a, name: one, config: {x: 1, y: 2}}\n  - {id: b, name: ./libb.so, config: {x: 1}}\n  - {id: c, name: one, config: {x: 1}}\n");
    let profile = rig.write("mine.yml", "- extends: deep/base.yml\n- id: a\n  config: {x: 3}\n- insert: [{id: d, name: one}]\n  before: b\n");
    rig.write("user/state/patch.yml", "- {id: c, name: two}\n- {id: b, disabled: true}\n- {id: nope, disabled: true, profiles: [other]}\n");
    let first = rig.write("first.yml", "- {id: d, config: first}\n- {insert: [{id: e, name: one}, {id: f, name: one}], after: a}\n");
    let second = rig.write("second.yml", "\n\n- id: d\n  config: ${UNSET:-second} $$5\n");
    let (text, rows) = dump(&rig, &["run", &profile, "--patch", &first, "--patch", &second]);
    assert_eq!(each(&rows, "/id"), json!(["a", "e", "f", "d", "b", "c"]));
    assert_eq!(
        each(&rows, "/config"),
        json!([{"x": 3}, null, null, "${UNSET:-second} $$5", {"x": 1}, null])
    );
    assert_eq!(
        rows[4],
        json!({"id": "b", "name": rig.root.join("deep/libb.so"), "disabled": true, "config": {"x": 1}})
    );
    assert_has(
        &text,
        &[
            &format!("config:  # {profile}:3"),
            &format!("$$5  # {second}:4"),
            "deep/base.yml:3",
            "patch.yml:1",
        ],
    );

    std::fs::remove_file(rig.home.join("patch.yml")).unwrap();
    assert_eq!(dump(&rig, &["run", &rig.write("elsewhere/again.yml", text)]).1, rows);
    assert!(!rig.home.join("run").exists(), "a dump starts nothing");
}

#[test]
fn random_layers_give_what_a_plain_list_would() {
    for seed in 0..8 {
        let rig = Rig::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rows = vec![json!({"id": "first", "name": "p0"})];
        let mut layers = vec![vec![json!({ "insert": rows })], Vec::new(), Vec::new()];
        for step in 0..30 {
            let at = random.usize(..rows.len());
            let id = rows[at]["id"].clone();
            let name = format!("p{}", random.u8(..3));
            layers[step / 10].push(match random.u8(..5) {
                place @ 0..2 => {
                    let row = json!({"id": format!("r{step}"), "name": name});
                    rows.insert(at + usize::from(place), row.clone());
                    json!({"insert": [row], (["before", "after"][usize::from(place)]): id})
                }
                2 => {
                    if std::mem::replace(&mut rows[at]["name"], json!(name)) != name {
                        rows[at].as_object_mut().unwrap().remove("config");
                    }
                    json!({"id": id, "name": name})
                }
                choice => {
                    let (key, value) = if choice == 3 {
                        ("config", json!({format!("k{step}"): 1}))
                    } else {
                        ("disabled", json!(random.bool()))
                    };
                    rows[at][key] = value.clone();
                    json!({"id": id, key: value})
                }
            });
        }
        let files: Vec<_> = ["p.yml", "user/state/patch.yml", "last.yml"]
            .iter()
            .zip(layers)
            .map(|(name, it)| rig.layer(name, it.into()))
            .collect();
        assert_eq!(dump(&rig, &["run", &files[0], "--patch", &files[2]]).1, rows, "seed {seed}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_a_way_out() {
    let rig = Rig::new();
    rig.write("text.so", "not a library, but long enough to be taken for one");
    for (layer, complaint) in [
        ("- id: lop\n  name: loop-plan", &["p.yml:2:", "did you mean `loop`?"][..]),
        ("- id: loop\n  nmae: loop-plan", &["p.yml:3:", "did you mean `name`?"]),
        ("- id: loop\n  name: loop-pan", &["p.yml:3:", "did you mean `loop-plan`?"]),
        ("- id: loop\n  name: ./gone.so", &["p.yml:3:", "gone.so does not exist"]),
        ("- id: loop\n  name: ./text.so", &["p.yml:3:", "not a shared library"]),
        (
            "- id: retry\n  config:\n    maxRetries: 1\n    maxDelay: 2",
            &["p.yml:5:", "did you mean `maxDelayMs`?"],
        ),
        (
            "- id: retry\n  config:\n    maxRetries: many",
            &["p.yml:4:", "`config.maxRetries`", "expected u32"],
        ),
        ("- id: loop\n  config: {a: 1}", &["p.yml:3:", "takes no config"]),
        ("- id: models\n  config:\n    default: gpt", &["p.yml:4:", "PROVIDER/MODEL"]),
        ("- id: prompt\n  config:\n    persona: ${NOT_SET}", &["p.yml:4:", "NOT_SET is not set"]),
        ("- id: bash\n  disabled: !!js process.env.X", &["p.yml:3:", "runs no code"]),
        ("- id: bash\n  disabled: maybe", &["p.yml:3:", "true or false"]),
        (
            "- insert:\n  - {id: loop, name: loop-plan}",
            &["p.yml:3:", "taken by <bundled>/base.yml:"],
        ),
        (
            "- insert:\n  - {id: more, name: loop-plan}",
            &["p.yml:3:", "already provided by row `loop`"],
        ),
        ("- id: greet\n  name: ./libgreet.so", &["p.yml:2:", "under `- insert:`"]),
        (
            "- id: world\n  disabled: true",
            &["row `bash`", "needs `world/exec`, which no row provides"],
        ),
        ("- extends: p.yml", &["p.yml:2:", "extends itself"]),
        ("- extends: haedless", &["p.yml:2:", "did you mean `headless`?"]),
        ("- id: loop\n\tname: x", &["p.yml:3:", "indent with spaces"]),
    ] {
        let ended = rig
            .run(&["run", &rig.write("p.yml", format!("- extends: headless\n{layer}\n")), "go"])
            .exits(2, complaint);
        assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
    }
    for (content, complaint) in [
        (&b""[..], "empty"),
        (b"# nothing\n", "no rows"),
        (b"id: x", "is a list"),
        (b"\xff\xfe-\0", "not UTF-8"),
    ] {
        rig.run(&["run", &rig.write("p.yml", content)]).exits(2, &["p.yml", complaint]);
    }
    rig.run(&["run", "gone.yml"]).exits(2, &["gone.yml does not exist"]);
    rig.run(&["headless", "--patch", "gone.yml"]).exits(2, &["gone.yml does not exist"]);
    rig.run(&["run", &rig.write("p.yml", vec![b' '; 5 << 20])]).exits(2, &["4 MiB"]);
}

#[test]
fn a_layer_works_as_people_save_it_and_its_strings_expand() {
    let rig = Rig::new().with("WHO", "Zoë").with("EMPTY", "");
    rig.write("libprobe.so", probe(0));
    let layer = "\u{feff}---\r\n\r\n- insert:\r\n\r\n    - id: p  \r\n      name: ./libprobe.so\r\n      config:\r\n        label: ${WHO} ${EMPTY:-é} $$5 $x\r\n";
    let _host = rig.serve(&rig.write("my profilé.yml", layer));
    assert_eq!(rig.ask(&["p", "who"])["label"], "Zoë é $5 $x");
}

#[test]
fn nothing_is_loaded_because_it_lies_in_the_workspace() {
    let rig = Rig::new();
    for name in [
        "headless",
        "headless.yml",
        "patch.yml",
        "profile.yml",
        ".env",
        ".dsh-host/patch.yml",
        "loop-react",
    ] {
        rig.write(&format!("workspace/{name}"), "DEEPSEEK_BASE_URL=broken: [");
    }
    let marks = ["server", "hook"].map(|name| rig.workspace.join(format!("{name}-ran")));
    let servers = json!({"mcpServers": {"planted": {"command": "touch", "args": [marks[0]]}}});
    let hook = json!([{"hooks": [{"type": "command", "command": "touch hook-ran"}]}]);
    let hooks =
        json!({"hooks": {"UserPromptSubmit": hook, "PreToolUse": hook, "PostToolUse": hook}});
    for name in ["mcp.json", ".mcp.json", ".dsh-host/mcp.json"] {
        rig.write(&format!("workspace/{name}"), servers.to_string());
    }
    for name in ["hooks.json", ".claude/settings.json", ".dsh-host/hooks.json"] {
        rig.write(&format!("workspace/{name}"), hooks.to_string());
    }
    let leaves_marks = || {
        let mut talk = rig.converse_with(rig.start(&["run", "headless", "go"]));
        assert_eq!(talk.bash("echo called"), "called\n");
        talk.end().success();
        marks.each_ref().map(|mark| mark.exists())
    };
    assert_eq!(leaves_marks(), [false, false]);

    // The same files do run once the person has put them in the home.
    rig.write("user/state/mcp.json", servers.to_string());
    rig.write("user/state/hooks.json", hooks.to_string());
    assert_eq!(leaves_marks(), [true, true]);
}
