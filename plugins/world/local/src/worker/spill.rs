//! Output that is too long for the model, kept where the agent can read it.

use dsh_abi::Result;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

const MAX_BYTES: usize = 64 << 20;

pub fn save(bytes: &[u8]) -> Result<(File, PathBuf)> {
    let mut file = tempfile::Builder::new().prefix("output-").suffix(".txt").tempfile()?;
    file.write_all(bytes)?;
    Ok(file.keep()?)
}

/// Holds a stream in memory until it proves long. If it cannot be saved, it only goes unsaved.
#[derive(Default)]
pub struct Spilling {
    over: Option<usize>,
    held: Vec<u8>,
    total: usize,
    saved: Option<(File, PathBuf)>,
}

impl Spilling {
    pub fn over(over: Option<usize>) -> Self {
        Self { over, ..Self::default() }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(MAX_BYTES - self.total)];
        self.total += bytes.len();
        self.saved.take_if(|(file, _)| file.write_all(bytes).is_err());
        if let Some(over) = self.over {
            self.held.extend_from_slice(bytes);
            if self.total > over {
                self.saved = save(&std::mem::take(&mut self.held)).ok();
                self.over = None;
            }
        }
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.saved.as_ref().map(|(_, path)| path.clone())
    }
}
