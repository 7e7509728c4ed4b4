//! The file of tasks. All of it is checked before any task runs.

use dsh_abi::{Error, Result, ResultExt, bail, code};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 256 << 20;

/// A number stays a number in the results.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, Deserialize)]
#[serde(untagged, expecting = "`id` must be text or a whole number")]
pub enum Id {
    Number(i64),
    Text(String),
}

#[derive(Deserialize)]
pub struct Task {
    pub id: Id,
    pub task: String,
    pub workspace: Option<PathBuf>,
    pub check: Option<String>,
    /// Data sets have fields of their own.
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

/// Gives the file's text too.
pub fn read(path: &Path) -> Result<(Vec<Task>, String)> {
    parse(path).context(|| path.display()).map_err(|error| Error::new(code::USAGE, error))
}

fn parse(path: &Path) -> Result<(Vec<Task>, String)> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        bail!("it has over {} MiB; split it", MAX_BYTES >> 20);
    }
    let Some(text) = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) else {
        bail!("it is not UTF-8; save it in that encoding")
    };
    let mut tasks = Vec::new();
    let mut ids = BTreeSet::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        if line.trim().is_empty() {
            continue;
        }
        tasks.push(parse_task(line, path, &mut ids).context(|| format!("line {number}"))?);
    }
    if tasks.is_empty() {
        bail!("it has no task");
    }
    Ok((tasks, text))
}

fn parse_task(line: &str, file: &Path, ids: &mut BTreeSet<Id>) -> Result<Task> {
    let mut task: Task = serde_json::from_str(line)
        .context(|| "each line must be one JSON object, with `id` and `task`")?;
    if let Some(key) = task.others.keys().find(|key| is_misspelt(key)) {
        bail!("`{key}` would be passed over; the keys are `id`, `task`, `workspace` and `check`");
    }
    if task.task.trim().is_empty() {
        bail!("its `task` is empty");
    }
    if !ids.insert(task.id.clone()) {
        bail!("an earlier line has the same `id`");
    }
    if let Some(workspace) = &mut task.workspace {
        let whole = file.with_file_name("").join(dsh_abi::in_home(&*workspace));
        let about = || format!("the workspace {}", whole.display());
        whole.read_dir().context(about)?;
        *workspace = whole.canonicalize().context(about)?;
    }
    Ok(task)
}

fn is_misspelt(key: &str) -> bool {
    matches!(key.to_lowercase().trim_end_matches('s'), "check" | "workspace")
}
