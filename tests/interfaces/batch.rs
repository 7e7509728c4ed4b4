//! Many tasks at once.

use crate::support::*;
use nix::sys::signal::Signal;

fn tasks(rig: &Rig, count: usize) -> String {
    let line = |n| {
        format!(
            "{}\n",
            json!({"id": n, "task": format!("task-{n}."), "check": format!("test $(cat out) = task-{n}.")})
        )
    };
    rig.write("tasks.jsonl", (0..count).map(line).collect::<String>())
}

fn task_of(request: &Request) -> String {
    request.messages()[1]["content"].as_str().unwrap().into()
}

/// Does the task's one step, or ends it.
fn play(request: Request) {
    let command = format!("echo {} > out", task_of(&request));
    if request.messages().len() == 2 {
        request.bash(&command)
    } else {
        request.answer(&command)
    };
}

#[test]
fn all_run_at_once_apart_from_each_other_and_a_killed_batch_repeats_no_finished_task() {
    let rig = Rig::new();
    let args = ["batch", &tasks(&rig, 40), "--jobs", "40"];
    let host = rig.start(&args);
    let mut waiting: Vec<_> = (0..40).map(|_| rig.model.next()).collect();
    let finished: Vec<_> = waiting[..20].iter().map(task_of).collect();
    waiting.drain(..20).for_each(play);
    (0..20).for_each(|_| play(rig.model.next()));
    wait_until("half are done", || host.stdout().lines().count() == 20);
    host.stop(Signal::SIGKILL);

    let host = rig.start(&args);
    for request in (0..40).map(|_| rig.model.next()) {
        assert!(!finished.contains(&task_of(&request)));
        play(request);
    }
    let ended = host.wait().exits(0, &["40/40"]);
    let mut results = json_lines(&ended.stdout);
    results.sort_by_key(|it| it["id"].as_u64());
    assert_eq!(
        each(&results, "/answer"),
        json!(Vec::from_iter((0..40).map(|n| format!("echo task-{n}. > out"))))
    );
    assert!(results.iter().all(|it| it["passed"] == true && it["steps"] == 2));
    assert_eq!(rig.home.join("batches").read_dir().unwrap().count(), 0);
}

#[test]
fn patches_are_compared_on_copies_of_a_workspace() {
    let rig = Rig::new();
    rig.write("source/file", "old\n");
    let lines = ["a", "b"].map(|id| json!({"id": id, "task": "Change it", "workspace": "source", "check": "grep new file", "difficulty": 3}));
    let tasks = rig.write("tasks.jsonl", format!("\u{feff}{}\r\n\r\n{}", lines[0], lines[1]));
    let [good, bad] = [("good", "echo new >> file"), ("bad", "true")].map(|(name, command)| {
        std::fs::rename(rig.script(&[bash(command)]), rig.workspace.join(name)).unwrap();
        name
    });
    let typo = rig.layer("typo.yml", json!([{"id": "lop"}]));
    let refused = rig.run(&["batch", &tasks, "--compare", good, "--compare", &typo]);
    assert_eq!(refused.exits(2, &["did you mean `loop`", "nothing has run"]).stdout, "");
    let args = ["batch", &tasks, "--compare", good, "--compare", bad, "--results", "results"];
    let ended =
        rig.run(&args).exits(1, &["good         2/2   100%     2.0", "bad          0/2     0%"]);
    assert_eq!(each(&json_lines(&ended.stdout), "/passed"), json!([true, true, false, false]));
    assert_eq!(rig.read("source/file"), b"old\n");

    let whole = rig.read("workspace/results");
    rig.write("workspace/results", &whole[..whole.len() - 20]);
    rig.run(&args).exits(1, &["0/2"]);
    assert_eq!(json_lines(&String::from_utf8(rig.read("workspace/results")).unwrap()).len(), 4);
    assert_eq!(json_lines(&rig.session(&["list", "--json"])).len(), 5);
}

#[test]
fn a_bad_file_runs_nothing_and_an_interruption_or_a_missing_key_fails_no_task() {
    let mut rig = Rig::new();
    let good = "{\"id\": 1, \"task\": \"go\"}\n";
    let cases = [
        (good.repeat(2), "line 2: an earlier line"),
        (format!("{good}{{\"id\": 2"), "line 2: each line must be one JSON object"),
        (good.replace('}', ", \"checks\": \"true\"}"), "`checks` would be passed over"),
        (good.replace('}', ", \"workspace\": \"none\"}"), "none: No such file"),
        ("\n".into(), "has no task"),
    ];
    for (text, complaint) in cases {
        rig.run(&["batch", &rig.write("bad.jsonl", text)]).exits(2, &[complaint]);
    }
    let args = ["batch", &rig.write("good.jsonl", good), "--results", "results"];
    rig.run(&[args[0], args[1], args[2], args[1]]).exits(2, &["does not hold a batch's results"]);
    let host = rig.start(&args);
    let _request = rig.model.next();
    assert_eq!(host.stop(Signal::SIGINT).exits(130, &[]).stdout, "");
    rig.env.retain(|(name, _)| *name != "DEEPSEEK_API_KEY");
    assert_has(&rig.run(&args).stderr, &["DEEPSEEK_API_KEY"]);
    assert_eq!(rig.read("workspace/results"), b"");
}

#[test]
fn an_outage_fails_no_task() {
    let rig = Rig::new().patched(json!([{"id": "retry", "disabled": true}]));
    let tasks = rig.write("tasks.jsonl", r#"{"id": 1, "task": "go"}"#);
    let args = ["batch", &tasks, "--results", "results"];
    for status in [None, Some(402), Some(429)] {
        let host = rig.start(&args);
        let mut request = rig.model.next();
        match status {
            Some(status) => request.refuse(status, "", "Not now"),
            None => request.hang_up(),
        }
        assert_eq!(host.wait().exits(1, &["the same command goes on"]).stdout, "");
    }
    let host = rig.start(&args);
    rig.model.next().answer("Done.");
    assert_eq!(each(&json_lines(&host.wait().success().stdout), "/passed"), json!([true]));
}

#[test]
fn a_providers_failure_is_no_tasks_and_one_refused_task_stops_no_other() {
    let rig = Rig::new().patched(json!([{"id": "retry", "config": {"maxRetries": 0}}]));
    let args = ["batch", &tasks(&rig, 3), "--jobs", "1", "--results", "results"];
    for (status, body) in [(503, "overloaded"), (404, "no such model"), (403, "not for this key")] {
        let host = rig.start(&args);
        (0..3).for_each(|_| rig.model.next().refuse(status, "", body));
        assert_eq!(host.wait().exits(1, &[body, "3 task(s) have no result"]).stdout, "");
    }
    let host = rig.start(&args);
    rig.model.next().refuse(403, "", "flagged by moderation");
    (0..4).for_each(|_| play(rig.model.next()));
    let ended = host.wait().exits(1, &["2/3"]);
    assert_has(&ended.stdout, &["flagged by moderation"]);
    assert!(!ended.stdout.contains("Check the key"));
    rig.run(&args).exits(1, &["2/3"]);
}
