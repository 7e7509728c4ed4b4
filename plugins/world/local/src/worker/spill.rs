//! Output that is too long for the model, kept where the agent can read it.

use dsh_abi::Result;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

const MAX_BYTES: usize = 64 << 20;

pub struct Saved {
    file: File,
    pub path: PathBuf,
}

pub fn save(bytes: &[u8]) -> Result<Saved> {
    let mut file = tempfile::Builder::new().prefix("output-").suffix(".txt").tempfile()?;
    file.write_all(bytes)?;
    let (file, path) = file.keep()?;
    Ok(Saved { file, path })
}

/// Holds a stream in memory until it proves long. If it cannot be saved, it only goes unsaved.
#[derive(Default)]
pub struct Spilling {
    /// The length above which the stream is saved. `None` once that has been tried.
    over: Option<usize>,
    held: Vec<u8>,
    total: usize,
    saved: Option<Saved>,
}

impl Spilling {
    pub fn over(over: Option<usize>) -> Self {
        Self { over, ..Self::default() }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(MAX_BYTES - self.total)];
        self.total += bytes.len();
        if let Some(saved) = &mut self.saved
            && saved.file.write_all(bytes).is_err()
        {
            self.saved = None;
        }
        if let Some(over) = self.over {
            self.held.extend_from_slice(bytes);
            if self.total > over {
                self.saved = save(&std::mem::take(&mut self.held)).ok();
                self.over = None;
            }
        }
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.saved.as_ref().map(|saved| saved.path.clone())
    }
}
