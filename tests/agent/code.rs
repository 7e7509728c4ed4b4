//! Code Mode.

use crate::support::*;

fn rig(config: Value) -> Rig {
    Rig::new().patched(json!([{"id": "code", "disabled": false, "config": config}]))
}

fn program(code: &str) -> (&'static str, Value) {
    ("run_code", json!({"code": code, "description": "A program"}))
}

#[test]
fn inner_calls_are_logged_and_only_the_output_reaches_the_model() {
    let rig = rig(json!({"mode": "code"}));
    let mut talk = rig.converse(&[]);
    assert_eq!(talk.request().tools(), ["run_code"]);
    assert_has(
        talk.request().messages()[0]["content"].as_str().unwrap(),
        &["read(input: {file_path: string; ", "status: \"pending\" | "],
    );
    let code = "await tools.bash({command: 'for n in 1 2 3; do echo inner$n > $n; done'});\n\
                const pages = await Promise.all([1, 2, 3].map(n => tools.read({file_path: `${n}`})));\n\
                console.log(pages.filter(page => page.includes('inner')).length, {é: '\\ud800'.length});\n\
                try { await tools.read({file_path: 'none'}) } catch (error) { return error.message }";
    assert_eq!(talk.call("run_code", program(code).1), "3 {\"é\":1}\nnone does not exist\n");
    assert!(!talk.request().body.to_string().contains("inner2"));
    assert_has(&talk.call("bash", json!({"command": "true"})), &["no tool `bash`"]);
    talk.end().success();
    let inner = of_type(&rig.log(), "tool/code-dispatch");
    assert_eq!(each(&inner, "/name"), json!(["bash", "read", "read", "read", "read"]));
    assert_eq!(of_type(&rig.log(), "tool/code-dispatch-start").len(), 5);
}

#[test]
fn guards_and_the_sandbox_hold_inside_and_only_the_outer_call_can_ask_for_more() {
    let rules = json!({"deny": [{"tool": "bash", "reason": "no shell"}], "hide": ["grep"]});
    let rig = rig(json!({})).patched(json!([
        {"insert": [{"id": "rules", "name": "policy-rules", "config": rules}]},
        {"id": "approval", "config": {"allow": ["path:../extra"]}},
    ]));
    let write = "await tools.write({file_path: '../extra/a', content: 'a'})";
    let results = rig.tools(&[
        program("console.log('before'); await tools.bash({command: 'touch ran'})"),
        program("await tools.grep({pattern: 'a'})"),
        program("await tools.run_code({code: ''})"),
        program(write),
        program(
            &write.replace("})", ", sandbox_permissions: 'path:../extra', justification: 'So.'})"),
        ),
        escalated(program(write), "path:../extra"),
    ]);
    let expected = [
        "denied: no shell\nIt had printed:\nbefore",
        "no tool `grep`",
        "no tool `run_code`",
        "sandbox",
        "outer one",
        "nothing",
    ];
    results.iter().zip(expected).for_each(|(result, text)| assert_has(result, &[text]));
    assert!(!rig.workspace.join("ran").exists() && rig.root.join("extra/a").exists());
}

#[test]
fn a_program_has_limits_and_no_ambient_access() {
    let cases = [
        (
            "return ['require', 'process', 'fetch', 'std', 'os', 'setTimeout'].filter(name => name in globalThis)",
            "[]",
        ),
        ("await import('os')", "failed"),
        ("for (;;) try { for (;;); } catch {}", "computed for over 1s"),
        ("for (;;) await 1", "computed for over 1s"),
        ("/^(a+)+$/.test('a'.repeat(99) + 'b')", "computed for over 1s"),
        ("const all = []; for (;;) all.push(new Uint8Array(1 << 20))", "out of memory"),
        ("const f = () => f() + 1; f()", "stack"),
        ("await new Promise(() => {})", "nothing will settle"),
        ("let a: number = 1", "SyntaxError"),
        ("globalThis.kept = 1", "printed nothing"),
        ("return typeof kept", "undefined"),
    ];
    let results = rig(json!({"computeMs": 1000, "heapBytes": 30_000_000}))
        .tools(&cases.map(|(code, _)| program(code)));
    results.iter().zip(cases).for_each(|(result, (_, text))| assert_has(result, &[text]));
}

#[test]
fn cancelling_ends_the_program_and_its_calls() {
    let rig = rig(json!({}));
    let mark = long_sleep();
    let mut talk = rig.converse(&[]);
    talk.begin(
        "run_code",
        program(&format!("tools.bash({{command: 'sleep {mark}; true'}}); for (;;);")).1,
    );
    wait_until("it runs", || processes_with(&mark) == 1);
    rig.ctl(&["cancel"]).success();
    assert!(!talk.host.wait().exits(130, &[]).stderr.contains("undoing"));
    assert_eq!(processes_with(&mark), 0);
}

#[test]
fn nothing_that_a_program_prints_or_fails_at_is_hidden() {
    let results = rig(json!({})).tools(&[
        program("async function main() { await tools.read({file_path: 'none'}) }; main()"),
        program("const a = {n: 1n}; a.own = a; console.table([new Map([[1, 2]]), new Set([1]), /a/, a, a])"),
        program("1;\n2;\nnull.x"),
        program("return (await tools.bash({command: 'seq 20000'})).trim().split('\\n').length"),
    ]);
    assert_has(&results[0], &["the program failed", "none does not exist"]);
    assert_eq!(
        results[1],
        "[[[1,2]],[1],\"/a/\",{\"n\":\"1\",\"own\":\"[circular]\"},{\"n\":\"1\",\"own\":\"[circular]\"}]\n"
    );
    assert_has(&results[2], &["(line 3)"]);
    assert_eq!(results[3], "20000\n");
}
