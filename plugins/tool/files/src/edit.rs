//! Replaces text in a file, and leaves every other byte as it was.
//!
//! The model sees lines without their endings, so matching treats CRLF as LF.

use crate::{encoding, observed};
use bstr::ByteSlice;
use dsh_abi::secrets::{is_dotenv, unmask_dotenv};
use dsh_abi::tools::{Escalation, Output, ToolContext};
use dsh_abi::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Path, PathBuf};

pub const DESCRIPTION: &str = "Replace exact text in a file that you have read. `old_string` must occur once, unless `replace_all` is true. Leave out the line numbers that `read` adds.";
const MAX_FILE_BYTES: usize = 64 << 20;
const NOT_FOUND: &str = "FS_EDIT_NOT_FOUND";
const AMBIGUOUS: &str = "FS_AMBIGUOUS_EDIT";

#[derive(Deserialize, JsonSchema)]
pub struct Edit {
    file_path: PathBuf,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
    #[serde(flatten)]
    _escalation: Escalation,
}

pub async fn edit(edit: Edit, call: ToolContext) -> Result<Output> {
    let mut old = edit.old_string.replace("\r\n", "\n");
    let mut new = edit.new_string.replace("\r\n", "\n");
    if old.is_empty() || old == new {
        bail!(
            "`old_string` must not be empty or equal to `new_string`; to make a file, use `write`"
        );
    }
    let path = edit.file_path.display();
    let file = observed::check(&edit.file_path, &call).await?;
    let (original, _) = call.read_file(&edit.file_path, MAX_FILE_BYTES).await?;
    let view = View::of(&original);
    if is_dotenv(&edit.file_path) {
        let text = view.text.to_str_lossy();
        old = unmask_dotenv(&old, &text)?;
        new = unmask_dotenv(&new, &text)?;
    }
    let starts: Vec<_> = view.text.find_iter(&old).collect();
    let Some(&first) = starts.first() else {
        let hint = if old.contains('\u{fffd}') {
            "`\u{fffd}` stands for a byte that is not UTF-8, so match the text beside it"
        } else {
            "read the file, and copy the text exactly, with its indentation"
        };
        bail!(NOT_FOUND => "`old_string` does not occur in {path}; {hint}");
    };
    if edit.replace_all != Some(true) && view.text[first + 1..].contains_str(&old) {
        let count = starts.len().max(2);
        bail!(AMBIGUOUS => "`old_string` occurs {count} times in {path}; add the lines around it, or set `replace_all`");
    }
    if str::from_utf8(&original).is_err() {
        check_other_encoding(&edit.file_path, &view.text, &starts, &old, &new)?;
    }
    let content = view.replace(&starts, old.as_bytes(), new.as_bytes())?;
    let text = match starts.len() {
        1 => format!("Edited {path} at line {}.", view.text[..first].find_iter("\n").count() + 1),
        count => format!("Edited {path} in {count} places."),
    };
    let output = crate::diff::output(text, &file.path, Some(&original), &content);
    observed::replace(&edit.file_path, file, content.into(), &call).await?;
    Ok(output)
}

/// Refuses an edit that could damage a file that is not UTF-8.
fn check_other_encoding(
    path: &Path,
    text: &[u8],
    starts: &[usize],
    old: &str,
    new: &str,
) -> Result<()> {
    if !old.is_ascii() || !new.is_ascii() {
        let damage = "this would mix UTF-8 into it; only ASCII can be edited";
        return Err(encoding::refusal(path, damage));
    }
    // In GBK and Shift JIS, the second byte of a character can look like a letter.
    if starts.iter().any(|&at| at > 0 && text[at - 1] >= 0x80 && text[at] >= 0x40) {
        let damage = "`old_string` may start inside a character; start it elsewhere";
        return Err(encoding::refusal(path, damage));
    }
    Ok(())
}

/// A file with each CRLF as LF.
struct View<'a> {
    original: &'a [u8],
    text: Vec<u8>,
    /// The places in `text` of the line feeds that had a carriage return.
    returns: Vec<usize>,
}

impl<'a> View<'a> {
    fn of(original: &'a [u8]) -> Self {
        let returns =
            original.find_iter("\r\n").enumerate().map(|(removed, at)| at - removed).collect();
        Self { original, text: original.replace("\r\n", "\n"), returns }
    }

    fn place_in_original(&self, at: usize) -> usize {
        at + self.returns.partition_point(|feed| *feed < at)
    }

    fn replace(&self, starts: &[usize], old: &[u8], new: &[u8]) -> Result<Vec<u8>> {
        if starts.len().saturating_mul(new.len().saturating_sub(old.len())) > MAX_FILE_BYTES {
            bail!("the file would grow by over {} MiB", MAX_FILE_BYTES >> 20);
        }
        // What both texts share at their ends is not touched, so those lines keep their endings.
        let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let from_end = old[head..].iter().rev().zip(new[head..].iter().rev());
        let tail = from_end.take_while(|(a, b)| a == b).count();
        let removed = head..old.len() - tail;
        let added = &new[head..new.len() - tail];
        let feeds: Vec<_> =
            if added.contains(&b'\n') { self.text.find_iter("\n").collect() } else { Vec::new() };
        let mut out = Vec::with_capacity(self.original.len());
        let mut copied = 0;
        for start in starts {
            let from = start + removed.start;
            let to = start + removed.end;
            out.extend_from_slice(&self.original[copied..self.place_in_original(from)]);
            // New lines take the endings of those they replace, and then that of the last one.
            let first = feeds.partition_point(|at| *at < from);
            let last = feeds.partition_point(|at| *at < to);
            for (line, index) in added.lines_with_terminator().zip(first..) {
                let feed = feeds.get(index.min(last)).or(feeds.last());
                let is_crlf = feed.is_some_and(|at| self.returns.binary_search(at).is_ok());
                match line.strip_suffix(b"\n") {
                    Some(bare) if is_crlf => out.extend([bare, b"\r\n"].concat()),
                    _ => out.extend_from_slice(line),
                }
            }
            copied = self.place_in_original(to);
        }
        out.extend_from_slice(&self.original[copied..]);
        Ok(out)
    }
}
