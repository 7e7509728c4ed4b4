//! `plugin check`, `pack`, `add`, `list` and `remove`.

use super::c_plugin;
use crate::support::*;

fn files_in(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let entries = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.is_symlink());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn check_describes_a_library_and_tries_its_life() {
    let rig = Rig::new();
    let library = rig.write("libprobe.so", probe(0));
    let check = |set: &[&str]| rig.run(&[&["plugin", "check", &library], set].concat());
    let text = check(&["--set", "provides=a", "--set", "agent_loop=idle", "--set", "state=keep"])
        .success()
        .stdout;
    assert_has(
        &text,
        &[
            "probe 1.2.3, for ABI version 1",
            "models/request",
            "provides probe/a",
            "What its answers say",
            "reloads    ok",
            "stops      ok",
        ],
    );
    for (set, verdict) in [
        ("start=abort", "starts     its process was killed by SIGABRT"),
        ("needs=b", "starts     it needs `probe/b`, which no row provides"),
        ("lable=x", "did you mean `label`?"),
        ("state=refuse", "reloads    it could not take over the state"),
        ("undos=[panic]", "stops      undos failed: 2"),
    ] {
        assert_has(&check(&["--set", set]).exits(1, &[]).stdout, &[verdict]);
    }
    let newer = rig.write("newer.so", rig.compile("tests/fixtures/bad.c", &["-DMAJOR=2"]));
    rig.run(&["plugin", "check", &newer])
        .exits(1, &["newer.so", "ABI version 2, and this host has version 1"]);
}

#[test]
fn an_upgrade_keeps_the_config_and_the_users_layer_has_the_last_word() {
    let rig = Rig::new();
    let own = "# mine\n- id: retry\n  disabled: true\n";
    rig.write("user/state/patch.yml", own);
    let _host = rig.serve("base");
    let runs = |expected: Value| {
        wait_until("it is picked up", || {
            let who: Value =
                serde_json::from_str(&rig.ctl(&["probe", "who"]).stdout).unwrap_or_default();
            json!([who["label"], who["build"]]) == expected
        })
    };
    rig.run(&["plugin", "add", &rig.write("a.so", probe(1)), "--set", "label=007"]).success();
    runs(json!(["007", 1]));
    rig.run(&["plugin", "add", &rig.write("a.so", probe(2)), "--set", "tool=true"]).success();
    std::fs::remove_file(rig.root.join("a.so")).unwrap();
    runs(json!(["007", 2]));
    assert_eq!(rig.ctl(&["call", "touch"]).success().stdout, "touched\n");
    assert_eq!(rig.read("user/state/patch.yml"), own.as_bytes());
    rig.write("user/state/patch.yml", "- {id: probe, config: {label: mine}}");
    runs(json!(["mine", 2]));
    assert_eq!(rig.run(&["plugin", "list"]).stdout, "probe 1.2.3 for every agent profile\n");
}

#[test]
fn a_loop_takes_the_place_of_the_loop_in_the_profiles_that_it_is_for() {
    let rig = Rig::new();
    let added = rig.run(&[
        "plugin",
        "add",
        &rig.write("a.so", probe(1)),
        "--set",
        "agent_loop=fail",
        "--profile",
        "headless",
    ]);
    assert_has(&added.success().stdout, &["in the place of row `loop`"]);
    rig.run(&["headless", "go"]).exits(1, &["told to fail"]);
    assert!(!rig.run(&["base", "--dump-config"]).success().stdout.contains("probe"));
    assert!(!rig.run(&["headless", "--safe", "--dump-config"]).success().stdout.contains("probe"));

    let library = files_in(&rig.home.join("plugins"))
        .into_iter()
        .find(|file| file.extension().unwrap() == "so")
        .unwrap();
    std::fs::write(library, "broken since").unwrap();
    rig.run(&["headless", "go"]).exits(2, &["row `loop` (probe)"]);
    rig.run(&["secret", "list"]).success();
    rig.run(&["plugin", "remove", "prob"]).exits(1, &["did you mean `probe`?"]);
    rig.run(&["plugin", "remove", "probe"]).success();
    assert_has(&rig.run(&["headless", "--dump-config"]).stdout, &["loop-react"]);
}

#[test]
fn a_failed_add_leaves_nothing_behind() {
    let rig = Rig::new();
    let library = rig.write("a.so", probe(1));
    let half = rig.write("half.so", &probe(1)[..9999]);
    for (args, complaint) in [
        (&[&*half][..], "truncated"),
        (&["gone.so"], "No such file"),
        (&["."], "neither a Cargo.toml nor a Makefile"),
        (&[&library, "--set", "start=abort"], "SIGABRT"),
        (&[&library, "--set", "lable=x"], "did you mean `label`?"),
        (&[&library, "--set", "needs=a"], "which no row provides"),
        (&[&rig.write("loop.so", built("loop-plan"))], "a bundled plugin is called `loop-plan`"),
        (&["file:///no/such/repository"], "`git`"),
    ] {
        rig.run(&[&["plugin", "add"], args].concat()).exits(1, &[complaint]);
        assert_eq!(
            [files_in(&rig.home), files_in(&rig.root.join("tmp"))].concat(),
            [] as [std::path::PathBuf; 0]
        );
    }
}

#[test]
fn a_bundle_and_a_git_repository_install() {
    if !installed(&["make", "git"]) {
        return;
    }
    let rig = Rig::new();
    let mut foreign = std::fs::read(c_plugin(&rig, "hello")).unwrap();
    foreign[18..20].copy_from_slice(&243u16.to_le_bytes());
    rig.write(
        "hello/layer.yml",
        "- insert: [{id: greeter, name: hello}]\n- {id: files, disabled: true}\n",
    );
    let packed = rig.exec(
        "hello",
        BINARY,
        &["plugin", "pack", "--library", &rig.write("libforeign.so", foreign)],
    );
    assert_has(&packed, &["hello-0.1.0.tar.gz", "linux-riscv64", "glibc 2."]);
    let git =
        "git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm one";
    rig.exec("hello", "sh", &["-c", git]);

    let folder = rig.root.join("hello").display().to_string();
    for source in [format!("{folder}/hello-0.1.0.tar.gz"), format!("file://{folder}"), folder] {
        rig.run(&["plugin", "add", &source]).success();
        let results = rig.tools(&[
            ("greet", json!({"name": "Ada"})),
            ("greet", json!({})),
            ("glob", json!({})),
        ]);
        assert_eq!(results[..2], ["Hello, Ada!", "Error: `name` must be a string"]);
        assert_has(&results[2], &["no tool `glob`"]);
        rig.run(&["plugin", "remove", "hello"]).success();
    }
    for (edit, complaint) in [
        (r#"sed -i 's/"glibc": "2[^"]*"/"glibc": "2.100"/' bundle.json"#, "needs glibc 2.100"),
        ("sed -i 's/\"linux-/\"plan9-/' bundle.json", "no library for linux-"),
        ("for f in lib/*/*; do echo >> $f; done", "checksum"),
    ] {
        let repack = format!(
            "rm -rf x; mkdir x; cd x; tar xzf ../hello/*.tar.gz; {edit}; tar czf ../edited.tar.gz ."
        );
        rig.exec("", "sh", &["-c", &repack]);
        rig.run(&["plugin", "add", "../edited.tar.gz"]).exits(1, &[complaint]);
    }
}

#[test]
fn no_change_to_the_installed_plugins_keeps_the_agent_from_starting() {
    if !installed(&["make"]) {
        return;
    }
    let rig = Rig::new();
    for name in ["one", "two"] {
        rig.run(&["plugin", "add", &c_plugin(&rig, name)]).success();
    }
    assert_has(&rig.run(&["plugin", "list"]).stdout, &["replaced by two"]);
    rig.run(&["plugin", "add", "../two", "--profile", "headles"]).exits(1, &["mean `headless`"]);
    rig.run(&["plugin", "remove", "one"]).success();
    rig.write("user/state/patch.yml", "- {id: one, isolate: process}");
    rig.run(&["plugin", "remove", "two"]).exits(1, &["nothing was changed", "patch.yml:1"]);
    assert_eq!(rig.tool("greet", json!({"name": "Ada"})), "Hello, Ada!");
}

#[test]
fn a_library_that_is_no_loop_is_refused_as_the_loop() {
    let rig = Rig::new();
    let _host = rig.serve("base");
    rig.ctl(&["set", "loop", &rig.write("a.so", probe(0))]).exits(1, &["agent/loop"]);
}
