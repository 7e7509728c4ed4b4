//! The secrets of a `.env` file are masked in results, and stay whole in the file.

use crate::support::*;

const FILE: &str = "\u{feff}PORT=3000\r\n# API_KEY=old-s3cr3t-value\r\nexport API_KEY='new-s3cr3t-value' # ours\r\n\
    DATABASE_URL=postgres://app:s3cr3t@db/app\r\nPOSTGRES_PASSWORD=postgres\r\nMAX_TOKENS=4096\r\n\
    PRIVATE_KEY=\"-----BEGIN KEY-----\r\nAAAAs3cr3tAAAA\r\n-----END KEY-----\"\r\n";

#[test]
fn its_secrets_are_masked_in_every_result_and_programs_get_them() {
    let rig = Rig::new();
    rig.write("workspace/.env", FILE);
    rig.write("workspace/api/deep/.env.local", "TOKEN=other-s3cr3t-value\n");
    rig.write("sibling/.env", "TOKEN=sibling-s3cr3t-value\n");
    rig.write("workspace/.env.example", "API_KEY=your-key-here\n");
    let mut talk = rig.converse(&[]);
    let results = [
        talk.call("read", json!({"file_path": ".env"})),
        talk.call("grep", json!({"pattern": "="})),
        talk.bash("cat .env* api/deep/.env.local ../sibling/.env; echo postgres is a word"),
        talk.bash(". api/deep/.env.local; echo \"$TOKEN has ${#TOKEN}\""),
    ];
    assert!(results.iter().all(|result| !result.contains("s3cr3t")), "{results:#?}");
    let shown =
        ["PORT=3000", "API_KEY='***' # ours", "postgres://app:***@db/app", "PASSWORD=***", "=4096"];
    assert_has(&results[0], &shown);
    assert_has(&results[2], &["your-key-here", "postgres is a word", "*** stands for a secret"]);
    assert_has(&results[3], &["*** has 18"]);

    rig.write("workspace/later/prod.env", "SECRET=later-s3cr3t-value");
    assert_has(&talk.bash("cat later/*"), &["SECRET=***"]);
}

#[test]
fn editing_it_never_writes_a_mask() {
    let rig = Rig::new();
    rig.write("workspace/.env", FILE);
    let mut talk = rig.converse(&[]);
    let shown = talk.call("read", json!({"file_path": ".env"}));
    let mut edit = |old: &str, new: &str| {
        talk.call("edit", json!({"file_path": ".env", "old_string": old, "new_string": new}))
    };
    assert_has(&edit("PORT=3000", "PORT=4000"), &["Edited"]);
    assert_has(
        &edit("export API_KEY='***' # ours\n", "export API_KEY='***' # ours\nDEBUG=1\n"),
        &["Edited"],
    );
    assert_has(&edit("app:***@db/app", "app:***@other/app"), &["Error"]);
    assert_has(&edit("DEBUG=1", "DEBUG=1\nCOPY=***"), &["would put a mask"]);
    let edited = FILE.replace("3000", "4000").replace("# ours\r\n", "# ours\r\nDEBUG=1\r\n");
    assert_eq!(String::from_utf8(rig.read("workspace/.env")).unwrap(), edited);

    for (tool, arguments) in [
        bash("cat > .env <<EOF\nPOSTGRES_PASSWORD=***\nEOF"),
        ("write", json!({"file_path": "copy.txt", "content": "POSTGRES_PASSWORD=***"})),
    ] {
        assert_has(&talk.call(tool, arguments), &["did not run", "is how a secret is masked"]);
    }
    let lines = shown.lines().filter_map(|line| Some(line.split_once(": ")?.1.to_owned() + "\n"));
    let whole = json!({"file_path": ".env", "content": lines.collect::<String>()});
    assert_has(&talk.call("write", whole), &["Replaced"]);
    let written = String::from_utf8(rig.read("workspace/.env")).unwrap();
    assert_eq!(written, FILE.replace(['\r', '\u{feff}'], ""));
}
