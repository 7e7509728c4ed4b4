//! What the person has sent, a JSON string a line. Losing it is no reason to stop a chat.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const FILE: &str = "history.jsonl";
const MAX_ENTRY_BYTES: usize = 64 << 10;
const READ_BYTES: u64 = 512 << 10;

pub fn add(text: &str, home: &Path) {
    if text.len() <= MAX_ENTRY_BYTES {
        let file = File::options().create(true).append(true).mode(0o600).open(home.join(FILE));
        let _ = file.and_then(|mut file| {
            file.write_all(format!("{}\n", serde_json::json!(text)).as_bytes())
        });
    }
}

pub fn read(home: &Path) -> Vec<String> {
    let mut bytes = Vec::new();
    let _ = File::open(home.join(FILE)).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(READ_BYTES)))?;
        file.read_to_end(&mut bytes)
    });
    let mut entries: Vec<String> = bytes
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect();
    entries.dedup();
    entries.iter().map(|entry| dsh_abi::plain(entry)).collect()
}
