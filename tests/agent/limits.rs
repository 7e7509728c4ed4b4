//! Input past a limit is refused by name, by a host that has little memory and processor time.

use crate::support::*;

const HEADLESS: &str = "exec \"$host\" headless go";

/// The cap is on the heap, and far below what the input would take.
fn capped(rig: &Rig, script: &str) -> Process {
    let script = format!("ulimit -d 900000 -t 25; host=$0; {script}");
    Process::start(&mut rig.command("bash", &["-c", &script, BINARY]))
}

fn capped_talk(rig: &Rig) -> Conversation<'_> {
    rig.converse_with(capped(rig, HEADLESS))
}

#[track_caller]
fn assert_short(result: &str, said: &str) {
    assert!(result.len() < 60_000, "{} bytes", result.len());
    assert_has(result, &[said]);
}

/// 3 GiB that take no room on the disk.
fn huge(rig: &Rig, name: &str, start: &[u8]) {
    let file = std::fs::File::options().write(true).open(rig.write(name, start));
    file.unwrap().set_len(3 << 30).unwrap();
}

#[test]
fn endless_and_oversized_input_is_refused() {
    let rig = Rig::new();
    let rows: String =
        (0..5001).map(|at| format!("  - {{id: r{at}, name: tool-todo}}\n")).collect();
    rig.write("workspace/rows.yml", format!("- insert:\n{rows}"));
    rig.write("workspace/deep.yml", "[".repeat(100_000));
    let laughs = (1..40).map(|at| format!("- &a{at} [*a{0}, *a{0}, *a{0}]\n", at - 1));
    rig.write("workspace/laughs.yml", format!("- &a0 [ha]\n{}", laughs.collect::<String>()));
    rig.write("workspace/huge.yml", "- insert: [{id: huge, name: ./huge.so}]");
    huge(&rig, "workspace/huge.so", b"");
    for (script, code, complaint) in [
        ("head -c 5M /dev/zero > big.yml; \"$host\" run big.yml", 2, "a layer may have 4 MiB"),
        ("\"$host\" run <(yes '# more')", 2, "a layer may have 4 MiB"),
        ("\"$host\" run rows.yml", 2, "may have 5000 rows"),
        ("\"$host\" run deep.yml", 2, "deep.yml:1: invalid YAML: recursion limit"),
        ("\"$host\" run laughs.yml", 2, "invalid YAML: repetition limit"),
        ("\"$host\" run huge.yml", 2, "over 2 GiB"),
        ("\"$host\" plugin check huge.so", 1, "over 2 GiB"),
        ("yes | \"$host\" headless", 2, "over 32 MiB"),
        ("\"$host\" headless --image /dev/zero go", 2, "not a PNG"),
        ("yes | \"$host\" secret set NAME", 2, "64 KiB"),
        ("\"$host\" batch /dev/zero", 2, "over 256 MiB"),
        ("\"$host\" session import /dev/zero", 1, "not a session's log"),
        ("\"$host\" session replay huge.so", 1, "2 GiB"),
    ] {
        capped(&rig, script).wait().exits(code, &[complaint]);
    }
    for wire in ["sdk", "acp"] {
        let long_line = capped(&rig, &format!("head -c 1G /dev/zero | \"$host\" {wire}")).wait();
        assert_has(&long_line.success().stdout, &["a line may have 64 MiB"]);
    }
}

#[test]
fn huge_files_in_the_workspace_are_refused_or_cut() {
    let rig = Rig::new().with("DSH_MODEL", "deepseek/vision");
    let text = "Some text.\n".repeat(30_000);
    for name in ["AGENTS.md", ".agents/skills/big/SKILL.md", "big.txt"] {
        huge(&rig, &format!("workspace/{name}"), text.as_bytes());
    }
    huge(&rig, "workspace/big.png", b"\x89PNG\r\n\x1a\n");
    let mut talk = capped_talk(&rig);
    for (tool, arguments, said) in [
        ("read", json!({"file_path": "big.txt"}), "offset"),
        ("read", json!({"file_path": "/dev/zero"}), "not a regular file"),
        (
            "edit",
            json!({"file_path": "big.txt", "old_string": "Some", "new_string": "No"}),
            "over the limit",
        ),
        ("grep", json!({"pattern": "text", "path": "big.txt"}), "There are more"),
        ("read_image", json!({"file_path": "big.png"}), "over the limit"),
    ] {
        assert_short(&talk.call(tool, arguments), said);
    }
    talk.end().exits(0, &["only the first 64 KiB of AGENTS.md", "SKILL.md is left out"]);
}

#[test]
fn programs_that_print_without_end_are_cut() {
    let endless = "head -c 1G /dev/zero";
    let servers = json!({"loud": {"command": "head", "args": ["-c", "1G", "/dev/zero"]}});
    let rig = Rig::new().patched(json!([{"id": "mcp", "config": {"mcpServers": servers}}]));
    let hook = json!({"type": "command", "command": format!("{endless} >&2; exit 2")});
    rig.write(
        "user/state/hooks.json",
        json!({"hooks": {"PreToolUse": [{"matcher": "Glob", "hooks": [hook]}]}}).to_string(),
    );
    let mut talk = capped_talk(&rig);
    for (tool, arguments, said) in [
        ("bash", json!({"command": endless}), "bytes cut"),
        ("bash", json!({"command": endless, "run_in_background": true}), "bash-1"),
        ("job_output", json!({"job_id": "bash-1", "wait": true}), "bytes were not kept"),
        ("glob", json!({"pattern": "*"}), "denied"),
    ] {
        assert_short(&talk.call(tool, arguments), said);
    }
    talk.host.wait_for("exceeded the maximum line length");
    talk.end().success();
}

#[test]
fn a_page_without_end_is_cut() {
    let config = json!({"allowHosts": ["*"], "allowPrivate": ["127.0.0.1"]});
    let rig = Rig::new().patched(json!([{"id": "web", "config": config}]));
    let site = Model::start();
    let mut talk = capped_talk(&rig);
    talk.begin("web_fetch", json!({"url": site.url}));
    let mut page = site.next();
    let piece = vec![b'x'; 1 << 20];
    std::thread::scope(|threads| {
        threads.spawn(move || (0..1024).for_each(|_| _ = page.raw(&piece)));
        assert_short(&talk.resume(), "cut at 5 MB");
    });
}

#[test]
fn a_model_that_never_ends_an_event_is_cut_off() {
    let rig = Rig::new();
    std::thread::scope(|threads| {
        let host = capped(&rig, HEADLESS);
        let host = threads.spawn(move || host.wait());
        let mut request = rig.model.next();
        let piece = vec![b'x'; 1 << 20];
        while !host.is_finished() {
            request.raw(&piece);
        }
        host.join().unwrap().exits(1, &["an event has over 64 MiB"]);
    });
}

#[test]
fn an_idle_host_does_not_wake() {
    let rig = Rig::new();
    let mut client = rig.client(&["sdk"]);
    client.ok("initialize", json!({"cwd": rig.workspace}));
    client.ok(
        "session/prompt",
        json!({"sessionId": "s", "contentBlocks": [{"type": "text", "text": "go"}]}),
    );
    rig.model.next().bash("true");
    rig.model.next().answer("Done.");
    client.ok("session/wait", json!({"sessionId": "s"}));
    let mut last = (0, std::time::Instant::now());
    wait_until("it has slept through two seconds", || {
        let count = wake_ups_of(client.child.id());
        last = if count == last.0 { last } else { (count, std::time::Instant::now()) };
        last.1.elapsed().as_secs() >= 2
    });
}
