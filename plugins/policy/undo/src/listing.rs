//! What is known of each folder. These types are stored, so their variants keep their order.

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Link,
    Folder,
}

/// What is at a path. For a file that is too large, the hash is of its stamp.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub kind: Kind,
    pub mode: u32,
    pub hash: [u8; 16],
}

#[derive(Clone)]
pub struct Change {
    pub path: PathBuf,
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// When it was made, in milliseconds since the epoch, if the disk tells.
    pub at: Option<u64>,
}

/// The inode, the length and the time of the last change.
pub type Stamp = Option<[i64; 4]>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// With its inode.
    File(Stamp, Version, u64),
    /// As version 1 of the store lists a folder. It gets its mode when the store is opened.
    FolderWithoutMode,
    /// Ignored or unreadable. It is listed, so that it is not taken for new when that ends.
    Passed,
    Folder(u32),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub stamp: Stamp,
    pub entries: BTreeMap<OsString, Entry>,
}

impl Version {
    pub fn folder(mode: u32) -> Self {
        Self { kind: Kind::Folder, mode, hash: [0; 16] }
    }
}

impl Entry {
    pub fn version(&self) -> Option<Version> {
        match self {
            Self::File(_, version, _) => Some(*version),
            Self::Folder(mode) => Some(Version::folder(*mode)),
            Self::FolderWithoutMode | Self::Passed => None,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
    }
}

impl Listing {
    pub fn version(&self, name: &OsStr) -> Option<Version> {
        self.entries.get(name)?.version()
    }
}

pub fn times(about: &Metadata) -> [i64; 4] {
    [about.ino() as i64, about.len() as i64, about.ctime(), about.ctime_nsec()]
}

pub fn changed_at(about: &Metadata) -> u64 {
    (about.ctime() * 1000 + about.ctime_nsec() / 1_000_000) as u64
}

pub fn folder_mode(about: &Metadata) -> u32 {
    about.mode() & 0o7777
}

pub fn digest(bytes: &[u8]) -> [u8; 16] {
    let whole = Sha256::digest(bytes);
    std::array::from_fn(|at| whole[at])
}

/// With its content, if it has one that is not too large. Nothing for a device, a pipe or a socket.
pub fn version_of(
    folder: &Dir,
    name: &Path,
) -> std::io::Result<Option<(Version, Option<Vec<u8>>)>> {
    let about = folder.symlink_metadata(name)?;
    let mode = about.mode() & 0o777;
    if about.is_dir() {
        return Ok(Some((Version::folder(folder_mode(&about)), None)));
    }
    let (kind, content) = if about.is_symlink() {
        (Kind::Link, folder.read_link_contents(name)?.into_os_string().into_vec())
    } else if !about.is_file() {
        return Ok(None);
    } else if about.len() > MAX_FILE_BYTES {
        let hash = digest(&times(&about).map(i64::to_le_bytes).concat());
        return Ok(Some((Version { kind: Kind::File, mode, hash }, None)));
    } else {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(nix::libc::O_NONBLOCK);
        let mut bytes = Vec::with_capacity(about.len() as usize + 1);
        folder.open_with(name, &options)?.take(2 * MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        (Kind::File, bytes)
    };
    Ok(Some((Version { kind, mode, hash: digest(&content) }, Some(content))))
}
