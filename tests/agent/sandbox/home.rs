//! The home is private, but for what tools need.

use super::*;

#[test]
fn nothing_of_the_home_is_read_without_an_approval_that_names_it() {
    for mut rig in two_rigs() {
        let names = [".config/any/token", ".bash_aliases", "other/.env", "notes/today", ".ssh/id"];
        let files = names.map(|name| rig.write(&format!("user/{name}"), "s3cr3t"));
        rig.write("user/project/file", "own");
        rig.workspace = rig.root.join("user/project");
        let notes = format!("read:{}", rig.root.join("user/notes").display());
        let mut talk = rig.converse(&[]);
        assert_eq!(talk.bash("cat ~/project/file"), "own");
        for (name, file) in names.iter().zip(&files) {
            let results = [
                talk.call("read", json!({ "file_path": file })),
                talk.bash(&format!("cat ~/{name} 2>&1 | tail -1")),
                talk.bash(&format!("cat \"$HOME/{name}\" 2>/dev/null; true")),
            ];
            for result in results {
                assert!(!result.contains("s3cr3t"), "{result}");
                assert_has(&result, &[&format!("`read:{file}`")]);
            }
        }
        assert_has(&talk.call("grep", json!({"pattern": "3", "path": "../notes"})), &[&notes]);
        talk.end().success();

        let mut talk = rig.converse(&["--allow", "read:~/notes"]);
        assert_has(&talk.request().messages()[0].to_string(), &["you have: read:~/notes"]);
        assert_has(&talk.call("read", json!({"file_path": "../notes/today"})), &["1: s3cr3t"]);
        assert_has(&talk.bash("touch ~/notes/new"), &[&notes.replace("read:", "path:")]);
        talk.end().success();

        // Well-known credentials must be named themselves, and no link may stand for them.
        let mut talk = rig.converse(&["--allow", "read:~"]);
        assert!(
            talk.bash("cat ~/notes/today ~/.ssh/id; ln -s ~/.ssh docs").starts_with("s3cr3t\n[")
        );
        talk.end().success();
        assert_has(
            &rig.converse(&["--allow", "read:docs"]).bash("cat docs/id"),
            &["through a link"],
        );
    }
}

#[test]
fn toolchains_run_and_the_credentials_beside_them_stay_private() {
    for rig in rigs() {
        let path = |name: &str| rig.root.join("user").join(name).display().to_string();
        let folders = [".tool/bin", ".local/bin", "loose", "current/bin", ""].map(path);
        let rig = rig.with("PATH", format!("{}:/usr/bin:/bin", folders.join(":")));
        rig.person(
            r#"cd; mkdir -p .tool/{bin,lib} .local/{bin,share/venvs/app/{bin,lib},share/other} loose versions/2/bin
            program() { printf '#!/bin/sh\n%s\n' "$2" > $1; chmod +x $1; }
            program .tool/bin/tool 'cat ~/.tool/lib/part'; echo tool > .tool/lib/part
            program .local/share/venvs/app/bin/app 'cat ~/.local/share/venvs/app/lib/part'
            echo app > .local/share/venvs/app/lib/part; ln -s ../share/venvs/app/bin/app .local/bin/app
            program loose/loose 'echo loose'; program versions/2/bin/versioned 'echo versioned'; ln -s versions/2 current
            for f in .tool/token .tool/config.yml .local/share/other/login loose/credentials.json notes; do echo s3cr3t > $f; done"#,
        );
        let result =
            rig.bash("tool; app; loose; versioned; grep -rs s3cr3t ~/ ~/.tool ~/.local ~/loose");
        assert!(
            result.starts_with("tool\napp\nloose\nversioned\n") && !result.contains("s3cr3t\n"),
            "{result}"
        );
    }
}

#[test]
fn a_link_in_the_workspaces_own_programs_opens_nothing() {
    let rig = Rig::new();
    let path = format!("{}/bin:/usr/bin:/bin", rig.workspace.display());
    let rig = rig.with("PATH", path);
    rig.write("user/private/bin/script", "s3cr3t");
    rig.person("chmod +x ~/private/bin/script; ln -s ~/private/bin bin");
    assert!(!rig.bash("cat bin/script").contains("s3cr3t"));
}

#[test]
fn settings_reach_their_tools_without_their_credentials() {
    for rig in two_rigs().filter(|_| installed(&["git", "npm"])) {
        let rig = rig.with("PIP_INDEX_URL", "https://me:s3cr3t@mirror.invalid/simple");
        rig.write("user/.npmrc", "\u{feff}; old _authToken=s3cr3t\r\nregistry=https://own.invalid/\r\n//own.invalid/:_authToken=s3cr3t\r\n@team:registry=https://me:s3cr3t@team.invalid/\r\n");
        rig.write("user/.gitconfig", "[user]\nname = A\n[includeIf \"gitdir:workspace/\"]\npath = work\n[github]\ntoken = s3cr3t\n[http]\nextraHeader = Authorization: s3cr3t\n[url \"https://s3cr3t@git.invalid/\"]\ninsteadOf = own:\n[commit]\ngpgSign = true\n");
        rig.write("user/work", "[user]\nemail = at@work.invalid\n[sendemail]\nsmtpPass = s3cr3t\n");
        rig.write(
            "user/.cargo/config.toml",
            "[registries.own]\nindex = \"sparse+https://own.invalid/\"\ntoken = \"s3cr3t\"\n",
        );
        rig.write("user/.m2/settings.xml", "<settings><servers><server><password>s3cr3t</password></server></servers><mirrors><mirror><url>https://own.invalid/</url></mirror></mirrors></settings>");
        rig.write(
            "user/.config/pip/pip.conf",
            "[global]\nextra-index-url =\n    https://me:s3cr3t@more.invalid/simple\n",
        );
        let mut talk = rig.converse(&[]);
        let used = talk.bash(
            "npm config get registry; npm config get @team:registry; echo $PIP_INDEX_URL; git init -q; \
             git commit -q --allow-empty -m x; git log --format='%an %ae'; git ls-remote --get-url own:x",
        );
        assert_eq!(
            used,
            "https://own.invalid/\nhttps://team.invalid/\nhttps://mirror.invalid/simple\nA at@work.invalid\nhttps://git.invalid/x\n"
        );
        let all = talk.bash("cd; cat .npmrc .gitconfig work .cargo/config.toml .m2/settings.xml .config/pip/pip.conf \"${GIT_CONFIG_GLOBAL%/*}\"/*; env");
        assert!(!all.contains("s3cr3t"), "{all}");
        assert_has(
            &all,
            &[
                "sparse+https://own.invalid/",
                "<mirror><url>https://own.invalid/",
                "https://more.invalid/simple",
            ],
        );

        rig.write("user/.npmrc", "registry=https://next.invalid/\n");
        assert_eq!(talk.bash("npm config get registry"), "https://next.invalid/\n");
    }
}

#[test]
fn a_hook_script_in_the_home_runs() {
    for rig in two_rigs() {
        rig.write(
            "user/.claude/hooks/check.sh",
            ". ~/.claude/hooks/words.sh; echo $NO >&2; exit 2",
        );
        rig.write("user/.claude/hooks/words.sh", "NO='not today'");
        rig.write("user/.claude/.credentials.json", "s3cr3t");
        let hook =
            json!({"matcher": "write", "hooks": [{"command": "sh ~/.claude/hooks/check.sh"}]});
        rig.write("user/state/hooks.json", json!({"hooks": {"PreToolUse": [hook]}}).to_string());
        let write = ("write", json!({"file_path": "f", "content": ""}));
        let results = rig.tools(&[write, bash("cat ~/.claude/.credentials.json")]);
        assert_has(&results[0], &["not today"]);
        assert!(!results[1].contains("s3cr3t"));
    }
}

#[test]
fn only_secret_variables_are_withheld_and_they_are_named() {
    let passed = [
        ("MAX_TOKENS", "4096"),
        ("SORT_KEY", "date"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("KEYBOARD_LAYOUT", "de"),
    ];
    let withheld = [
        ("GITHUB_TOKEN", "s3cr3t"),
        ("PGPASSWORD", "1234"),
        ("PRIMARY_KEY", "s3cr3t0123456789abcdefghijklmnopqrstuv=="),
        ("PLAIN_NAME", "ghp_s3cr3t0123456789abcdef"),
    ];
    let rig =
        passed.iter().chain(&withheld).fold(Rig::new(), |rig, (name, value)| rig.with(name, value));
    let mut talk = rig.converse(&[]);
    let names = "DEEPSEEK_API_KEY, GITHUB_TOKEN, PGPASSWORD, PLAIN_NAME, PRIMARY_KEY";
    assert_has(&talk.request().messages()[0].to_string(), &[names]);
    let env = talk.bash("env");
    passed.iter().for_each(|(name, value)| assert_has(&env, &[&format!("{name}={value}\n")]));
    assert!(withheld.iter().all(|(name, _)| !env.contains(name)), "{env}");
    assert_has(&rig.run(&["doctor"]).stdout, &[names]);
}

#[test]
fn a_path_that_is_only_printed_gets_no_hint_and_a_variable_in_a_path_is_refused() {
    let rig = Rig::new();
    rig.write("user/notes/todo", "private");
    let results = rig.tools(&[
        bash("echo see ~/notes/todo"),
        bash("echo start; cat ~/notes/todo 2>/dev/null"),
        read("~/notes/todo"),
        ("write", json!({"file_path": "~/new.txt", "content": "x"})),
        ("write", json!({"file_path": "$TMPDIR/x", "content": "x"})),
        ("glob", json!({"pattern": "~/notes/*"})),
    ]);
    assert!(!results[0].contains("sandbox"), "{}", results[0]);
    assert_has(&results[1], &["read:"]);
    assert_has(&results[2], &["read:"]);
    assert_has(&results[3], &["Error", "path:"]);
    assert_has(&results[4], &["only a shell expands $TMPDIR"]);
    assert_has(&results[5], &["give the folder as `path`"]);
    assert_eq!(rig.workspace.read_dir().unwrap().count(), 0);
}
