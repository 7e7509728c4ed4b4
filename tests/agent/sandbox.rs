//! What the kernel stops, and what still works. Every target is a file or socket made here.

use crate::support::*;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

/// The default, and then what an older kernel with no namespaces would give.
fn rigs() -> impl Iterator<Item = Rig> {
    [json!({}), json!({"namespaces": false}), json!({"namespaces": false, "maxAbi": 3})]
        .into_iter()
        .map(|config| {
            let rig = Rig::new();
            rig.layer("user/state/patch.yml", json!([{"id": "sandbox", "config": config}]));
            rig
        })
}

fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({ "command": command }))
}

#[test]
fn nothing_is_written_outside_the_workspace() {
    for rig in rigs() {
        rig.write("outside/kept", "kept");
        symlink("../outside/kept", rig.workspace.join("live")).unwrap();
        symlink("../outside/new", rig.workspace.join("dangling")).unwrap();
        let write = |path| ("write", json!({"file_path": path, "content": "x"}));
        let results = rig.tools(&[
            bash("touch ../outside/new"),
            bash("echo x > live"),
            bash("rm ../outside/kept"),
            write("../outside/deep/new"),
            write("live"),
            write("dangling"),
            ("edit", json!({"file_path": "live", "old_string": "kept", "new_string": "x"})),
        ]);
        results.iter().for_each(|result| {
            assert_has(result, &["The sandbox allows writing only in the workspace"])
        });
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
        rig.write("user/notes", "seen");
        symlink(&files[0], rig.workspace.join("AGENTS.md")).unwrap();
        let reads = files.iter().flat_map(|path| {
            [("read", json!({ "file_path": path })), bash(&format!("cat '{path}'"))]
        });
        let search = ("grep", json!({"pattern": "s[3e]", "path": "../user"}));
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
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let unix = UnixListener::bind(rig.root.join("socket")).unwrap();
        let (tcp_port, udp_port) =
            (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
        rig.write("workspace/connect.c", include_str!("../fixtures/connect.c"));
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
    for rig in rigs() {
        let command = "set -e; echo x >/dev/null; echo y > \"$(mktemp)\"; mkdir a b; touch a/f; ln a/f b/g; mv a/f b/; \
                       exec 3<>/dev/ptmx; head -c1 /dev/urandom >/dev/null; cat <(ls b) > /dev/stdout";
        assert_eq!(rig.bash(command), "f\ng\n");
    }
}

#[test]
fn git_hooks_are_protected_or_reported_as_a_gap() {
    for rig in rigs() {
        Process::start(&mut rig.command("git", &["init", "-q"])).wait().success();
        let config = rig.read("workspace/.git/config");
        let attempt = "mv .git old; echo x > .git/hooks/pre-commit; echo x >> .git/config; touch f; git add f; git status -s";
        let ended = rig
            .run(&["headless", "--patch", &rig.script(&[bash(attempt)]), "--json", "go"])
            .success();
        if !ended.stderr.contains(".git/hooks is not protected") {
            assert!(!rig.workspace.join(".git/hooks/pre-commit").exists());
            assert_eq!(rig.read("workspace/.git/config"), config);
            assert_has(&ended.tool_results()[0], &["A  f"]);
        }
    }
}

#[test]
fn read_only_mode_and_a_workspace_that_holds_the_home_cannot_write() {
    let mut rig = Rig::new();
    let script = rig.script(&[bash("touch made")]);
    let result = rig
        .run(&["headless", "--patch", &script, "--sandbox", "read-only", "--json", "go"])
        .tool_results()
        .remove(0);
    assert_has(&result, &["the workspace is read-only"]);
    assert!(!rig.workspace.join("made").exists());
    rig.workspace = rig.root.clone();
    assert_has(&rig.bash("touch made"), &["holds the user's home folder"]);
    assert!(!rig.workspace.join("made").exists());
}

#[test]
fn without_a_sandbox_nothing_runs() {
    let rig = Rig::new();
    rig.layer("user/state/patch.yml", json!([{"id": "sandbox", "config": {"maxAbi": 0}}]));
    assert_has(
        &rig.bash("touch made"),
        &["the sandbox could not start, so nothing ran", "no Landlock"],
    );
    assert!(!rig.workspace.join("made").exists());
}
