//! Telling by `stat` whether a file is still the same.

use serde::{Deserialize, Serialize};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

/// What is at a path. A link stands for itself.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub identity: Identity,
    changed: Duration,
    bytes: u64,
}

/// Which file it is. An inode's number alone is used again as soon as it is free.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    device: u64,
    inode: u64,
    born: Duration,
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let about = path.symlink_metadata().ok()?;
        let changed = Duration::new(about.ctime().max(0) as u64, about.ctime_nsec() as u32);
        let born = match about.created() {
            Ok(time) => time.duration_since(UNIX_EPOCH).unwrap_or_default(),
            Err(_) if about.is_dir() => Duration::ZERO,
            Err(_) => changed,
        };
        let identity = Identity { device: about.dev(), inode: about.ino(), born };
        Some(Self { identity, changed, bytes: about.len() })
    }

    /// A further change within the same tick of the file system's clock would not show.
    pub fn is_recent(&self) -> bool {
        let tick_ms = if self.changed.subsec_nanos() == 0 { 2000 } else { 20 };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        now.abs_diff(self.changed) < Duration::from_millis(tick_ms)
    }
}

impl Identity {
    pub fn of(path: &Path) -> Option<Self> {
        Stamp::of(path).map(|stamp| stamp.identity)
    }
}

/// The paths that some result was worked out from, each noted before it was read.
#[derive(Default)]
pub struct Sources {
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// One had just changed, so a further change might not show.
    has_recent: bool,
}

impl Sources {
    pub fn note(&mut self, path: &Path) -> Option<Stamp> {
        let stamp = Stamp::of(path);
        self.has_recent |= stamp.is_some_and(|stamp| stamp.is_recent());
        self.stamps.push((path.into(), stamp));
        stamp
    }

    pub fn may_have_changed(&self) -> bool {
        self.has_recent || self.stamps.iter().any(|(path, stamp)| Stamp::of(path) != *stamp)
    }
}
