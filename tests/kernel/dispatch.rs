//! Laws D1 to D3, S1 to S3, and A2's unknown fields.

use crate::support::*;

fn intercepting(id: &str, how: &str) -> Value {
    row(id, json!({ "intercepts": how }))
}

#[test]
fn a_waterfall_wraps_in_row_order_and_keeps_unknown_fields() {
    let rig = Rig::new();
    let provider = row("p", json!({"provides": "a"}));
    let inner = intercepting("inner", "wrap");
    let _host = rig.serve_rows(&[intercepting("outer", "wrap"), provider.clone(), inner.clone()]);
    assert_eq!(
        rig.ask(&["p", "call"]),
        json!({"by": "p:", "trail": ["outer", "inner"], "newer": "kept", "grant": []})
    );

    for (how, trail) in
        [("twice", json!(["outer", "inner", "outer", "inner"])), ("veto", json!(["outer"]))]
    {
        rig.reload_rows(&[intercepting("outer", how), provider.clone(), inner.clone()]).success();
        assert_eq!(rig.ask(&["p", "call"])["trail"], trail);
    }
    rig.reload_rows(&[inner.clone(), provider.clone(), intercepting("outer", "veto")]).success();
    assert_eq!(rig.ask(&["p", "call"])["trail"], json!(["inner", "outer"]));
    rig.reload_rows(&[inner, provider, intercepting("outer", "fail")]).success();
    rig.ctl(&["p", "call"]).exits(1, &["told to fail"]);
}

#[test]
fn listeners_run_in_row_order_and_a_failing_one_disturbs_no_other() {
    let rig = Rig::new();
    let rows = |first: &str| {
        [("a", first), ("b", "silent"), ("c", "answer"), ("d", "answer")]
            .map(|(id, how)| row(id, json!({ "listens": how })))
    };
    let host = rig.serve_rows(&rows("silent"));
    let heard = |mode: &str| {
        let before = host.stderr().len();
        let ended = rig.ctl(&["b", mode]);
        let rows: String = host.stderr()[before..]
            .lines()
            .filter_map(|line| line.strip_prefix("heard "))
            .collect();
        (rows, ended.code, ended.stdout.trim().to_owned())
    };
    assert_eq!(heard("parallel"), ("abcd".into(), 0, r#"[null,null,"c","d"]"#.into()));
    rig.reload_rows(&rows("fail")).success();
    assert_eq!(heard("emit"), ("abcd".into(), 0, "null".into()));
    assert_eq!(heard("serial"), ("abc".into(), 0, r#""c""#.into()));
    assert_eq!(heard("parallel"), ("abcd".into(), 1, String::new()));
    host.wait_for("row `a` failed on `probe/ping`: told to fail");
}

#[test]
fn a_scope_sees_its_ancestors_and_closing_it_ends_all_in_it() {
    let rig = Rig::new();
    let _host = rig.serve_rows(&[row("p", json!({"provides": "a", "listens": "answer"}))]);
    let before = rig.row("p")["effects"].as_array().unwrap().len();
    let root = json!(["p:", ["p"]]);
    let below = json!(["outer", ["p", "outer"]]);
    let expected = json!({"seen": [root, below, below, root], "undone": ["outer", "inner"], "stuck": "ABORTED", "late": "ABORTED"});
    assert_eq!(rig.ask(&["p", "scopes"]), expected);
    assert_eq!(rig.row("p")["effects"].as_array().unwrap()[before..], ["scope test"]);
}

#[test]
fn a_grant_only_grows() {
    let rig = Rig::new();
    let rows = [
        intercepting("x", "restrict"),
        intercepting("y", "wrap"),
        intercepting("z", "restrict"),
        row("p", json!({"provides": "a"})),
    ];
    let _host = rig.serve_rows(&rows);
    assert_eq!(rig.ask(&["p", "call"])["grant"], json!(["x", "z"]));
}

#[test]
fn a_confined_row_uses_only_the_names_on_its_list() {
    let rig = Rig::new();
    let _host = rig.serve_rows(&[row("p", json!({"provides": "a"}))]);
    rig.ctl(&["p", "mount", "{}"])
        .exits(1, &["row `p/child` is confined, and may not use `probe/a`"]);
    rig.ctl(&["p", "mount", r#"{"guard":true}"#, "probe/a"])
        .exits(1, &["may not use `tools/guard`"]);
    assert_eq!(rig.ask(&["p", "mount", "{}", "probe/a"])["grant"], json!(["from the parent"]));
}

#[test]
fn a_stream_waits_for_its_reader_in_and_out_of_process() {
    let rig = Rig::new();
    let _host = rig
        .serve_rows(&[row("near", json!({})), with(row("far", json!({})), "isolate", "process")]);
    for (reader, writer) in [("near", "near"), ("near", "far"), ("far", "near")] {
        assert_eq!(rig.ask(&[reader, "stream", writer]), json!({"ahead": 16, "inOrder": 1000}));
    }
}

#[test]
fn any_order_of_any_guards_gives_one_verdict_that_no_approval_undoes() {
    for seed in 0..8 {
        let rig = Rig::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut guards: Vec<_> = ["v", "w", "x", "y"][..random.usize(1..=4)]
            .iter()
            .map(|id| (*id, random.bool()))
            .collect();
        let reasons: Vec<_> = guards
            .iter()
            .filter(|(_, denies)| *denies)
            .map(|(id, _)| format!("{id} says no"))
            .collect();
        let expected = if reasons.is_empty() {
            "ran\n".into()
        } else {
            format!("Error: the call was denied: {}", reasons.join("; "))
        };
        let script = rig.script(&[escalated(bash("echo ran"), "danger-full-access")]);
        for _ in 0..3 {
            random.shuffle(&mut guards);
            let rows: Vec<_> =
                guards.iter().map(|(id, denies)| row(id, json!({ "guard": denies }))).collect();
            let ended = rig.run(&[
                "run",
                &rig.profile(Some("headless"), &rows),
                "--patch",
                &script,
                "--allow=danger-full-access",
                "--json",
                "go",
            ]);
            assert_eq!(ended.success().tool_results(), [&*expected], "{guards:?}");
        }
    }
}

#[test]
fn a_redactor_catches_what_another_row_injects_in_either_order() {
    for order in [["inject", "redact"], ["redact", "inject"]] {
        let rig = Rig::new();
        let profile =
            rig.profile(Some("headless"), &order.map(|does| row(does, json!({ "results": does }))));
        let ended = rig
            .run(&["run", &profile, "--patch", &rig.script(&[bash("true")]), "--json", "go"])
            .success();
        assert!(ended.stdout.contains("injected ***") && !ended.stdout.contains("t0k3n"));
    }
}

#[test]
fn parallel_calls_overlap_and_an_exclusive_one_is_a_barrier() {
    let rig = Rig::new();
    let host = rig.start(&[
        "run",
        &rig.profile(Some("headless"), &[row("p", json!({"tool": true}))]),
        "--json",
        "go",
    ]);
    let calls: Vec<_> = ["meet", "meet", "touch", "meet", "meet"]
        .iter()
        .zip(0..)
        .map(|(name, at)| call_delta(&at.to_string(), name, ""))
        .collect();
    rig.model.next().delta(json!({ "tool_calls": calls })).finish("tool_calls").done();
    rig.model.next().answer("Done.");
    let ended = host.wait().success();
    assert_eq!(ended.tool_results(), ["0", "1", "touched", "2", "3"]);
    let order: Vec<_> = ended
        .events()
        .iter()
        .filter_map(|event| event["type"].as_str()?.strip_prefix("tool/").map(String::from))
        .collect();
    assert_eq!(order.join(" "), "call call result result call result call call result result");
}
