//! Real language servers, and scripted ones.

use crate::support::*;

fn at(operation: &str, file: &str, line: u32, character: u32) -> Value {
    json!({"operation": operation, "file_path": file, "line": line, "character": character})
}

#[test]
fn clangd_gives_definitions_references_implementations_and_types() {
    let Some(rig) = super::rig().filter(|_| installed(&["clangd"])) else { return };
    rig.write("workspace/shape é.h", "struct Shape { virtual int area(); };\nint twice(int n);\n");
    let source = "#include \"shape é.h\"\nstruct Box : Shape { int area() override { return 1; } };\n\
                  int use(Shape *s) { /* 😀 */ return twice(s->area()) + twice(2); }\n";
    rig.write("workspace/main.cpp", source);
    let mut talk = rig.converse(&[]);
    assert_eq!(talk.call("lsp", at("goToDefinition", "main.cpp", 3, 37)), "shape é.h:2:5: int twice(int n);\n");
    assert_has(&talk.call("lsp", at("findReferences", "main.cpp", 3, 37)), &["main.cpp:3:37: ", "main.cpp:3:56: "]);
    assert_has(&talk.call("lsp", at("goToImplementation", "main.cpp", 3, 46)), &["main.cpp:2:26: "]);
    assert_has(&talk.call("lsp", at("hover", "main.cpp", 3, 37)), &["int twice(int n)"]);
    rig.write("workspace/main.cpp", format!("\n\n{source}"));
    rig.reload("lsp", "tool-lsp");
    assert_has(&talk.call("lsp", at("findReferences", "main.cpp", 5, 37)), &["main.cpp:5:56: "]);
    assert_has(&talk.call("lsp", at("hover", "main.cpp", 50, 1)), &["the file has 5 lines"]);
    assert_has(&talk.call("lsp", at("hover", "notes.txt", 1, 1)), &["no language server for `.txt`"]);
    talk.end().success();
}

#[test]
fn pylsp_finds_across_files() {
    let Some(rig) = super::rig().filter(|_| installed(&["pylsp"])) else { return };
    let rig = rig.patched(json!([{"id": "lsp", "config": {"servers": [{"command": ["sh", "-c", "tee heard | pylsp"], "extensions": ["py"]}]}}]));
    rig.write("workspace/greeting.py", "\u{feff}\r\ndef greet(name):\r\n    return name\r\n");
    rig.write("workspace/main.py", "from greeting import greet\n\ngreet('a')\n");
    let mut talk = rig.converse(&[]);
    assert_eq!(talk.call("lsp", at("goToDefinition", "main.py", 3, 1)), "greeting.py:2:5: def greet(name):\n");
    assert_has(&talk.call("lsp", at("findReferences", "greeting.py", 2, 5)), &["main.py:1:22: ", "main.py:3:1: greet('a')"]);
    rig.write("workspace/greeting.py", "\n\n\ndef greet(name):\n    return name\n");
    assert_has(&talk.call("lsp", at("goToDefinition", "main.py", 3, 1)), &["greeting.py:4:5"]);
    let heard = std::fs::read_to_string(rig.workspace.join("heard")).unwrap();
    assert_has(&heard, &["workspace/didChangeWatchedFiles", r#"greeting.py","type":2}]"#]);
    talk.end().success();
}

#[test]
fn a_server_that_dies_is_quoted() {
    let Some(rig) = super::rig() else { return };
    let server = json!({"command": ["sh", "-c", "echo no licence >&2; exit 3"], "extensions": ["x"]});
    rig.write("workspace/a.x", "a");
    let rig = rig.patched(json!([{"id": "lsp", "config": {"servers": [server]}}]));
    assert_has(&rig.tool("lsp", at("hover", "a.x", 1, 1)), &["`sh`: it has ended (exit code: 3). no licence"]);
}

#[test]
fn a_server_may_ask_back_and_answer_in_any_of_the_protocols_forms() {
    let Some(rig) = super::rig() else { return };
    let start = json!({"start": {"line": 1, "character": 2}});
    let link = json!({"targetUri": format!("file://{}/a.x", rig.workspace.display()), "targetSelectionRange": start});
    let messages = [
        json!({"id": 1, "method": "workspace/configuration", "params": {"items": [{}, {}]}}),
        json!({"id": 99, "error": {"code": 1, "message": "for nobody"}}),
        json!({"id": 1, "result": {}}),
        json!({"id": 2, "result": [{"uri": 5}, link]}),
        json!({"id": 3, "result": {"contents": ["one", {"language": "x", "value": "two"}]}}),
        json!({"id": 4}),
        json!({"id": 5, "error": {"code": -32603, "message": "no index"}}),
    ];
    let mut script = String::new();
    for message in messages {
        let body = message.to_string();
        script += &format!("Content-Length: {}\r\n\r\n{body}", body.len());
    }
    rig.write("workspace/script", script);
    rig.write("workspace/a.x", "first\nsecond\n");
    let server = json!({"command": ["sh", "-c", "cat script; cat > heard; exit"], "extensions": ["x"]});
    let rig = rig.patched(json!([{"id": "lsp", "config": {"servers": [server]}}]));
    let mut talk = rig.converse(&[]);
    assert_eq!(talk.call("lsp", at("goToDefinition", "a.x", 1, 1)), "a.x:2:3: second\n");
    assert_eq!(talk.call("lsp", at("hover", "a.x", 1, 1)), "one\n\ntwo");
    assert_has(&talk.call("lsp", at("hover", "a.x", 1, 1)), &["Nothing was found"]);
    assert_has(&talk.call("lsp", at("hover", "a.x", 1, 1)), &["`sh`: no index"]);
    wait_until("the server has its settings", || {
        let heard = std::fs::read_to_string(rig.workspace.join("heard")).unwrap_or_default();
        heard.contains(r#""result":[null,null]"#)
    });
    talk.end().success();
}
