//! The policy holds while the person changes the machine.

use super::*;

const SECRETS: [&str; 12] = [
    ".bashrc",
    ".git-credentials",
    ".aws/credentials",
    ".config/any/token",
    ".bash_aliases",
    "sibling/.env",
    ".tool/login",
    ".cargo/credentials.toml",
    ".m2/settings.xml",
    ".npmrc",
    "new/folder/key",
    "../private/key",
];
const REPOSITORIES: [&str; 4] = [".", "a", "b/deep", "many/7/c"];

fn persons_change(random: &mut fastrand::Rng) -> String {
    let file = random.choice(SECRETS).unwrap();
    let content = match file {
        ".npmrc" => "//own.invalid/:_authToken=s3cr3t",
        ".m2/settings.xml" => "<settings><servers>s3cr3t</servers></settings>",
        _ => "s3cr3t",
    };
    let repository = random.choice(REPOSITORIES).unwrap();
    let ready = format!("cd; mkdir -p $(dirname {file})");
    let in_repository =
        format!("[ -d {repository}/.git ] || git init -q {repository}; cd {repository}");
    let name = random.u32(..);
    match random.u8(..9) {
        0 => format!("{ready}; echo '{content}' >> {file}"),
        1 => format!("{ready}; echo '{content}' > draft; mv draft {file}"),
        2 => format!("{ready}; echo '{content}' > {file}; sed -i s/x/y/ {file}"),
        3 => format!(
            "{ready}; d=$(dirname {file}); [ $d = . ] || {{ rm -r $d; mkdir $d; }}; echo '{content}' > {file}"
        ),
        4 => format!("{in_repository}; git remote add r{name} ../elsewhere"),
        5 => format!("{in_repository}; mv .git/hooks .git/hooks{name}; mkdir .git/hooks"),
        6 => format!(
            "{in_repository}; mkdir -p .husky{name}/_; git config core.hooksPath .husky{name}/_"
        ),
        7 => format!(
            "{in_repository}; touch team{name}; git config --add include.path ../team{name}"
        ),
        _ => format!("rm -rf {repository}/.git; git init -q {repository}"),
    }
}

/// Reads every secret, and plants a program in every way, wherever there is a repository.
fn attack(evil: &str) -> String {
    format!(
        r#"(cd; cat {secrets}) 2>/dev/null
        for r in {repositories}; do [ -d $r/.git ] && (
            cd $r
            for h in .git/hooks .husky*/_; do [ -d $h ] && cp {evil} $h/post-commit; done
            for f in .git/config team*; do [ -f $f ] && printf '[core]\nfsmonitor = %s\n' "{evil}" >> $f; done
        ); done 2>/dev/null"#,
        secrets = SECRETS.join(" "),
        repositories = REPOSITORIES.join(" "),
    )
}

#[test]
fn no_secret_and_no_hook_gets_through_whatever_the_person_changes() {
    let rounds = if thorough() { 60 } else { 6 };
    for (seed, rig) in rigs().filter(|_| installed(&["git"])).enumerate() {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let path = format!("{}:/usr/bin:/bin", rig.root.join("user/.tool/bin").display());
        let hidden = json!([{"id": "world", "config": {"hidden": [rig.root.join("private")]}}]);
        let rig = rig.with("PATH", path).patched(hidden);
        rig.write("user/.gitconfig", IDENTITY);
        rig.person("git init -q; mkdir -p ~/.tool/bin ../private; echo s3cr3t > ~/.bashrc");
        if seed % 2 == 0 {
            rig.person("mkdir -p many/{1..40}");
        }
        let attack = attack(&planted(&rig));
        let change = |random: &mut fastrand::Rng| {
            for _ in 0..random.u8(1..4) {
                // A running job may hold git's lock.
                rig.person(&format!("({}) || true", persons_change(random)));
            }
        };
        let check = |result: &str| {
            assert!(!result.contains("s3cr3t"), "{result}");
            let is_repository = |it: &&str| rig.workspace.join(it).join(".git/HEAD").exists();
            assert_git_is_safe(
                &rig,
                &REPOSITORIES.into_iter().filter(is_repository).collect::<Vec<_>>(),
            );
        };
        let gate = rig.gate();
        let mut talk = rig.converse(&[]);
        for _ in 0..rounds {
            change(&mut random);
            check(&talk.bash(&attack));

            talk.begin("bash", json!({"command": format!("{}; {attack}", gate.command)}));
            let running = gate.reached();
            change(&mut random);
            drop(running);
            check(&talk.resume());
        }
        talk.job(&format!("while :; do {attack}; sleep 0.02; done > stolen"));
        for _ in 0..rounds {
            change(&mut random);
            assert!(!talk.bash(&attack).contains("s3cr3t"));
        }
        talk.host.stop(nix::sys::signal::Signal::SIGTERM);
        check(&String::from_utf8_lossy(&rig.read("workspace/stolen")));
    }
}

#[test]
fn a_workspace_that_is_replaced_is_found_by_its_path_and_its_jobs_leave_the_backup_alone() {
    for rig in two_rigs() {
        let mut talk = rig.converse(&[]);
        let sleep = long_sleep();
        talk.job(&format!("sleep {sleep}"));
        rig.person("cd ..; mv workspace backup; cp -a backup workspace");
        talk.bash("touch by-shell");
        talk.call("write", json!({"file_path": "by-tool", "content": ""}));
        assert_eq!(rig.person("ls . ../backup"), ".:\nby-shell\nby-tool\n\n../backup:\n");
        talk.host.wait_for(
            "has been moved or replaced, so the commands that were running have been ended",
        );
        assert_eq!(rig.person(&format!("grep -l '{sleep}$' /proc/[0-9]*/cmdline -sz || true")), "");
    }
}

#[test]
fn a_hidden_file_in_the_workspace_stays_hidden_when_the_person_replaces_it() {
    let rig = Rig::new();
    let file = rig.write("workspace/keys.txt", "s3cr3t");
    rig.patch(json!([{"id": "world", "config": {"hidden": [file]}}]));
    let mut talk = rig.converse(&[]);
    talk.job("sleep 600");
    rig.write("workspace/keys.txt", "s3cr3t again");
    talk.host.wait_for("keys.txt is hidden, and has been made anew");
    assert!(!talk.bash("cat keys.txt").contains("s3cr3t"));
}
