//! `glob` and `grep`.

use dsh_abi::Result;
use dsh_abi::tools::{Escalation, ToolContext};
use dsh_abi::world::{self, Found, Match};
use schemars::JsonSchema;
use serde::Deserialize;
use std::fmt::Write;
use std::path::PathBuf;

pub const GLOB_DESCRIPTION: &str = "Find files by a pattern such as `src/**/*.rs`; one without `/` matches names at any depth. Gives up to 100, newest first.";
pub const GREP_DESCRIPTION: &str = "Search file contents with a ripgrep regular expression, skipping what git ignores. Gives up to 250 lines, by file.";
const MAX_PATHS: usize = 100;
const MAX_MATCHES: usize = 250;
const MAX_LINE_BYTES: usize = 2000;
const MAX_RESULT_BYTES: usize = 50 << 10;

#[derive(Deserialize, JsonSchema)]
pub struct Glob {
    pattern: String,
    /// Folder to search. The default is the workspace.
    path: Option<PathBuf>,
    #[serde(flatten)]
    _escalation: Escalation,
}

#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    pattern: String,
    /// File or folder to search. The default is the workspace.
    path: Option<PathBuf>,
    /// Only files that match this glob, such as `*.{ts,tsx}`.
    include: Option<String>,
    #[serde(flatten)]
    _escalation: Escalation,
}

fn root(path: Option<PathBuf>) -> PathBuf {
    path.filter(|path| !path.as_os_str().is_empty()).unwrap_or_else(|| ".".into())
}

pub async fn glob(Glob { pattern, path, .. }: Glob, call: ToolContext) -> Result<String> {
    if pattern.starts_with("~/") {
        dsh_abi::bail!(
            "a pattern is matched below `path`; give the folder as `path`, and the rest as `pattern`"
        );
    }
    let request = world::Glob { pattern, path: root(path), limit: MAX_PATHS, obey_git: false };
    let found = call.call(&request).await?;
    let lines = found.results.iter().map(|path| format!("{path}\n")).collect();
    Ok(with_notes(lines, &found))
}

pub async fn grep(Grep { pattern, path, include, .. }: Grep, call: ToolContext) -> Result<String> {
    let include = include.filter(|glob| !glob.is_empty());
    let request = world::Grep {
        pattern,
        path: root(path),
        include,
        limit: MAX_MATCHES,
        line_bytes: MAX_LINE_BYTES,
    };
    let mut found = call.call(&request).await?;
    let mut out = String::new();
    let mut file = None;
    for Match { path, line, text, cut } in &found.results {
        if out.len() + text.len() > MAX_RESULT_BYTES {
            found.more = true;
            break;
        }
        if file != Some(path) {
            file = Some(path);
            writeln!(out, "{path}")?;
        }
        writeln!(out, "  {line}: {text}{}", if *cut { " [… line cut]" } else { "" })?;
    }
    if out.contains('\u{fffd}') {
        out += "(\u{fffd} may stand for bytes of a file that is not UTF-8, in which only ASCII can be found.)\n";
    }
    Ok(with_notes(out, &found))
}

fn with_notes<T>(mut text: String, found: &Found<T>) -> String {
    if text.is_empty() {
        text.push_str("No matches.\n");
    }
    if found.more {
        text.push_str("(There are more. Narrow the pattern or the path.)\n");
    }
    if found.unreadable > 0 {
        text += &format!("({} files or folders could not be read.)\n", found.unreadable);
    }
    text
}
