//! What every store must do, and what `session` derives from a log.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;

fn rig_with(store: &str) -> Rig {
    let rig = Rig::new();
    if store == "sqlite" {
        rig.use_sqlite();
    }
    rig
}

fn conforms(store: &str) {
    let rig = rig_with(store);
    let host = rig.start(&["headless", "Fix the Crème brûlée"]);
    rig.model.next().bash("echo '```' $'\\e[2J'");
    let mut request = rig.model.next();
    let id = rig.session_id();
    for args in [&["headless", "--continue", "x"][..], &["session", "delete", &id]] {
        rig.run(args).exits(1, &[&format!("in use by process {}", host.pid()), "session fork"]);
    }
    assert_eq!(of_type(&rig.exported(&id), "tool/result").len(), 1);
    let usage =
        json!({"prompt_tokens": 9000, "prompt_cache_hit_tokens": 6000, "completion_tokens": 5});
    request.delta(json!({"content": "A"})).finish("stop");
    request.event(json!({"choices": [], "usage": usage})).done();
    host.wait().success();

    let stats: Value = serde_json::from_str(&rig.session(&["stats", &id[..5], "--json"])).unwrap();
    assert_eq!((&stats["steps"], &stats["tools"]["bash"]["calls"]), (&json!(2), &json!(1)));
    assert_eq!(stats["usage"]["deepseek/deepseek-flash"]["cacheReadTokens"], 6000);
    let listed = &json_lines(&rig.session(&["list", "--json"]))[0];
    assert_eq!(listed["title"], "Fix the Crème brûlée");
    assert_eq!((&listed["tokens"], &listed["cost"]), (&stats["tokens"], &stats["cost"]));
    assert!(listed["cost"].as_f64().unwrap() > 0.0);
    assert_has(&rig.session(&["search", "CRÈME"]), &[&id, "turn 1"]);
    assert_eq!(rig.run(&["session", "search", "soufflé"]).code, 1);
    assert!(!rig.session(&["show", &id]).contains('\x1b'));
    assert_has(&rig.session(&["export", &id, "--format", "markdown"]), &["````\n``` "]);
    assert!(!rig.session(&["export", &id]).contains(KEY));
    for file in rig
        .exec(
            "",
            "find",
            &["user/state", "-mindepth", "1", "!", "-type", "l", "!", "-name", "patch.yml"],
        )
        .lines()
    {
        assert_eq!(
            rig.root.join(file).metadata().unwrap().permissions().mode() & 0o77,
            0,
            "{file}"
        );
    }

    assert_eq!(rig.turn(&["--resume", &id[..5], "b"], "B").as_array().unwrap().len(), 5);
    let fork = rig.session(&["fork", &id, "--turn", "1"]);
    rig.run(&["session", "fork", &id, "--turn", "3"]).exits(2, &["no turn 3"]);
    rig.session(&["delete", &id]);
    rig.run(&["session", "show", &id]).exits(2, &["there is no session"]);
    assert_eq!(rig.turn(&["--resume", fork.trim(), "c"], "C").as_array().unwrap()[3..], ["A", "c"]);
}

#[test]
fn jsonl_conforms() {
    conforms("jsonl");
}

#[test]
fn sqlite_conforms() {
    conforms("sqlite");
}

#[test]
fn a_session_moves_to_the_other_store_and_back() {
    let first = rig_with("jsonl");
    first.turn(&["a"], "A");
    let id = first.session_id();
    let exported = first.session(&["export", &first.session_id()]);
    for store in ["sqlite", "jsonl"] {
        let rig = rig_with(store);
        let saved = format!("\u{feff}{}\r\n", exported.replace('\n', "\r\n"));
        assert_eq!(rig.session(&["import", &rig.write("log.jsonl", saved)]).trim(), id);
        assert_eq!(rig.session(&["export", &id]), exported);
        assert_eq!(rig.turn(&["--resume", &id, "b"], "B"), json!(["a", "A", "b"]));
    }
}

#[test]
fn a_stored_log_of_format_1_opens_whole() {
    let rig = Rig::new();
    let stored = include_bytes!("../fixtures/format-1.jsonl.zst");
    let text = String::from_utf8(zstd::decode_all(&stored[..]).unwrap()).unwrap();
    let id = json_lines(&text)[0]["id"].as_str().unwrap().to_owned();
    rig.write(&format!("user/state/sessions/any/{id}/session.jsonl.zst"), stored);
    assert_eq!(rig.session(&["export", &id]), text);
    assert_has(&rig.session(&["show", &id]), &["call bash", "compacted the history"]);
    assert_has(&rig.turn(&["--resume", &id, "next"], "Done.").to_string(), &["compacted-summary"]);
}

/// One process plays seeded turns and so folds event by event. A fork of each turn is folded whole.
#[test]
fn a_fork_has_the_history_that_its_parent_had_then() {
    for seed in 0..4 {
        let rig = Rig::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let _host = rig.serve("base");
        let mut opening = Vec::new();
        for turn in 1..=5 {
            let compacts = turn > 2 && random.bool();
            let mut steps = random.usize(..4);
            if compacts {
                rig.ctl(&["compact"]).success();
            }
            rig.ctl(&["send", &format!("task {turn}")]).success();
            opening.push(None);
            loop {
                let mut request = rig.model.next();
                if !compacts && opening[turn - 1].is_none() {
                    opening[turn - 1] = Some(request.messages().to_vec());
                }
                if request.last_text().starts_with("The conversation is about") {
                    request.answer("A summary.");
                } else if steps == 0 {
                    request.answer("Done.");
                    break;
                } else {
                    steps -= 1;
                    request.delta(json!({"reasoning_content": "Hm.".repeat(random.usize(1..999))}));
                    let (tool, arguments) = random
                        .choice([bash("seq 3000"), read("absent"), ("nope", json!({}))])
                        .unwrap();
                    request.call(tool, arguments);
                }
            }
            let ended = || of_type(&rig.exported(&rig.session_id()), "turn/end").len();
            wait_until("the turn ends", || ended() == turn);
        }
        let id = rig.session_id();
        let parent = rig.exported(&rig.session_id());
        for (turn, expected) in opening.iter().enumerate().skip(1) {
            let Some(expected) = expected else { continue };
            let fork = rig.session(&["fork", &id, "--turn", &turn.to_string()]);
            let mut copied = rig.exported(fork.trim());
            assert_eq!(copied.pop().unwrap()["type"], "session/forked");
            assert!(parent.starts_with(&copied));
            let host =
                rig.start(&["headless", "--resume", fork.trim(), &format!("task {}", turn + 1)]);
            let mut sent = rig.model.next().answer("Done.").messages().to_vec();
            sent.retain(|it| !it.to_string().contains("a copy of one that went on"));
            assert_eq!(&sent, expected, "seed {seed}");
            host.wait().success();
        }
    }
}
