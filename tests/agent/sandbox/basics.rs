//! What the kernel stops, and what still works. Every target is a file or socket made here.

use super::rigs;
use crate::support::*;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

#[test]
fn nothing_is_written_outside_the_workspace() {
    for rig in rigs() {
        rig.write("outside/kept", "kept");
        symlink("../outside/kept", rig.workspace.join("live")).unwrap();
        symlink("../outside/new", rig.workspace.join("dangling")).unwrap();
        let write = |path| ("write", json!({"file_path": path, "content": "x"}));
        let results = rig.tools(&[
            read("live"),
            bash("touch ../outside/new"),
            bash("echo x > live"),
            bash("rm ../outside/kept"),
            write("../outside/deep/new"),
            write("live"),
            write("dangling"),
            ("edit", json!({"file_path": "live", "old_string": "kept", "new_string": "x"})),
        ]);
        results[1..].iter().for_each(|result| assert_has(result, &["The sandbox "]));
        assert_eq!(rig.read("outside/kept"), b"kept");
        assert_eq!(std::fs::read_dir(rig.root.join("outside")).unwrap().count(), 1);
    }
}

#[test]
fn credentials_stay_hidden() {
    for rig in rigs() {
        let rig = rig
            .with("AWS_SECRET_ACCESS_KEY", "s3cr3t")
            .with("DATABASE_URL", "pg://me:s3cr3t@db")
            .with("LLM", "s3cr3t")
            .with("PLAIN", "seen");
        let row = json!({"id": "own", "name": "model-openai", "config": {"baseUrl": "x", "apiKeyEnv": "LLM"}});
        let patch = rig.layer("patch.yml", json!([{"insert": [row]}]));
        let files = ["user/.ssh/id", "user/.netrc", "user/.aws/credentials", "user/state/private"]
            .map(|name| rig.write(name, "s3cr3t"));
        rig.write("workspace/notes", "seen");
        symlink(&files[0], rig.workspace.join("AGENTS.md")).unwrap();
        let reads = files.iter().flat_map(|path| {
            [("read", json!({ "file_path": path })), bash(&format!("cat '{path}'"))]
        });
        let search = ("grep", json!({"pattern": "s3cr|^seen", "path": ".."}));
        let calls: Vec<_> =
            [search, bash("env; cat /proc/*/environ")].into_iter().chain(reads).collect();
        let ended = rig
            .run(&["headless", "--patch", &patch, "--patch", &rig.script(&calls), "--json", "go"])
            .success();
        assert!(
            !ended.stdout.contains("s3cr3t") && !ended.stdout.contains(KEY),
            "{}",
            ended.stdout
        );
        let results = ended.tool_results();
        assert_has(&results[0], &["1: seen"]);
        assert_has(&results[1], &["PLAIN=seen"]);
        results[2..].iter().step_by(2).for_each(|result| assert_has(result, &["sandbox"]));
    }
}

#[test]
fn no_socket_outside_can_be_reached() {
    for rig in rigs() {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let unix = UnixListener::bind(rig.root.join("socket")).unwrap();
        let tcp_port = tcp.local_addr().unwrap().port();
        let udp_port = udp.local_addr().unwrap().port();
        rig.write("workspace/connect.c", include_str!("../../fixtures/connect.c"));
        let command = format!(
            "echo >/dev/tcp/127.0.0.1/{tcp_port}; echo >/dev/udp/127.0.0.1/{udp_port}; cc connect.c && ./a.out ../socket"
        );
        assert_has(&rig.bash(&command), &["refused by the system"]);
        tcp.set_nonblocking(true)
            .and(udp.set_nonblocking(true))
            .and(unix.set_nonblocking(true))
            .unwrap();
        assert!(tcp.accept().is_err() && udp.recv(&mut [0]).is_err() && unix.accept().is_err());
    }
}

#[test]
fn ordinary_work_goes_on() {
    // Before its second version, Landlock lets no file move to another folder.
    for rig in rigs().filter(|rig| !rig.run(&["doctor"]).stdout.contains("cannot be moved")) {
        let command = "set -e; echo x >/dev/null; echo y > \"$(mktemp)\"; mkdir a b; touch a/f; ln a/f b/g; mv a/f b/; \
                       exec 3<>/dev/ptmx; head -c1 /dev/urandom >/dev/null; cat <(ls b) > /dev/stdout";
        assert_eq!(rig.bash(command), "f\ng\n");
    }
}

#[test]
fn no_process_outside_can_be_signalled_unless_that_is_reported_as_a_gap() {
    for rig in rigs() {
        let host = rig.start(&["headless", "go"]);
        rig.model.next().bash(&format!("kill -0 {} && echo reached", host.pid()));
        let reached = rig.model.next().answer("Done.").last_text().contains("reached");
        assert_eq!(
            reached,
            host.wait().success().stderr.contains("can signal your other processes")
        );
    }
}

#[test]
fn further_paths_can_be_made_writable_hidden_or_readable() {
    for rig in rigs() {
        for name in ["extra/old", "private/key", "private/public", "user/.netrc"] {
            rig.write(name, name);
        }
        let path = |name: &str| rig.root.join(name);
        let config = json!({"writable": [path("extra")], "hidden": [path("private")], "readable": [path("private/public"), "~/.netrc"]});
        let patch = rig.layer("patch.yml", json!([{"id": "world", "config": config}]));
        let script = rig.script(&[bash(
            "cd ..; touch extra/new; cat private/key private/public user/.netrc 2>/dev/null",
        )]);
        let ended =
            rig.run(&["headless", "--patch", &patch, "--patch", &script, "--json", "go"]).success();
        assert!(
            ended.tool_results()[0].starts_with("private/publicuser/.netrc\n")
                && path("extra/new").exists(),
            "{:?}",
            ended.tool_results()
        );
    }
}

#[test]
fn doctor_names_what_is_enforced_and_what_to_do() {
    let rig = Rig::new();
    rig.write("user/state/patch.yml", "- broken: [");
    let report = rig.run(&["doctor"]).success().stdout;
    assert_has(
        &report,
        &[
            "(in use)",
            "deepseek   has its key",
            "secret set OPENAI_API_KEY",
            "ollama     needs no key",
        ],
    );
    assert!(!report.contains(KEY));
    let partial = rig.layer("a.yml", json!([{"id": "sandbox", "config": {"namespaces": false}}, {"id": "bwrap", "disabled": true}]));
    assert_has(
        &rig.run(&["doctor", "--patch", &partial]).success().stdout,
        &["partial (in use)", "gap: commands can list", "fix: allow user namespaces"],
    );
    let none = rig.layer("b.yml", json!([{"id": "sandbox", "config": {"maxAbi": 0}}, {"id": "bwrap", "config": {"program": "/bin/false"}}]));
    assert_has(
        &rig.run(&["doctor", "--patch", &none]).exits(1, &[]).stdout,
        &["no Landlock", "exit status: 1", "None works"],
    );
}

#[test]
fn read_only_mode_and_a_workspace_that_holds_the_home_cannot_write() {
    let mut rig = Rig::new();
    let script = rig.script(&[bash("touch made")]);
    let result = rig
        .run(&["headless", "--patch", &script, "--sandbox", "read-only", "--json", "go"])
        .tool_results()
        .remove(0);
    assert_has(&result, &["The workspace is read-only"]);
    assert!(!rig.workspace.join("made").exists());
    rig.workspace = rig.root.clone();
    rig.write("user/.ssh/id", "s3cr3t");
    let result = rig.bash("cat user/.ssh/id; touch made");
    assert_has(&result, &["holds the user's home folder"]);
    assert!(!result.contains("s3cr3t"));
    assert!(!rig.workspace.join("made").exists());
}

#[test]
fn without_a_sandbox_nothing_runs() {
    let rig = Rig::new();
    rig.layer("user/state/patch.yml", json!([{"id": "sandbox", "config": {"maxAbi": 0}}, {"id": "bwrap", "config": {"program": "/bin/false"}}]));
    assert_has(
        &rig.bash("touch made"),
        &["the sandbox could not start, so nothing ran", "no Landlock"],
    );
    assert!(!rig.workspace.join("made").exists());
}

#[test]
fn a_hidden_folder_may_have_more_neighbours_than_there_are_descriptors() {
    let layer = json!([{"id": "sandbox", "config": {"namespaces": false}}, {"id": "bwrap", "disabled": true}]);
    let rig = Rig::new().patched(layer);
    (0..400).for_each(|at| _ = rig.write(&at.to_string(), "seen"));
    let script = rig.script(&[bash("cat ../0 ../399")]);
    let limited = r#"ulimit -n 200; exec "$0" headless --patch "$1" --json go"#;
    let host = Process::start(&mut rig.command("sh", &["-c", limited, BINARY, &script]));
    assert_eq!(host.wait().success().tool_results(), ["seenseen"]);
}
