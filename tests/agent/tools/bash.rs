//! The `bash` tool.

use crate::support::*;

#[test]
fn a_result_keeps_its_facts_apart() {
    let Some(rig) = super::rig() else { return };
    let cases = [
        (
            json!({"command": "echo out; echo err >&2; exit 3"}),
            "out\n[stderr]\nerr\n[exit code: 3]",
        ),
        (json!({"command": "kill -SEGV $$"}), "[killed by signal: SIGSEGV]"),
        (
            json!({"command": "trap 'exit 0' TERM; sleep 600 & wait", "timeoutMs": 1500}),
            "[timed out after 1500ms]",
        ),
        (
            json!({"command": "trap '' TERM; sleep 600", "timeoutMs": 1500}),
            "[timed out after 1500ms]\n[killed by signal: SIGKILL]",
        ),
        (json!({"command": "printf 'caf\\351'"}), "caf\u{fffd}"),
        (json!({"command": "pwd", "workdir": "/usr"}), "/usr\n"),
        (json!({"command": "pwd", "workdir": "nope"}), "Error: the folder nope does not exist"),
    ];
    assert_eq!(
        rig.tools(&cases.clone().map(|(arguments, _)| ("bash", arguments))),
        cases.map(|(_, text)| text)
    );
}

#[test]
fn a_call_returns_when_its_shell_exits_and_the_background_lives_on() {
    let Some(rig) = super::rig() else { return };
    let start = "mkfifo go done; (cat go; echo late; echo alive > done) & sleep 600 & echo ok";
    let results = rig.tools(&[
        ("bash", json!({ "command": start })),
        ("bash", json!({"command": ": > go; cat done"})),
    ]);
    assert_eq!(results, ["ok\n", "alive\n"]);
}

#[test]
fn endless_output_keeps_its_head_and_tail_in_bounded_memory() {
    let Some(rig) = super::rig() else { return };
    let host = rig.start(&["headless", "go"]);
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", host.pid())).unwrap();
        status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    rig.model.next().bash("true");
    let request = rig.model.next();
    let before = peak_kib();
    request.bash("echo first; yes | head -c 200000000; echo last");
    let request = rig.model.next().call("bash", json!({"command": "yes", "timeoutMs": 1000}));
    let text = request.last_text();
    assert!(text.starts_with("first\ny\n") && text.ends_with("y\nlast\n") && text.len() < 50_000);
    assert_has(text, &["[… 199952011 bytes cut; the output, up to 64 MiB, is in /"]);
    let request = rig.model.next();
    assert_has(request.last_text(), &["bytes cut", "[timed out after 1000ms]"]);
    assert!(peak_kib() - before < 20_000);
    request.answer("Done.");
    host.wait().success();
}

#[test]
fn nothing_waits_for_a_terminal() {
    let Some(rig) = super::rig() else { return };
    if !installed(&["git"]) {
        return;
    }
    let git = "git init -q . && git config user.name A && git config user.email a@example.com && touch f && git add f";
    let command = format!(
        "{git}; git commit; cat; git commit -qm one; git -p log --format=%s; read x < /dev/tty"
    );
    assert_has(&rig.bash(&command), &["one\n", "empty commit message", "/dev/tty"]);
}

