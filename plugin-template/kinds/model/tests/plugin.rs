use dsh_abi::testing::Kit;

#[test]
fn it_answers() {
    assert_eq!(Kit::new().arg("--model=echo/any").run("Hello?").answer(), "You said: Hello?");
}
