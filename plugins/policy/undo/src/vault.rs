//! One workspace's contents and listings, in a database in the home. Git's files are not touched.

use crate::listing::{Entry, Kind, Listing, Version};
use dsh_abi::{Error, Result};
use rusqlite::{Connection, OptionalExtension, Params, params};
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

const KEPT_UNUSED: Duration = Duration::from_secs(30 * 86_400);
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4000000;
    CREATE TABLE IF NOT EXISTS contents (hash BLOB PRIMARY KEY, packed BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS listings (path BLOB PRIMARY KEY, listing BLOB NOT NULL);";

pub struct Vault {
    database: Mutex<Connection>,
    pub folder: PathBuf,
    home: PathBuf,
    pub max_bytes: u64,
    used: AtomicU64,
    /// How much was left by the last pruning.
    pruned: u64,
    /// SQLite's count of others' commits, as it was when our listings were last the store's.
    in_step_with: Option<i64>,
}

pub fn key(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

pub fn path(key: Vec<u8>) -> PathBuf {
    OsString::from_vec(key).into()
}

/// Removes the stores of other workspaces that have not been used for long.
fn remove_unused(all: &Path, own: &str) -> Result<()> {
    for other in all.read_dir()?.flatten().filter(|other| other.file_name() != own) {
        let Ok(changed) = other.metadata().and_then(|about| about.modified()) else { continue };
        if changed.elapsed().is_ok_and(|age| age > KEPT_UNUSED) {
            std::fs::remove_dir_all(other.path())?;
        }
    }
    Ok(())
}

impl Vault {
    pub fn open(all: &Path, name: &str, max_bytes: u64) -> Result<Self> {
        let folder = all.join(name);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder.join("windows"))?;
        remove_unused(all, name)?;
        let mut database = Connection::open(folder.join("undo.sqlite"))?;
        database.busy_timeout(Duration::from_secs(60))?;
        database.execute_batch(SCHEMA)?;
        crate::ledger::set_up(&mut database)?;
        Ok(Self {
            database: database.into(),
            folder,
            home: all.parent().unwrap_or(all).canonicalize()?,
            max_bytes,
            used: 0.into(),
            pruned: 0,
            in_step_with: None,
        })
    }

    /// The home may be in the workspace.
    pub fn lies_in(&self, path: &Path) -> bool {
        self.home.as_os_str() == path.as_os_str()
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        self.database.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn run(&self, statement: &str, values: impl Params) -> Result<usize> {
        Ok(self.database().prepare_cached(statement)?.execute(values)?)
    }

    pub fn select<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&rusqlite::Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.database().prepare_cached(query)?.query_and_then(values, read)?.collect()
    }

    pub fn value<T: rusqlite::types::FromSql>(
        &self,
        query: &str,
        values: impl Params,
    ) -> Result<T> {
        Ok(self.database().prepare_cached(query)?.query_row(values, |row| row.get(0))?)
    }

    fn measure(&self) -> Result<u64> {
        let query = "SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let used = self.value(query, [])?;
        self.used.store(used, Relaxed);
        Ok(used)
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Takes the lock, and tells whether the listings must be read again.
    pub fn begin(&mut self) -> Result<bool> {
        self.run("BEGIN IMMEDIATE", [])?;
        self.measure()?;
        let now = Some(self.value("PRAGMA data_version", [])?);
        let is_stale = self.in_step_with != now;
        self.in_step_with = now;
        Ok(is_stale)
    }

    pub fn finish<T>(
        &mut self,
        result: Result<T>,
        listings: &HashMap<PathBuf, Listing>,
    ) -> Result<T> {
        let done = result.and_then(|value| {
            self.prune(listings)?;
            self.run("COMMIT", [])?;
            Ok(value)
        });
        if done.is_err() {
            self.in_step_with = None;
            let _ = self.run("ROLLBACK", []);
        }
        done
    }

    /// Forgets the older half of the turns, and all content that nothing names.
    fn prune(&mut self, listings: &HashMap<PathBuf, Listing>) -> Result<()> {
        let threshold = (self.max_bytes / 10 * 9).max(self.pruned + self.max_bytes / 20);
        if self.measure()? < threshold {
            return Ok(());
        }
        let mut named = self.forget_older_turns()?;
        let entries = listings.values().flat_map(|listing| listing.entries.values());
        named.extend(entries.filter_map(Entry::version).map(|version| version.hash));
        for hash in self.hashes()?.difference(&named) {
            self.run("DELETE FROM contents WHERE hash = ?", [hash])?;
        }
        self.pruned = self.measure()?;
        Ok(())
    }

    /// Tells whether it is stored. It is not if the store would grow past `room`.
    pub fn store(&self, version: &Version, content: &[u8], room: u64) -> Result<bool> {
        if self.used() >= room {
            return Ok(false);
        }
        let packed = zstd::bulk::compress(content, 1)?;
        if self.used() + packed.len() as u64 >= room {
            return Ok(false);
        }
        let insert = "INSERT OR IGNORE INTO contents VALUES (?, ?)";
        let added = self.run(insert, params![version.hash, packed])?;
        self.used.fetch_add((added * (packed.len() + 64)) as u64, Relaxed);
        Ok(true)
    }

    pub fn hashes(&self) -> Result<HashSet<[u8; 16]>> {
        let hashes = self.select("SELECT hash FROM contents", [], |row| Ok(row.get(0)?))?;
        Ok(hashes.into_iter().collect())
    }

    pub fn has(&self, version: &Version) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT 1 FROM contents WHERE hash = ?)";
        Ok(version.kind == Kind::Folder || self.value(query, [version.hash])?)
    }

    pub fn content(&self, version: &Version) -> Result<Vec<u8>> {
        let query = "SELECT packed FROM contents WHERE hash = ?";
        let packed: Option<Vec<u8>> =
            self.database().query_row(query, [version.hash], |row| row.get(0)).optional()?;
        let packed = packed.ok_or_else(|| Error::msg("its content is no longer stored"))?;
        Ok(zstd::decode_all(&*packed)?)
    }

    pub fn listings(&self) -> Result<HashMap<PathBuf, Listing>> {
        let read = |row: &rusqlite::Row| {
            Ok((path(row.get(0)?), postcard::from_bytes(row.get_ref(1)?.as_blob()?)?))
        };
        Ok(self.select("SELECT path, listing FROM listings", [], read)?.into_iter().collect())
    }

    pub fn set_listing(&self, folder: &Path, listing: Option<&Listing>) -> Result<()> {
        if let Some(listing) = listing {
            let bytes = postcard::to_stdvec(listing)?;
            self.run("REPLACE INTO listings VALUES (?, ?)", params![key(folder), bytes])?;
        } else {
            self.run("DELETE FROM listings WHERE path = ?", [key(folder)])?;
        }
        Ok(())
    }
}
