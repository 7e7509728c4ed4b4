//! `isolate: process`.

use crate::support::*;
use nix::sys::signal::Signal;

#[test]
fn a_crash_fails_its_calls_and_the_row_comes_back() {
    let rig = Rig::new();
    let host = rig.serve_rows(&[
        with(row("p", json!({"provides": "a"})), "isolate", "process"),
        row("q", json!({"needs": "a"})),
    ]);
    let user = rig.row("q")["instance"].clone();
    let mut pids = vec![json!(host.pid())];
    for _ in 0..3 {
        let pid = rig.ask(&["p", "who"])["pid"].clone();
        assert!(!pids.contains(&pid) && rig.row("p")["pid"] == pid);
        pids.push(pid);
        rig.ctl(&["p", "end", "abort"]).exits(1, &["the process of row `p` was killed by SIGABRT"]);
        wait_until("it is back", || rig.ctl(&["q", "call"]).code == 0);
    }
    assert_eq!(rig.row("q")["instance"], user);
    host.stop(Signal::SIGKILL);
    let is_alive =
        || std::fs::read(format!("/proc/{}/cmdline", pids[3])).is_ok_and(|line| !line.is_empty());
    wait_until("the child has followed its host", || !is_alive());
}

#[test]
fn a_guard_that_has_crashed_still_stops_calls() {
    let rig = Rig::new();
    let guard = with(row("guard", json!({"guard": true})), "isolate", "process");
    let _host =
        rig.serve(&rig.profile(Some("base"), &[row("driver", json!({"tool": true})), guard]));
    rig.ask(&["driver", "hammer", "tool"]);
    wait_until("calls are denied", || rig.ask(&["driver", "tally"])["DENIED"].is_number());
    rig.ctl(&["guard", "end", "abort"]).exits(1, &[]);
    wait_until("it is back", || rig.ctl(&["guard", "who"]).code == 0);
    let tally = rig.ask(&["driver", "tally"]);
    assert_eq!(tally.as_object().unwrap().keys().collect::<Vec<_>>(), ["CRASHED", "DENIED"]);
}

#[test]
fn a_turn_runs_with_every_row_in_a_process_of_its_own() {
    let rig = Rig::new();
    let rows = serde_yaml::from_str::<Value>(&rig.run(&["headless", "--dump-config"]).stdout)
        .unwrap()[0]["insert"]
        .take();
    let isolate =
        rows.as_array().unwrap().iter().map(|row| json!({"id": row["id"], "isolate": "process"}));
    let host =
        rig.start(&["headless", "--patch", &rig.layer("patch.yml", isolate.collect()), "go"]);
    rig.model.next().bash("echo far");
    assert_eq!(rig.model.next().answer("Done.").last_text(), "far\n");
    assert_eq!(host.wait().success().stdout, "Done.\n");
    assert_eq!(rig.log().last().unwrap()["type"], "turn/end");
}

#[test]
fn what_a_plugin_prints_stays_off_standard_output() {
    let rig = Rig::new();
    let rows = [row("near", json!({})), with(row("far", json!({})), "isolate", "process")];
    let host = rig.start(&["run", &rig.profile(Some("headless"), &rows), "go"]);
    let request = rig.model.next();
    rig.ask(&["near", "print"]);
    rig.ask(&["far", "print"]);
    request.answer("Done.");
    let ended = host.wait().success();
    assert_eq!((&*ended.stdout, ended.stderr.matches("stray print").count()), ("Done.\n", 2));
}

#[test]
fn a_run_whose_agent_is_lost_ends_and_can_be_continued() {
    let rig = Rig::new();
    let host = rig.start(&[
        "headless",
        "--patch",
        &rig.layer("patch.yml", json!([{"id": "agents", "isolate": "process"}])),
        "go",
    ]);
    let _request = rig.model.next();
    let pid = nix::unistd::Pid::from_raw(rig.row("agents")["pid"].as_i64().unwrap() as i32);
    nix::sys::signal::kill(pid, Signal::SIGKILL).unwrap();
    host.wait().exits(1, &["has lost it"]);
    let host = rig.start(&["headless", "--continue"]);
    rig.model.next().answer("Done.");
    host.wait().success();
}
