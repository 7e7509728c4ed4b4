use dsh_abi::testing::{Kit, json};

#[test]
fn it_greets() {
    let run = Kit::new().calls("greet", json!({"name": "Ada"})).says("Done.").run("Greet Ada.");
    assert_eq!(run.tool_results(), ["Hello, Ada!"]);
}

#[test]
fn the_greeting_comes_from_the_config() {
    let kit = Kit::new().config(json!({"greeting": "Hi"}));
    let run = kit.calls("greet", json!({"name": "Ada"})).says("Done.").run("Greet Ada.");
    assert_eq!(run.tool_results(), ["Hi, Ada!"]);
}
