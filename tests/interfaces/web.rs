//! The web interface, in a real browser.

use crate::support::*;
use std::io::{Read, Write};
use std::net::TcpStream;

pub fn serve(rig: &Rig, args: &[&str]) -> (Process, String) {
    let host = rig.start(&[&["web"], args, &["--port", "0", "--no-open"]].concat());
    host.wait_for("token=");
    let address = host.stdout().trim().into();
    (host, address)
}

fn place(address: &str) -> &str {
    address.split('/').nth(2).unwrap()
}

/// Gives the connection, and the head of the response.
fn request(address: &str, line: &str, headers: &str) -> (TcpStream, String) {
    let mut socket = TcpStream::connect(place(address)).unwrap();
    let mut head = Vec::new();
    let host = if headers.contains("Host:") {
        String::new()
    } else {
        format!("Host: {}\r\n", place(address))
    };
    socket.write_all(format!("{line} HTTP/1.1\r\n{host}{headers}Content-Type: application/json\r\nContent-Length: 2\r\n\r\n{{}}").as_bytes()).unwrap();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(0);
        socket.read_exact(&mut head.last_chunk_mut::<1>().unwrap()[..]).unwrap();
    }
    (socket, String::from_utf8(head).unwrap())
}

fn used(request: &mut Request, tokens: u64) {
    let usage = json!({"prompt_tokens": tokens, "completion_tokens": tokens / 12, "prompt_cache_hit_tokens": tokens - 2400});
    request.event(json!({"choices": [], "usage": usage}));
}

#[test]
fn a_task_is_sent_approved_steered_stopped_forked_and_inspected_through_a_swap_and_a_rollback() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    rig.write("workspace/sum.py", "def total(numbers):\n    result = 0\n    for n in numbers:\n        result *= n\n    return result\n");
    let (_host, address) = serve(&rig, &[]);
    let gate = rig.gate();
    let next = |tokens| {
        let mut request = rig.model.next();
        used(&mut request, tokens);
        request
    };
    page.open(&address);
    page.shows("What shall we work on?")
        .audit("start")
        .say("The total is wrong. Fix it, and run the tests.");
    let mut first = next(2400);
    first.delta(json!({"reasoning_content": "Look first."}));
    first.call("read", read("sum.py").1);
    next(2900).call("edit", json!({"file_path": "sum.py", "old_string": "*=", "new_string": "+="}));
    next(3300)
        .call("bash", escalated(bash(&format!("echo so far; {}", gate.command)), "network").1);
    page.shows("+        result += n")
        .shows("bash needs network")
        .hides("Look first.")
        .audit("approval")
        .click("Allow once");
    let running = gate.reached();
    page.shows("so far\n").say("Explain it too").shows("Steers the next step: Explain it too");
    drop(running);
    let answer = "It multiplied where it should **add**:\n\n```python\nfor n in numbers:\n    result += n  # was *=\n```\n\n| Tests | Passed |\n| --: | --- |\n| 12 | 12 |";
    assert_eq!(next(3800).answer(answer).last_text(), "Explain it too");
    page.shows("Fork from here").audit("conversation").say("Now the docs");
    assert_eq!(page.run("document.querySelector('.prose .is-comment').textContent"), "# was *=");

    let second = next(4300);
    page.click("Plugins").click("Use loop-plan").shows("Use loop-react");
    page.write("Plugin: a name or a path", &rig.write("broken.so", &probe(0)[..5000]))
        .click("Swap")
        .shows("Rolled back");
    page.click("×").hides("×").audit("plugins");
    second.bash("true");
    let mut planning = rig.model.next();
    planning.delta(json!({"content": "A plan, **so far**"}));
    page.run("history.back()");
    page.shows("A plan, so far")
        .shows("loop-plan")
        .write("Message", "later")
        .click("Queue")
        .shows("Queued: later");
    page.click("Stop").shows("the turn was interrupted");
    wait_until("the queued message is back", || {
        page.run("document.querySelector('textarea').value") == "later"
    });
    assert_has(
        &String::from_utf8(rig.read("user/state/web.yml")).unwrap(),
        &["- id: loop\n  name: loop-plan\n"],
    );

    page.click("Inspector").shows("Cache hits").shows("loop-plan").audit("inspector");
    page.write("Step", "2")
        .click("System prompt")
        .hides("Explain it too")
        .click("System prompt")
        .shows("result *= n")
        .shows("You are a coding agent");
    page.click("Conversation")
        .shows("Now the docs")
        .run("document.querySelector('.turn-end button').click()");
    page.hides("Now the docs").say("Another way");
    let forked = rig.model.next().body.to_string();
    assert!(forked.contains("Explain it too") && !forked.contains("Now the docs"));
    page.click("中文").shows("新建会话").shows("从此处分叉");
    assert_eq!(page.errors, [""; 0]);
}

#[test]
fn a_refresh_a_lost_connection_and_its_own_reload_lose_and_repeat_nothing_and_two_tabs_agree() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    let (_host, address) = serve(&rig, &[]);
    let first = page.open(&address);
    page.say("Count").shows("Inspector");
    let mut request = rig.model.next();
    let mut count = 0;
    let mut go_on = |page: &mut Browser| {
        for _ in 0..200 {
            count += 1;
            request.delta(json!({"content": format!("n{count}{}", if count % 7 == 0 { "\n\n" } else { " " })}));
        }
        let expected: Vec<_> = (1..=count).map(|n| format!("n{n}")).collect();
        page.shows(&format!("n{count}"));
        assert_eq!(
            page.run("document.querySelector('.streaming').innerText.trim().split(/\\s+/)"),
            json!(expected)
        );
    };
    go_on(&mut page);
    page.write("Message", "a draft").run("document.body.replaceChildren(); location.reload()");
    go_on(&mut page);
    assert_eq!(page.run("document.querySelector('textarea').value"), "a draft");
    page.run("window.sockets = []; window.WebSocket = class extends WebSocket { constructor(url) { super(url); sockets.push(this) } }");
    rig.ctl(&["set", "ui", &rig.rebuilt("ui-web")]).success();
    go_on(&mut page);
    assert_eq!(page.run("sockets.map(it => it.close()).length > 0"), true);
    go_on(&mut page);

    let here = page.run("location.href");
    let second = page.open(here.as_str().unwrap());
    go_on(&mut page);
    request.call("bash", escalated(bash("echo once >> ran"), "network").1);
    page.shows("Allow once").tab = first;
    page.shows("Allow once").run("window.allow = document.querySelector('.request button')");
    let first = std::mem::replace(&mut page.tab, second);
    page.click("Allow once");
    rig.model.next().answer("The end.");
    let shown = |page: &mut Browser| {
        page.shows("Fork from here")
            .hides("Allow once")
            .run("document.querySelector('.scroller').innerText")
    };
    let other = shown(&mut page);
    page.tab = first;
    assert_eq!(shown(&mut page), other);
    page.run("allow.click()");
    page.shows("has been answered");
    assert_eq!(rig.read("workspace/ran"), b"once\n");
}

#[test]
fn nothing_that_a_model_a_tool_or_a_name_holds_runs_or_is_fetched() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    let (_host, address) = serve(&rig, &[]);
    let markup = format!(
        "<img src=x onerror=window.ran=1><script>window.ran=1</script> [link](javascript:window.ran=1) ![picture]({}/p.png)",
        rig.model.url
    );
    page.open(&address);
    page.say(&markup);
    rig.model
        .next()
        .call("write", json!({"file_path": "<img src=x onerror=window.ran=1>", "content": markup}));
    rig.model.next().bash("cat ./*");
    rig.model.next().answer(&format!(
        "Look: {markup}\n\n<div onclick=x>\nblock\n</div>\n\n```\"><img src=x>\ncode\n```"
    ));
    page.shows("Look: <img src=x onerror=window.ran=1><script>window.ran=1</script> link picture")
        .shows("<div onclick=x>");
    let found = "[window.ran ?? 0, document.querySelectorAll('main img, main script, nav img, a[href^=javascript], [onclick]').length]";
    assert_eq!(page.run(found), json!([0, 0]));
    assert_eq!(page.click("Inspector").shows("What the model was sent").run(found), json!([0, 0]));
    assert!(page.fetched.iter().all(|url| place(url) == place(&address)), "{:?}", page.fetched);
    assert_eq!(page.errors, [""; 0]);
}

#[test]
fn rows_are_edited_and_saved_and_plugins_add_panels_and_cards() {
    let (rig, Some(mut page)) = (Rig::new(), Browser::start()) else { return };
    rig.write("libprobe.so", probe(0));
    let patch = rig.layer(
        "patch.yml",
        json!([{"insert": [row("probe", json!({"tool": true, "panel": true}))]}]),
    );
    let (host, address) = serve(&rig, &["--patch", &patch]);
    page.open(&address);
    page.click("Probe")
        .shows("A panel")
        .click("Plugins")
        .click("bash")
        .write("timeoutMs", "soon")
        .click("Apply config")
        .shows("Rolled back");
    page.write("timeoutMs", "7000")
        .click("Apply config")
        .shows("Reloaded")
        .click("todo")
        .shows("tool-todo")
        .hides("Apply config")
        .click("Switch off")
        .shows("Switch on");
    drop(host);

    let (_host, address) = serve(&rig, &["--patch", &patch]);
    page.open(&address);
    page.write("Message", "/sandbox read-only")
        .click("Send")
        .shows("Inspector")
        .shows("is now read-only")
        .say("Go");
    let request = rig.model.next();
    assert_has(&request.body.to_string(), &["the workspace is read-only"]);
    assert!(
        request.body.to_string().contains("limit is 7 s")
            && !request.tools().contains(&"todo_write")
    );
    request.call("touch", json!({}));
    rig.model.next().call(
        "ask_user_question",
        json!({"questions": [{"id": "q", "question": "How?", "options": [{"label": "Short"}]}]}),
    );
    page.shows("A card: touched").shows("How?").audit("question").click("Short").click("Answer");
    let answered = rig.model.next().call(
        "subagent",
        json!({"description": "A part", "prompt": "help", "run_in_background": false}),
    );
    assert_eq!(answered.last_text(), "q: Short\n");
    rig.model.next().answer("From the child.");
    page.click("Subagent: A part").shows("Parent").shows("From the child.");
}

#[test]
fn a_long_stored_session_is_shown_from_its_end_in_either_store() {
    let Some(mut page) = Browser::start() else { return };
    for sqlite in [false, true] {
        let rig = Rig::new();
        sqlite.then(|| rig.use_sqlite());
        rig.tools(&Vec::from_iter((0..45).map(|n| bash(&format!("seq 5000 # call {n}.")))));
        let (_host, address) = serve(&rig, &[]);
        page.open(&address);
        page.shows("go\n").run("document.querySelector('.sessions a').click()");
        page.shows("call 44.")
            .hides("call 0.")
            .click("Show earlier")
            .shows("call 10.")
            .click("Show earlier")
            .shows("call 0.")
            .hides("Show earlier");
        let calls = "[...document.querySelectorAll('.tool:not(.running) > summary')].map(it => +/call (\\d+)/.exec(it.textContent)[1])";
        assert_eq!(page.run(calls), json!(Vec::from_iter(0..45)));
        page.write("Search sessions", "nothing like it").hides("workspace ·");
    }
}

#[test]
fn every_route_needs_the_token_and_its_own_host_and_origin() {
    let rig = Rig::new();
    let (_host, address) = serve(&rig, &[]);
    let token = address.rsplit('=').next().unwrap();
    let exchanged = request(&address, &format!("GET /?token={token}"), "").1;
    assert_has(&exchanged, &["303", "HttpOnly", "default-src 'none'"]);
    let cookie = format!(
        "Cookie: {}\r\n",
        exchanged.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap()
    );
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    let status = |line: &str, headers: &str| {
        request(&address, line, &format!("{upgrade}{headers}")).1[9..12].to_owned()
    };
    for (route, admitted) in [
        ("GET /", "200"),
        ("GET /app.js", "200"),
        ("GET /none", "404"),
        ("POST /api/host", "200"),
        ("GET /api/feed", "101"),
    ] {
        let line = format!("{route}?key={token}");
        assert_eq!(status(&line, &cookie), admitted, "{route}");
        assert_eq!(
            [status(route, ""), status(&line, ""), status(&format!("{route}?token=wrong"), "")],
            ["401"; 3],
            "{route}"
        );
        assert_eq!(status(route, &cookie) == "401", route.contains("api"), "{route}");
        for foreign in [
            "Origin: http://other.invalid\r\n",
            "Origin: http://127.0.0.1:1\r\n",
            "Host: other.invalid\r\nOrigin: http://other.invalid\r\n",
        ] {
            assert_eq!(status(&line, &format!("{cookie}{foreign}")), "403", "{route} {foreign}");
        }
    }
    rig.run(&["web", "--no-open", "--port", place(&address).split(':').nth(1).unwrap()])
        .exits(2, &["is in use", "--port 0"]);

    // A tab that never reads is left behind by far more than any buffer holds.
    let _stalled =
        request(&address, &format!("GET /api/feed?key={token}"), &format!("{upgrade}{cookie}"));
    rig.ctl(&["send", "go"]).success();
    let mut reply = rig.model.next();
    (0..2000).for_each(|_| _ = reply.delta(json!({"reasoning_content": "word ".repeat(800)})));
    reply.bash("echo on");
    assert_eq!(rig.model.next().last_text(), "on\n");
}
