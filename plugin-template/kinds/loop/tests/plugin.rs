use dsh_abi::log::UserMessage;
use dsh_abi::testing::{Kit, json};

#[test]
fn it_has_the_model_take_stock() {
    let kit = Kit::new().replacing("loop").config(json!({"every": 2}));
    let run = kit.calls("glob", json!({"pattern": "*"})).says("Done.").run("Look around.");
    assert!(run.all::<UserMessage>()[1].0.text().starts_with("Take stock"));
    assert_eq!((run.code, run.answer()), (Some(0), "Done.".into()));
}
