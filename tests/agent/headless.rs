//! A whole run, as a person starts it.

use crate::support::*;
use nix::sys::signal::Signal;

#[test]
fn the_demo_swaps_its_loop_and_rolls_back_a_library() {
    let mut rig = Rig::new();
    rig.env.retain(|(name, _)| !name.starts_with("DEEPSEEK"));
    std::fs::remove_file(rig.home.join("lib")).unwrap();
    let ended =
        rig.run(&["run", repository().join("profiles/demo.yml").to_str().unwrap()]).success();
    assert_has(
        &ended.stderr,
        &[
            "model is scripted",
            "FAIL: 1 + 2",
            "loop-react -> loop-plan",
            "truncated",
            "PASS: 1 + 2",
        ],
    );
    let log = rig.log();
    assert_eq!(
        each(&of_type(&log, "host/reloaded"), "/outcome"),
        json!(["applied", "rolled-back"])
    );
    assert_eq!(each(&of_type(&log, "turn/end"), "/reason/kind"), json!(["completed"]));
    assert_eq!(
        std::fs::read_dir(rig.root.join("tmp")).unwrap().count(),
        0,
        "temporary folders are left"
    );
}

#[test]
fn a_turn_is_logged_in_upstreams_order() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "--json", "Say", "hi"]);
    let first = rig.model.next().bash("echo hi");
    assert_has(&first.head, &["post /chat/completions ", &format!("authorization: bearer {KEY}")]);
    assert_eq!((&first.body["model"], first.last_text()), (&json!("deepseek-flash"), "Say hi"));
    assert_has(
        first.messages()[0]["content"].as_str().unwrap(),
        &[rig.workspace.to_str().unwrap(), "no network"],
    );

    assert!(first.tools().contains(&"bash") && first.tools().is_sorted());
    let second = rig.model.next().answer("Hi.");
    assert_eq!(second.messages()[..2], *first.messages());
    assert_eq!((second.last_text(), second.connection), ("hi\n", first.connection));

    let events = host.wait().success().events();
    assert_eq!(events, rig.log());
    assert_eq!(each(&events, "/seq"), (0..events.len()).collect::<Value>());
    let types: Vec<_> = events
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .filter(|it| *it != "assistant/chunk")
        .collect();
    assert_eq!(
        types.join(" "),
        "agent/inbox/spliced host/composition turn/start agent/inbox/spliced step/start user/message request/header \
         assistant/message tool/call tool/result step/end step/start assistant/message step/end turn/end"
    );
}

#[test]
fn the_task_and_agents_md_work_as_people_save_them() {
    let rig = Rig::new();
    rig.write("workspace/AGENTS.md", "\u{feff}Use tabs.\r\nÇa va.\r\n");
    let task = std::fs::File::open(rig.write("task", "\u{feff}First line\r\nsecond\r\n")).unwrap();
    let host = Process::start(rig.command(BINARY, &["--profile", "headless"]).stdin(task));
    let request = rig.model.next().answer("Right.");
    assert!(request.messages()[0]["content"].as_str().unwrap().ends_with("\n\nUse tabs.\nÇa va."));
    assert_eq!(request.last_text(), "First line\nsecond");
    assert_eq!(host.wait().success().stdout, "Right.\n");
}

#[test]
fn agents_md_is_read_from_the_root_of_the_repository_down() {
    let mut rig = Rig::new();
    rig.write("workspace/AGENTS.md", "Above.");
    rig.write("workspace/part/AGENTS.md", "Near.");
    rig.workspace.push("part");
    let prompt = || rig.converse(&[]).request().messages()[0]["content"].to_string();
    assert!(!prompt().contains("Above."));
    rig.write("workspace/.git/HEAD", "ref: refs/heads/main");
    let prompt = prompt();
    assert!(prompt.find("Above.").unwrap() < prompt.find("Near.").unwrap());
}

#[test]
fn a_first_request_that_reads_no_file_does_not_wait_for_the_sandbox() {
    let mut rig = Rig::new();
    rig.write("workspace/.git/HEAD", "ref: refs/heads/main");
    rig.write("workspace/part/file", "");
    rig.workspace.push("part");
    let mut talk = rig.converse(&[]);
    let children = format!("/proc/{0}/task/{0}/children", talk.host.pid());
    let Ok(before) = std::fs::read_to_string(&children) else { return };
    talk.call("bash", json!({"command": "true"}));
    assert_eq!(before, "");
    assert_ne!(std::fs::read_to_string(&children).unwrap(), "");
}

#[test]
fn bad_arguments_exit_with_2_and_a_way_out() {
    let rig = Rig::new();
    for (args, complaint) in [
        (&["headless"][..], "there is no task"),
        (&["headless", "--jsno", "x"], "--help"),
        (&["headless", "--sandbox", "none", "x"], "workspace-write"),
        (&["headless", "--model", "gpt", "x"], "PROVIDER/MODEL"),
        (&["headless", "--model", "opnai/gpt", "x"], "deepseek, llama-cpp, ollama, openai"),
        (&["headless", "--continue", "x"], "no session to continue"),
        (&["headless", "--resume", "../..", "x"], "there is no session"),
        (&["haedless"], "did you mean `headless`?"),
        (&["run", "base", "a task"], "provides `main`"),
    ] {
        rig.run(args).exits(2, &[complaint]);
    }
    assert!(!rig.home.join("sessions").exists());
}

#[test]
fn a_failed_turn_names_the_way_out_and_can_be_continued() {
    let mut rig = Rig::new();
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let good = rig.env.clone();
    rig = rig.with("DEEPSEEK_API_KEY", "");
    rig.run(&["headless", "one"]).exits(1, &["DEEPSEEK_API_KEY is not set", "--resume"]);
    rig.env = good.clone();
    rig = rig.with("DEEPSEEK_BASE_URL", format!("http://{unused}"));
    let ended = rig
        .run(&["headless", "--continue", "two"])
        .exits(1, &[&format!("cannot connect to {unused}"), "baseUrl"]);
    assert_eq!(ended.stderr.matches("cannot connect").count(), 1);
    rig.env = good;

    let host = rig.start(&["headless", "--continue", "three"]);
    rig.model.next().refuse(
        401,
        "",
        json!({"error": {"message": format!("Bad key {KEY}")}}).to_string(),
    );
    host.wait().exits(1, &["HTTP 401: Bad key ***", "Check the key in DEEPSEEK_API_KEY"]);
    let host = rig.start(&["headless", "--continue", "four"]);
    let request = rig.model.next().answer("At last.");
    assert_eq!(each(&request.messages()[1..], "/content"), json!(["one", "two", "three", "four"]));
    host.wait().success();
    assert!(!Value::from(rig.log()).to_string().contains(KEY));
}

#[test]
fn an_interrupt_keeps_what_was_said_and_exits_with_130() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "--json", "go"]);
    let mut request = rig.model.next();
    request.delta(json!({"content": "So far", "tool_calls": [call_delta("1", "bash", "{")]}));
    host.wait_for("tool-call-delta");
    host.stop(Signal::SIGINT).exits(130, &["interrupted"]);
    let log = rig.log();
    let said = &of_type(&log, "assistant/message")[0];
    assert_eq!(
        (&said["interrupted"], &said["message"]["content"]),
        (&json!(true), &json!([{"type": "text", "text": "So far"}]))
    );
    assert_eq!(log.last().unwrap()["data"]["reason"]["kind"], "aborted");
}

#[test]
fn control_sequences_do_not_reach_the_terminal() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "go"]);
    rig.model.next().bash("printf '\\033]0;x\\a' # \u{1b}[2J");
    rig.model.next().refuse(404, "", "\u{1b}[31m");
    let stderr = host.wait().exits(1, &["\\u{1b}]0;x"]).stderr;
    assert!(!stderr.contains(['\u{1b}', '\u{7}']));
}

#[test]
fn local_providers_follow_their_usual_variables() {
    let rig = Rig::new();
    let address = rig.model.url.replace("http://", "");
    let port = address.rsplit(':').next().unwrap().to_owned();
    let rig = rig
        .with("OLLAMA_HOST", address)
        .with("LLAMA_ARG_PORT", port)
        .with("DSH_MODEL", "ollama/org/name:7b");
    for (args, model) in [
        (&["headless", "go"][..], "org/name:7b"),
        (&["headless", "--model", "llama-cpp/any", "go"], "any"),
    ] {
        let host = rig.start(args);
        let request = rig.model.next().answer("Hi.");
        assert!(
            request.head.starts_with("post /v1/chat/completions ")
                && !request.head.contains("authorization")
        );
        assert_eq!(request.body["model"], model);
        host.wait().success();
    }
}

#[test]
fn slow_pipes_stall_neither_the_host_nor_its_reloads() {
    use std::io::{Read, Write};
    use std::process::Stdio;
    let rig = Rig::new();
    let mut host = rig
        .command(BINARY, &["headless", "--json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let reload = |_| rig.ctl(&["set", "ui", &rig.rebuilt("ui-headless")]).code == 0;
    let mut input = host.stdin.take().unwrap();
    input.write_all(b"One half, ").unwrap();
    wait_until("it reloads while it reads", || reload(1));
    input.write_all(b"and the other.").unwrap();
    drop(input);
    assert_eq!(
        rig.model.next().bash("yes | head -c 60000").last_text(),
        "One half, and the other."
    );
    let request = rig.model.next();
    assert!(reload(2));
    request.answer("Done.");
    let mut printed = String::new();
    host.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
    assert!(host.wait().unwrap().success());
    assert_eq!(json_lines(&printed), rig.log());
}

#[test]
fn queued_tasks_go_on_after_one_that_fails() {
    let rig = Rig::new();
    let _host = rig.serve("base");
    for task in ["a", "b", "c"] {
        rig.ctl(&["send", task]).success();
    }
    rig.model.next().bash("true");
    rig.model.next().refuse(404, "", "no");
    rig.model.next().refuse(404, "", "no");
    assert_eq!(rig.model.next().last_text(), "c");
}

#[test]
fn piped_input_joins_the_task_on_request_and_is_never_dropped_silently() {
    for (end, task, said) in [("-", "review\n\npiped", ""), ("", "review", "end with `-`")] {
        let rig = Rig::new();
        let line = format!("echo piped | \"$0\" headless review {end}");
        let host = Process::start(&mut rig.command("sh", &["-c", &line, BINARY]));
        assert_eq!(rig.model.next().answer("Done.").last_text(), task);
        host.wait().exits(0, &[said]);
    }
}

#[test]
fn typos_that_cannot_be_refused_are_pointed_out() {
    let rig = Rig::new();
    rig.write("user/state/patch.yaml", "[]");
    rig.write("user/state/patch.yml", "- {id: todo, disabled: true, profiles: [headles]}");
    let said = [
        "patch.yaml is not read; call it patch.yml",
        "is for `headles`, and is skipped; did you mean `headless`?",
        "no bundled plugin asks for `netwrk`",
    ];
    rig.converse(&["--allow", "netwrk,network,read-only,host:a"]).end().exits(0, &said);
    assert_eq!(of_type(&rig.log(), "session/notice").len(), 1);
}
