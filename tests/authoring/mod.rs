//! From `plugin new` to an installed plugin, outside the checkout.

mod compatibility;
mod dev;
mod install;
mod secrets;
mod shared;
mod tutorial;

use crate::support::*;

/// Makes the C template in a folder below the root, and builds it.
fn c_plugin(rig: &Rig, folder: &str) -> String {
    rig.exec("", BINARY, &["plugin", "new", folder, "--lang", "c"]);
    rig.exec(folder, "make", &["CFLAGS=-Wall -Wextra -Werror"]);
    format!("{0}/{folder}/lib{1}.so", rig.root.display(), folder.rsplit('/').next().unwrap())
}

/// Has the running turn call `greet`, and gives the request that carries the result.
#[track_caller]
fn greets(rig: &Rig, request: Request, expected: &str) -> Request {
    request.call("greet", json!({"name": "A \"d\" {a}"}));
    let next = rig.model.next();
    assert_eq!(next.last_text(), format!("{expected}, A \"d\" {{a}}!"));
    next
}

fn add_change_and_roll_back(rig: &Rig, name: &str, source: &str, build: impl Fn() -> String) {
    let reloads = |host: &Process, count| {
        wait_until("the host picks it up", || host.stderr().matches("* reloaded").count() == count)
    };
    rig.run(&["plugin", "add", &build()]).success();
    let host = rig.start(&["headless", "go"]);
    let request = greets(rig, rig.model.next(), "Hello");

    rig.replace(source, "Hello", "Howdy");
    rig.run(&["plugin", "add", &build()]).success();
    reloads(&host, 1);
    let request = greets(rig, request, "Howdy");
    rig.run(&["plugin", "rollback", name]).success();
    reloads(&host, 2);
    let request = greets(rig, request, "Hello");
    rig.run(&["plugin", "remove", name]).success();
    reloads(&host, 3);
    request.answer("Done.");
    host.wait().success();
    assert_eq!(of_type(&rig.log(), "turn/start").len(), 1);
    assert_eq!(
        std::fs::read_dir(rig.home.join("plugins")).unwrap().count(),
        1,
        "only the index is left"
    );
}

#[test]
fn a_rust_plugin_goes_from_the_template_into_a_running_turn() {
    let rig = Rig::new().with_cargo();
    rig.exec("", BINARY, &["plugin", "new", "My Greeter"]);
    rig.run(&["plugin", "new", "../My Greeter"]).exits(1, &["exists"]);
    let rig = rig.with("DSH_HOST_BIN", BINARY);
    assert_has(&rig.exec("My Greeter", "cargo", &["test"]), &["2 passed"]);
    add_change_and_roll_back(&rig, "my-greeter", "My Greeter/src/lib.rs", || {
        rig.cargo_build("My Greeter")
    });
}

#[test]
fn a_c_plugin_goes_from_the_template_into_a_running_turn() {
    if !installed(&["make"]) {
        return;
    }
    let rig = Rig::new();
    let library = c_plugin(&rig, "hello");
    add_change_and_roll_back(&rig, "hello", "hello/plugin.c", || {
        rig.exec("hello", "make", &["-B"]);
        library.clone()
    });
}

#[test]
fn each_kind_is_named_after_its_folder() {
    let rig = Rig::new();
    for (kind, mark) in [("loop", "agent_loop"), ("model", "Generate"), ("guard", "Deny")] {
        rig.exec("", BINARY, &["plugin", "new", &format!("a-{kind}"), "--kind", kind]);
        let read = |file: &str| String::from_utf8(rig.read(&format!("a-{kind}/{file}"))).unwrap();
        assert_has(&read("src/lib.rs"), &[mark]);
        assert_has(&read("Cargo.toml"), &[&format!("name = \"a-{kind}\""), "path = \"sdk\""]);
        assert_has(&read("profile.yml"), &[&format!("liba_{kind}.so")]);
    }
}
