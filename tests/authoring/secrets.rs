//! `dsh-host secret`.

use crate::support::*;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

#[test]
fn a_stored_key_is_used_kept_private_and_masked() {
    let rig = Rig::new().with("DEEPSEEK_API_KEY", "");
    rig.write("user/state/patch.yml", "- {id: loop, name: loop-react}");
    rig.run(&["secret", "set", "DEEPSEEK_API_KEY", "oops"]).exits(2, &["history"]);
    rig.run(&["secret", "set", "../x"]).exits(2, &["Usage"]);
    let (input, mut typed) = std::io::pipe().unwrap();
    let set =
        Process::start(rig.command(BINARY, &["secret", "set", "DEEPSEEK_API_KEY"]).stdin(input));
    let library = rig.rebuilt("ui-secret");
    wait_until("it is reloaded while it waits", || rig.ctl(&["set", "ui", &library]).code == 0);
    typed.write_all("\u{feff}stored-key-123\r\n".as_bytes()).unwrap();
    drop(typed);
    set.wait().success();
    assert_eq!(rig.run(&["secret", "list"]).stdout, "DEEPSEEK_API_KEY\n");
    assert_eq!(
        rig.home.join("secrets/DEEPSEEK_API_KEY").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    rig.write("workspace/notes", "KEY=stored-key-123");
    let host = rig.start(&["headless", "go"]);
    assert_has(&rig.model.next().bash("cat notes").head, &["bearer stored-key-123\r\n"]);
    assert_eq!(rig.model.next().answer("Done.").last_text(), "KEY=***");
    host.wait().success();
    assert!(!Value::from(rig.log()).to_string().contains("stored-key"));
    rig.run(&["secret", "remove", "DEEPSEEK_API_KEY"]).success();
    rig.run(&["headless", "go"]).exits(1, &["dsh-host secret set DEEPSEEK_API_KEY"]);
}
