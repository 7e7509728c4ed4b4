//! The chat, in a real terminal.

use crate::support::*;
use nix::sys::signal::Signal;

fn chat(rig: &Rig, args: &[&str]) -> Terminal {
    let terminal = rig.in_terminal(args);
    terminal.shows("Ask anything");
    terminal
}

#[test]
fn a_turn_with_an_approval_a_steer_a_loop_swap_a_resize_and_a_cancel() {
    let rig = Rig::new();
    let mut chat = chat(&rig, &[]);
    let gate = rig.gate();
    chat.shows("deepseek/deepseek-flash · react · workspace-write").enter("Do it");
    rig.model
        .next()
        .call("bash", escalated(bash(&format!("echo so far; {}", gate.command)), "network").1);
    chat.shows("bash needs `network`: It needs that.")
        .press("1st")
        .shows("› 1st")
        .press("\x03")
        .enter("1");
    let running = gate.reached();
    chat.shows("\n  so far").enter("and mind this").shows("steers the next step: and mind this");
    chat.press("later").shows("› later").press("\t").shows("queued for the next turn: later");
    chat.enter("/loop plan").shows("reloaded in").shows("· plan ·");
    drop(running);

    let mut request = rig.model.next();
    assert_has(&request.body.to_string(), &["so far", "and mind this"]);
    chat.resize(40);
    chat.shows("plan · wor…");
    request.delta(json!({"content": "one two three four five six seven eight nine ten\nHalf"}));
    chat.shows("six seven\n  eight nine ten\n  Half")
        .press("\x1b")
        .shows("the turn was interrupted")
        .shows("› later");
    chat.press("\x03\x04");
    assert_eq!(chat.ends(), Some(0));
    assert_eq!(
        each(&of_type(&rig.log(), "step/start"), "/loop"),
        json!(["loop-react", "loop-plan"])
    );
    assert_eq!(each(&of_type(&rig.log(), "turn/end"), "/reason/kind"), json!(["aborted"]));
}

#[test]
fn its_own_reload_keeps_the_draft_the_reply_and_the_question() {
    let rig = Rig::new();
    let mut chat = chat(&rig, &[]);
    let reload = |id: &str, plugin: &str| {
        let library = rig.rebuilt(plugin);
        rig.ctl(&["set", id, &library]).success();
        wait_until("the old row has gone", || rig.status()["retiring"] == json!([]));
    };
    chat.enter("Go");
    let mut request = rig.model.next();
    request.delta(json!({"content": "Before "}));
    chat.shows("Before").press("a draft, 你好").shows("你好");
    reload("ui", "ui-chat");
    request.delta(json!({"content": "and after."}));
    chat.shows("Before and after.").press("!").shows("› a draft, 你好!");
    request.call("bash", escalated(bash("true"), "network").1);
    chat.shows("waits for an answer");
    reload("ui", "ui-chat");
    chat.shows("› a draft, 你好!").press("\x03").shows("Allow `network`?").press("not so");
    chat.shows("› not so");
    reload("ui", "ui-chat");
    reload("common", "ui-common");
    chat.shows("› not so").press("\r");
    assert_has(
        rig.model.next().call("bash", escalated(bash("false"), "network").1).last_text(),
        &["not so"],
    );
    chat.shows("$ false")
        .press("\x1b")
        .shows("cancelled while it waited for approval")
        .shows("Ask anything")
        .enter("/quit");
    assert_eq!(chat.ends(), Some(0));
}

#[test]
fn the_terminal_is_restored_after_a_signal_a_crash_and_a_panic() {
    let rig = Rig::new();
    for signal in
        [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGABRT, Signal::SIGSEGV]
    {
        let mut chat = chat(&rig, &[]);
        chat.signal(signal);
        assert_ne!(chat.ends(), Some(0), "{signal}");
    }
    rig.write("libprobe.so", probe(0));
    let mut chat = chat(
        &rig,
        &["--patch", &rig.layer("bad.yml", json!([row("loop", json!({"agent_loop": "panic"}))]))],
    );
    chat.enter("Go").shows("panic").shows("Ask anything").press("\x04");
    assert_eq!(chat.ends(), Some(0));
}

#[test]
fn what_models_tools_and_pastes_bring_stays_text() {
    let rig = Rig::new().with("NO_COLOR", 1);
    let chat = chat(&rig, &[]);
    chat.press("\x1b[200~/new\rsecond\x1b]0;pasted\x07\x1b[201~")
        .shows("second")
        .press("\x01\x1b[A\x01x")
        .shows("x/new")
        .press("\r");
    let request = rig.model.next();
    assert_has(request.last_text(), &["x/new\nsecond"]);
    request.bash("printf '\\033]52;c;tool\\a\\033[31mred'");
    rig.model
        .next()
        .call("write", json!({"file_path": "a\x1b[5m", "content": "\x1b]0;file\x07\n"}));
    rig.model.next().answer("\x1b]0;model\x07 &#27;[7m \u{9b}7m **end**");
    chat.shows("7m end");
    let raw = chat.raw();
    assert!(!raw.contains(['\x07', '\u{9b}']) && !raw.contains("\x1b]"), "{raw:?}");
    let ends = |rest: &str| rest.chars().find(char::is_ascii_alphabetic);
    assert!(raw.split("\x1b[").skip(1).all(|rest| ends(rest) != Some('m')), "{raw:?}");
}

#[test]
fn diffs_todos_questions_files_and_history() {
    let rig = Rig::new();
    rig.write("workspace/src/Poem.txt", "one\ntwo\n");
    let chat = chat(&rig, &[]);
    chat.press("@sr")
        .shows("❯ @src/Poem.txt")
        .press("\x15Fix @poe")
        .shows("Fix @poe")
        .shows("❯ @src/Poem.txt")
        .press("\t")
        .shows("› Fix @src/Poem.txt")
        .press("\r");
    rig.model.next().call("read", read("src/Poem.txt").1);
    rig.model
        .next()
        .call("edit", json!({"file_path": "src/Poem.txt", "old_string": "two", "new_string": "2"}));
    rig.model
        .next()
        .call("todo_write", json!({"todos": [{"content": "Rhyme", "status": "in_progress"}]}));
    let options = json!([{"label": "Short"}, {"label": "Long"}]);
    rig.model.next().call(
        "ask_user_question",
        json!({"questions": [{"id": "q", "question": "How?", "options": options}]}),
    );
    chat.shows("2 -two\n      2 +2").shows("▸ Rhyme").shows("2. Long").enter("2");
    let mut request = rig.model.next();
    request.delta(json!({"reasoning_content": "Deep thoughts here"}));
    assert_eq!(
        request
            .answer("src/*.rs, lib/*.rs, __init__.py and *this*\n\n    a*b*c  # __x__")
            .last_text(),
        "q: Long\n"
    );
    chat.shows("src/*.rs, lib/*.rs, __init__.py and this\n")
        .shows("    a*b*c  # __x__")
        .shows("Thought in 3 words")
        .shows("Ask anything")
        .press("\x0f")
        .shows("Deep thoughts here");
    chat.press("\x1b[A").shows("here\n\n› Fix @src/Poem.txt");
}

#[test]
fn commands_change_the_agent_and_move_between_sessions() {
    let rig = Rig::new();
    let mut chat = chat(&rig, &[]);
    let turn = |chat: &Terminal, task: &str| {
        chat.enter(task);
        let request = rig.model.next().answer(&format!("Did {task}."));
        chat.shows(&format!("Did {task}.")).shows("Ask anything");
        request
    };
    turn(&chat, "first");
    chat.enter("/cost").shows("tokens in").enter("/nothing").shows("there is no command /nothing");
    chat.enter("/sandbox read-only")
        .shows("· read-only ·")
        .enter("/model deepseek/other")
        .shows("deepseek/other ·");
    chat.enter("/fork").shows("This is a copy.").shows("deepseek/other · react · read-only");
    assert_eq!(turn(&chat, "second").messages().len(), 4);
    chat.press("\x0c").enter("/new").shows("· session").enter("/help").shows("/compact");
    assert_eq!(turn(&chat, "third").messages().len(), 2);
    chat.enter("/resume")
        .shows("❯ 1.")
        .press("1")
        .shows("Did second.")
        .enter("/plugins")
        .shows("ui-chat")
        .press("\x04");
    assert_eq!(chat.ends(), Some(0));
    assert_eq!(json_lines(&rig.session(&["list", "--json"])).len(), 3);
}

#[test]
fn the_first_run_stores_a_key_and_never_shows_it() {
    let mut rig = Rig::new();
    rig.env.retain(|(name, _)| *name != "DEEPSEEK_API_KEY");
    let chat = rig.in_terminal(&[]);
    chat.shows("Which provider")
        .press("\r")
        .shows("Paste your DEEPSEEK_API_KEY")
        .press(KEY)
        .shows(&"*".repeat(KEY.len()));
    chat.press("\r").shows("KEY is stored").enter("Hello");
    assert_has(&rig.model.next().head, &[KEY]);
    assert!(!chat.raw().contains(KEY) && rig.read("user/state/history.jsonl") == b"\"Hello\"\n");
}
