//! Libraries that are rebuilt, broken or foreign.

use crate::support::*;
use nix::sys::signal::Signal;
use std::fs;

fn runs_build(rig: &Rig, build: u32) {
    wait_until("the new build answers", || rig.ask(&["p", "who"])["build"] == build);
}

#[test]
fn a_library_that_is_rebuilt_at_the_same_path_answers_with_its_new_code() {
    let rig = Rig::new();
    let host = rig.serve_rows(&[row("p", json!({"thread": true, "tokio": true}))]);
    for build in [1, 2, 1] {
        rig.write("libprobe.so", probe(build));
        runs_build(&rig, build);
        assert_eq!(rig.ask(&["p", "tokio"]), build);
        host.wait_for(&format!("row `p`: tokio task of build {build}"));
    }
    assert_eq!(rig.status()["librariesLoaded"], 3, "the same content is loaded once");
    // The host's thread ends here, and runs the destructors of the retired libraries.
    host.stop(Signal::SIGTERM).success();
}

#[test]
fn each_row_and_each_library_answers_for_itself() {
    let rig = Rig::new();
    let other = with(row("r", json!({"label": "R"})), "name", rig.write("libother.so", probe(7)));
    let _host =
        rig.serve_rows(&[row("p", json!({"label": "P"})), row("q", json!({"label": "Q"})), other]);
    let answers = ["p", "p", "q", "r"].map(|id| rig.ask(&[id, "who"]));
    assert_eq!(
        [each(&answers, "/label"), each(&answers, "/asked"), each(&answers, "/build")],
        [json!(["P", "P", "Q", "R"]), json!([1, 2, 1, 1]), json!([0, 0, 0, 7])]
    );
}

#[test]
fn a_bad_library_is_refused_by_name_and_the_old_instance_keeps_its_memory() {
    let rig = Rig::new();
    let _host = rig.serve_rows(&[row("p", json!({}))]);
    let whole = probe(1);
    let bad = |flags: &[&str]| rig.compile("tests/fixtures/bad.c", flags);
    let mut foreign = whole.clone();
    foreign[18..20].copy_from_slice(&243u16.to_le_bytes());
    let mut unfinished = whole.clone();
    unfinished[4096..].fill(0);
    let needed = rig.write("libneeded.so", bad(&["-Wl,-soname,libneeded.so"]));
    let cases = [
        (whole[..whole.len() / 2].to_vec(), "truncated"),
        (whole[..whole.len() - 1].to_vec(), "truncated"),
        (Vec::new(), "still being written"),
        (unfinished, "row `p`"),
        (foreign, "another architecture (Riscv64)"),
        ([&[0xcf, 0xfa, 0xed, 0xfe][..], &[0; 60]].concat(), "built for macOS"),
        (bad(&["-DMAJOR=2"]), "built for ABI version 2, and this host has version 1"),
        (bad(&["-DSIZE=16"]), "its table has 16 bytes"),
        (bad(&[]), "lacks one of `open`"),
        (bad(&["-DLACKS_SYMBOL"]), "does not export `dsh_plugin`"),
        (bad(&["-DLACKS_FUNCTION"]), "undefined symbol: not_anywhere"),
        (bad(&["-Wl,--no-as-needed", &needed]), "libneeded.so: cannot open shared object file"),
        (bad(&["-DCRASHES"]), "killed by SIG"),
    ];
    for ((library, cause), asked) in cases.into_iter().zip(1..) {
        rig.write("libprobe.so", library);
        rig.ctl(&["reload"]).exits(1, &["row `p` (./libprobe.so)", cause]);
        let who = rig.ask(&["p", "who"]);
        assert_eq!((&who["build"], &who["asked"]), (&json!(0), &json!(asked)));
    }
    assert_eq!(rig.status()["librariesLoaded"], 1);
}

#[test]
fn a_new_library_that_hangs_or_crashes_early_does_so_in_another_process() {
    let check = |library: fn(&Rig) -> Vec<u8>, start: &'static str, cause: &'static str| {
        std::thread::spawn(move || {
            let rig = Rig::new();
            let host = rig.serve_rows(&[row("p", json!({}))]);
            let new = with(
                row("new", json!({ "start": start })),
                "name",
                rig.write("libnew.so", library(&rig)),
            );
            rig.profile(None, &[row("p", json!({})), new]);
            wait_until("it rolls back", || {
                rig.ask(&["p", "who"])["build"] == 0 && host.stderr().contains("rolled back")
            });
            assert_has(&host.stderr(), &["row `new`", cause]);
            assert_eq!(
                fs::read_to_string(format!("/proc/{0}/task/{0}/children", host.pid())).unwrap(),
                ""
            );
        })
    };
    let checks = [
        check(
            |rig| rig.compile("tests/fixtures/bad.c", &["-DHANGS"]),
            "",
            "loading it took over 5s",
        ),
        check(|_| probe(1), "spin", "its start took over 5s"),
        check(|_| probe(1), "abort", "killed by SIGABRT"),
    ];
    checks.into_iter().for_each(|check| check.join().unwrap());
}

#[test]
fn a_file_that_is_overwritten_or_deleted_does_not_touch_the_running_code() {
    let rig = Rig::new();
    let path = rig.write("target/debug/deep/libp.so", probe(0));
    let host = rig.serve_rows(&[with(row("p", json!({})), "name", &*path)]);
    let next = probe(1);
    let mut file = fs::File::create(&path).unwrap();
    std::io::Write::write_all(&mut file, &next[..next.len() / 2]).unwrap();
    host.wait_for("truncated");
    assert_eq!(rig.ask(&["p", "who"])["build"], 0);
    std::io::Write::write_all(&mut file, &next[next.len() / 2..]).unwrap();
    runs_build(&rig, 1);

    fs::remove_dir_all(rig.root.join("target")).unwrap();
    host.wait_for("does not exist");
    assert_eq!(rig.ask(&["p", "who"])["build"], 1);
    rig.write("target/debug/deep/libp.so", probe(2));
    runs_build(&rig, 2);
}

#[test]
fn an_upgrade_removes_the_bundled_libraries_of_the_version_before() {
    let rig = Rig::new();
    std::fs::remove_file(rig.home.join("lib")).unwrap();
    let [old, other] = ["ui-secret-0123.so", "notes.txt"]
        .map(|name| rig.write(&format!("user/state/lib/{name}"), ""));
    rig.run(&["secret", "--help"]).success();
    assert_eq!([old, other].map(|file| std::fs::exists(file).unwrap()), [false, true]);
}

#[test]
fn records_follow_rust_log_and_verbosity() {
    let stderr = |rig: Rig, flags: &[&str]| {
        let script = rig.script(&[]);
        rig.run(&[&["headless", "--patch", &script], flags, &["go"]].concat()).success().stderr
    };
    assert_eq!(stderr(Rig::new(), &[]), "");
    assert_has(&stderr(Rig::new(), &["-vv"]), &["DEBUG row `store`"]);
    assert_has(&stderr(Rig::new().with("RUST_LOG", "dsh_host=debug"), &[]), &["DEBUG row `store`"]);
    let rig = Rig::new().with("RUST_LOG", "probe=error");
    let host = rig.serve_rows(&[row("p", json!({"tokio": true}))]);
    rig.ask(&["p", "tokio"]);
    assert_eq!(host.stop(Signal::SIGTERM).stderr, "");
}
