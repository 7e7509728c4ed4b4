//! Going back and forth, and how much is kept.

use super::*;

#[test]
fn in_the_chat_a_tools_edit_and_a_shells_are_undone_and_the_persons_is_kept() {
    let rig = Rig::new();
    ["a", "b", "c"].iter().for_each(|name| _ = rig.write(&format!("workspace/{name}"), "old\n"));
    let chat = rig.in_terminal(&[]);
    let files = || {
        ["a", "b", "c"]
            .map(|name| String::from_utf8(rig.read(&format!("workspace/{name}"))).unwrap())
            .concat()
    };
    chat.shows("Ask anything").enter("Change them");
    rig.model.next().call("read", read("a").1);
    rig.model
        .next()
        .call("edit", json!({"file_path": "a", "old_string": "old", "new_string": "tool"}));
    rig.ctl(&["set", "undo", &rig.rebuilt("policy-undo")]).success();
    rig.model.next().bash("echo shell > b");
    rig.model.next().answer("Changed.");
    chat.shows("Changed.").shows("Ask anything").enter("/rewind").shows("Turn 1: Change them");
    rig.write("workspace/c", "person\n");
    chat.enter("/undo").shows("a (restore)\n  b (restore)").shows("2. Restore the files and");
    assert_eq!(files(), "tool\nshell\nperson\n");
    chat.press("2").shows("This is a copy of the conversation");
    assert_eq!(files(), "old\nold\nperson\n");
    chat.enter("/redo").shows("1. Do that").press("1").shows("The changes are back").enter("Again");
    assert_eq!(files(), "tool\nshell\nperson\n");
    assert!(!rig.model.next().body.to_string().contains("Change them"));
}

#[test]
fn any_run_of_turns_goes_back_and_forth_exactly() {
    (0..6).for_each(back_and_forth);
}

fn back_and_forth(seed: u64) {
    let rig = Rig::new();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut editor = Editor::new(&rig, json!({}));
    let mut trees = vec![tree(&rig)];
    for turn in 1..=12 {
        let mut step = || {
            let [a, b] =
                [(); 2].map(|()| random.choice(["p", "q", "p/r", "q/é s", "p/r/t"]).unwrap());
            let text = random.u8(..);
            let choices = [
                format!("mkdir -p \"$(dirname '{a}')\"; echo {text} > '{a}'"),
                format!("rm -rf '{a}'"),
                format!("mv '{a}' '{b}'"),
                format!("chmod +x '{a}'"),
                format!("ln -s /nowhere/{text} '{a}'"),
                format!("mkdir -p '{a}'; echo {text} > '{a}/u'"),
            ];
            random.choice(choices).unwrap()
        };
        editor.turn(&format!("{}; {}; {}; echo {turn} > turn", step(), step(), step()));
        trees.push(tree(&rig));
    }
    let stops = [12, 9, 8, 4, 1];
    for turn in stops {
        assert_has(&editor.command(&format!("/rewind {turn} files")), &["as they were"]);
        assert_eq!(tree(&rig), trees[turn - 1], "before turn {turn}");
    }
    for turn in [4, 8, 9, 12, 13] {
        assert_has(&editor.command("/redo files"), &["are back"]);
        assert_eq!(tree(&rig), trees[turn - 1], "redone up to turn {turn}");
    }
}

#[test]
fn the_persons_edit_between_two_turns_stays_and_what_was_ignored_is_never_deleted() {
    let rig = Rig::new();
    for (name, text) in [
        (".gitignore", ".env\nbuilt\n"),
        (".env", "secret"),
        ("built/x", "x"),
        ("a", "0\n"),
        (".git/index", "index"),
    ] {
        rig.write(&format!("workspace/{name}"), text);
    }
    let start = tree(&rig);
    let mut editor = Editor::new(&rig, json!({}));
    assert_has(&editor.turn("rm .gitignore"), &[".gitignore (bring back)\nIgnored"]);
    editor.command("/rewind 1 files");
    assert_eq!(tree(&rig), start);

    editor.turn("echo 2 >> a; touch b");
    rig.write("workspace/a", "the person's\n");
    editor.turn("echo 3 >> a");
    assert_has(&editor.command("/rewind 2 files"), &["Put 2 file(s) back", "a (only in part"]);
    assert_eq!(rig.read("workspace/a"), b"the person's\n");
    assert_has(&editor.command("/rewind 2"), &["a (conflict"]);
    assert_has(&editor.choose("other versions"), &["a.other"]);
    assert_eq!(rig.person("cat a a.other"), "the person's\n0\n");

    let age = || rig.workspace.join("built/x").metadata().unwrap().created().ok()?.elapsed().ok();
    wait_until("their times tell them from new files", || {
        age().is_none_or(|age| age.as_millis() > 100)
    });
    assert_has(
        &editor.turn("mv .env env; mv built results; mv a moved"),
        &["turn 4:\na (bring back)\nmoved (delete)\nIgnored"],
    );
}

#[test]
fn storage_stays_under_its_cap_and_the_latest_turn_can_still_be_undone() {
    let rig = Rig::new();
    let mut editor = Editor::new(&rig, json!({"maxBytes": 2_000_000}));
    (0..30).for_each(|_| _ = editor.turn("head -c 150000 /dev/urandom > noise"));
    let before = tree(&rig);
    editor.turn("rm noise");
    editor.command("/rewind 31 files");
    assert!(tree(&rig) == before);
    editor.turn("head -c 3000000 /dev/urandom > large");
    assert_has(&editor.turn("mv large moved"), &["large (stays: it was too large to keep)"]);
    editor.command("/rewind 33 files");
    assert!(rig.workspace.join("moved").exists());
    editor.client.finish();
    let stored: u64 =
        rig.exec("user/state/undo", "du", &["-sk"]).split('\t').next().unwrap().parse().unwrap();
    assert!(stored < 2200, "{stored} KiB");
}

#[test]
fn a_subagent_that_outlasts_the_turn_is_undone_with_it() {
    let rig = Rig::new();
    let chat = rig.in_terminal(&[]);
    let gate = rig.gate();
    chat.shows("Ask anything").enter("Delegate");
    rig.model.next().bash("echo parent > a");
    rig.model.next().call("subagent", json!({"description": "A part", "prompt": "write"}));
    let (parent, child) = crate::agent::subagents::parent_and_child(&rig);
    child.bash(&format!("echo early > b; {}; echo late > c", gate.command));
    let running = gate.reached();
    parent.answer("Delegated.");
    chat.shows("Delegated.").shows("Ask anything").enter("/undo").shows("a subagent is working");
    drop(running);
    rig.model.next().answer("Written.");
    rig.model.next().answer("All done.");
    chat.shows("All done.").shows("Ask anything").enter("/undo");
    chat.shows("a (delete)\n  b (delete)\n  c (delete)");
}
