//! Saving small files in the home.

use crate::{Result, ResultExt};
use std::io::Write;
use std::path::Path;

/// Replaces a file whole or not at all, with one that only its owner can read.
pub fn save_privately(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes).context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    temporary.write_all(bytes)?;
    temporary.as_file().sync_data()?;
    temporary.persist(path)?;
    Ok(())
}
