//! The secret values of a `.env` file: how results show them, and how an edit gets them back.

use super::MASK;
use super::recognise::{is_secret, user_parts};
use crate::{Result, bail};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::path::Path;

/// A shorter value is masked only beside its name, since it may be part of any ordinary text.
const SHORTEST_ALONE: usize = 8;

/// Some text that results must not show, and what they show in its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mask {
    /// The text.
    pub text: String,
    /// The same, with [`MASK`] for what is secret in it.
    pub shown: String,
}

/// Whether this names a file such as `.env`, `.env.local` or `prod.env`, and not an example of one.
pub fn is_dotenv(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let examples = ["example", "sample", "template", "dist"];
    (name.starts_with(".env.") || name.ends_with(".env") || name == ".envrc")
        && !name.split('.').any(|part| examples.contains(&part))
}

/// An assignment that holds a secret.
struct Entry<'a> {
    name: &'a str,
    /// From the name to the end of the value.
    whole: Mask,
    /// What is secret in it: one for each line.
    secrets: Vec<&'a str>,
}

/// Those in comments count too: an old key is often kept there.
fn entries(file: &str) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    let mut rest = file;
    while !rest.is_empty() {
        let line = rest.trim_start_matches(['\u{feff}', ' ', '\t', '#']);
        let line = line.strip_prefix("export ").unwrap_or(line).trim_start_matches(' ');
        let mut length = 0;
        if let Some((name, value)) = assignment(line) {
            let parts = secret_parts(name, line, value.clone());
            if !parts.is_empty() {
                let text = &line[..value.end];
                let mut shown = text.to_owned();
                parts.iter().rev().for_each(|part| shown.replace_range(part.clone(), MASK));
                entries.push(Entry {
                    name,
                    whole: Mask { text: text.into(), shown },
                    secrets: parts.into_iter().map(|part| &line[part]).collect(),
                });
                length = value.end;
            }
        }
        rest = line[length..].split_once('\n').map_or("", |(_, next)| next);
    }
    entries
}

/// The name that `text` starts with, and where its value is, without quotes.
fn assignment(text: &str) -> Option<(&str, Range<usize>)> {
    let name = &text[..text.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c))?];
    let value = text[name.len()..].trim_start_matches([' ', '\t']).strip_prefix(['=', ':'])?;
    let value = value.trim_start_matches([' ', '\t']);
    let start = text.len() - value.len();
    if let Some(quote) = value.chars().next().filter(|c| "\"'`".contains(*c))
        && let Some((end, _)) =
            value.match_indices(quote).find(|(at, _)| *at > 0 && !value[..*at].ends_with('\\'))
    {
        return Some((name, start + 1..start + end));
    }
    let line = value.lines().next().unwrap_or_default();
    let bare = line.split(" #").next().unwrap_or_default().trim_end();
    Some((name, start..start + bare.len()))
}

fn secret_parts(name: &str, text: &str, at: Range<usize>) -> Vec<Range<usize>> {
    let value = &text[at.clone()];
    let is_reference = value.starts_with("${") && value.ends_with('}');
    if is_reference || value.contains(MASK) || !is_secret(name, value) {
        return Vec::new();
    }
    let passwords = user_parts(value).filter_map(|part| {
        let colon = value[part.clone()].find(':')?;
        Some(at.start + part.start + colon + 1..at.start + part.end)
    });
    let mut parts: Vec<_> = passwords.collect();
    if parts.is_empty() {
        let mut start = at.start;
        for line in value.split_inclusive('\n') {
            parts.push(start..start + line.trim_end_matches(['\r', '\n']).len());
            start += line.len();
        }
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// What to mask in results, for a `.env` file with this text.
pub fn masks_of_dotenv(file: &str) -> Vec<Mask> {
    let mut masks = Vec::new();
    for Entry { name, whole, secrets } in entries(file) {
        for secret in &secrets {
            // A word such as `postgres` is also in the source, which must stay readable.
            let is_word = secret.len() < 16 && secret.bytes().all(|it| it.is_ascii_lowercase());
            let beside: &[(&str, &str)] = if secret.len() >= SHORTEST_ALONE && !is_word {
                &[("", "")]
            } else {
                &[(&format!("{name}="), ""), (":", "@")]
            };
            masks.extend(beside.iter().map(|(before, after)| Mask {
                text: format!("{before}{secret}{after}"),
                shown: format!("{before}{MASK}{after}"),
            }));
        }
        masks.push(whole);
    }
    masks
}

/// Puts the secrets of `file` back into `text`, which a model wrote for it from a masked view.
/// Fails if a mask would be left.
pub fn unmask_dotenv(text: &str, file: &str) -> Result<String> {
    let mut entries = entries(file);
    let mut restored = String::new();
    let mut rest = text;
    while let Some(line) = rest.split_inclusive('\n').next() {
        let start = line.len() - line.trim_start_matches(['\u{feff}', ' ', '\t', '#']).len();
        let start = start + line[start..].strip_prefix("export ").map_or(0, |_| "export ".len());
        // A name may be assigned twice, once in a comment, so the start of the line must fit too.
        let fits = |entry: &Entry| rest[start..].starts_with(&entry.whole.shown);
        let is_same_line = |entry: &Entry| {
            let written = format!("{}{}", &line[..start], entry.whole.text);
            file.starts_with(&written) || file.contains(&format!("\n{written}"))
        };
        let exact = entries.iter().position(|entry| fits(entry) && is_same_line(entry));
        if let Some(at) = exact.or_else(|| entries.iter().position(fits)) {
            let entry = entries.remove(at);
            restored += &line[..start];
            restored += &entry.whole.text;
            rest = &rest[start + entry.whole.shown.len()..];
            entries.push(entry);
            continue;
        }
        let is_assignment = line.contains('=') || line.trim_end().trim_matches('"') == MASK;
        if is_assignment && line.contains(MASK) && !file.contains(line.trim_end()) {
            bail!(
                "`{}` would put a mask in the place of a secret. Keep a masked entry whole and as it is, or \
                 change the rest of it with `sed`",
                line.trim()
            );
        }
        restored += line;
        rest = &rest[line.len()..];
    }
    Ok(restored)
}
