//! The results so far, which are also what an interrupted batch goes on from.

use crate::tasks::Id;
use dsh_abi::host::Main;
use dsh_abi::{Context, Error, Result, ResultExt, bail, code};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fs::{DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub id: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    pub passed: bool,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub steps: u32,
    pub tokens: u64,
    pub cost: Option<f64>,
    /// Some provider gave no counts, so the tokens and the cost are estimates.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    pub seconds: f64,
    pub answer: String,
    /// Why the turn did not complete.
    pub error: Option<String>,
    /// The end of what the check printed.
    pub check: Option<String>,
    pub session: String,
    pub workspace: PathBuf,
}

impl Outcome {
    /// Whether the provider took any of its requests.
    pub fn was_answered(&self) -> bool {
        self.details.tokens > 0
    }

    pub fn line(&self) -> serde_json::Result<String> {
        serde_json::to_string(self).map(|line| line + "\n")
    }
}

/// Where the results of just this command, on just these tasks, wait until all are there.
pub fn journal(tasks: &str, main: &Main, ctx: &Context) -> Result<PathBuf> {
    let folder = ctx.home().join("batches");
    let command = std::env::args().skip(1).collect::<Vec<_>>();
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let identity =
        Sha256::digest(serde_json::to_vec(&(tasks, command, main.cwd.to_string_lossy()))?);
    Ok(folder.join(format!("{}.jsonl", hex::encode(&identity[..8]))))
}

pub struct Results {
    file: File,
    /// What the file held when it was opened.
    pub earlier: Vec<Outcome>,
}

impl Results {
    pub fn open(path: &Path) -> Result<Self> {
        Self::load(path).context(|| path.display()).map_err(|error| Error::new(code::USAGE, error))
    }

    fn load(path: &Path) -> Result<Self> {
        let mut file = File::options().create(true).read(true).append(true).open(path)?;
        let mut bytes = Vec::new();
        if file.try_lock().is_err() {
            bail!("another batch is writing these results");
        }
        file.read_to_end(&mut bytes)?;
        let mut earlier = Vec::new();
        let mut length = 0;
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                _ if line.trim_ascii().is_empty() => {}
                // A crash can tear the last line.
                Err(error)
                    if error.is_eof() && line.starts_with(b"{") && !line.ends_with(b"\n") =>
                {
                    file.set_len(length as u64)?;
                    break;
                }
                outcome => earlier.push(outcome.context(|| "it does not hold a batch's results")?),
            }
            length += line.len();
        }
        if bytes[..length].last().is_some_and(|last| *last != b'\n') {
            file.write_all(b"\n")?;
        }
        Ok(Self { file, earlier })
    }

    pub fn add(&self, outcome: &Outcome) -> Result<()> {
        Ok((&self.file).write_all(outcome.line()?.as_bytes())?)
    }
}
