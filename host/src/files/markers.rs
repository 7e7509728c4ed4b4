//! Remembers, across restarts, what a file held before an untrusted writer could reach it.
//!
//! A marker is a link to that content, named `<hash of the path>.<host>`, and is placed before the
//! writer starts. While there is one, any other content of the file is held. An empty marker stands
//! for a file that did not exist.

use super::snapshot::{Content, Snapshot, short_hex};
use crate::home::{RunFolder, create_private_folder};
use dsh_abi::Result;
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The ending of the link that tells which file a hash stands for.
const NAME_TAG: &str = "path";

pub struct Markers {
    home: PathBuf,
    host: String,
}

impl Markers {
    pub fn new(home: &Path, host: &str) -> Self {
        Self { home: home.into(), host: host.into() }
    }

    fn folder(&self) -> PathBuf {
        self.home.join("held")
    }

    fn named(&self, path: &Path, ending: &str) -> PathBuf {
        let hash = short_hex(&Sha256::digest(path.as_os_str().as_bytes()));
        self.folder().join(hash).with_extension(ending)
    }

    fn entries(&self) -> impl Iterator<Item = PathBuf> + use<> {
        self.folder().read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// The markers of every host for a file.
    fn of(&self, path: &Path) -> Vec<PathBuf> {
        let tag = self.named(path, NAME_TAG);
        self.entries()
            .filter(|entry| entry.file_stem() == tag.file_stem() && *entry != tag)
            .collect()
    }

    /// The content that may be used, if there is a marker.
    pub fn accepted(&self, path: &Path, copies: &Path) -> Result<Option<Content>> {
        let Some(marker) = self.of(path).iter().find_map(|marker| File::open(marker).ok()) else {
            return Ok(None);
        };
        let existed = marker.metadata()?.len() > 0;
        let content = if existed { Some(Snapshot::take(marker, copies)?) } else { None };
        Ok(Some(content))
    }

    pub fn place(&self, path: &Path, content: &Content) -> Result<()> {
        create_private_folder(&self.folder())?;
        self.write(&self.named(path, &self.host), content)
    }

    fn write(&self, marker: &Path, content: &Content) -> Result<()> {
        let link = |name: &Path| match content {
            Some(snapshot) => fs::hard_link(snapshot.path(), name),
            None => File::create_new(name).map(drop),
        };
        let fresh = tempfile::Builder::new().make_in(self.folder(), link)?;
        // Renaming a link over its twin does nothing, so the temporary name is left to its drop.
        Ok(fs::rename(fresh.path(), marker)?)
    }

    /// Removes this host's marker, unless the file has changed since it was placed.
    pub fn remove_if_same(&self, path: &Path, now: &Content) -> bool {
        let marker = self.named(path, &self.host);
        let Ok(about) = marker.metadata() else { return true };
        let same = match now {
            Some(now) if now.path().metadata().is_ok_and(|copy| copy.ino() == about.ino()) => true,
            Some(now) => fs::read(&marker)
                .is_ok_and(|then| fs::read(now.path()).is_ok_and(|now| now == then)),
            None => about.len() == 0,
        };
        same && fs::remove_file(marker).is_ok()
    }

    /// Notes which file is held, for a `ctl reload` with no host running.
    pub fn hold(&self, path: &Path) -> Result<()> {
        match std::os::unix::fs::symlink(path, self.named(path, NAME_TAG)) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Removes the markers of hosts that have ended.
    pub fn clear_abandoned(&self, path: &Path) {
        let _ = fs::remove_file(self.named(path, NAME_TAG));
        for marker in self.of(path) {
            let host = marker.extension().unwrap_or_default().to_string_lossy();
            if !RunFolder::open(&self.home, &host).is_ok_and(|folder| folder.is_in_use()) {
                let _ = fs::remove_file(marker);
            }
        }
    }

    pub fn accept(&self, path: &Path, content: &Content) -> Result<()> {
        self.clear_abandoned(path);
        for marker in self.of(path) {
            self.write(&marker, content)?;
        }
        Ok(())
    }

    /// Accepts every file that a host has reported as held, and names them.
    pub fn accept_reported(&self) -> Vec<PathBuf> {
        let paths: Vec<_> = self.entries().filter_map(|entry| entry.read_link().ok()).collect();
        for path in &paths {
            self.clear_abandoned(path);
        }
        paths
    }
}
