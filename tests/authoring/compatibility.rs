//! Law A2: a plugin works whatever built it, and whenever.

use crate::support::*;

fn greets(rig: &Rig, library: &str) {
    for isolate in ["none", "process"] {
        let row = json!({"id": "built", "name": library, "isolate": isolate, "config": {"greeting": "Hi"}});
        rig.layer("user/state/patch.yml", json!([{"insert": [row]}]));
        let results = rig.tools(&[("greet", json!({"name": "Ada"})), ("greet", json!({}))]);
        assert_eq!(results, ["Hi, Ada!", "Error: invalid arguments: missing field `name`"]);
    }
}

/// The archive holds the SDK as it was first released, and a plugin that uses it. Never update it.
#[test]
fn a_plugin_on_the_frozen_sdk_completes_a_turn_and_a_changed_layout_is_refused() {
    if !installed(&["tar"]) {
        return;
    }
    let rig = Rig::new().with_cargo();
    // The files get today's times, or cargo could take an earlier build for theirs.
    rig.exec(
        "",
        "tar",
        &["xzmf", repository().join("tests/fixtures/sdk-1.0.tar.gz").to_str().unwrap()],
    );
    let library = rig.write("libfrozen.so", std::fs::read(rig.cargo_build("frozen")).unwrap());
    let profile = rig.layer("profile.yml", json!([{"extends": "base"}, {"id": "loop", "name": library}, {"id": "models", "config": {"default": "frozen/any"}}]));
    let host = rig.serve(&profile);
    let tail = rig.start(&["ctl", "tail"]);
    rig.ctl(&["send", "go"]).success();
    tail.wait_for("turn 1: completed");
    assert_has(
        &tail.stdout(),
        &["Hello, Ada (seen)! | Error: the call was denied: frozen says no | frozen\n"],
    );
    host.wait_for("frozen heard the turn stop");

    let tables = "frozen/sdk-1.0/raw/src/lib.rs";
    rig.replace(tables, "    pub parent: u64,\n", "");
    rig.replace(
        tables,
        "    pub scope: u64,\n",
        "    pub scope: u64,\n    /// Moved.\n    pub parent: u64,\n",
    );
    rig.write("libfrozen.so", std::fs::read(rig.cargo_build("frozen")).unwrap());
    rig.ctl(&["reload"])
        .exits(1, &["row `loop`", "`DshFrame` has the field `scope` where the host has `parent`"]);
    assert_eq!(rig.ctl(&["call", "greet", "name=Bo"]).stdout, "Hello, Bo (seen)!\n");
}

#[test]
fn a_plugin_with_its_own_allocator_works() {
    let rig = Rig::new().with_cargo();
    rig.exec("", BINARY, &["plugin", "new", "allocating"]);
    let source =
        [rig.read("allocating/src/lib.rs"), include_bytes!("../fixtures/allocator.rs").into()]
            .concat();
    rig.write("allocating/src/lib.rs", source);
    greets(&rig, &rig.cargo_build("allocating"));
}

/// Each case builds all of a plugin's dependencies again, so they run only where `OTHER_RUST` is set.
#[test]
fn a_plugin_with_shuffled_layouts_or_from_another_compiler_works() {
    let Ok(other_rust) = std::env::var("OTHER_RUST") else {
        assert!(std::env::var_os("CI").is_none(), "CI must set OTHER_RUST");
        eprintln!("skipped, for lack of OTHER_RUST, the bin folder of another Rust version");
        return;
    };
    let shuffled = Rig::new()
        .with_cargo()
        .with("RUSTC_BOOTSTRAP", 1)
        .with("RUSTFLAGS", "-Zrandomize-layout -Zlayout-seed=7");
    let path = format!("{other_rust}:{}", std::env::var("PATH").unwrap());
    let other = Rig::new().with_cargo().with("PATH", path);
    let version = |rig: &Rig| rig.exec("", "rustc", &["-V"]).split(' ').nth(1).unwrap().to_owned();
    assert_ne!(version(&other), version(&shuffled), "OTHER_RUST holds no other compiler");
    for rig in [shuffled, other] {
        let rig = rig.with("CARGO_TARGET_DIR", "target");
        rig.exec("", BINARY, &["plugin", "new", "foreign"]);
        let library = rig.cargo_build("foreign");
        let mark = format!("rustc version {}", version(&rig));
        assert!(memchr::memmem::find(&std::fs::read(&library).unwrap(), mark.as_bytes()).is_some());
        greets(&rig, &library);
    }
}
