//! The file tools.

use crate::support::*;
use std::os::unix::fs::{PermissionsExt, symlink};

#[test]
fn an_edit_changes_only_what_it_names() {
    let Some(rig) = super::rig() else { return };
    type Case<'a> = (&'a [u8], &'a str, &'a str, &'a [u8]);
    let cases: [Case; 7] = [
        (b"one\ncaf\xe9\n", "one", "two", b"two\ncaf\xe9\n"),
        (b"\xef\xbb\xbfa\r\nb\nc\r\nd", "a\nb\nc", "a\nB\nc", b"\xef\xbb\xbfa\r\nB\nc\r\nd"),
        (b"\xef\xbb\xbfa\r\nb\nc\r\n", "a\nb\nc", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\nz\r\n"),
        (b"a\r\nb\r\n", "a", "a\nnew", b"a\r\nnew\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\nc\r\n", "b\n", "", b"a\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "\u{e9}\r\n\u{e8}", "\u{e9}\n\u{e8}\n".as_bytes()),
    ];
    let edit = |(at, (before, old, new, _)): (usize, &Case)| {
        rig.write(&format!("workspace/{at}"), before);
        [
            read(&at.to_string()),
            ("edit", json!({"file_path": at.to_string(), "old_string": old, "new_string": new})),
        ]
    };
    let results = rig.tools(&cases.iter().enumerate().flat_map(edit).collect::<Vec<_>>());
    for (at, (.., after)) in cases.iter().enumerate() {
        assert_eq!(
            rig.read(&format!("workspace/{at}")).escape_ascii().to_string(),
            after.escape_ascii().to_string(),
            "{}",
            results[2 * at + 1]
        );
    }
}

#[test]
fn an_edit_that_is_not_clear_changes_nothing() {
    let Some(rig) = super::rig() else { return };
    rig.write("workspace/f", "x x aaa");
    let edit = |old| ("edit", json!({"file_path": "f", "old_string": old, "new_string": "y"}));
    let all = ("edit", with(edit("x").1, "replace_all", true));
    let results =
        rig.tools(&[read("f"), edit("x"), edit("aa"), edit("z"), edit(""), all]).split_off(1);
    for (result, text) in results.iter().zip([
        "occurs 2 times",
        "occurs 2 times",
        "does not occur",
        "must not be empty",
        "2 places",
    ]) {
        assert_has(result, &[text]);
    }
    assert_eq!(rig.read("workspace/f"), b"y y aaa");
}

#[test]
fn a_write_keeps_modes_and_links_and_makes_folders() {
    let Some(rig) = super::rig() else { return };
    let script = rig.write("workspace/run.sh", "old");
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o751)).unwrap();
    symlink("run.sh", rig.workspace.join("link")).unwrap();
    std::fs::hard_link(rig.write("workspace/one", "long old text"), rig.workspace.join("twin"))
        .unwrap();
    let write = |path| ("write", json!({"file_path": path, "content": "new"}));
    rig.tools(&[read("run.sh"), read("one"), write("link"), write("one"), write("a b/é/c")]);
    for path in ["run.sh", "twin", "a b/é/c"] {
        assert_eq!(rig.read(&format!("workspace/{path}")), b"new");
    }
    assert!(rig.workspace.join("link").is_symlink());
    assert_eq!(std::fs::metadata(script).unwrap().permissions().mode() & 0o777, 0o751);
    assert_eq!(std::fs::read_dir(&rig.workspace).unwrap().count(), 5);
}

#[test]
fn a_huge_line_is_cut_between_characters_and_marked() {
    let Some(rig) = super::rig() else { return };
    rig.write("workspace/big", format!("{}needle{}", "語".repeat(900_000), "語".repeat(900_000)));
    let results =
        rig.tools(&[("grep", json!({"pattern": "needle"})), ("read", json!({"file_path": "big"}))]);
    assert_has(&results[0], &["語needle語"]);
    for result in results {
        assert!(
            result.len() < 7000 && result.contains("line cut") && !result.contains('\u{fffd}'),
            "{result}"
        );
    }
}

#[test]
fn reading_goes_page_by_page() {
    let Some(rig) = super::rig() else { return };
    rig.write(
        "workspace/lines",
        format!("\u{feff}{}", (1..=2500).map(|n| format!("line {n}\r\n")).collect::<String>()),
    );
    rig.write("workspace/wide", format!("{}\n", "x".repeat(1000)).repeat(100));
    rig.write("workspace/empty", "");
    rig.write("workspace/binary", b"\x7fELF\0");
    let gate = rig.gate().command.replace("cat '", "").replace('\'', "");
    let cases = [
        (json!({"file_path": "lines"}), "<content>\n1: line 1\n2: "),
        (
            json!({"file_path": "lines"}),
            "2000: line 2000\n\n(Lines 1-2000. The file goes on: use offset=2001",
        ),
        (
            json!({"file_path": "lines", "offset": 2499, "limit": 2}),
            "2500: line 2500\n\n(Lines 2499-2500, to the end",
        ),
        (json!({"file_path": "lines", "offset": 3000}), "has only 2500 lines"),
        (json!({"file_path": "wide"}), "use offset=51"),
        (json!({"file_path": "empty"}), "The file is empty"),
        (json!({"file_path": "binary"}), "is binary"),
        (json!({"file_path": "."}), "it is a folder"),
        (json!({"file_path": "nope"}), "nope does not exist"),
        (json!({ "file_path": gate }), "not a regular file"),
    ];
    let results = rig.tools(&cases.clone().map(|(arguments, _)| ("read", arguments)));
    results.iter().zip(cases).for_each(|(result, (_, text))| assert_has(result, &[text]));
}

#[test]
fn searches_find_what_ripgrep_would() {
    let Some(rig) = super::rig() else { return };
    let files = [
        (".git/config", "hit"),
        (".gitignore", "out/\n"),
        ("out/x.rs", "hit"),
        (".hidden/y.rs", "hit"),
        ("src/a.rs", "no\r\nhit\r\n"),
        ("src/deep/b.txt", "hit"),
    ];
    for ((name, content), age) in files.into_iter().zip(0..) {
        let file = std::fs::File::open(rig.write(&format!("workspace/{name}"), content)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1000 - age))
            .unwrap();
    }
    rig.write("workspace/many", "more\n".repeat(300));
    let cases = [
        ("glob", json!({"pattern": "*.rs"}), "out/x.rs\n.hidden/y.rs\nsrc/a.rs\n"),
        ("glob", json!({"pattern": "src/*"}), "src/a.rs\n"),
        ("glob", json!({"pattern": "**/*.{txt,md}", "path": "src"}), "src/deep/b.txt\n"),
        ("glob", json!({"pattern": "nope/*"}), "No matches.\n"),
        (
            "grep",
            json!({"pattern": "^h.t$"}),
            ".hidden/y.rs\n  1: hit\nsrc/a.rs\n  2: hit\nsrc/deep/b.txt\n  1: hit\n",
        ),
        (
            "grep",
            json!({"pattern": "hit", "path": "src", "include": "*.txt"}),
            "src/deep/b.txt\n  1: hit\n",
        ),
        ("grep", json!({"pattern": "hit", "path": "out/x.rs"}), "out/x.rs\n  1: hit\n"),
        ("grep", json!({"pattern": "hit", "path": "nope"}), "Error: nope does not exist"),
    ];
    let results = rig.tools(&cases.clone().map(|(name, arguments, _)| (name, arguments)));
    assert_eq!(results, cases.map(|(.., text)| text));
    let results =
        rig.tools(&[("grep", json!({"pattern": "more"})), ("grep", json!({"pattern": "("}))]);
    assert!(
        results[0].ends_with("  250: more\n(There are more. Narrow the pattern or the path.)\n")
    );
    assert_has(&results[1], &["the pattern is invalid"]);
}

#[test]
fn only_a_file_that_was_seen_as_it_is_can_be_changed() {
    let Some(rig) = super::rig() else { return };
    rig.write("workspace/f", "theirs");
    let write = |content| ("write", json!({"file_path": "./f", "content": content}));
    let edit = ("edit", json!({"file_path": "f", "old_string": "i", "new_string": "I"}));
    let results = rig.tools(&[
        write("x"),
        edit.clone(),
        read("f"),
        bash("echo ! >> f"),
        write("x"),
        bash("cat f"),
        read("f"),
        write("mine"),
        edit,
    ]);
    for (at, text) in [
        (0, "have not read it"),
        (1, "have not read it"),
        (4, "has changed since"),
        (5, "theirs!"),
        (8, "Edited"),
    ] {
        assert_has(&results[at], &[text]);
    }
    assert_eq!(rig.read("workspace/f"), b"mIne");
}
