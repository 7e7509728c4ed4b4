//! One page of a file, in bounded memory however large the file or its lines.

use crate::encoding::CONVERTING;
use bstr::ByteSlice;
use dsh_abi::tools::{Escalation, Output, ToolContext};
use dsh_abi::{Result, bail, world};
use schemars::JsonSchema;
use serde::Deserialize;
use std::fmt::Write;
use std::path::PathBuf;

pub const DESCRIPTION: &str = "Read a text file as numbered lines: at most 2000 lines or 50 KiB at a time. Paths start from the workspace.";
const MAX_LINES: u64 = 2000;
const MAX_LINE_CHARS: usize = 2000;
const MAX_PAGE_BYTES: usize = 50 << 10;
/// Enough for one character more than is shown, and a byte order mark.
const MAX_LINE_BYTES: usize = (MAX_LINE_CHARS + 2) * 4;

#[derive(Deserialize, JsonSchema)]
pub struct Read {
    file_path: PathBuf,
    /// The first line to give, counted from 1.
    offset: Option<f64>,
    /// How many lines to give.
    limit: Option<f64>,
    #[serde(flatten)]
    _escalation: Escalation,
}

pub async fn read(
    Read { file_path, offset, limit, .. }: Read,
    call: ToolContext,
) -> Result<Output> {
    let path = file_path.display();
    let first = offset.map_or(1, |offset| offset as u64).max(1);
    let count = limit
        .map(|limit| limit as u64)
        .filter(|limit| *limit > 0)
        .map_or(MAX_LINES, |limit| limit.min(MAX_LINES));
    let mut page = Page { first, end: first.saturating_add(count), number: 1, ..Page::default() };
    // Taken first, so that a change during the read counts as a later one.
    let file = call.call(&world::Stat { path: file_path.clone() }).await?;
    let mut pieces = call.call(&world::Read { path: file_path.clone() });
    let mut opening = true;
    while !page.more
        && let Some(piece) = pieces.item().await?
    {
        if std::mem::take(&mut opening) && piece.contains(&0) {
            bail!(
                "{path} is binary or UTF-16, so it cannot be read as text; use `bash` with `file`, `xxd` or `iconv`"
            );
        }
        page.add(&piece);
    }
    if page.in_line && !page.more {
        page.end_line();
    }
    let last = page.number - 1;
    let mut footer = match page.more {
        true => {
            format!("Lines {first}-{last}. The file goes on: use offset={} for more.", last + 1)
        }
        false if last == 0 => "The file is empty.".into(),
        false if last < first => bail!("{path} has only {last} lines"),
        false => format!("Lines {first}-{last}, to the end of the file."),
    };
    if page.is_lossy {
        footer += &format!(
            " It is not UTF-8, so \u{fffd} stands for bytes that cannot be shown. {CONVERTING}."
        );
    }
    crate::observed::record(file, &call).await?;
    let text = format!(
        "<path>{path}</path>\n<type>file</type>\n<content>\n{}\n({footer})\n</content>",
        page.text
    );
    Ok(Output { meta: serde_json::json!({ "summary": footer }), ..text.into() })
}

#[derive(Default)]
struct Page {
    first: u64,
    end: u64,
    /// The line that is being read.
    number: u64,
    line: Vec<u8>,
    in_line: bool,
    text: String,
    /// The page is full, and there is more.
    more: bool,
    is_lossy: bool,
}

impl Page {
    fn add(&mut self, piece: &[u8]) {
        for part in piece.lines_with_terminator() {
            self.more |= self.number >= self.end;
            if self.more {
                return;
            }
            self.in_line = true;
            if self.number >= self.first {
                self.line
                    .extend_from_slice(&part[..part.len().min(MAX_LINE_BYTES - self.line.len())]);
            }
            if part.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        if self.number >= self.first {
            let line = self.line.lines().next().unwrap_or_default();
            // A long line may have been cut inside a character.
            let is_cut = self.line.len() == MAX_LINE_BYTES;
            self.is_lossy |=
                str::from_utf8(line).is_err_and(|it| it.error_len().is_some() || !is_cut);
            let line = line.to_str_lossy();
            let line = line.strip_prefix('\u{feff}').filter(|_| self.number == 1).unwrap_or(&line);
            let cut = line.char_indices().nth(MAX_LINE_CHARS).map(|(at, _)| at);
            let shown = &line[..cut.unwrap_or(line.len())];
            if self.text.len() + shown.len() > MAX_PAGE_BYTES {
                self.more = true;
                return;
            }
            let mark = cut
                .map(|_| format!(" [… line cut at {MAX_LINE_CHARS} characters]"))
                .unwrap_or_default();
            let _ = writeln!(self.text, "{}: {shown}{mark}", self.number);
        }
        self.line.clear();
        self.number += 1;
        self.in_line = false;
    }
}
