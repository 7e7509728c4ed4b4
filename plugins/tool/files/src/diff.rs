//! What a change looks like, for people. The model does not get it.

use bstr::ByteSlice;
use dsh_abi::tools::Output;
use std::path::Path;
use std::time::Duration;

pub const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DIFF_BYTES: usize = 16 << 10;

/// A result with the path, and the change as the hunks of a unified diff.
pub fn output(text: String, path: &Path, old: Option<&[u8]>, new: &[u8]) -> Output {
    let diff = match old {
        Some(old) if old.len().max(new.len()) <= MAX_FILE_BYTES => Some(hunks(old, new)),
        _ => None,
    };
    let meta = serde_json::json!({ "path": path.to_string_lossy(), "diff": diff });
    Output { meta, ..text.into() }
}

fn hunks(old: &[u8], new: &[u8]) -> String {
    let old = old.to_str_lossy().replace("\r\n", "\n");
    let new = new.to_str_lossy().replace("\r\n", "\n");
    let lines =
        similar::TextDiff::configure().timeout(Duration::from_millis(20)).diff_lines(&old, &new);
    let mut diff = lines.unified_diff().missing_newline_hint(false).to_string();
    if diff.len() > MAX_DIFF_BYTES {
        let last_break = diff.as_bytes()[..MAX_DIFF_BYTES].rfind_byte(b'\n');
        diff.truncate(last_break.map_or(0, |at| at + 1));
        diff += "@@ and more @@\n";
    }
    diff
}
