//! A server's answers, as text for the model.

use dsh_abi::Context;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::Value;
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_PLACES: usize = 100;
const MAX_HOVER_CHARS: usize = 16_000;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn uri(path: &Path) -> String {
    format!("file://{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED))
}

pub fn source_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').into()
}

/// Each as `path:line:character`, with the line if the agent may read it.
pub async fn list(answer: &Value, root: &Path, ctx: &Context) -> String {
    let places: BTreeSet<_> = answer
        .as_array()
        .map_or(std::slice::from_ref(answer), Vec::as_slice)
        .iter()
        .filter_map(place)
        .collect();
    let mut out = String::new();
    let mut open = (None, String::new());
    for (path, line, character) in places.iter().take(MAX_PLACES) {
        if open.0 != Some(path) {
            let read = ctx.read_file(path, MAX_FILE_BYTES).await;
            open = (Some(path), read.map(|(bytes, _)| source_text(&bytes)).unwrap_or_default());
        }
        let shown = path.strip_prefix(root).unwrap_or(path).display();
        let text = open.1.lines().nth(*line).unwrap_or_default().trim();
        out += &format!("{shown}:{}:{}: {text:.120}\n", line + 1, character + 1);
    }
    if places.len() > MAX_PLACES {
        out += &format!("(The first {MAX_PLACES} of {}.)\n", places.len());
    }
    out
}

fn place(location: &Value) -> Option<(PathBuf, usize, usize)> {
    let uri = location["uri"].as_str().or(location["targetUri"].as_str())?;
    let start = &location.get("range").unwrap_or(&location["targetSelectionRange"])["start"];
    let path = percent_decode_str(uri.strip_prefix("file://").unwrap_or(uri)).decode_utf8_lossy();
    let number = |key: &str| u32::try_from(start[key].as_u64()?).ok().map(|it| it as usize);
    Some((path.into_owned().into(), number("line")?, number("character")?))
}

pub fn hover(contents: &Value) -> String {
    let text = match contents {
        Value::Array(parts) => parts.iter().map(hover).collect::<Vec<_>>().join("\n\n"),
        part => part.as_str().or(part["value"].as_str()).unwrap_or_default().into(),
    };
    text.trim().chars().take(MAX_HOVER_CHARS).collect()
}
