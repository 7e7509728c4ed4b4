//! Sessions that outgrow the model's window.

use crate::support::*;

const OVERFLOW: &str = r#"{"error": {"message": "This model's maximum context length is 16000 tokens. However, you requested more.", "code": "context_length_exceeded"}}"#;

/// Denser than the four bytes a token that the host assumes until it is told a count.
fn tokens(request: &Request) -> usize {
    request.body.to_string().len() / 3
}

fn asks_for_summary(request: &Request) -> bool {
    request.last_text().starts_with("The conversation is about to be shortened")
}

/// Plays a model with a window of 16,000 tokens that reads a file in each of `steps` steps. Gives
/// how many requests overflowed, and how many asked for a summary.
fn play(rig: &Rig, args: &[&str], task: &str, steps: usize) -> (usize, usize) {
    rig.write("workspace/notes", "a line of the notes, which say little\n".repeat(60));
    let host = rig.start(&[&["headless"], args, &[task]].concat());
    let mut step = 0;
    let mut overflows = 0;
    let mut summaries = 0;
    while step <= steps {
        let mut request = rig.model.next();
        request.assert_paired();
        assert!(request.messages().iter().any(|it| it["content"] == task), "step {step}");
        let usage = json!({"prompt_tokens": tokens(&request), "completion_tokens": 20});
        if tokens(&request) > 16_000 {
            overflows += 1;
            request.refuse(400, "", OVERFLOW);
            continue;
        }
        if asks_for_summary(&request) {
            summaries += 1;
            request.delta(json!({"content": "I have read the notes."})).finish("stop");
        } else if step < steps {
            step += 1;
            let arguments = json!({"file_path": "notes", "limit": 100 + step}).to_string();
            let call = call_delta(&format!("{task}{step}"), "read", &arguments);
            let said = format!("This is step {step}. {}", "Let me think. ".repeat(20));
            request.delta(json!({"content": said, "tool_calls": [call]})).finish("tool_calls");
        } else {
            step += 1;
            request.delta(json!({"content": "Done."})).finish("stop");
        }
        request.event(json!({"choices": [], "usage": usage})).done();
    }
    assert_eq!(host.wait().success().stdout.lines().last(), Some("Done."));
    (overflows, summaries)
}

fn window(rig: &Rig) -> String {
    rig.layer("window.yml", json!([{"id": "compaction", "config": {"contextWindow": 16_000}}]))
}

#[test]
fn five_hundred_steps_fit_a_small_window_and_people_still_see_all() {
    let rig = Rig::new();
    let (overflows, summaries) = play(&rig, &["--patch", &window(&rig)], "read on", 500);
    assert_eq!(overflows, 0);
    assert!((1..100).contains(&summaries), "{summaries}");
    let shown = rig.session(&["show", &rig.session_id()]);
    assert!((1..=500).all(|step| shown.contains(&format!("This is step {step}."))));
    assert_eq!(shown.matches("which say little").count(), 500 * 60);
    let sent = rig.session(&["show", &rig.session_id(), "--step", "500"]);
    assert_has(&sent, &["read on", "I have read the notes.", "This is step 499."]);
    assert!(!sent.contains("This is step 1."));
    let replay = ["replay", &rig.session_id(), "--patch", &window(&rig)];
    assert_has(&rig.session(&replay), &["All 1002 messages are the same."]);
}

#[test]
fn an_overflow_compacts_and_teaches_the_window() {
    let (overflows, summaries) = play(&Rig::new(), &[], "read on", 80);
    assert_eq!(overflows, 1);
    assert!(summaries > 0);
}

#[test]
fn a_compaction_in_the_second_request_goes_on_with_that_request() {
    let rig = Rig::new();
    play(&rig, &[], "first", 1);
    let (_, summaries) = play(&rig, &["--patch", &window(&rig), "--continue"], "second", 80);
    assert!(summaries > 0);
    let sent = rig.session(&["show", &rig.session_id(), "--step", "80"]);
    assert!(sent.contains("user:\n  second") && !sent.contains("user:\n  first"), "{sent}");
}

#[test]
fn a_person_can_ask_for_one() {
    let rig = Rig::new();
    play(&rig, &[], "first", 6);
    assert_eq!(play(&rig, &["--continue", "--compact"], "second", 2), (0, 1));
    assert_has(&rig.session(&["replay", &rig.session_id()]), &["messages are the same"]);
}

#[test]
fn a_thousand_compactions_copy_no_history() {
    let rig = Rig::new().with("DSH_SKIP_INVARIANTS", true);
    let tiny =
        rig.layer("tiny.yml", json!([{"id": "compaction", "config": {"contextWindow": 1000}}]));
    let host = rig.start(&["headless", "--patch", &tiny, "go"]);
    let mut summaries = 0;
    for step in 0.. {
        let mut request = rig.model.next();
        if asks_for_summary(&request) {
            summaries += 1;
            request.answer("So far, so good.");
        } else if summaries < 1000 {
            request.delta(json!({"content": format!("<step {step}> {}", "word ".repeat(400))}));
            request.call("glob", json!({"pattern": format!("{step}")}));
        } else {
            request.answer("Done.");
            break;
        }
    }
    host.wait().success();
    let log = rig.log();
    let said = log.iter().filter(|it| it["type"] != "assistant/chunk").map(Value::to_string);
    assert_eq!(said.filter(|line| line.contains("<step 0>")).count(), 1);

    let listed = rig.session(&["list", "--json"]);
    let modified = std::fs::metadata(rig.log_path()).unwrap().modified().unwrap();
    std::fs::File::create(rig.log_path()).unwrap().set_modified(modified).unwrap();
    assert_eq!(rig.session(&["list", "--json"]), listed, "listing has read the log");
}

#[test]
fn long_output_spills_to_a_file_that_the_agent_can_read() {
    let rig = Rig::new();
    let host = rig.start(&["headless", "go"]);
    rig.model.next().bash("seq 100000");
    let request = rig.model.next();
    let text = request.last_text().to_owned();
    assert!(text.len() < 50_000 && text.starts_with("1\n2\n") && !text.contains("\n50000\n"));
    let path = &text[text.find('/').unwrap()..text.find(" …]").unwrap()];
    request.bash(&format!("seq 100000 | cmp - '{path}' && echo whole"));
    let request = rig.model.next();
    assert_eq!(request.last_text(), "whole\n");
    request.call("read", json!({"file_path": path, "offset": 50_000, "limit": 1}));
    assert_has(rig.model.next().answer("Done.").last_text(), &["50000"]);
    host.wait().success();
}
