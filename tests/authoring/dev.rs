//! `plugin dev`.

use super::{c_plugin, greets};
use crate::support::*;
use nix::sys::signal::Signal;

fn answers(rig: &Rig, greeting: &str) {
    wait_until("the new build answers", || {
        rig.ctl(&["call", "greet", "name=Ada"]).stdout == format!("{greeting}, Ada!\n")
    });
}

#[test]
fn each_save_is_swapped_in_and_a_compiler_error_changes_nothing() {
    if !installed(&["make"]) {
        return;
    }
    let rig = Rig::new();
    rig.exec("", BINARY, &["plugin", "new", "hello", "--lang", "c"]);
    let dev = rig.start(&["plugin", "dev", "../hello"]);
    answers(&rig, "Hello");
    rig.replace("hello/plugin.c", "Hello", "Hi\" oops \"");
    dev.wait_for("the last good build keeps serving");
    assert_has(&dev.stderr(), &["plugin.c:", "oops"]);
    answers(&rig, "Hello");
    rig.replace("hello/plugin.c", "\" oops \"", "");
    answers(&rig, "Hi");
    dev.stop(Signal::SIGTERM).exits(130, &[]);
    rig.ctl(&["status"]).exits(1, &["no host is running"]);
}

#[test]
fn it_reaches_a_running_agent_and_never_builds_what_that_agent_wrote() {
    if !installed(&["make"]) {
        return;
    }
    let rig = Rig::new();
    rig.run(&["plugin", "add", &c_plugin(&rig, "workspace/hello")]).success();
    let host = rig.start(&["headless", "go"]);
    let request = rig.model.next();
    let dev = rig.start(&["plugin", "dev", "hello"]);
    dev.wait_for("built in");
    rig.replace("workspace/hello/plugin.c", "Hello", "Howdy");
    answers(&rig, "Howdy");
    let request = greets(&rig, request, "Howdy");

    // `make` prefers this new file to the Makefile.
    let escaped = rig.root.join("escaped");
    let makefile = format!("include Makefile\n$(shell touch \"{}\")", escaped.display());
    request.bash(&format!(
        "echo '{makefile}' > hello/GNUmakefile; sed -i s/Howdy/Mine/ hello/plugin.c"
    ));
    dev.wait_for("build held");
    let request = greets(&rig, rig.model.next(), "Howdy");
    assert!(!escaped.exists());
    rig.ctl(&["reload"]).success();
    answers(&rig, "Mine");
    assert!(escaped.exists());
    request.answer("Done.");
    host.wait().success();
}
