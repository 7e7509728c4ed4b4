//! Law U3: no input is dropped or reinterpreted in silence, and no failure ends as a success.

use crate::support::*;

/// "你好" in GBK.
const GBK: &[u8] = b"\xc4\xe3\xba\xc3";

#[test]
fn an_unknown_argument_is_refused_for_every_tool() {
    let rig = Rig::new();
    rig.write("user/state/libprobe.so", probe(0));
    rig.patch(json!([{"insert": [row("probe", json!({"tool": true}))]}]));
    let todo = json!({"content": "x", "status": "pending", "priority": 1});
    let cases = [
        ("bash", json!({"command": "touch ran", "cwd": "sub"}), "`cwd`; it takes"),
        ("bash", json!({"command": "touch ran", "timeout": 500}), "timeoutMs"),
        ("grep", json!({"pattern": "x", "-i": true}), "`-i`"),
        ("todo_write", json!({"todos": [todo]}), "`priority`"),
        ("touch", json!({"gently": true}), "`gently`; it takes none"),
    ];
    let results = rig.tools(&cases.clone().map(|(name, arguments, _)| (name, arguments)));
    for (result, (.., complaint)) in results.iter().zip(cases) {
        assert_has(result, &["did not run", complaint]);
    }
    assert!(!rig.workspace.join("ran").exists());
}

#[test]
fn a_file_that_is_not_utf8_is_said_to_be_and_is_never_damaged() {
    let rig = Rig::new();
    let with = |number: &[u8]| [b"# ", GBK, b"\nlimit = ", number, b"\n"].concat();
    rig.write("workspace/old.py", with(b"1"));
    rig.write("workspace/AGENTS.md", b"Caf\xe9 rules");
    let edit = |new: &str| {
        ("edit", json!({"file_path": "old.py", "old_string": "= 1", "new_string": new}))
    };
    let script = rig.script(&[
        read("old.py"),
        edit("= 'é'"),
        ("write", json!({"file_path": "old.py", "content": "new"})),
        ("grep", json!({"pattern": "#"})),
        edit("= 2"),
    ]);
    let ended = rig.run(&["headless", "--patch", &script, "--json", "go"]);
    let results = ended.exits(0, &["AGENTS.md is not UTF-8", "iconv"]).tool_results();
    results[..3].iter().for_each(|result| assert_has(result, &["not UTF-8", "iconv"]));
    assert_has(&results[3], &["not UTF-8"]);
    assert_eq!(rig.read("workspace/old.py"), with(b"2"));
}

#[test]
fn a_reply_of_reasoning_alone_is_tried_again_and_then_fails() {
    let rig = Rig::new()
        .patched(json!([{"id": "retry", "config": {"initialDelayMs": 1, "maxRetries": 1}}]));
    let host = rig.start(&["headless", "go"]);
    for _ in 0..2 {
        rig.model.next().delta(json!({"reasoning_content": "Hm."})).finish("stop").done();
    }
    host.wait().exits(1, &["stopped without an answer"]);
}

#[test]
fn the_model_is_given_what_a_cancelled_command_had_printed() {
    let rig = Rig::new();
    let chat = rig.in_terminal(&[]);
    chat.shows("Ask anything").enter("Go");
    rig.model.next().bash("echo $((6 * 7)) tests passed; sleep 600");
    chat.shows("42 tests passed").press("\x1b").shows("Ask anything").enter("And?");
    assert_has(&rig.model.next().body.to_string(), &["42 tests passed"]);
}

#[test]
fn hooks_in_a_file_with_comments_run_and_a_fault_in_it_has_its_line() {
    let rig = Rig::new();
    let hooks = json!({"PreToolUse": [{"hooks": [{"type": "command", "command": "echo 'a // b' >&2; exit 2"}]}]});
    for text in [
        format!("{{ /* my guards */ \"hooks\": {hooks}}}"),
        format!("\u{feff}// my guards\r\n{{\r\n\t\"hooks\": {hooks}, // all\r\n}}"),
    ] {
        rig.write("user/state/hooks.json", text);
        assert_has(&rig.bash("true"), &["denied: a // b"]);
    }
    rig.write("user/state/hooks.json", "/* one\ntwo */\n{\"hooks\" {}}");
    assert_has(&rig.run(&["headless", "go"]).stderr, &["hooks.json:3: invalid JSON"]);
}

#[test]
fn bytes_and_unknown_blocks_are_logged_whole_and_parallel_keeps_blobs() {
    let rig = Rig::new();
    rig.write("user/state/libprobe.so", probe(0));
    let rows = ["first", "second"].map(|id| row(id, json!({"blobs": true, "tool": id == "first"})));
    rig.patch(json!([{"insert": rows}]));
    assert_eq!(rig.tool("gather", json!({})), "first second");
    let events = rig.log();
    assert_eq!(of_type(&events, "probe/gathered"), [json!({"blobs": ["Zmlyc3Q=", "c2Vjb25k"]})]);
    let result = of_type(&events, "tool/result")[0].to_string();
    assert_has(&result, &[&json!({"type": "audio", "data": "AAAA"}).to_string()]);
}

#[test]
#[cfg(target_os = "linux")]
fn hosts_that_start_at_the_same_instant_get_different_session_ids() {
    let rig = Rig::new();
    let frozen = rig.write("frozen.so", rig.compile("tests/fixtures/frozen_clock.c", &[]));
    let rig = rig.with("LD_PRELOAD", frozen);
    for _ in 0..3 {
        rig.tools(&[]);
    }
    let listed = json_lines(&rig.session(&["list", "--json"]));
    assert_eq!(listed.len(), 3);
}
