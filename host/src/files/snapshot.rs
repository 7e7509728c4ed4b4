//! A private copy of a file, so that what was checked is what gets used.

use dsh_abi::{Result, bail};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::rc::Rc;
use tempfile::{NamedTempFile, TempPath};

const MAX_FILE_BYTES: u64 = 2 << 30;

/// A private copy of a file, which is deleted with the last reference.
pub struct Snapshot {
    pub hash: Rc<str>,
    copy: TempPath,
}

/// Nothing stands for a file that does not exist.
pub type Content = Option<Rc<Snapshot>>;

impl Snapshot {
    pub fn of_file(file: File, folder: &Path) -> Result<Rc<Self>> {
        match file.metadata()? {
            about if !about.is_file() => bail!("it is not a file"),
            about if about.len() > MAX_FILE_BYTES => {
                bail!("it has over {} GiB; is this the right file?", MAX_FILE_BYTES >> 30)
            }
            _ => Self::take(file.take(MAX_FILE_BYTES), folder),
        }
    }

    pub fn take(mut source: impl Read, folder: &Path) -> Result<Rc<Self>> {
        let mut copy = NamedTempFile::new_in(folder)?;
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = source.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            copy.write_all(&buffer[..count])?;
        }
        Ok(Rc::new(Self {
            hash: short_hex(&hasher.finalize()).into(),
            copy: copy.into_temp_path(),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.copy
    }
}

pub fn short_hex(digest: &[u8]) -> String {
    hex::encode(&digest[..16])
}

pub fn hash_of(content: &Content) -> Option<&str> {
    content.as_ref().map(|snapshot| &*snapshot.hash)
}
