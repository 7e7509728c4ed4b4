use dsh_abi::testing::{Kit, json};

#[test]
fn it_denies_only_generated_files() {
    let run = Kit::new()
        .calls("write", json!({"file_path": "Cargo.lock", "content": ""}))
        .calls("write", json!({"file_path": "notes.txt", "content": ""}))
        .says("Done.")
        .run("Write two files.");
    assert!(run.tool_results()[0].contains("Cargo.lock is generated"));
    assert!(!run.workspace().join("Cargo.lock").exists());
    assert!(run.workspace().join("notes.txt").exists());
}
