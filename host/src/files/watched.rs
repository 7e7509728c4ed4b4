//! One file that the host reads, and whether it has changed.

use super::snapshot::{Content, Snapshot, hash_of};
use super::way_to;
use dsh_abi::Result;
use std::cell::OnceCell;
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// File times are coarse, so a file this fresh may change again without its times showing it.
const CLOCK_TICK: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Watched {
    /// The configuration that is being read names it.
    pub is_used: bool,
    /// It is a pipe, which gives its bytes only once.
    pub is_pipe: bool,
    signature: Option<Signature>,
    content: Content,
    /// The hash that the last attempt to load it found, or its error.
    last_seen: Option<Result<Option<String>>>,
    /// As of the last look at it. Every command asks whether the way is exposed.
    way: OnceCell<Vec<PathBuf>>,
}

impl Watched {
    /// Copies the file into `copies`, unless it is sure to be unchanged.
    pub fn look(&mut self, path: &Path, may_be_pipe: bool, copies: &Path) -> Result<Content> {
        self.way.take();
        if self.is_pipe {
            return Ok(self.content.clone());
        }
        let about = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            about => about?,
        };
        let signature = Signature::of(&about);
        if signature.is_some() && signature == self.signature {
            return Ok(self.content.clone());
        }
        if may_be_pipe && about.file_type().is_fifo() {
            let bytes = crate::layers::read_limited(File::open(path)?)?;
            self.content = Some(Snapshot::take(&bytes[..], copies)?);
            self.is_pipe = true;
        } else {
            let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
            self.content = Some(Snapshot::of_file(file, copies)?);
        }
        self.signature = signature;
        Ok(self.content.clone())
    }

    /// Notes what a look has found, and gives whether that differs from the last note.
    pub fn note(&mut self, found: &Result<Content>) -> bool {
        let now = match found {
            Ok(content) => Ok(hash_of(content).map(String::from)),
            Err(error) => Err(error.clone()),
        };
        self.last_seen.replace(now.clone()) != Some(now)
    }

    pub fn way(&self, path: &Path) -> &[PathBuf] {
        self.way.get_or_init(|| way_to(path))
    }
}

#[derive(PartialEq)]
struct Signature {
    device: u64,
    inode: u64,
    size: u64,
    modified: SystemTime,
    changed: SystemTime,
}

impl Signature {
    /// Nothing for a file that is too fresh to be told from its next version.
    fn of(file: &Metadata) -> Option<Self> {
        let changed =
            UNIX_EPOCH + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        if changed.elapsed().ok()? <= CLOCK_TICK {
            return None;
        }
        let modified = file.modified().ok()?;
        Some(Self { device: file.dev(), inode: file.ino(), size: file.size(), modified, changed })
    }
}
