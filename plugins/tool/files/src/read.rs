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
    let count = match limit.map(|limit| limit as u64) {
        None | Some(0) => MAX_LINES,
        Some(limit) => limit.min(MAX_LINES),
    };
    let mut page = Page { first, end: first.saturating_add(count), number: 1, ..Page::default() };
    // Taken first, so that a change during the read counts as a later one.
    let file = call.call(&world::Stat { path: file_path.clone() }).await?;
    let mut pieces = call.call(&world::Read { path: file_path.clone() });
    let mut is_first_piece = true;
    while !page.more
        && let Some(piece) = pieces.item().await?
    {
        if is_first_piece && piece.contains(&0) {
            bail!(
                "{path} is binary or UTF-16, so it cannot be read as text; use `bash` with `file`, `xxd` or `iconv`"
            );
        }
        is_first_piece = false;
        page.add(&piece);
    }
    if page.in_line && !page.more {
        page.end_line();
    }
    let last = page.number - 1;
    let mut footer = if page.more {
        format!("Lines {first}-{last}. The file goes on: use offset={} for more.", last + 1)
    } else if last == 0 {
        "The file is empty.".into()
    } else if last < first {
        bail!("{path} has only {last} lines")
    } else {
        format!("Lines {first}-{last}, to the end of the file.")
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
    /// The first line after the page.
    end: u64,
    /// The line that is being read.
    number: u64,
    line: Vec<u8>,
    /// A line has begun, and has not ended.
    in_line: bool,
    text: String,
    /// The page is full, and there is more.
    more: bool,
    /// Some of its bytes are not UTF-8.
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
                let room = MAX_LINE_BYTES - self.line.len();
                self.line.extend_from_slice(&part[..part.len().min(room)]);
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
            let line = match line.strip_prefix('\u{feff}') {
                Some(rest) if self.number == 1 => rest,
                _ => &line,
            };
            let cut = line.char_indices().nth(MAX_LINE_CHARS).map(|(at, _)| at);
            let shown = &line[..cut.unwrap_or(line.len())];
            if self.text.len() + shown.len() > MAX_PAGE_BYTES {
                self.more = true;
                return;
            }
            let _ = write!(self.text, "{}: {shown}", self.number);
            if cut.is_some() {
                let _ = write!(self.text, " [… line cut at {MAX_LINE_CHARS} characters]");
            }
            self.text.push('\n');
        }
        self.line.clear();
        self.number += 1;
        self.in_line = false;
    }
}
