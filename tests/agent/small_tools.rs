//! What is offered by default, and skills, todos and questions.

use crate::support::*;

#[test]
fn the_first_request_is_small_and_offers_only_what_can_work() {
    let rig = Rig::new().with("PATH", "/nowhere");
    let talk = rig.converse(&["--model", "deepseek/deepseek-v4-pro"]);
    let absent = [
        "lsp",
        "skill",
        "read_image",
        "web_search",
        "ask_user_question",
        "report",
        "run_code",
        "mcp_wait",
    ];
    assert!(
        absent.iter().all(|tool| !talk.request().tools().contains(tool)),
        "{:?}",
        talk.request().tools()
    );

    let rig = Rig::new().patched(
        json!([{"id": "lsp", "config": {"servers": [{"command": ["sh"], "extensions": []}]}}]),
    );
    let talk = rig.converse(&["--model", "deepseek/deepseek-flash"]);
    assert!(["lsp", "read_image"].iter().all(|tool| talk.request().tools().contains(tool)));
    let size = talk.request().body.to_string().len();
    assert!(size < 11 << 10, "{size}");
}

#[test]
fn skills_are_listed_from_every_root_and_read_as_people_save_them() {
    let mut rig = Rig::new();
    rig.workspace.push("part");
    let skill = |name: &str, body: &str| {
        format!(
            "\u{feff}\r\n---\r\nname: {name}\r\ndescription: >\r\n  For\r\n  {name}.\r\n---\r\n\r\n{body}\r\n"
        )
    };
    rig.write("workspace/part/.dsh/skills/déploy/SKILL.md", skill("déploy", "Near."));
    rig.write("user/state/skills/far/SKILL.md", skill("déploy", "Far."));
    rig.write("user/.agents/skills/flat.md", "---\ndescription: Use when: flat #1\n---\nFlat.");
    let script = rig.write("user/state/skills/own/run.sh", "echo from the skill");
    rig.write("user/state/skills/own/SKILL.md", skill("own", "Run run.sh."));
    rig.write("workspace/.git/HEAD", "ref: refs/heads/main");
    rig.write(
        "workspace/.agents/skills/root/skill.md",
        skill("root", "From the repository's root."),
    );
    rig.write("workspace/part/.agents/skills/broken/SKILL.md", "No front matter.");
    let private = rig.write("user/.ssh/private.md", skill("private", "A key."));
    std::os::unix::fs::symlink(private, rig.workspace.join(".agents/skills/private.md")).unwrap();

    let mut talk = rig.converse(&[]);
    let prompt = talk.request().messages()[0]["content"].as_str().unwrap();
    assert!(
        prompt.ends_with(
            "`skill`:\n- déploy: For déploy.\n- flat: Use when: flat #1\n- own: For own.\n- root: For root."
        ),
        "{prompt}"
    );
    assert_eq!(
        talk.call("skill", json!({"name": "déploy"})),
        format!(
            "The skill's own files are in {}/.dsh/skills/déploy.\n\nNear.",
            rig.workspace.display()
        )
    );
    assert_eq!(talk.call("bash", json!({"command": format!("sh '{script}'")})), "from the skill\n");
    assert_has(&talk.call("skill", json!({"name": "private"})), &["there are: déploy, flat, own"]);
    talk.end()
        .exits(0, &["broken/SKILL.md is left out: it must start with", "private.md is left out"]);
    assert_eq!(of_type(&rig.log(), "session/notice").len(), 2, "each is reported once");
}

#[test]
fn todos_are_logged_and_shown() {
    let rig = Rig::new();
    let todos = json!({"todos": [{"content": "Look", "status": "completed"}, {"content": "Mend", "status": "in_progress"}]});
    let mut talk = rig.converse(&[]);
    rig.reload("todo", "tool-todo");
    assert_eq!(talk.call("todo_write", todos.clone()), "1 of 2 done.");
    talk.end().exits(0, &["  [x] Look\n  [>] Mend\n"]);
    assert_eq!(of_type(&rig.log(), "todo/write"), [todos]);
}

#[test]
fn a_question_waits_for_the_person_through_a_reload() {
    let rig = Rig::new();
    let _host = rig.serve("base");
    let tail = rig.start(&["ctl", "tail"]);
    rig.ctl(&["send", "go"]).success();
    let options = json!([{"label": "Red"}, {"label": "Blue", "description": "Calm"}]);
    let questions = json!([{"id": "colour", "question": "Which?", "options": options, "multi_select": true}, {"id": "name", "question": "Name?"}]);
    rig.model.next().call("ask_user_question", json!({ "questions": questions }));
    tail.wait_for("? Which?\n    1. Red\n    2. Blue: Calm\n? Name?");
    rig.reload("control", "ui-control");
    rig.ctl(&["answer", "2"]).exits(2, &["give 2 answers"]);
    rig.ctl(&["answer", "2,1", "My app"]).success();
    assert_eq!(rig.model.next().last_text(), "colour: Blue, Red\nname: My app\n");
}
