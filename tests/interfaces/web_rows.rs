//! Law U2 on the Plugins page: the person's choices hold.

use super::web::serve;
use crate::support::*;

fn saved(rig: &Rig) -> String {
    String::from_utf8(rig.read("user/state/web.yml")).unwrap()
}

#[test]
fn an_entry_that_no_longer_applies_costs_no_other_choice() {
    let Some(mut page) = Browser::start() else { return };
    for args in [&[][..], &["--safe"]] {
        let rig = Rig::new();
        let entries = "- {id: removed, disabled: true}\n- {id: loop, name: /nowhere/libgone.so}\n\
                       - {id: bash, disabled: true}\n- {id: files, config: {noSuchKey: 1}}\n\
                       - {id: retry, plugin: typo}\n";
        rig.write("user/state/web.yml", entries);
        let (_host, address) = serve(&rig, args);
        page.open(&address);
        page.click("Plugins").shows("no longer apply").shows("noSuchKey").audit("set-aside");
        page.click("todo").shows("tool-todo").click("Switch off").shows("Switch on");
        page.click("New session").say("Go");
        let request = rig.model.next();
        assert!(request.tools().contains(&"read"));
        assert!(!request.tools().iter().any(|it| ["bash", "todo_write"].contains(it)));
        assert_has(&saved(&rig), &["id: removed", "id: bash", "id: todo"]);
    }
}

#[test]
fn the_form_changes_only_what_was_touched_and_a_switched_off_row_checks_a_change() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    rig.write("libprobe.so", probe(0));
    let layer = |results: &str| {
        let config = json!({"label": "two\nlines", "results": results});
        rig.layer("patch.yml", json!([{"insert": [row("probe", config)]}]))
    };
    let (_host, address) = serve(&rig, &["--patch", &layer("inject")]);
    page.open(&address);
    page.click("Plugins").click("probe").shows("libprobe.so").write("provides", "a");
    layer("redact");
    rig.ctl(&["reload"]).success();
    page.click("Apply config");
    wait_until("it is saved", || {
        rig.home.join("web.yml").exists() && saved(&rig).contains("provides")
    });
    let with_config = saved(&rig);
    assert_has(&with_config, &["two\n      lines", "results: redact", "provides: a"]);

    page.click("Swap").click("Switch off").shows("Switch on");
    assert!(saved(&rig).starts_with(&with_config), "{}", saved(&rig));
    let switched_off = saved(&rig);
    page.write("Plugin: a name or a path", "no-such-plugin")
        .click("Swap and switch on")
        .shows("Rolled back");
    wait_until("nothing of it is saved", || saved(&rig) == switched_off);
}

#[test]
fn every_interface_gives_the_same_totals_and_marks_an_estimate() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    let (_host, address) = serve(&rig, &[]);
    let next = || {
        let mut request = rig.model.next();
        request.event(json!({"choices": [], "usage": {"prompt_tokens": 30_000, "completion_tokens": 100_000}}));
        request
    };
    page.open(&address);
    page.say("Delegate");
    next().call(
        "subagent",
        json!({"description": "A part", "prompt": "help", "run_in_background": false}),
    );
    next().answer("From the child.");
    next().answer(&"Done. ".repeat(3000));
    page.shows("Fork from here").say("/compact").say("Again");
    next().answer("A summary.");
    rig.model.next().answer("Uncounted.");
    page.shows("Uncounted.").hides("Working").say("/cost").shows("~$");
    let total = page.run("/~\\$[\\d.]+/.exec(document.querySelector('.answer').innerText)[0]");
    assert_has(&page.text(), &["about"]);
    let listed = json_lines(&rig.session(&["list", "--json"]));
    page.click("Inspector").shows("Cache hits").shows(total.as_str().unwrap()).shows("~52");
    assert_has(
        &rig.session(&["stats", listed[0]["id"].as_str().unwrap()]),
        &[&total.as_str().unwrap()[1..]],
    );
}
