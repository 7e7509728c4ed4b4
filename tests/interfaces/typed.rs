//! Law U2: what the person typed is sent or stays in sight, an answer is for the request that they saw,
//! and after Stop nothing runs until they speak.

use super::web::serve;
use crate::support::*;
use nix::sys::signal::Signal;

const DOT: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

fn draft(page: &mut Browser) -> Value {
    page.run("document.querySelector('textarea').value")
}

#[test]
fn in_the_chat_queued_messages_outlast_a_kill_and_can_be_edited_removed_and_had_back() {
    let rig = Rig::new();
    let mut chat = rig.in_terminal(&[]);
    chat.shows("Ask anything").enter("Go");
    let _first = rig.model.next();
    for text in ["one", "two", "three", "four"] {
        chat.press(text)
            .shows(&format!("› {text}"))
            .press("\t")
            .shows(&format!("next turn: {text}"));
    }
    wait_until("they are stored", || rig.session(&["export", &rig.session_id()]).contains("four"));
    chat.signal(Signal::SIGABRT);
    chat.ends();

    let chat = rig.in_terminal(&["chat", "--continue"]);
    chat.shows("next turn: one").shows("next turn: four");
    chat.enter("/queue").shows("1. Remove: one").press("1").shows("Removed: one").press("\x1b");
    chat.shows("Ask anything")
        .press("\x1b[A")
        .shows("› four")
        .press("!")
        .shows("› four!")
        .press("\r");
    let request = rig.model.next();
    assert_eq!(request.last_text(), "two");
    chat.shows("next turn: four!").press("\x1b").shows("› three\n  four!");
}

#[test]
fn in_the_chat_a_half_typed_message_is_no_answer() {
    let rig = Rig::new();
    let chat = rig.in_terminal(&[]);
    chat.shows("Ask anything").enter("Go");
    let request = rig.model.next();
    chat.press("also mind").shows("› also mind");
    request.call("bash", escalated(bash("echo ran"), "network").1);
    chat.shows("waits for an answer")
        .press(" the docs")
        .shows("› also mind the docs")
        .press("\r")
        .shows("Allow `network`?")
        .enter("1");
    let request = rig.model.next();
    assert_eq!(request.last_text(), "also mind the docs");
    assert_has(&request.body.to_string(), &["ran\\n"]);
}

#[test]
fn after_stop_a_job_that_ends_wakes_nobody() {
    let rig = Rig::new();
    let _host = rig.serve("base");
    let gate = rig.gate();
    rig.ctl(&["send", "go"]).success();
    rig.model.next().call("bash", json!({"command": gate.command, "run_in_background": true}));
    let _thinking = rig.model.next();
    let running = gate.reached();
    rig.ctl(&["send", "later"]).success();
    assert_has(&rig.ctl(&["cancel"]).success().stdout, &["later"]);
    drop(running);
    let id = rig.session_id();
    wait_until("the job's report waits", || {
        of_type(&rig.exported(&id), "agent/inbox/spliced")
            .iter()
            .any(|it| it.to_string().contains("bash-1"))
    });
    rig.ctl(&["send", "now go on"]).success();
    let request = rig.model.next();
    assert_eq!(request.last_text(), "now go on");
    assert_has(&request.messages()[request.messages().len() - 2].to_string(), &["bash-1"]);
}

#[test]
fn on_the_web_queued_messages_and_their_pictures_outlast_a_kill_and_a_stop() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    rig.patch(json!([{"id": "models", "config": {"default": "deepseek/vision"}}]));
    let (host, address) = serve(&rig, &[]);
    page.open(&address);
    page.say("/sandbox danger-full-access").shows("Inspector").say("Go");
    let _first = rig.model.next();
    for text in ["one", "two", "three", "four"] {
        if text == "three" {
            page.run(&format!(
                "{{ const clipboardData = new DataTransfer();
                  clipboardData.items.add(new File([Uint8Array.from(atob('{DOT}'), c => c.charCodeAt())], 'p.png', {{type: 'image/png'}}));
                  document.querySelector('textarea').dispatchEvent(new ClipboardEvent('paste', {{clipboardData}})) }}"
            ));
            page.shows("Remove");
        }
        page.write("Message", text).click("Queue").shows(&format!("Queued: {text}"));
        wait_until("the draft is empty", || draft(&mut page) == "");
    }
    wait_until("they are stored", || rig.session(&["export", &rig.session_id()]).contains("four"));
    host.stop(Signal::SIGKILL);

    let (_host, address) = serve(&rig, &[]);
    page.open(&address);
    page.shows("Go\n").run("document.querySelector('.sessions a').click()");
    page.shows("danger-full-access")
        .shows("Queued: one")
        .shows("Queued: three (Pictures: 1)")
        .audit("queued");
    page.click("Edit").hides("Queued: four");
    assert_eq!(draft(&mut page), "four");
    page.say("five");
    let _second = rig.model.next();
    page.hides("Queued: one").shows("Queued: five").click("Discard").hides("Queued: five");
    page.write("Message", "a draft").click("Stop").hides("Queued:");
    wait_until("all are back", || draft(&mut page) == "two\nthree\na draft");
    assert_eq!(page.run("document.querySelectorAll('.pictures img').length"), 1);
}

#[test]
fn on_the_web_a_double_click_answers_one_request_and_anothers_says_whose_it_is() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    let (_host, address) = serve(&rig, &[]);
    page.open(&address);
    page.say("The first task");
    rig.model.next().call("bash", escalated(bash("touch read"), "network").1);
    // A person's second click comes as soon as the next card is there.
    page.shows("touch read").run(
        "new MutationObserver(() => {
           const card = document.querySelector('.request');
           if (card?.textContent.includes('unread')) card.querySelector('button').click();
         }).observe(document.querySelector('.requests'), {childList: true})",
    );
    page.click("Allow once");
    rig.model.next().call("bash", escalated(bash("touch unread"), "network").1);
    page.shows("touch unread").hides("Another session");
    page.click("New session");
    page.shows(&format!("Another session: The first task · {}", rig.workspace.display()));
    page.run("document.querySelector('.request button').dispatchEvent(new MouseEvent('click', {detail: 2}))");
    page.click("Refuse");
    assert_has(rig.model.next().last_text(), &["Error"]);
    assert_eq!(rig.person("ls"), "read\n");
}

#[test]
fn the_start_page_keeps_its_settings_with_its_draft() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    rig.write("other/file", "");
    let (_host, address) = serve(&rig, &[]);
    page.open(&address);
    let other = rig.root.join("other").display().to_string();
    page.write("Workspace", &other).write("Message", "Look");
    page.run("{ const it = document.querySelector('select'); it.value = 'read-only'; it.dispatchEvent(new Event('change')) }");
    page.run("document.body.replaceChildren(); location.reload()");
    page.click("Send");
    assert_has(&rig.model.next().body.to_string(), &[&other, "the workspace is read-only"]);
}

#[test]
fn on_the_web_an_old_tabs_undo_gives_a_new_preview_and_a_fork_offers_its_files() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    let (_host, address) = serve(&rig, &[]);
    let turn = |page: &mut Browser, name: &str| {
        page.say("Write");
        rig.model.next().bash(&format!("touch {name}"));
        rig.model.next().answer(&format!("Wrote {name}."));
        page.shows(&format!("Wrote {name}.")).hides("Working");
    };
    let old_tab = page.open(&address);
    turn(&mut page, "first");
    page.say("/undo").shows("first (delete)").audit("undo");
    let session = page.run("location.hash");
    page.open(&address);
    page.shows("What shall we work on?").run(&format!("location.hash = {session}"));
    turn(page.shows("Wrote first."), "second");
    page.tab = old_tab;
    page.click("Restore the files").shows("out of date").shows("second (delete)");
    assert_eq!(rig.person("ls"), "first\nsecond\n");

    page.run("document.querySelector('.turn-end button').click()");
    page.shows("This is a copy").shows("second (delete)").hides("Wrote second.");
    page.click("Restore the files").shows("Put 1 file(s) back");
    assert_eq!(rig.person("ls"), "first\n");
}
