//! One task through each interface, as its users would give it.

use crate::player::{END, task};
use crate::support::*;
use std::any::Any;

pub const ALL: [&str; 6] = ["headless", "chat", "sdk", "acp", "web", "batch"];

/// Returns once the interface has shown the end, and gives what keeps its host running. `started`
/// is told the host's process before that gets the task.
pub fn drive(
    interface: &str,
    rig: &Rig,
    page: &mut Option<Browser>,
    started: impl Fn(u32),
) -> Box<dyn Any> {
    let to_the_end = |args: &[&str]| {
        let host = rig.start(args);
        started(host.pid());
        assert_has(&host.wait().success().stdout, &[END]);
        Box::new(())
    };
    let content = json!([{"type": "text", "text": task(0)}]);
    match interface {
        "headless" => to_the_end(&["headless", &task(0)]),
        "batch" => to_the_end(&[
            "batch",
            &rig.write("tasks.jsonl", json!({"id": 1, "task": task(0)}).to_string()),
        ]),
        "chat" => {
            let chat = rig.in_terminal(&["chat"]);
            started(chat.pid());
            chat.shows("Ask anything").enter(&task(0)).shows(END);
            Box::new(chat)
        }
        "sdk" => {
            let mut client = rig.client(&["sdk"]);
            started(client.child.id());
            client.ok("initialize", json!({"cwd": rig.workspace}));
            client.ok("session/prompt", json!({"sessionId": "s", "contentBlocks": content}));
            client.ok("session/wait", json!({"sessionId": "s"}));
            assert!(client.seen.iter().rev().any(|it| it.to_string().contains(END)));
            Box::new(client)
        }
        "acp" => {
            let mut client = rig.client(&["acp"]);
            started(client.child.id());
            let session = client.ok("session/new", json!({"cwd": rig.workspace, "mcpServers": []}));
            let ended = client.ok(
                "session/prompt",
                json!({"sessionId": session["sessionId"], "prompt": content}),
            );
            assert_eq!(ended["stopReason"], "end_turn");
            Box::new(client)
        }
        _ => {
            let host = rig.start(&["web", "--port", "0", "--no-open"]);
            let page = page.as_mut().unwrap();
            host.wait_for("token=");
            started(host.pid());
            page.command("Page.navigate", json!({"url": host.stdout().trim()}));
            page.say(&task(0));
            // The page looks for itself, since asking it for all of its text would slow it down.
            let shown = format!(
                "new Promise(done => new MutationObserver(changes => changes.some(it => [...it.addedNodes].some(node => \
                 node.textContent.includes('{END}'))) && done(true)).observe(document.body, {{subtree: true, childList: true}}) \
                 || document.body.textContent.includes('{END}') && done(true))"
            );
            assert_eq!(page.run(&shown), true);
            Box::new(host)
        }
    }
}
