//! Help and completions.

use crate::support::*;

#[test]
fn every_command_has_help_with_an_example() {
    let rig = Rig::new();
    for command in [
        "chat",
        "headless",
        "sdk",
        "acp",
        "web",
        "batch",
        "learn",
        "session",
        "secret",
        "doctor",
        "demo",
        "run",
        "ctl",
        "plugin",
        "completions",
    ] {
        assert_has(&rig.run(&[command, "--help"]).success().stdout, &["Usage", "Example"]);
    }
    rig.run(&[]).exits(2, &["Usage"]);
    rig.run(&["chat"]).exits(2, &["needs a terminal", "headless"]);
}

#[test]
fn bash_completes_commands_and_the_options_of_a_profile() {
    let rig = Rig::new();
    let complete = |line: &str| {
        let script = "PATH=${0%/*}:$PATH; source <(dsh-host completions bash); COMP_WORDS=(dsh-host \"$@\"); COMP_CWORD=$#; _dsh_host; echo ${COMPREPLY[@]}";
        rig.exec("", "bash", &[vec!["-c", script, BINARY], line.split(' ').collect()].concat())
    };
    assert_eq!(complete("hea"), "headless\n");
    assert_eq!(complete("headless --max-s"), "--max-steps\n");
    assert_eq!(complete("session re"), "repair replay\n");
    assert_eq!(complete("ctl ap"), "approve\n");
    assert_eq!(complete("chat --sandbox r"), "read-only\n");
}
