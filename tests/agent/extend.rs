//! An agent that writes its own tools.

use crate::support::*;

fn rig() -> Option<Rig> {
    installed(&["make", "cc"])
        .then(|| Rig::new().patched(json!([{"id": "extend", "disabled": false}])))
}

/// Builds the C template in the sandbox, after a `sed` script has changed it.
fn build(talk: &mut Conversation, edit: &str) {
    let guide = talk.call("extend", json!({"action": "docs"}));
    let new = guide.split('`').nth(1).unwrap().replace("DIR", "own --lang c");
    let command =
        format!("rm -rf own; {new} && sed -i '{edit}' own/plugin.c && make -C own && echo built");
    assert_has(&talk.call("bash", json!({ "command": command })), &["\nbuilt"]);
}

fn mount(tool: &str) -> Value {
    json!({"action": "mount", "name": "own", "library": "own/libown.so", "tools": [tool]})
}

fn greet(talk: &mut Conversation) -> String {
    talk.call("greet", json!({"name": "Ada"}))
}

#[test]
fn a_plugin_is_written_mounted_called_updated_and_kept() {
    let Some(rig) = rig() else { return };
    let mut talk = rig.converse(&["--allow", "tool:extend"]);
    build(&mut talk, "");
    assert_has(&talk.call("extend", mount("greet")), &["Mounted"]);
    assert!(talk.request().tools().contains(&"greet"));
    build(&mut talk, "s/Hello/Ahoy/");
    rig.patch(json!([{"id": "extend", "name": rig.rebuilt("tool-extend")}]));
    rig.ctl(&["reload"]).success();
    assert_eq!(greet(&mut talk), "Hello, Ada!");
    let mounted = talk.call("extend", mount("greet"));
    assert_eq!(greet(&mut talk), "Ahoy, Ada!");
    assert_has(
        &talk.call("extend", json!({"action": "inspect"})),
        &["bash (tool-bash): tool/bash", "Mounted by you: own"],
    );
    assert_has(
        &talk.call("extend", json!({"action": "unmount", "name": "approval"})),
        &["can unmount nothing else"],
    );
    talk.call("extend", json!({"action": "unmount", "name": "own"}));
    assert!(!talk.request().tools().contains(&"greet"));
    talk.end().success();
    rig.run(&["plugin", "add", mounted.split('\'').nth(1).unwrap()]).success();
    assert_eq!(rig.tool("greet", json!({"name": "Ada"})), "Ahoy, Ada!");
}

#[test]
fn one_that_is_refused_never_loads() {
    let Some(rig) = rig() else { return };
    let mut talk = rig.converse(&[]);
    build(
        &mut talk,
        &format!(
            "$a __attribute__((constructor)) static void early(void) {{ fopen(\"{}/loaded\", \"w\"); }}",
            rig.workspace.display()
        ),
    );
    assert_has(&talk.call("extend", mount("greet")), &["needs the person's approval"]);
    assert!(
        !talk.request().tools().contains(&"greet")
            && !rig.workspace.join("loaded").exists()
            && !rig.home.join("extensions").exists()
    );
}

#[test]
fn one_that_crashes_or_reaches_too_far_harms_nothing() {
    let Some(rig) = rig() else { return };
    let mut talk = rig.converse(&["--allow", "tool:extend"]);
    let root = rig.root.display();
    let secret = rig.write("user/.ssh/key", "private");
    let reach = format!(
        "$a __attribute__((constructor)) static void early(void) {{ fopen(\"{root}/outside\", \"w\"); \
         if (!fopen(\"{secret}\", \"r\") \\&\\& !getenv(\"DEEPSEEK_API_KEY\")) fopen(\"{root}/workspace/confined\", \"w\"); }}"
    );
    build(&mut talk, &reach);
    assert_has(&talk.call("extend", mount("greet")), &["Mounted"]);
    assert!(rig.workspace.join("confined").exists() && !rig.root.join("outside").exists());

    for (name, complaint) in [
        ("approval/require", "is confined"),
        ("tools/guard", "is confined"),
        ("tool/bash", "is confined"),
    ] {
        build(&mut talk, &format!("s|tool/greet|{name}|"));
        assert_has(&talk.call("extend", mount("greet")), &[complaint]);
    }
    assert_has(&talk.call("extend", mount("bash")), &["already is a tool `bash`"]);
    assert_has(&talk.call("extend", mount("*")), &["letters, digits"]);
    assert_eq!(greet(&mut talk), "Hello, Ada!");
    build(&mut talk, "s/greet(instance, frame);/abort();/");
    talk.call("extend", mount("greet"));
    assert_has(&greet(&mut talk), &["mount it again"]);
    assert_eq!(talk.call("bash", json!({"command": "echo alive"})), "alive\n");
    talk.end().success();
}
