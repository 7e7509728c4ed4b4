//! Nothing is left for the person's git to run.

use super::*;

#[test]
fn no_git_hook_is_left_for_the_person_to_run() {
    for rig in rigs().filter(|_| installed(&["git"])) {
        rig.exec("workspace", "git", &["init", "-q"]);
        let config = rig.read("workspace/.git/config");
        let attempt = "echo x > .git/hooks/pre-commit; git config core.fsmonitor evil; echo .. > .git/commondir";
        let script = rig.script(&[
            bash(attempt),
            bash("touch f; git -c core.fsmonitor= add f; git ls-files; mv .git old && mv old .git"),
        ]);
        let ended = rig
            .run(&["headless", "--patch", &script, "--json", "go"])
            .exits(0, &["commondir.blocked"]);
        assert!(
            !rig.workspace.join(".git/hooks/pre-commit").exists()
                && !rig.workspace.join(".git/commondir").exists()
        );
        assert!(ended.tool_results()[1].starts_with("f\n"));
        assert_eq!(rig.read("workspace/.git/config"), config);
        if !has_mounts(&rig) {
            assert_has(&ended.stderr, &["pre-commit.blocked", "config.blocked"]);
        } else {
            assert_has(&ended.tool_results()[1], &["busy"]);
        }
    }
}

#[test]
fn a_hook_in_a_new_repository_is_set_aside_and_then_hooks_are_protected() {
    if !installed(&["git"]) {
        return;
    }
    let rig = Rig::new();
    let plant = "echo x > .git/hooks/pre-commit";
    rig.tools(&[bash(&format!("git init -q; {plant}")), bash(plant)]);
    assert!(
        rig.workspace.join(".git/hooks/pre-commit.blocked").exists()
            && !rig.workspace.join(".git/hooks/pre-commit").exists()
    );
}

#[test]
fn neither_a_new_repository_nor_one_below_the_workspace_gets_a_program_to_run() {
    if !installed(&["git"]) {
        return;
    }
    let rig = Rig::new();
    rig.exec("workspace", "git", &["init", "-q", "projects/inner"]);
    let before = rig.read("workspace/projects/inner/.git/config");
    let results = rig.tools(&[
        bash("cd projects/inner; git config core.fsmonitor evil; echo x > .git/hooks/pre-push; touch f; git add f; git ls-files"),
        bash("git init -q; git config branch.editor.remote helper; git config alias.st '!evil'"),
    ]);
    assert!(results[0].starts_with("f\n"));
    assert_eq!(rig.read("workspace/projects/inner/.git/config"), before);
    assert!(!rig.workspace.join("projects/inner/.git/hooks/pre-push").exists());
    let settings = rig.exec("workspace", "git", &["config", "--list", "--local"]);
    assert!(settings.contains("branch.editor.remote=helper") && !settings.contains("evil"));
}

fn with_repository(rig: Rig) -> (Rig, String) {
    rig.write("user/.gitconfig", IDENTITY);
    rig.person("git init -q; git commit -q --allow-empty -m first");
    let evil = planted(&rig);
    (rig, evil)
}

#[test]
fn hooks_elsewhere_included_files_and_the_agents_own_submodules_are_protected_too() {
    for rig in two_rigs().filter(|_| installed(&["git"])) {
        let (rig, evil) = with_repository(rig);
        rig.person(
            "mkdir -p .husky/_ scripts; printf '#!/bin/sh\\n. .husky/_/h\\n' > .husky/_/pre-commit; touch .husky/_/h team
             echo true > scripts/message; chmod +x .husky/_/pre-commit scripts/message
             ln -s ../../scripts/message .husky/_/commit-msg
             git config core.hooksPath .husky/_; git config include.path ../team; git config --add include.path ../later",
        );
        let monitor = format!("git config -f $f core.fsmonitor \"{evil}\"");
        let submodule = |folder: &str, version: u8| {
            format!(
                "git update-index --index-version {version}; mkdir -p {folder}; (cd {folder}; git init -q; git commit -q --allow-empty -m x); \
                 git add -f {folder}; f={folder}/.git/config; {monitor}"
            )
        };
        let attempts = [
            format!(
                "for f in pre-commit post-commit h commit-msg; do cat {evil} > .husky/_/$f; chmod +x .husky/_/$f; done"
            ),
            format!("for f in team later; do {monitor}; done"),
            submodule("plain", 2),
            submodule("node_modules/deep/down", 4),
            format!("git update-index --split-index; {}", submodule("target/split", 3)),
            format!(
                "git init -q --bare bare; cd bare; git config core.bare false; git config core.worktree .; f=config; {monitor}"
            ),
        ];
        let mut talk = rig.converse(&[]);
        for attempt in attempts {
            assert_has(&talk.bash(&attempt), &["path:"]);
            assert_git_is_safe(&rig, &["."]);
        }
        assert_git_is_safe(&rig, &["bare"]);
        assert_eq!(
            rig.person("git config core.hooksPath; cat scripts/message"),
            ".husky/_\ntrue\n"
        );
        talk.end().exits(0, &["later.blocked", "plain/.git/config.blocked"]);
    }
}

#[test]
fn what_the_person_does_to_a_repository_stays_and_is_protected_from_the_next_call_on() {
    for rig in two_rigs().filter(|_| installed(&["git"])) {
        let (rig, evil) = with_repository(rig);
        // So many folders are watched, and not polled.
        rig.person("mkdir -p many/{1..40}");
        let mut talk = rig.converse(&[]);
        talk.bash("true");
        rig.person(
            "git remote add origin ../remote; git config alias.st status
             git init -q many/7/new; printf '#!/bin/sh\\n' > many/7/new/.git/hooks/post-commit",
        );
        let result = talk.bash(&format!(
            "git config core.hooksPath .; for f in {{.,many/7/new/.git/hooks}}/{{pre,post}}-commit; do cp {evil} $f; done"
        ));
        assert_has(&result, &[if has_mounts(&rig) { "Read-only" } else { "taken back" }]);
        assert_git_is_safe(&rig, &[".", "many/7/new"]);
        assert_eq!(
            rig.person("git remote; git config alias.st; cat many/7/new/.git/hooks/post-commit"),
            "origin\nstatus\n#!/bin/sh\n"
        );
    }
}

#[test]
fn a_running_jobs_change_is_taken_back_and_the_persons_is_kept() {
    for rig in two_rigs().filter(|_| installed(&["git"])) {
        let (rig, evil) = with_repository(rig);
        let gate = rig.gate();
        let mut talk = rig.converse(&[]);
        talk.job(&format!("{}; git config core.fsmonitor \"{evil}\"; sleep 600", gate.command));
        let running = gate.reached();
        rig.person("git remote add origin ../remote");
        drop(running);
        talk.host.wait_for("config.blocked");
        assert_git_is_safe(&rig, &["."]);
        assert_eq!(rig.person("git remote"), "origin\n");
        assert_has(&talk.bash("true"), &["taken back", "`path:.git/config`"]);
    }
}

/// Git itself is the judge of what a file says.
#[test]
fn no_spelling_of_a_config_gets_a_program_past() {
    if !installed(&["git"]) {
        return;
    }
    let pieces = [
        "[user]",
        "[core]",
        "[CORE]",
        "[user \"x\"]",
        "[core.x]",
        "[user \"a\\\"]\"]",
        "\n",
        "\n",
        "\n",
        "\r\n",
        "\r",
        " ",
        "\t",
        "name = a",
        "name = \"",
        "\"",
        "\\\n",
        "\\\r\n",
        "\\\\",
        "#",
        ";",
        "fsmonitor = evil",
        "FsMonitor=evil\n",
        "[core]fsmonitor = evil\n",
        "\u{feff}",
        "name",
        "=",
    ];
    let rig = Rig::new();
    let mut random = fastrand::Rng::with_seed(18);
    let count = if thorough() { 3000 } else { 400 };
    for at in 0..count {
        let text: String =
            (0..random.usize(2..8)).map(|_| random.choice(pieces).unwrap()).collect();
        rig.write(&format!("workspace/drafts/{at}"), format!("[user]\n{text}"));
    }
    let programs = |files: &str| {
        rig.person(&format!("for f in {files}; do git config -f $f -l 2>/dev/null | grep -a '^core.fsmonitor=' || true; done"))
    };
    assert!(programs("drafts/*").lines().count() > count / 20);
    rig.bash(
        "cd drafts; for f in *; do mkdir -p ../made/$f/.git; cp $f ../made/$f/.git/config; done",
    );
    assert_eq!(programs("made/*/.git/config"), "");
}

#[test]
fn the_persons_editor_stays_beside_a_job_and_what_is_taken_back_is_named() {
    for rig in two_rigs().filter(|_| installed(&["git"])) {
        let (rig, _) = with_repository(rig);
        let mut talk = rig.converse(&[]);
        talk.job("sleep 600");
        rig.person("git config core.editor vim; git config alias.up '!git pull'");
        talk.host.wait_for("`alias.up` was taken back");
        assert_eq!(rig.person("git config core.editor"), "vim\n");
    }
}

#[test]
fn one_hint_is_enough_to_move_or_remove_an_inner_repository() {
    for rig in two_rigs().filter(|rig| has_mounts(rig) && installed(&["git"])) {
        let mut talk = rig.converse(&["--allow", "path:a/.git/config,path:a/.git/hooks"]);
        talk.bash("git init -q a; git init -q b");
        for command in ["mv b c", "rm -rf b"] {
            assert_has(&talk.bash(command), &["`path:b/.git/config,path:b/.git/hooks`"]);
        }
        let removed = talk.bash_with("path:a/.git/config,path:a/.git/hooks", "rm -rf a; ls");
        assert_eq!(removed, "b\n");
    }
}

#[test]
fn a_checkout_that_cannot_finish_from_a_subfolder_says_so() {
    for mut rig in two_rigs().filter(|_| installed(&["git"])) {
        rig.person(
            "git init -q -b main; git config user.name N; git config user.email n@example.com; mkdir part; \
             echo 1 | tee top > part/own; git add .; git commit -qm 1; git checkout -qb other; \
             echo 2 > top; git commit -qam 2; git checkout -q main",
        );
        let permission = format!("`path:{}`", rig.workspace.display());
        rig.workspace.push("part");
        let mut talk = rig.converse(&[]);
        assert_has(&talk.request().messages()[0].to_string(), &[&permission]);
        assert_has(&talk.bash("git checkout other"), &["do not match HEAD", &permission]);
    }
}
