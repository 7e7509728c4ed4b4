//! Saving small files in the home.

use crate::{Result, ResultExt};
use std::io::Write;
use std::path::Path;

/// Replaces a file whole or not at all, with one that only its owner can read.
pub fn save_privately(path: &Path, bytes: &[u8]) -> Result<()> {
    let save = || {
        let mut fresh = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        fresh.write_all(bytes)?;
        fresh.as_file().sync_data()?;
        Result::<_>::Ok(fresh.persist(path).map(drop)?)
    };
    save().context(|| format!("cannot write {}", path.display()))
}
