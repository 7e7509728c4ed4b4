//! A server's answers, as text for the model.

use crate::protocol::{Hover, HoverContents, Location, Position};
use dsh_abi::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::Value;
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_PLACES: usize = 100;
const MAX_HOVER_CHARS: usize = 16_000;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn uri(path: &Path) -> String {
    format!("file://{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED))
}

fn path_of(uri: &str) -> PathBuf {
    let escaped = uri.strip_prefix("file://").unwrap_or(uri);
    percent_decode_str(escaped).decode_utf8_lossy().into_owned().into()
}

pub async fn read_source(path: &Path, ctx: &Context) -> Result<String> {
    let (bytes, _) = ctx.read_file(path, MAX_FILE_BYTES).await?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// Each as `path:line:character`, with the line if the agent may read it.
pub async fn list(answer: Value, root: &Path, ctx: &Context) -> String {
    let places = sorted_places(answer);
    let mut out = String::new();
    let mut source_path = None;
    let mut source = String::new();
    for (path, position) in places.iter().take(MAX_PLACES) {
        if source_path != Some(path) {
            source_path = Some(path);
            source = read_source(path, ctx).await.unwrap_or_default();
        }
        let shown = path.strip_prefix(root).unwrap_or(path).display();
        let line = position.line as usize;
        let character = position.character as usize;
        let text = source.lines().nth(line).unwrap_or_default().trim();
        out += &format!("{shown}:{}:{}: {text:.120}\n", line + 1, character + 1);
    }
    if places.len() > MAX_PLACES {
        out += &format!("(The first {MAX_PLACES} of {}.)\n", places.len());
    }
    out
}

/// An answer is null, one location or a list. A location that cannot be read does not cost the others.
fn sorted_places(answer: Value) -> BTreeSet<(PathBuf, Position)> {
    let locations = match answer {
        Value::Array(locations) => locations,
        location => vec![location],
    };
    let mut places = BTreeSet::new();
    for location in locations {
        if let Ok(Location { uri, range }) = serde_json::from_value(location) {
            places.insert((path_of(&uri), range.start));
        }
    }
    places
}

pub fn hover(answer: Value) -> String {
    match serde_json::from_value(answer) {
        Ok(Hover { contents }) => hover_text(contents),
        Err(_) => String::new(),
    }
}

fn hover_text(contents: HoverContents) -> String {
    let text = match contents {
        HoverContents::Plain(text) | HoverContents::Marked { value: text } => text,
        HoverContents::Parts(parts) => {
            let texts: Vec<_> = parts.into_iter().map(hover_text).collect();
            texts.join("\n\n")
        }
    };
    text.trim().chars().take(MAX_HOVER_CHARS).collect()
}
