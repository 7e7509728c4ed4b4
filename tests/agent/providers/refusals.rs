//! Law M3: a session goes on after its provider has refused a request.

use super::*;

/// Gives the first request whose body is not at fault.
pub fn refuse_while(
    rig: &Rig,
    status: u16,
    reason: &str,
    is_at_fault: impl Fn(&str) -> bool,
) -> Request {
    loop {
        let request = rig.model.next();
        if !is_at_fault(&request.body.to_string()) {
            return request;
        }
        refuse(request, status, reason);
    }
}

/// Gives how many requests were refused before the host ended.
fn refuse_all(rig: &Rig, host: &mut Process, status: u16, reason: &str) -> usize {
    let mut count = 0;
    wait_until("the host ends", || {
        if let Some(request) = rig.model.waiting() {
            refuse(request, status, reason);
            count += 1;
        }
        !host.is_running()
    });
    count
}

fn print_much(request: Request, step: usize) {
    request.bash(&format!("echo start-$((100 + {step})); seq 1500"));
}

#[test]
fn a_request_that_is_too_large_shrinks_whatever_the_words_also_when_a_summary_is_refused() {
    for (status, reason) in [
        (413, "<html>Request Entity Too Large</html>"),
        (400, "This model's maximum prompt length is 12000 but the request has more"),
        (400, "Your request exceeded model token limit: 12000"),
        (500, "Context size has been exceeded."),
        (400, "Die Anfrage ist zu lang"),
    ] {
        let rig = rig();
        let host = rig.start(&["headless", "the task"]);
        let is_at_fault =
            |body: &str| body.len() > 45_000 || body.contains("about to be shortened");
        for step in 0..10 {
            let request = refuse_while(&rig, status, reason, is_at_fault);
            request.assert_paired();
            assert_has(&request.body.to_string(), &["the task"]);
            if step > 0 {
                assert_has(request.last_text(), &[&format!("start-{}", 99 + step), "\n750\n"]);
            }
            print_much(request, step);
        }
        say(refuse_while(&rig, status, reason, is_at_fault), "Done.");
        assert_eq!(host.wait().success().stdout, "Done.\n");
        assert_eq!(
            rig.session(&["show", &rig.session_id()]).matches(" 750\n").count(),
            10,
            "{reason}"
        );
    }
}

#[test]
fn too_many_images_cost_the_oldest_ones() {
    let rig = rig();
    let host = rig.start(&["headless", "go"]);
    let next = || {
        refuse_while(&rig, 400, "at most 3 are allowed", |body| body.matches("iVBOR").count() > 3)
    };
    for step in 0..4 {
        rig.write(&format!("workspace/{step}.png"), picture(8, 8));
        next().call("read_image", json!({"file_path": format!("{step}.png")}));
    }
    let request = say(next(), "Done.");
    assert_has(&request.messages().last().unwrap().to_string(), &["iVBOR"]);
    assert_eq!(request.body.to_string().matches("An image is left out").count(), 2);
    host.wait()
        .exits(0, &["no longer sees the images of 2 earlier messages", "at most 3 are allowed"]);
}

#[test]
fn moderation_costs_the_one_result_and_both_are_told() {
    for (status, reason) in
        [(403, "Your input was flagged"), (400, "Content Exists Risk"), (400, "no")]
    {
        let rig = rig();
        rig.write("workspace/a", "harmless-a");
        rig.write("workspace/b", "forbidden words");
        rig.write("workspace/c", "harmless-c");
        let host = rig.start(&["headless", "go"]);
        print_much(rig.model.next(), 0);
        let [a, b, c] = ["a", "b", "c"].map(|name| json!({ "file_path": name }).to_string());
        call_all(rig.model.next(), &[("a", "read", &a), ("b", "read", &b), ("c", "read", &c)]);
        let taken = say(
            refuse_while(&rig, status, reason, |body| body.contains("forbidden words")),
            "Done.",
        );
        assert_has(
            &taken.body.to_string(),
            &["\\n750\\n", "harmless-a", "harmless-c", "This is left out"],
        );
        host.wait().exits(0, &["no longer sees the result of `read", "\"b\"", reason]);

        let talk = rig.converse(&["--continue"]);
        assert_eq!(talk.request().messages()[..taken.messages().len()], *taken.messages());
        talk.end().success();
        assert_has(&rig.session(&["show", &rig.session_id()]), &["forbidden words"]);
    }
}

#[test]
fn an_error_of_key_credit_rate_or_server_changes_no_request() {
    for (status, reason) in [
        (401, "bad key"),
        (402, "pay"),
        (400, "Your credit balance is too low"),
        (429, "slow"),
        (503, "down"),
    ] {
        let rig = rig();
        let mut host = rig.start(&["headless", "go"]);
        print_much(rig.model.next(), 0);
        let first = refuse(rig.model.next(), status, reason).body;
        wait_until("the host ends", || {
            if let Some(request) = rig.model.waiting() {
                assert_eq!(refuse(request, status, reason).body, first);
            }
            !host.is_running()
        });
        host.wait().exits(1, &[reason]);
    }
}

#[test]
fn a_changed_setting_explains_a_refusal() {
    let rig = rig();
    let mut talk = rig.converse(&[]);
    talk.bash("seq 1500");
    talk.end().success();
    let mut host = rig.start(&["headless", "--continue", "--effort", "max", "more"]);
    assert_eq!(refuse_all(&rig, &mut host, 400, "unsupported value"), 1);
    host.wait().exits(1, &["unsupported value", "the effort `default`"]);
}

#[test]
fn if_no_attempt_is_taken_the_history_stays_as_it_was() {
    let rig = rig();
    let mut host = rig.start(&["headless", "go"]);
    (0..3).for_each(|step| print_much(rig.model.next(), step));
    let first = refuse(rig.model.next(), 400, "never");
    assert!((1..=40).contains(&refuse_all(&rig, &mut host, 400, "never")));
    host.wait().exits(1, &["the history stays as it was", "AGENTS.md"]);
    let talk = rig.converse(&["--continue"]);
    assert_eq!(talk.request().messages()[..first.messages().len()], *first.messages());
}

#[test]
fn a_call_that_is_itself_refused_leaves_the_model_a_list_of_what_has_run() {
    let rig = rig();
    let host = rig.start(&["headless", "go"]);
    let [append, search] = ["echo row >> ledger", "grep -c forbidden ledger"]
        .map(|it| json!({ "command": it }).to_string());
    call_all(rig.model.next(), &[("a", "bash", &append), ("b", "bash", &search)]);
    let taken = say(
        refuse_while(&rig, 400, "Content Exists Risk", |body| body.contains("forbidden")),
        "Done.",
    );
    assert_has(taken.last_text(), &["have been made", "echo row >> ledger", "bash (left out)"]);
    host.wait().success();
}
