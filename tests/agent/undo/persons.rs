//! Law U1: undo takes back what the agent did, and nothing of the person's or of another session's.

use super::*;

#[test]
fn what_the_person_saves_during_a_turn_is_theirs_or_in_doubt_and_any_file_can_be_kept() {
    let rig = Rig::new();
    rig.person("for n in $(seq 40); do echo old > f$n; done; echo draft > thesis.md");
    let mut editor = Editor::new(&rig, json!({}));
    let gate = rig.gate();
    let names: Vec<_> = (1..=40).map(|n| format!("f{n}")).collect();
    let id = editor.prompt("go");
    rig.model.next().bash(&format!("sed -i s/old/new/ {}", names.join(" ")));
    let thinking = rig.model.next();
    rig.person("echo final > thesis.md; echo milk > todo.txt");
    thinking.bash(&format!("cat 'my notes' 2>/dev/null; {}", gate.command));
    let running = gate.reached();
    rig.person("echo idea > 'my notes'");
    drop(running);
    let preview = editor.finish(id);
    assert!(names.iter().all(|name| preview.contains(&format!("\n{name} (restore)"))), "{preview}");
    assert_has(&preview, &["my notes (delete; in doubt)"]);
    assert!(!preview.contains("thesis") && !preview.contains("todo"), "{preview}");

    editor.choose("Keep a file");
    assert_has(&editor.choose("my notes"), &["my notes (kept)"]);
    editor.choose("Keep a file");
    editor.choose("f40");
    assert_has(&editor.choose("Restore the files"), &["Put 39 file(s) back"]);
    let all = "cat thesis.md todo.txt 'my notes' f1 f2 f40";
    assert_eq!(rig.person(all), "final\nmilk\nidea\nold\nold\nnew\n");

    rig.person("echo mine > f1");
    assert_has(&editor.command("/redo"), &["f1 (conflict", "f2 (restore)"]);
    assert_has(&editor.choose("Do that"), &["38 file(s)", "f1 (conflict"]);
    assert_eq!(rig.person(all), "final\nmilk\nidea\nmine\nnew\nnew\n");
    assert_has(&editor.command("/rewind 1 files keep none"), &["`none` is not among the files"]);
}

#[test]
fn a_file_tools_turn_has_only_its_file_and_a_jobs_writes_are_in_doubt() {
    let rig = Rig::new();
    let mut editor = Editor::new(&rig, json!({}));
    let gate = rig.gate();
    let id = editor.prompt("go");
    rig.model.next().call("write", json!({"file_path": "new/deep/file", "content": "x"}));
    let command = format!("{}; touch built", gate.command);
    rig.model.next().call("bash", json!({"command": command, "run_in_background": true}));
    let thinking = rig.model.next();
    drop(gate.reached());
    wait_until("the job has written", || rig.workspace.join("built").exists());
    thinking.call("job_output", json!({"job_id": "bash-1", "wait": true}));
    assert_has(&editor.finish(id), &["built (delete; in doubt)\nnew/deep/file (delete)\n"]);
    editor.choose("not in doubt");
    assert_eq!(rig.person("ls"), "built\n");
}

#[test]
fn an_ignored_file_that_a_file_tool_writes_comes_back() {
    let rig = Rig::new();
    rig.person("echo local.conf > .gitignore; echo mine > local.conf");
    let before = tree(&rig);
    let mut editor = Editor::new(&rig, json!({}));
    let id = editor.prompt("go");
    rig.model.next().call("read", read("local.conf").1);
    rig.model.next().call("write", json!({"file_path": "local.conf", "content": "the agent's"}));
    assert_has(&editor.finish(id), &["local.conf (restore)"]);
    editor.choose("Restore the files");
    assert_eq!(tree(&rig), before);
}

#[test]
fn sources_are_kept_before_pictures_and_what_is_not_is_said_before_the_first_write() {
    let rig = Rig::new();
    rig.person(
        "mkdir -p data src/deep; for n in $(seq 60); do head -c 100000 /dev/urandom > data/$n.jpg; done; \
         for n in $(seq 200); do head -c 900 /dev/urandom | base64 > src/deep/$n.rs; done",
    );
    let before = tree(&rig);
    let mut editor = Editor::new(&rig, json!({"maxBytes": 3_000_000}));
    editor.turn("rm -r src");
    assert_has(&editor.choose("Restore the files"), &["Put 200 file(s) back"]);
    assert!(tree(&rig) == before);
    editor.client.finish();
    let events = rig.log();
    let place = |text: &str| events.iter().position(|it| it.to_string().contains(text)).unwrap();
    assert!(place("files in data/. Its store is full") < place("tool/result"));
}

#[test]
fn the_workspace_is_what_its_path_leads_to() {
    let rig = Rig::new();
    rig.write("workspace/a", "old\n");
    let mut editor = Editor::new(&rig, json!({}));
    editor.turn("echo new > a");
    rig.exec("", "sh", &["-c", "mv workspace backup; cp -a backup workspace"]);
    editor.command("/rewind 1 files");
    assert_eq!([rig.read("workspace/a"), rig.read("backup/a")], [b"old\n", b"new\n"]);
    assert_has(&editor.turn("rm a"), &["a (bring back)"]);
}

#[test]
fn folders_come_back_as_they_were() {
    let rig = Rig::new();
    rig.person("mkdir uploads empty; mkdir -m 700 keys; echo k > keys/one");
    let before = tree(&rig);
    let mut editor = Editor::new(&rig, json!({}));
    let preview = editor.turn("touch uploads/x; rm -r keys empty; mkdir -p made/inner");
    assert_has(
        &preview,
        &["empty/ (bring back)\nkeys/one (bring back)\nmade/inner/ (delete)\nuploads/x"],
    );
    editor.choose("Restore the files");
    assert_eq!(tree(&rig), before);
}

#[test]
fn a_choice_applies_only_to_the_preview_that_offered_it() {
    let rig = Rig::new();
    let mut editor = Editor::new(&rig, json!({}));
    editor.turn("touch first");
    let stale = editor.choice("Restore the files").unwrap();
    editor.turn("touch second");
    assert_has(&editor.command(&stale), &["out of date", "first (delete)\nsecond (delete)"]);
    assert_eq!(rig.person("ls"), "first\nsecond\n");
    editor.choose("Restore the files");
    assert_eq!(rig.person("ls"), "");
}

#[test]
fn a_session_is_offered_only_its_own_files_while_another_host_works_there() {
    let rig = Rig::new();
    let mut one = Editor::new(&rig, json!({}));
    let mut other = Editor::new(&rig, json!({}));
    let gate = rig.gate();
    let id = one.prompt("go");
    rig.model.next().bash(&format!("touch mine; {}", gate.command));
    let running = gate.reached();
    assert_has(&other.turn("touch theirs"), &["turn 1:\ntheirs (delete)\nIgnored"]);
    drop(running);
    assert_has(&one.finish(id), &["turn 1:\nmine (delete)\nIgnored"]);
}

#[test]
fn a_killed_turn_is_covered_and_a_killed_undo_leaves_nothing() {
    let rig = Rig::new();
    rig.write("workspace/a", "old\n");
    let before = tree(&rig);
    let mut editor = Editor::new(&rig, json!({}));
    let gate = rig.gate();
    editor.prompt("go");
    rig.model.next().bash(&format!("echo new > a; touch b; {}", gate.command));
    let _running = gate.reached();
    rig.write("workspace/.undo-dsh-host-unfinished", "ol");
    editor.restart();
    assert_has(&editor.command("/undo"), &["a (restore)\nb (delete)\nIgnored"]);
    editor.choose("Restore the files");
    assert_eq!(tree(&rig), before);
}

#[test]
fn a_fork_offers_to_restore_the_files_and_else_its_model_is_told() {
    for restores in [true, false] {
        let rig = Rig::new();
        let chat = rig.in_terminal(&[]);
        for name in ["first", "second"] {
            chat.shows("Ask anything").enter("Write");
            rig.model.next().bash(&format!("touch {name}"));
            rig.model.next().answer(&format!("Wrote {name}."));
            chat.shows(&format!("Wrote {name}."));
        }
        chat.shows("Ask anything").enter("/fork 1").shows("second (delete)").shows("2. Leave them");
        match restores {
            true => chat.press("1").shows("Put 1 file(s) back"),
            false => chat.press("2").shows("The files stay"),
        };
        assert_eq!(rig.workspace.join("second").exists(), !restores);
        chat.enter("Go on");
        let request = rig.model.next().answer("Gone on.").body.to_string();
        assert_eq!(request.contains("a copy of one that went on"), !restores);
        chat.shows("Gone on.").shows("Ask anything").enter("/rewind 1").shows("first (delete)");
    }
}

/// Version 1 wrote both in three turns: `a` was changed, `sub/b` was removed, and `c` was made and undone.
#[test]
fn a_store_of_version_1_is_undone_and_redone() {
    let rig = Rig::new();
    let unpacked =
        |name: &str| zstd::decode_all(std::fs::File::open(fixture(name)).unwrap()).unwrap();
    let mut editor = Editor::new(&rig, json!({}));
    editor.command("/undo");
    editor.client.finish();
    let store = rig.home.join("undo").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::remove_dir_all(&store).unwrap();
    std::fs::create_dir(&store).unwrap();
    std::fs::write(store.join("undo.sqlite"), unpacked("undo-1.sqlite.zst")).unwrap();
    let log = String::from_utf8(unpacked("undo-1.jsonl.zst")).unwrap();
    let log = log.replace("/workspace", rig.workspace.to_str().unwrap());
    editor.session = json_lines(&log)[0]["id"].take();
    rig.session(&["import", &rig.write("log.jsonl", log)]);
    rig.person("echo new > a; mkdir sub; echo stays > sub/kept");
    editor.restart();
    editor.command("/redo files");
    assert_eq!(rig.person("cat c"), "made\n");
    editor.command("/rewind 1 files");
    assert_eq!(rig.person("ls; cat a sub/*"), "a\nsub\nold\nremoved\nstays\n");
}
