//! Laws R1 to R4.

use crate::support::*;

fn labelled(label: &str) -> Value {
    row("p", json!({"label": label, "provides": "a"}))
}

/// Waits until the constant calls have gone on a little, and gives their outcomes so far.
fn tally(rig: &Rig) -> Vec<String> {
    let before = rig.ask(&["driver", "tally"]);
    wait_until("more calls are made", || rig.ask(&["driver", "tally"]) != before);
    rig.ask(&["driver", "tally"]).as_object().unwrap().keys().cloned().collect()
}

#[test]
fn one_bad_row_rolls_back_all_and_the_old_instances_are_untouched() {
    let rig = Rig::new();
    let _host = rig.serve_rows(&[labelled("old"), row("q", json!({}))]);
    assert_eq!(rig.ask(&["p", "who"])["asked"], 1);
    rig.reload_rows(&[labelled("new"), row("r", json!({"start": "fail"}))])
        .exits(1, &["rolled back", "row `r`", "told to fail"]);
    let who = rig.ask(&["p", "who"]);
    assert_eq!(
        (&who["label"], &who["asked"], &rig.row("q")["state"]),
        (&json!("old"), &json!(2), &json!("active"))
    );
}

#[test]
fn no_call_sees_a_gap_or_a_mixture() {
    let rig = Rig::new();
    let rows = |label| {
        [
            row("driver", json!({})),
            row("i", json!({"intercepts": "wrap", "label": label})),
            labelled(label),
        ]
    };
    let _host = rig.serve_rows(&rows("0"));
    rig.ask(&["driver", "hammer", "label"]);
    for label in ["1", "0"].repeat(10) {
        rig.reload_rows(&rows(label)).success();
        tally(&rig);
    }
    assert_eq!(tally(&rig), ["i0 p:0", "i1 p:1"]);
}

#[test]
fn a_commit_neither_waits_for_a_call_nor_cancels_it() {
    let rig = Rig::new();
    let host = rig.serve_rows(&[labelled("old")]);
    let slow = rig.start(&["ctl", "p", "wait-for", "go"]);
    host.wait_for("waiting for go");
    rig.reload_rows(&[labelled("new")]).success();
    assert_eq!(
        (&rig.ask(&["p", "who"])["label"], &rig.status()["retiring"]),
        (&json!("new"), &json!(["p"]))
    );
    rig.write("workspace/go", "");
    assert_eq!(slow.wait().success().stdout, "\"old\"\n");
    wait_until("the old instance has gone", || rig.status()["retiring"] == json!([]));
}

#[test]
fn state_moves_to_the_successor_or_the_queue_goes_back() {
    let rig = Rig::new();
    let rows = |label: usize, state: &str| {
        let isolate = ["none", "process"][label % 3 / 2];
        [
            row("driver", json!({})),
            with(row("p", json!({"label": label.to_string(), "state": state})), "isolate", isolate),
        ]
    };
    let _host = rig.serve_rows(&rows(0, "keep"));
    rig.ask(&["driver", "hammer", "count"]);
    for label in 1..10 {
        rig.reload_rows(&rows(label, "keep")).success();
        rig.reload_rows(&rows(label + 100, "refuse"))
            .exits(1, &["row `p`", "this state will not do"]);
        assert_eq!(tally(&rig), ["1"], "each count is one more than the last");
    }
}

#[test]
fn state_moves_to_another_version_only_if_that_can_migrate_it() {
    let rig = Rig::new();
    let rows = |state: &str| [row("p", json!({ "state": state }))];
    let _host = rig.serve_rows(&rows("keep"));
    assert_eq!(rig.ask(&["p", "count"]), 1);
    assert_eq!(rig.ask(&["p", "count"]), 2);
    rig.reload_rows(&rows("upgrade")).success();
    assert_eq!(rig.ask(&["p", "count"]), 30);
    rig.reload_rows(&rows("keep")).exits(1, &["has version 2", "`Handover::migrate`"]);
    assert_eq!(rig.ask(&["p", "count"]), 40);
}

#[test]
fn every_save_is_noticed_and_a_broken_one_changes_nothing() {
    let rig = Rig::new();
    let host = rig.serve_rows(&[labelled("0")]);
    let saved = |label: &str| {
        rig.profile(None, &[labelled(label)]);
        wait_until("the save is applied", || rig.ask(&["p", "who"])["label"] == label);
    };
    saved("1");
    let instance = rig.row("p")["instance"].clone();
    rig.write("profile.yml", "- insert: [");
    host.wait_for("invalid YAML");
    assert_eq!(rig.row("p")["instance"], instance);
    saved("2");
    rig.layer("user/state/patch.yml", json!([{"id": "p", "config": {"label": "home"}}]));
    wait_until("a new home layer is applied", || rig.ask(&["p", "who"])["label"] == "home");
}

#[test]
fn a_change_that_arrives_during_a_reload_is_applied_after_it() {
    let rig = Rig::new();
    let host = rig.serve_rows(&[labelled("first")]);
    rig.profile(
        None,
        &[
            labelled("second"),
            row("slow", json!({"start": "hang"})),
            row("loud", json!({"start": "fail", "undos": ["x"]})),
        ],
    );
    host.wait_for("undo loud");
    rig.profile(None, &[labelled("third")]);
    assert_eq!(rig.ask(&["p", "who"])["label"], "first");
    wait_until("the last save is applied", || rig.ask(&["p", "who"])["label"] == "third");
}

#[test]
fn a_layer_is_followed_through_a_link() {
    let rig = Rig::new();
    rig.write("libprobe.so", probe(0));
    let save = |name: &str, label| rig.layer(name, json!([{"insert": [labelled(label)]}]));
    let link = |target: String| {
        std::os::unix::fs::symlink(target, rig.root.join("new-link")).unwrap();
        std::fs::rename(rig.root.join("new-link"), rig.root.join("link.yml")).unwrap();
    };
    link(save("a/deep/p.yml", "1"));
    let _host = rig.serve(rig.root.join("link.yml").to_str().unwrap());
    save("a/deep/p.yml", "2");
    wait_until("the target's change is applied", || rig.ask(&["p", "who"])["label"] == "2");
    link(save("b/p.yml", "3"));
    wait_until("the link's change is applied", || rig.ask(&["p", "who"])["label"] == "3");
}
