//! What the person has sent, a JSON string a line. Losing it is no reason to stop a chat.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const FILE: &str = "history.jsonl";
const MAX_ENTRY_BYTES: usize = 64 << 10;
const READ_BYTES: u64 = 512 << 10;

pub fn add(text: &str, home: &Path) {
    if text.len() > MAX_ENTRY_BYTES {
        return;
    }
    let opened = File::options().create(true).append(true).mode(0o600).open(home.join(FILE));
    if let Ok(mut file) = opened {
        let line = format!("{}\n", serde_json::json!(text));
        let _ = file.write_all(line.as_bytes());
    }
}

pub fn read(home: &Path) -> Vec<String> {
    let mut bytes = Vec::new();
    let _ = read_tail(&home.join(FILE), &mut bytes);
    let mut entries: Vec<String> = bytes
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect();
    entries.dedup();
    entries.iter().map(|entry| dsh_abi::plain(entry)).collect()
}

fn read_tail(path: &Path, bytes: &mut Vec<u8>) -> std::io::Result<usize> {
    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(READ_BYTES);
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(bytes)
}
