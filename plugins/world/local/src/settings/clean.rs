//! Takes the credentials out of a settings file, and leaves the rest as it is.

use dsh_abi::secrets::{is_secret, looks_secret, without_credentials};

#[derive(Clone, Copy)]
pub enum Format {
    /// `key = value`, `key: value` or `key value`, with indented lines that continue one.
    Lines,
    Toml,
    /// Maven's.
    Xml,
}

/// A file that cannot be parsed comes out empty.
#[derive(Default)]
pub struct Cleaned {
    pub text: String,
    /// What it sets, with keys in lower case.
    pub pairs: Vec<(String, String)>,
}

pub fn file(text: &str, format: Format) -> Cleaned {
    match format {
        Format::Lines => lines(text),
        Format::Toml => toml(text).unwrap_or_default(),
        Format::Xml => xml(text).unwrap_or_default(),
    }
}

fn is_credential(key: &str, value: &str) -> bool {
    let key = key.to_lowercase();
    let logs_in = key.replace("author", "").contains("auth") || key.ends_with("username");
    let in_query = value.split_once('?').is_some_and(|(_, query)| looks_secret(query));
    logs_in || in_query || is_secret(&key, &without_credentials(value))
}

/// People keep an old token in a comment.
fn may_hold_secret(comment: &str) -> bool {
    let is_token = |word: &str| {
        word.len() >= 16 && !word.contains('/') && word.contains(|c: char| c.is_ascii_digit())
    };
    let mut words = comment.split(|c: char| c.is_whitespace() || "=:\"'".contains(c));
    words.any(|word| looks_secret(word) || is_token(word))
        || without_credentials(comment) != comment
}

/// The last line that had a key, which the following ones may continue.
#[derive(Default)]
struct LastKey {
    key: String,
    indentation: usize,
    is_dropped: bool,
}

fn lines(text: &str) -> Cleaned {
    let mut cleaned = Cleaned::default();
    let mut last = LastKey::default();
    for line in text.split_inclusive('\n') {
        let content = line.trim_start_matches('\u{feff}').trim();
        let indentation = line.len() - line.trim_start().len();
        let continues = indentation > last.indentation;
        if content.starts_with(['#', ';']) || content.is_empty() {
            if !may_hold_secret(content) {
                cleaned.text += line;
            }
            continue;
        }
        if continues && last.is_dropped {
            continue;
        }
        let is_address = content.trim_start_matches("- ").starts_with("http");
        let (key, value) = if is_address {
            (last.key.as_str(), content)
        } else {
            content.split_once('=').or(content.split_once(' ')).unwrap_or((content, ""))
        };
        let key = key.trim().trim_end_matches(':').trim_matches('"').to_lowercase();
        let value = value.trim().trim_matches(['"', '\'']);
        let (_, comment) = value.split_once(" #").or(value.split_once(" ;")).unwrap_or_default();
        let is_dropped = is_credential(&key, value)
            || (value.is_empty() && looks_secret(&key))
            || may_hold_secret(comment);
        if !is_dropped {
            cleaned.text += &without_credentials(line);
        }
        cleaned.pairs.push((key.clone(), without_credentials(value)));
        if !is_address {
            last = LastKey { key, indentation, is_dropped };
        }
    }
    cleaned
}

fn toml(text: &str) -> Option<Cleaned> {
    let original: toml::Table = text.trim_start_matches('\u{feff}').parse().ok()?;
    let mut table = original.clone();
    let mut pairs = Vec::new();
    table.retain(|key, value| keep_value(key, value, &mut pairs));
    let mut comments = text.lines().filter_map(|line| Some(line.split_once('#')?.1));
    let is_clean = table == original && !comments.any(may_hold_secret);
    let text = if is_clean { text.into() } else { table.to_string() };
    Some(Cleaned { text, pairs })
}

fn keep_value(key: &str, value: &mut toml::Value, pairs: &mut Vec<(String, String)>) -> bool {
    match value {
        toml::Value::String(text) => {
            *text = without_credentials(text);
            pairs.push((key.to_lowercase(), text.clone()));
            return !is_credential(key, text);
        }
        toml::Value::Array(items) => {
            items.retain_mut(|item| keep_value(key, item, pairs));
            return !looks_secret(key);
        }
        // Cargo's `[env]` has `NAME = { value = "..." }`.
        toml::Value::Table(table) => table.retain(|inner, value| {
            keep_value(if inner == "value" { key } else { inner }, value, pairs)
        }),
        _ => {}
    }
    true
}

fn xml(text: &str) -> Option<Cleaned> {
    let document = roxmltree::Document::parse(text).ok()?;
    let mut cleaned = Cleaned::default();
    let mut copied = 0;
    for node in document.descendants() {
        let name = node.tag_name().name();
        let value = node.text().unwrap_or_default().trim();
        let is_dropped = if node.is_comment() {
            may_hold_secret(value)
        } else {
            ["servers", "proxies"].contains(&name)
                || (node.is_element() && is_credential(name, value))
        };
        if node.range().start < copied {
            continue;
        }
        if is_dropped {
            cleaned.text += &text[copied..node.range().start];
            copied = node.range().end;
        } else if name == "url" {
            let parent = node.parent_element().map_or("", |it| it.tag_name().name());
            cleaned.pairs.push((parent.to_lowercase(), without_credentials(value)));
        }
    }
    cleaned.text = without_credentials(&(cleaned.text + &text[copied..]));
    Some(cleaned)
}
