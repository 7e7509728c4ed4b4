//! `dsh-host ctl`.

use crate::support::*;
use nix::sys::signal::Signal;
use std::os::unix::fs::PermissionsExt;

#[test]
fn status_shows_each_row_and_the_last_reloads() {
    let rig = Rig::new();
    rig.ctl(&["status"]).exits(1, &["no host is running"]);
    let _host = rig.serve_rows(&[
        row("p", json!({"provides": "a", "undos": ["x"]})),
        with(row("off", json!({})), "disabled", true),
    ]);
    rig.ctl(&["set", "p", "./gone.so"]).exits(1, &["gone.so does not exist"]);
    let p = rig.row("p");
    assert_eq!(
        (&p["state"], &p["version"], &rig.row("off")["state"]),
        (&json!("active"), &json!("1.2.3"), &json!("disabled"))
    );
    assert_eq!(p["effects"].as_array().unwrap()[3..], ["provides probe/a", "probe undo"]);
    assert_eq!(rig.status()["reloads"][0]["outcome"], "rolled-back");
    assert_has(&rig.ctl(&["status"]).stdout, &["profile.yml:1", "provides probe/a", "rolled back"]);
    rig.ctl(&["nope"]).exits(2, &["`ctl nope`"]);
    let folder = std::fs::read_dir(rig.home.join("run")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(
        [folder.join("ctl"), folder]
            .map(|path| path.metadata().unwrap().permissions().mode() & 0o777),
        [0o600, 0o700]
    );
}

#[test]
fn set_and_rollback_last_until_the_files_change_that_row() {
    let rig = Rig::new();
    let _host = rig.serve_rows(&[row("p", json!({}))]);
    let build = || rig.ask(&["p", "who"])["build"].clone();
    rig.ctl(&["rollback", "p"]).exits(1, &["nothing to bring back"]);
    rig.ctl(&["set", "pp", "x"]).exits(1, &["did you mean `p`?"]);

    rig.write("libprobe.so", probe(1));
    wait_until("the rebuild is applied", || build() == 1);
    rig.ctl(&["rollback", "p"]).success();
    rig.reload_rows(&[row("p", json!({})), row("q", json!({}))]).success();
    assert_eq!((build(), &rig.ask(&["q", "who"])["build"]), (json!(0), &json!(1)));

    rig.write("workspace/libx.so", probe(2));
    rig.ctl(&["set", "p", "./libx.so"]).success();
    assert_eq!(build(), 2);
    rig.write("workspace/libx.so", probe(3));
    wait_until("the set library is watched", || build() == 3);
    rig.reload_rows(&[row("p", json!({"label": "edited"}))]).success();
    assert_eq!(build(), 1);
}

#[test]
fn one_of_several_hosts_is_picked_by_its_pid_however_long_the_homes_path() {
    let rig = Rig::new();
    let home = rig.root.join("a-long-name/".repeat(20));
    let rig = rig.with("DSH_HOME", home.display());
    let hosts = [(); 2].map(|()| rig.serve_rows(&[row("p", json!({}))]));
    let pids = hosts.each_ref().map(|host| host.pid().to_string());
    rig.ctl(&["status"]).exits(2, &["--pid", &pids[0], &pids[1]]);
    assert_eq!(rig.ask(&["p", "who", "--pid", &pids[1]])["pid"], hosts[1].pid());
    let [first, second] = hosts;
    first.stop(Signal::SIGKILL);
    assert_eq!(rig.status()["pid"], second.pid());
}

#[test]
fn queued_work_and_its_tail_survive_reloads() {
    let rig = Rig::new();
    let host = rig.serve("base");
    rig.ctl(&["send", "first"]).success();
    let request = rig.model.next();
    let tail = rig.start(&["ctl", "tail"]);
    rig.ctl(&["send", "second"]).success();
    tail.wait_for("# first");
    for (id, plugin) in [
        ("control", "ui-control"),
        ("agents", "core-agents"),
        ("session", "core-session"),
        ("store", "store-jsonl"),
    ] {
        rig.ctl(&["set", id, &rig.rebuilt(plugin)]).success();
    }
    request.answer("One.");
    assert_eq!(
        each(&rig.model.next().answer("Two.").messages()[1..], "/content"),
        json!(["first", "One.", "second"])
    );
    tail.wait_for("turn 2: completed");
    let lines = tail.stdout();
    let work: Vec<_> = lines.lines().filter(|line| !line.starts_with("* reloaded")).collect();
    assert_eq!(
        work,
        ["# first", "One.", "* turn 1: completed", "# second", "Two.", "* turn 2: completed"]
    );
    assert_eq!(lines.matches("* reloaded").count(), 4);
    host.stop(Signal::SIGTERM).success();
}

#[test]
fn the_logged_composition_holds_no_secret() {
    let rig = Rig::new().with("TOKEN_FROM_ENV", "s3cr3t");
    let layer = "- id: deepseek\n  config:\n    baseUrl: ${DEEPSEEK_BASE_URL}\n    headers: {x-team: s3cr3t}\n    body: {user: '${TOKEN_FROM_ENV}', api_key: s3cr3t}\n";
    let host = rig.start(&["headless", "--patch", &rig.write("patch.yml", layer), "go"]);
    assert_has(&rig.model.next().answer("Done.").head, &["x-team: s3cr3t"]);
    host.wait().success();
    let logged = of_type(&rig.log(), "host/composition")[0].to_string();
    assert!(
        logged.contains("${TOKEN_FROM_ENV}")
            && logged.contains("library")
            && !logged.contains("s3cr3t"),
        "{logged}"
    );
}
