//! The private `/tmp` and `$TMPDIR`.

use super::*;

#[test]
fn the_shell_and_the_file_tools_share_a_tmp_that_is_theirs_alone() {
    let outside = tempfile::Builder::new().prefix("not-theirs-").tempfile_in("/tmp").unwrap();
    std::fs::write(&outside, "s3cr3t").unwrap();
    std::fs::set_permissions(&outside, std::os::unix::fs::PermissionsExt::from_mode(0o644))
        .unwrap();
    let outside = outside.path().display();
    for rig in rigs() {
        let name = format!("/tmp/test-{}.log", fastrand::u64(..));
        let mut talk = rig.converse(&["--allow", "net:other.invalid"]);
        let result = talk.bash(&format!("cat {outside}"));
        assert!(
            !result.contains("s3cr3t") && result.contains(&format!("read:{outside}")),
            "{result}"
        );
        let written = talk.bash(&format!("echo one > {name}"));
        if has_mounts(&rig) {
            assert_eq!(written, "(no output)");
            assert_has(&talk.call("read", json!({ "file_path": name })), &["1: one"]);
            talk.call("write", json!({"file_path": name, "content": "two"}));
            assert_eq!(talk.bash(&format!("cat {name}")), "two");
        } else {
            assert_has(&written, &["Scratch files belong in $TMPDIR"]);
        }
        assert!(!std::fs::exists(name).unwrap());
    }
}

#[test]
fn a_workspace_and_a_home_in_tmp_are_as_anywhere_else() {
    let bwrap = json!([{"id": "sandbox", "config": {"namespaces": false}}]);
    for layer in [json!([]), bwrap] {
        let rig = Rig::below("/tmp").patched(layer);
        rig.write("user/notes", "s3cr3t");
        let result = rig
            .bash("touch made /tmp/own; mktemp >/dev/null; cat ~/notes; touch ~/.bashrc ../beside");
        assert!(!result.contains("s3cr3t") && rig.workspace.join("made").exists(), "{result}");
        assert_eq!(result.matches("touch: cannot").count(), 2, "{result}");
    }
}

#[test]
fn a_cleaned_temporary_folder_is_made_again_and_a_batch_keeps_none() {
    for rig in two_rigs() {
        let mut talk = rig.converse(&[]);
        talk.bash("mktemp");
        rig.person("rm -r \"$TMPDIR\"/*");
        assert_eq!(talk.bash("echo kept > \"$TMPDIR/note\"; cat \"$TMPDIR/note\""), "kept\n");
    }
    let rig = Rig::new();
    let task = |at| {
        rig.write(&format!("workspace/{at}/file"), "");
        json!({"id": format!("t{at}"), "task": "go", "workspace": format!("{at}")}).to_string()
    };
    let tasks = rig.write("workspace/tasks.jsonl", (0..3).map(task).collect::<Vec<_>>().join("\n"));
    let host = rig.start(&["batch", &tasks, "--jobs", "1"]);
    for _ in 0..3 {
        rig.model.next().bash("echo \"$TMPDIR\"");
        let request = rig.model.next();
        let folders = std::fs::read_dir(rig.root.join("tmp")).unwrap().flatten();
        let scratch = folders.filter(|it| it.path().join("t").exists());
        assert_eq!(scratch.count(), 1, "{}", request.last_text());
        request.answer("Done.");
    }
    host.wait().success();
}
