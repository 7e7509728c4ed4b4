//! Law A6: a library with several plugins.

use crate::support::*;
use nix::sys::signal::Signal;

#[track_caller]
fn says(rig: &Rig, tool: &str) -> String {
    rig.ctl(&["call", tool]).success().stdout.trim_end().into()
}

#[track_caller]
fn comes_to_say(rig: &Rig, tool: &str, start: &str) {
    wait_until(&format!("`{tool}` says {start:?}"), || {
        rig.ctl(&["call", tool]).stdout.starts_with(start)
    });
}

/// Two builds of `fixtures/pair.rs`.
fn rust_pair() -> [Vec<u8>; 2] {
    let workshop = Rig::new().with_cargo();
    workshop.exec("", BINARY, &["plugin", "new", "pair"]);
    // The checkout's SDK stays built from one run to the next, as a fresh copy would not.
    let sdk = format!("path = {}", json!(repository().join("abi")));
    workshop.replace("pair/Cargo.toml", "path = \"sdk\"", &sdk);
    workshop.write("pair/src/lib.rs", include_str!("../fixtures/pair.rs"));
    let one = std::fs::read(workshop.cargo_build("pair")).unwrap();
    workshop.replace("pair/src/lib.rs", "build-one", "build-two");
    [one, std::fs::read(workshop.cargo_build("pair")).unwrap()]
}

#[test]
fn a_library_may_hold_several_plugins_each_of_which_is_named_and_replaced_alone() {
    let [one, two] = rust_pair();
    for isolate in ["none", "process"] {
        rows_pick_and_replace_one(&one, &two, isolate);
    }
    a_wrong_name_is_refused(&one);
    check_tries_each(&one);
    they_are_installed_as_one(&one, &two);
}

fn rows_pick_and_replace_one(one: &[u8], two: &[u8], isolate: &str) {
    let rig = Rig::new();
    rig.write("libpair.so", one);
    let rows = ["a", "b"].map(|id| {
        json!({"id": id, "name": format!("./libpair.so#{id}"), "isolate": isolate, "config": {"word": id}})
    });
    let _host = rig.serve(&rig.profile(Some("base"), &rows));
    assert_eq!(says(&rig, "a"), "first of build-one, word 'a', call 1");
    assert_eq!(says(&rig, "b"), "second of build-one, word 'b', call 1");
    assert_eq!(rig.row("b")["pid"].is_u64(), isolate == "process");

    let next = rig.write("libnext.so", two);
    let replaced = with(rows[0].clone(), "name", format!("{next}#a"));
    rig.profile(Some("base"), &[replaced, rows[1].clone()]);
    rig.ctl(&["reload"]).success();
    assert_eq!(says(&rig, "a"), "first of build-two, word 'a', call 1");
    assert_eq!(says(&rig, "b"), "second of build-one, word 'b', call 2");
    rig.ctl(&["rollback", "a"]).success();
    assert_eq!(says(&rig, "a"), "first of build-one, word 'a', call 1");
    assert_eq!(says(&rig, "b"), "second of build-one, word 'b', call 3");

    // Only the part after the `#` differs.
    let other = with(rows[1].clone(), "name", "./libpair.so#a");
    rig.profile(Some("base"), &[other]);
    rig.ctl(&["reload"]).success();
    assert_eq!(says(&rig, "a"), "first of build-one, word 'b', call 1");
    rig.write("libpair.so", two);
    comes_to_say(&rig, "a", "first of build-two, word 'b'");
}

fn a_wrong_name_is_refused(library: &[u8]) {
    let rig = Rig::new();
    rig.write("libpair.so", library);
    let cases = [
        ("./libpair.so", "it holds several plugins (a, b); put one after its path, as in `#a`"),
        ("./libpair.so#c", "it has no plugin `c`"),
        ("./libprobe.so#a", "it has no plugin `a`, only `probe`"),
    ];
    for isolate in ["none", "process"] {
        for (name, complaint) in cases {
            let profile =
                rig.profile(None, &[json!({"id": "x", "name": name, "isolate": isolate})]);
            rig.run(&["run", &profile]).exits(2, &["profile.yml:1", "row `x`", complaint]);
        }
    }
    let _host =
        rig.serve(&rig.profile(Some("base"), &[json!({"id": "x", "name": "./libpair.so#a"})]));
    for ((name, complaint), call) in cases.into_iter().zip(1..) {
        rig.ctl(&["set", "x", &format!(".{name}")]).exits(1, &["row `x`", complaint]);
        assert_eq!(says(&rig, "a"), format!("first of build-one, word '', call {call}"));
    }
}

fn check_tries_each(library: &[u8]) {
    let rig = Rig::new();
    let file = rig.write("libpair.so", library);
    let check = |args: &[&str]| rig.run(&[&["plugin", "check", "--json"], args].concat());
    let reports = check(&[&file, "--set", "b.word=x"]).success().events();
    assert_eq!(each(&reports, "/name"), json!(["a", "b"]));
    assert_eq!(each(&reports, "/registers"), json!([["provides tool/a"], ["provides tool/b"]]));
    let alone = check(&[&format!("{file}#b"), "--set", "word=x"]).success().events();
    assert_eq!(each(&alone, "/name"), json!(["b"]));
    check(&[&format!("{file}#c")]).exits(1, &["it has no plugin `c`"]);
    check(&[&file, "--set", "word=x"]).exits(2, &["--set a.word="]);
    assert_has(&check(&[&file, "--set", "b.wrod=x"]).exits(1, &[]).stdout, &["mean `word`?"]);
}

fn they_are_installed_as_one(one: &[u8], two: &[u8]) {
    let rig = Rig::new();
    let _host = rig.serve("base");
    let add = |library: &[u8], set: &str| {
        rig.run(&["plugin", "add", &rig.write("libpair.so", library), "--set", set]).success();
    };
    add(one, "a.word=007");
    comes_to_say(&rig, "a", "first of build-one, word '007'");
    assert_eq!(says(&rig, "b"), "second of build-one, word '', call 1");
    add(two, "b.word=new");
    comes_to_say(&rig, "b", "second of build-two, word 'new'");
    assert_eq!(says(&rig, "a"), "first of build-two, word '007', call 1");
    assert_eq!(
        rig.run(&["plugin", "list"]).stdout,
        "pair 0.1.0 for every agent profile, with a, b\n"
    );
    rig.run(&["plugin", "add", &rig.write("libother.so", one)])
        .exits(1, &["`pair` has installed a plugin `a`"]);

    rig.run(&["plugin", "rollback", "pair"]).success();
    comes_to_say(&rig, "b", "second of build-one, word ''");
    assert_eq!(says(&rig, "a"), "first of build-one, word '007', call 1");
    rig.run(&["plugin", "remove", "pair"]).success();
    wait_until("both rows have gone", || rig.row("a").is_null() && rig.row("b").is_null());

    rig.run(&["plugin", "add", "../libpair.so#b", "--set", "word=alone"]).success();
    comes_to_say(&rig, "b", "second of build-two, word 'alone'");
    assert!(rig.row("a").is_null());
}

/// The folder `pair`, with `fixtures/pair.c` as its source.
fn c_pair() -> Rig {
    let rig = Rig::new();
    rig.exec("", BINARY, &["plugin", "new", "pair", "--lang", "c"]);
    rig.write("pair/plugin.c", include_str!("../fixtures/pair.c"));
    rig
}

#[test]
fn a_library_may_hold_several_plugins_in_c_which_are_packed_and_added_together() {
    if !installed(&["make"]) {
        return;
    }
    let rig = c_pair();
    assert_has(&rig.exec("pair", BINARY, &["plugin", "pack"]), &["pair-0.1.0.tar.gz"]);
    rig.run(&["plugin", "add", "../pair/pair-0.1.0.tar.gz"]).success();
    let results = rig.tools(&[("left", json!({})), ("far-right", json!({}))]);
    assert_eq!(results, ["Hello from left", "Hello from far-right"]);
    rig.run(&["plugin", "remove", "pair"]).success();
    assert_has(&rig.tool("left", json!({})), &["no tool `left`"]);
}

#[test]
fn a_library_may_hold_several_plugins_and_dev_swaps_each() {
    if !installed(&["make"]) {
        return;
    }
    let rig = c_pair();
    rig.run(&["plugin", "add", "../pair"]).success();
    rig.patch(json!([{"id": "left", "isolate": "process"}]));
    let _host = rig.serve("base");
    let dev = rig.start(&["plugin", "dev", "../pair"]);
    dev.wait_for("built in");
    rig.replace("pair/plugin.c", "Hello", "Howdy");
    comes_to_say(&rig, "left", "Howdy from left");
    assert_eq!(says(&rig, "far-right"), "Howdy from far-right");
    dev.stop(Signal::SIGTERM).exits(130, &[]);
}

#[test]
fn a_bundled_plugin_that_is_built_alone_replaces_the_bundled_one() {
    let rig = Rig::new().with_cargo();
    let manifest = repository().join("Cargo.toml").display().to_string();
    let alone = ["rustc", "--locked", "-p", "tool-todo", "--crate-type", "cdylib"];
    let place = ["--manifest-path", &manifest, "--message-format=json-render-diagnostics"];
    let messages = rig.exec("", "cargo", &[&alone[..], &place].concat());
    let library = dsh_abi::testing::built_library(&messages, repository()).unwrap();

    let mut talk = rig.converse(&[]);
    let bundled = rig.row("todo");
    let neighbour = rig.row("skill")["instance"].take();
    rig.ctl(&["set", "todo", library.to_str().unwrap()]).success();
    let todos = json!({"todos": [{"content": "Look", "status": "completed"}]});
    assert_eq!(talk.call("todo_write", todos), "1 of 1 done.");
    let replaced = rig.row("todo");
    assert_ne!(replaced["library"], bundled["library"]);
    assert_ne!(replaced["calls"], 0);
    assert_eq!(rig.row("skill")["instance"], neighbour);
    talk.end().success();
}
