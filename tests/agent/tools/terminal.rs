//! Terminals, with real programs in them.

use crate::support::*;

/// Types, and reads on until the terminal shows `wanted`.
#[track_caller]
fn keys(talk: &mut Conversation, text: &str, submit: bool, wanted: &str) -> String {
    let mut shown = talk.call("terminal_send", json!({"sessionId": "terminal-1", "text": text, "submit": submit}));
    wait_until(&format!("{wanted:?} follows {shown:?}"), || {
        shown.contains(wanted) || {
            shown += &talk.call("terminal_send", json!({"sessionId": "terminal-1", "text": ""}));
            false
        }
    });
    shown
}

#[test]
fn a_python_repl_keeps_its_state_through_reloads_and_can_be_interrupted() {
    let Some(rig) = super::rig().filter(|_| installed(&["python3"])) else { return };
    let mut talk = rig.converse(&[]);
    assert_has(&talk.call("terminal_open", json!({"type": "shell", "name": "repl"})), &["Opened terminal-1"]);
    keys(&mut talk, "python3 -q", true, ">>>");
    keys(&mut talk, "x = 6 * 7", true, "7\n>>>");
    let shown = keys(&mut talk, "print('\\x1b[31mé' + str(x) + '\\rE\\x1b[0m')", true, "\nE42\n>>>");
    assert!(!shown.contains("6 * 7") && !shown.contains('\x1b'), "{shown}");
    rig.reload("terminal", "tool-terminal");
    rig.reload_world();
    keys(&mut talk, "x + 1", true, "\n43\n");
    let sleep = "import os, time; open('sleeping', 'w').close(); time.sleep(600)";
    talk.call("terminal_send", json!({"sessionId": "terminal-1", "text": sleep, "run_in_background": true}));
    wait_until("it sleeps", || rig.workspace.join("sleeping").exists());
    talk.call("terminal_signal", json!({"sessionId": "terminal-1", "signal": "SIGINT"}));
    keys(&mut talk, "", false, "KeyboardInterrupt");
    assert_eq!(talk.call("terminal_list", json!({})), "terminal-1 repl\n");
    talk.end().success();
}

#[test]
fn a_full_screen_editor_is_shown_as_its_screen() {
    let Some(rig) = super::rig().filter(|_| installed(&["vim"])) else { return };
    rig.write("workspace/poem", "one\ntwo\n");
    let mut talk = rig.converse(&[]);
    talk.call("terminal_open", json!({"type": "shell"}));
    keys(&mut talk, "vim -u NONE -N -i NONE poem", true, "one\ntwo\n~\n");
    assert_has(&keys(&mut talk, "jcwzwei\u{1b}", false, "one\nzwei\n~\n"), &["[full screen; the cursor is at row 2"]);
    keys(&mut talk, ":wq", true, "workspace");
    wait_until("it is saved", || rig.read("workspace/poem") == b"one\nzwei\n");
    talk.end().success();
}

#[test]
fn scrollback_is_paged_and_closing_ends_every_program() {
    let Some(rig) = super::rig() else { return };
    let mark = long_sleep();
    let mut talk = rig.converse(&[]);
    talk.call("terminal_open", json!({}));
    keys(&mut talk, &format!("nohup sleep {mark} & seq 100000"), true, "\n100000\nworkspace");
    let page = talk.call("terminal_read", json!({"sessionId": "terminal-1", "offset": 5001, "count": 2}));
    assert!(page.starts_with("94999\n95000\n[lines "), "{page}");
    assert_eq!(processes_with(&mark), 1);
    assert_eq!(talk.call("terminal_close", json!({"sessionId": "terminal-1"})), "Closed.");
    wait_until("it has gone", || processes_with(&mark) == 0);
    assert_has(&talk.call("terminal_send", json!({"sessionId": "terminal-1", "text": "true"})), &["has ended"]);
    talk.end().success();
}

#[test]
fn a_terminal_is_confined_and_lends_no_grant() {
    let Some(rig) = super::rig() else { return };
    let mut talk = rig.converse(&[]);
    talk.call("terminal_open", json!({}));
    keys(&mut talk, "touch ../outside; echo code $?", true, "code 1");
    rig.ctl(&["set", "loop", "loop-plan"]).success();
    talk.call("terminal_list", json!({}));
    assert_has(&talk.call("terminal_send", json!({"sessionId": "terminal-1", "text": "touch planned"})), &["wider grant"]);
}

#[test]
fn neither_a_cleared_screen_nor_an_indented_line_loses_text() {
    let Some(rig) = super::rig() else { return };
    let mut talk = rig.converse(&[]);
    talk.call("terminal_open", json!({}));
    keys(&mut talk, "echo one", true, "\none\n");
    keys(&mut talk, "printf '\\33[H\\33[2J'; seq 4", true, "1\n2\n3\n4\n");
    keys(&mut talk, "cat > Makefile <<E; echo $((6 * 7))\nall:\n\ttrue\nE", true, "42");
    assert_eq!(rig.read("workspace/Makefile"), b"all:\n\ttrue\n");
    assert_has(&talk.call("job_kill", json!({"job_id": "terminal-1"})), &["such as bash-1"]);
    talk.end().success();
}
