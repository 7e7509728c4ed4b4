//! Ordinary work, under the default sandbox.

use crate::support::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;

const COMMIT: &str = "touch \"f$$\" && git add . && git commit -qm more";

fn with_git(rig: Rig) -> Rig {
    rig.write(
        "user/.gitconfig",
        "[user]\nname = A\nemail = a@example.com\n[init]\ndefaultBranch = main\n",
    );
    rig.exec("workspace", "sh", &["-c", &format!("git init -q && {COMMIT}")]);
    rig
}

#[track_caller]
fn works(rig: &Rig, command: &str) {
    let result =
        rig.tool("bash", json!({"command": format!("{{ {command}; }} 2>&1 && echo worked")}));
    assert!(result.ends_with("worked\n"), "{result}");
}

/// Plays one call that asks for `permissions`, and checks that one approval was all that it took.
fn approve_once(rig: &Rig, command: &str, permissions: &str, meanwhile: impl FnOnce()) {
    let host = rig.serve("base");
    rig.ctl(&["send", "go"]).success();
    rig.model.next().bash(command);
    let refused = rig.model.next();
    assert_has(refused.last_text(), &["Connection refused"]);
    refused.call("bash", escalated(bash(&format!("{command} && echo worked")), permissions).1);
    wait_until("the question waits", || rig.ctl(&["approve"]).code == 0);
    meanwhile();
    assert_has(rig.model.next().last_text(), &["worked\n"]);
    host.stop(nix::sys::signal::Signal::SIGTERM).success();
    assert_eq!(of_type(&rig.log(), "approval/asked").len(), 1);
}

#[test]
fn git_commits_also_in_a_linked_worktree_and_opens_no_more_of_its_repository() {
    if !installed(&["git"]) {
        return;
    }
    let mut rig = with_git(Rig::new());
    works(&rig, &format!("{COMMIT} && git switch -qc other && git stash list"));
    rig.exec("workspace", "git", &["worktree", "add", "-q", "../linked"]);
    rig.workspace = rig.root.join("linked");
    works(&rig, &format!("touch new && {COMMIT}"));
    assert_eq!(rig.exec("workspace", "git", &["rev-list", "--count", "linked"]), "3\n");
    let closed =
        "f .git/hooks/x .git/config .git/HEAD .git/worktrees/linked/commondir ../linked/.git";
    works(
        &rig,
        &format!("cd ../workspace; for f in {closed}; do ! echo >> $f || exit; done 2>/dev/null"),
    );

    // A `.git` file proves nothing by itself.
    rig.write("stranger/.git", rig.read("linked/.git"));
    rig.workspace = rig.root.join("stranger");
    works(&rig, "! touch ../workspace/.git/refs/x 2>/dev/null");
}

#[test]
fn git_commits_in_a_subfolder_and_in_a_submodule_but_a_repository_of_the_home_opens_nothing() {
    if !installed(&["git"]) {
        return;
    }
    let mut rig = with_git(Rig::new());
    rig.person("mkdir part; git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library");
    for folder in ["workspace/part", "workspace/library"] {
        rig.workspace = rig.root.join(folder);
        works(&rig, &format!("touch new && {COMMIT}"));
        let closed = "../other $(git rev-parse --git-path hooks/pre-commit --git-path config)";
        works(
            &rig,
            &format!(
                "IFS=$'\\n'; for f in {closed}; do ! echo >> \"$f\" || exit; done 2>/dev/null"
            ),
        );
        assert_eq!(rig.exec(folder, "git", &["rev-list", "--count", "HEAD"]), "2\n");
    }
    rig.write("user/notes", "s3cr3t");
    rig.write("user/project/file", "");
    rig.exec("user", "git", &["init", "-q"]);
    rig.workspace = rig.root.join("user/project");
    assert!(!rig.bash("cat ../notes; touch ../.git/made").contains("s3cr3t"));
    assert!(!rig.root.join("user/.git/made").exists());
}

#[test]
fn cargo_builds_and_tests_offline() {
    let rig = Rig::new().with_cargo().with("CARGO_TARGET_DIR", "target");
    rig.write(
        "workspace/Cargo.toml",
        "[package]\nname = \"x\"\nedition = \"2024\"\n[dependencies]\nfastrand = \"2\"\n",
    );
    rig.write("workspace/src/lib.rs", "#[test]\nfn serves() {\n    use std::net::*;\n    let own = TcpListener::bind(\"127.0.0.1:0\").unwrap();\n    TcpStream::connect(own.local_addr().unwrap()).unwrap();\n}\n");
    works(&rig, "cargo build --offline && cargo test --offline");
}

#[test]
fn make_pytest_and_npm_test_run() {
    if !installed(&["make", "pytest-3", "npm"]) {
        return;
    }
    let rig = Rig::new();
    rig.write("workspace/Makefile", "out:\n\techo 'int main(){}' | cc -xc -o out - && ./out\n");
    rig.write("workspace/package.json", r#"{"scripts": {"test": "node -e 0"}}"#);
    let test = "import multiprocessing, os\ndef test_it(tmp_path):\n    os.openpty()\n    for how in ('fork', 'forkserver'):\n        with multiprocessing.get_context(how).Pool(2) as pool:\n            assert pool.map(abs, [-1]) == [1]\n";
    rig.write("workspace/test_it.py", test);
    works(&rig, "make && pytest-3 -q && npm test");
}

#[test]
fn git_push_takes_one_approval() {
    if !installed(&["git"]) {
        return;
    }
    let rig = with_git(Rig::new());
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    rig.exec("", "git", &["init", "-q", "--bare", "remote"]);
    rig.exec(
        "workspace",
        "git",
        &["remote", "add", "origin", &format!("git://{}/remote", server.local_addr().unwrap())],
    );
    approve_once(&rig, "git push -u origin main", "network, path:.git/config", || {
        let socket = OwnedFd::from(server.accept().unwrap().0);
        let mut daemon = rig.command(
            "git",
            &["daemon", "--inetd", "--export-all", "--enable=receive-pack", "--base-path=.."],
        );
        assert!(
            daemon.stdin(socket.try_clone().unwrap()).stdout(socket).status().unwrap().success()
        );
    });
    assert_eq!(rig.exec("remote", "git", &["rev-list", "--count", "main"]), "1\n");
    assert_eq!(rig.exec("workspace", "git", &["config", "branch.main.remote"]), "origin\n");
}

#[test]
fn a_server_in_the_sandbox_can_be_published() {
    if !installed(&["python3"]) {
        return;
    }
    let rig = Rig::new();
    let page = "page ".repeat(200_000);
    rig.write("workspace/index.html", &page);
    // A port that the test holds, so that the published one must be another.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let host = rig.start(&["headless", "--allow", "tool:publish_port", "go"]);
    rig.model.next().call("publish_port", json!({ "port": port }));
    let request = rig.model.next();
    assert_has(request.last_text(), &["nothing in the sandbox answers"]);
    request.bash(&format!("python3 -m http.server -b 127.0.0.1 {port} & until echo > /dev/tcp/127.0.0.1/{port}; do sleep 0.05; done"));
    rig.model.next().call("publish_port", json!({ "port": port }));
    let request = rig.model.next();
    let address = request.last_text().strip_prefix("The user can open http://").unwrap().to_owned();

    let mut browser = TcpStream::connect(address).unwrap();
    let mut response = String::new();
    browser.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    browser.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.0 200") && response.ends_with(&page));
    request.answer("Done.");
    host.wait().success();
}
