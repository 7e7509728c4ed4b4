//! Adding a dependency, building, testing, serving and committing, with registries of our own.

use super::*;
use nix::sys::signal::Signal;
use sha2::{Digest, Sha256};

struct Project {
    add: &'static str,
    test: &'static str,
    /// Starts a server on port 8123 that answers 42.
    serve: &'static str,
    /// What a fresh clone needs.
    restore: &'static str,
    /// In the path of a package's own file.
    download: &'static str,
}

fn registry() -> (Rig, Site) {
    let rig = Rig::new();
    rig.write("user/.gitconfig", IDENTITY);
    rig.write("workspace/.gitignore", "node_modules\n.venv\ntarget\n");
    rig.person("git init -q");
    let site = Site::serve(rig.root.join("site"), "127.0.0.1");
    (rig, site)
}

#[track_caller]
fn assert_fine(result: &str) {
    assert!(!result.contains("[exit code") && !result.contains("The sandbox"), "{result}");
}

fn work_for_two_days(rig: &Rig, site: &Site, project: Project) {
    let refused = rig.bash(&format!("{} 2>&1 | tail -20", project.add));
    assert_has(&refused, &["`packages`"]);

    let host = rig.serve("base");
    rig.ctl(&["send", "go"]).success();
    let mut talk = rig.converse_with(host);
    talk.begin("bash", escalated(bash(project.add), "packages").1);
    wait_until("the question waits", || rig.ctl(&["approve", "--workspace"]).code == 0);
    let added = talk.resume();
    assert_fine(&added);
    assert_has(&added, &["`packages` now applies to all your calls"]);
    assert_fine(&talk.bash(project.test));
    talk.job(project.serve);
    assert_eq!(talk.bash("until curl -sf localhost:8123; do sleep 0.05; done"), "42");
    assert_fine(&talk.bash("git add -A && git commit -qm 'Add a dependency'"));
    talk.host.stop(Signal::SIGTERM).success();
    assert_eq!(site.count(project.download), 1);

    rig.person("git clean -qfdx");
    let next_day = rig
        .run(&[
            "headless",
            "--patch",
            &rig.script(&[bash(project.restore), bash(project.test)]),
            "--json",
            "go",
        ])
        .success();
    next_day.tool_results().iter().for_each(|result| assert_fine(result));
    assert!(of_type(&next_day.events(), "approval/asked").is_empty());
    assert_eq!([site.count(project.download), site.count("s3cr3t")], [1, 0]);
    assert_eq!(rig.person("cd; ls -d .npm .cache .cargo/registry 2>/dev/null || true"), "");
}

#[test]
fn a_node_project_takes_one_approval_and_none_the_next_day() {
    if !installed(&["git", "npm", "curl"]) {
        return;
    }
    let (rig, site) = registry();
    rig.write("package/package.json", r#"{"name": "answer", "version": "1.0.0"}"#);
    rig.write("package/index.js", "module.exports = '42'");
    let version = json!({"name": "answer", "version": "1.0.0", "dist": {"tarball": format!("{}/answer.tgz", site.url)}});
    let listing =
        json!({"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    rig.write("site/answer", listing.to_string());
    rig.exec("", "tar", &["czf", "site/answer.tgz", "package"]);
    let login = format!("//127.0.0.1:{}/:_authToken=s3cr3t", site.port);
    rig.write(
        "user/.npmrc",
        format!("registry={}/\n{login}\naudit=false\nfetch-retries=0\n", site.url),
    );
    rig.write(
        "workspace/package.json",
        r#"{"scripts": {"test": "node -e \"require('answer')\""}}"#,
    );
    let project = Project {
        add: "npm install answer",
        test: "npm test",
        serve: "node -e \"http.createServer((_, it) => it.end(require('answer'))).listen(8123)\"",
        restore: "npm ci",
        download: "answer.tgz",
    };
    work_for_two_days(&rig, &site, project);
}

#[test]
fn a_python_project_takes_one_approval_and_none_the_next_day() {
    if !installed(&["git", "/usr/bin/python3", "curl"]) {
        return;
    }
    let (rig, site) = registry();
    rig.write(
        "wheel/answer.py",
        "def app(_, start):\n    start('200 OK', [])\n    return [b'42']\n",
    );
    rig.write(
        "wheel/answer-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
    );
    rig.write(
        "wheel/answer-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    rig.write("wheel/answer-1.0.dist-info/RECORD", "");
    rig.write(
        "site/simple/answer/index.html",
        "<!DOCTYPE html><a href='/answer-1.0-py3-none-any.whl'>1.0</a>",
    );
    rig.person("cd ../wheel; /usr/bin/python3 -m zipfile -c ../site/answer-1.0-py3-none-any.whl *");
    let index = site.url.replace("://", "://me:s3cr3t@");
    rig.write(
        "user/.config/pip/pip.conf",
        format!("[global]\nindex-url = {index}/simple\ntrusted-host = 127.0.0.1\nretries = 1\n"),
    );
    // Making a whole environment takes seconds each time.
    let install =
        "/usr/bin/python3 -m pip install -q --root-user-action ignore --target .venv answer";
    let project = Project {
        add: install,
        test: "PYTHONPATH=.venv /usr/bin/python3 -c 'import answer'",
        serve: "PYTHONPATH=.venv /usr/bin/python3 -c \"import answer, wsgiref.simple_server as it; it.make_server('', 8123, answer.app).serve_forever()\"",
        restore: install,
        download: ".whl",
    };
    work_for_two_days(&rig, &site, project);
}

#[test]
fn a_rust_project_takes_one_approval_and_none_the_next_day() {
    if !installed(&["git", "curl"]) {
        return;
    }
    let (rig, site) = registry();
    let cargo_home = rig.root.join("user/.cargo");
    let rig = rig
        .with_cargo()
        .with("CARGO_TARGET_DIR", "target")
        .with("CARGO_HOME", cargo_home.display());
    rig.write("answer-1.0.0/Cargo.toml", "[package]\nname = \"answer\"\nversion = \"1.0.0\"\n");
    rig.write("answer-1.0.0/src/lib.rs", "pub const IT: &str = \"42\";");
    rig.write(
        "site/config.json",
        json!({"dl": format!("{}/{{crate}}.crate", site.url)}).to_string(),
    );
    rig.exec("", "tar", &["czf", "site/answer.crate", "answer-1.0.0"]);
    let sum = hex::encode(Sha256::digest(rig.read("site/answer.crate")));
    rig.write(
        "site/an/sw/answer",
        json!({"name": "answer", "vers": "1.0.0", "deps": [], "cksum": sum, "features": {}})
            .to_string(),
    );
    rig.write(
        "user/.cargo/config.toml",
        format!("[source.crates-io]\nreplace-with = \"own\"\n[source.own]\nregistry = \"sparse+{}/\"\n[net]\nretry = 0\n", site.url),
    );
    rig.write("user/.cargo/credentials.toml", "[registry]\ntoken = \"s3cr3t\"\n");
    rig.write("workspace/Cargo.toml", "[package]\nname = \"app\"\nedition = \"2024\"\n");
    rig.write(
        "workspace/src/main.rs",
        r#"use std::io::*;
        fn main() {
            for mut client in std::net::TcpListener::bind("127.0.0.1:8123").unwrap().incoming().flatten() {
                let _ = client.read(&mut [0; 1000]);
                write!(client, "HTTP/1.0 200 OK\r\n\r\n{}", answer::IT).unwrap();
            }
        }"#,
    );
    let project = Project {
        add: "cargo add answer",
        test: "cargo build && cargo test",
        serve: "cargo run",
        restore: "cargo fetch",
        download: "answer.crate",
    };
    work_for_two_days(&rig, &site, project);
}
