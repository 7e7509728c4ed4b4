//! Random edits, failures and calls, checked against a fresh boot and against the effect stacks.

use crate::support::*;
use fastrand::Rng;
use nix::sys::signal::Signal;

fn random_row(id: &str, random: &mut Rng) -> Value {
    let mut letters =
        |one_in| "abc".chars().filter(|_| random.u8(..one_in) == 0).collect::<String>();
    let provides = letters(5);
    let needs = letters(9);
    let holds = letters(12);
    let mut pick = |choices: &[&'static str]| random.choice(choices.iter().copied()).unwrap();
    let config = json!({
        "provides": provides,
        "needs": needs,
        "holds": holds,
        "label": pick(&["", "1", "2"]),
        "listens": pick(&["", "answer", "silent"]),
        "intercepts": pick(&["", "", "wrap", "twice"]),
        "start": pick(&["", "", "", "", "", "", "", "", "fail", "panic"]),
        "undos": [pick(&["ok", "fail"]), pick(&["ok", "panic"])],
    });
    with(
        with(row(id, config), "disabled", random.u8(..8) == 0),
        "isolate",
        ["process", "none"][usize::from(random.u8(..6) > 0)],
    )
}

/// The first two rows are always there: one makes constant tool calls, and one denies them.
fn edit(rows: &mut Vec<Value>, step: usize, random: &mut Rng) {
    for _ in 0..random.usize(1..=3) {
        let at = random.usize(2..=rows.len());
        match random.u8(..6) {
            0 if at < rows.len() => _ = rows.remove(at),
            1 if at < rows.len() => rows.swap(at, 2),
            2 if at < rows.len() => rows[at] = random_row(rows[at]["id"].as_str().unwrap(), random),
            3 | 4 if rows.len() < 7 => {
                rows.insert(at, random_row(&format!("r{}", random.u32(..)), random))
            }
            _ => {
                // The guard is replaced, by a row of the same id or of another.
                let id = format!("guard{}", random.u8(..2));
                rows[1] = row(&id, json!({"guard": true, "tool": true, "label": step.to_string()}));
            }
        }
    }
}

fn rows_of(status: &Value) -> Vec<Value> {
    status["rows"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["name"].as_str().unwrap().ends_with(".so"))
        .cloned()
        .collect()
}

/// The registrations, and how each kind of dispatch goes.
fn observe(rig: &Rig) -> Value {
    let rows = rows_of(&rig.status()).split_off(1);
    let calls = [&["call"][..], &["call", "b"], &["call", "c"], &["parallel"], &["serial"]].map(
        |command| {
            let ended = rig.ctl(&[&["driver"], command].concat());
            ended.stdout + &ended.stderr
        },
    );
    json!([each(&rows, "/id"), each(&rows, "/state"), each(&rows, "/effects"), calls])
}

fn run(seed: u64) {
    let rig = Rig::new().with("RUST_LOG", "dsh_host=debug");
    let fresh = Rig::new();
    let mut random = Rng::with_seed(seed);
    let mut good =
        vec![row("driver", json!({})), row("guard0", json!({"guard": true, "tool": true}))];
    let host = rig.serve(&rig.profile(Some("base"), &good));
    rig.ask(&["driver", "hammer", "tool"]);
    let mut expected = observe(&rig);
    let mut outcomes = [0, 0];
    for step in 0..20 {
        let mut rows = good.clone();
        let before = rows_of(&rig.status());
        edit(&mut rows, step, &mut random);
        rig.profile(Some("base"), &rows);
        let applied = rig.ctl(&["reload"]).code == 0;
        outcomes[usize::from(applied)] += 1;
        let profile = fresh.profile(Some("base"), &rows);
        if applied {
            let booted = fresh.serve(&profile);
            good = rows;
            expected = observe(&fresh);
            booted.stop(Signal::SIGTERM).success();
        } else {
            fresh.run(&["run", &profile]).exits(2, &[]);
            assert_eq!(each(&rows_of(&rig.status()), "/instance"), each(&before, "/instance"));
        }
        assert_eq!(observe(&rig), expected, "seed {seed}, step {step}");

        wait_until("the old rows have gone", || rig.status()["retiring"] == json!([]));
        let after = rows_of(&rig.status());
        let stderr = host.stderr();
        for old in before.iter().filter(|old| old["state"] == "active") {
            let prefix = format!(", instance {}: undo ", old["instance"]);
            let undone: Value =
                stderr.lines().rev().filter_map(|line| Some(line.split_once(&prefix)?.1)).collect();
            let lives = after.iter().any(|row| row["instance"] == old["instance"]);
            assert_eq!(
                undone,
                if lives { json!([]) } else { old["effects"].clone() },
                "seed {seed}, step {step}"
            );
        }
    }
    let tally = rig.ask(&["driver", "tally"]);
    assert_eq!(tally.as_object().unwrap().keys().collect::<Vec<_>>(), ["DENIED"], "seed {seed}");
    assert!(outcomes.iter().all(|count| *count > 0), "seed {seed} tried only one kind of edit");
}

#[test]
fn a_reloaded_host_equals_a_fresh_one() {
    let seeds = std::env::var("SEEDS").map_or(2, |count| count.parse().unwrap());
    (0..seeds).for_each(run);
}
