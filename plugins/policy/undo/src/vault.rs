//! One workspace's contents, listings and changes, in a database in the home. Git's files are not touched.

use crate::scan::{Listing, Version};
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
    CREATE TABLE IF NOT EXISTS listings (path BLOB PRIMARY KEY, listing BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS changes (
        session TEXT, turn INTEGER, path BLOB, before BLOB, after BLOB, undone INTEGER NOT NULL DEFAULT 0,
        of_parent INTEGER NOT NULL DEFAULT 0, UNIQUE (session, turn, path, undone));";

#[derive(Clone)]
pub struct Change {
    pub path: PathBuf,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

pub struct Vault {
    database: Mutex<Connection>,
    home: PathBuf,
    max_bytes: u64,
    used: AtomicU64,
    /// How much was left by the last pruning.
    pruned: AtomicU64,
}

fn key(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn path(key: Vec<u8>) -> PathBuf {
    OsString::from_vec(key).into()
}

impl Vault {
    pub fn open(folder: &Path, name: &str, max_bytes: u64) -> Result<Self> {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder.join(name))?;
        let is_old = |place: &PathBuf| {
            place
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it.elapsed().is_ok_and(|age| age > KEPT_UNUSED))
        };
        folder
            .read_dir()?
            .flatten()
            .map(|it| it.path())
            .filter(|it| !it.ends_with(name))
            .filter(is_old)
            .try_for_each(std::fs::remove_dir_all)?;
        let database = Connection::open(folder.join(name).join("undo.sqlite"))?;
        database.busy_timeout(Duration::from_secs(60))?;
        database.execute_batch(SCHEMA)?;
        let home = folder.parent().unwrap_or(folder).canonicalize()?;
        Ok(Self { database: database.into(), home, max_bytes, used: 0.into(), pruned: 0.into() })
    }

    /// The home may be in the workspace.
    pub fn lies_in(&self, path: &Path) -> bool {
        self.home.as_os_str() == path.as_os_str()
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        self.database.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn run(&self, statement: &str, values: impl Params) -> Result<usize> {
        Ok(self.database().prepare_cached(statement)?.execute(values)?)
    }

    fn select<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&rusqlite::Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.database().prepare_cached(query)?.query_and_then(values, read)?.collect()
    }

    fn measure(&self) -> Result<u64> {
        let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let used = self.database().query_row(query, [], |row| row.get(0))?;
        self.used.store(used, Relaxed);
        Ok(used)
    }

    pub fn begin(&self) -> Result<()> {
        self.run("BEGIN IMMEDIATE", []).and_then(|_| self.measure()).map(drop)
    }

    pub fn finish(&self, result: Result<()>, listings: &HashMap<PathBuf, Listing>) -> Result<()> {
        let done = result.and_then(|()| self.prune(listings)).and_then(|()| self.run("COMMIT", []));
        done.inspect_err(|_| _ = self.run("ROLLBACK", [])).map(drop)
    }

    /// Forgets the older half of the turns, and all content that nothing names.
    fn prune(&self, listings: &HashMap<PathBuf, Listing>) -> Result<()> {
        if self.measure()?
            < (self.max_bytes / 10 * 9).max(self.pruned.load(Relaxed) + self.max_bytes / 20)
        {
            return Ok(());
        }
        let older = "SELECT session, turn FROM changes GROUP BY 1, 2 ORDER BY max(rowid) LIMIT (SELECT count(DISTINCT session || turn) / 2 FROM changes)";
        self.run(&format!("DELETE FROM changes WHERE (session, turn) IN ({older})"), [])?;
        let changes =
            self.changes("1", [])?.into_iter().flat_map(|it| [it.before, it.after]).flatten();
        let named: HashSet<_> = changes
            .chain(listings.values().flat_map(Listing::versions))
            .map(|it| it.hash)
            .collect();
        for hash in
            self.select("SELECT hash FROM contents", [], |row| Ok(row.get::<_, [u8; 16]>(0)?))?
        {
            if !named.contains(&hash) {
                self.run("DELETE FROM contents WHERE hash = ?", [hash])?;
            }
        }
        self.measure().map(|left| self.pruned.store(left, Relaxed))
    }

    /// Past the cap nothing is stored. A first look leaves room for the turns.
    pub fn store(&self, hash: &[u8; 16], content: &[u8], first: bool) -> Result<()> {
        let room = if first { self.max_bytes / 4 * 3 } else { self.max_bytes };
        if self.used.load(Relaxed) < room {
            let packed = zstd::bulk::compress(content, 1)?;
            if self.used.load(Relaxed) + (packed.len() as u64) < room {
                let added = self
                    .run("INSERT OR IGNORE INTO contents VALUES (?, ?)", params![hash, packed])?;
                self.used.fetch_add((added * (packed.len() + 64)) as u64, Relaxed);
            }
        }
        Ok(())
    }

    pub fn has(&self, version: &Version) -> Result<bool> {
        Ok(self
            .database()
            .prepare_cached("SELECT 1 FROM contents WHERE hash = ?")?
            .exists([version.hash])?)
    }

    pub fn content(&self, version: &Version) -> Result<Vec<u8>> {
        let packed: Option<Vec<u8>> = self
            .database()
            .query_row("SELECT packed FROM contents WHERE hash = ?", [version.hash], |row| {
                row.get(0)
            })
            .optional()?;
        Ok(zstd::decode_all(
            &*packed.ok_or_else(|| Error::msg("its content is no longer stored"))?,
        )?)
    }

    pub fn listings(&self) -> Result<HashMap<PathBuf, Listing>> {
        let read = |row: &rusqlite::Row| {
            Ok((path(row.get(0)?), postcard::from_bytes(row.get_ref(1)?.as_blob()?)?))
        };
        Ok(self.select("SELECT path, listing FROM listings", [], read)?.into_iter().collect())
    }

    pub fn set_listing(&self, folder: &Path, listing: Option<&Listing>) -> Result<()> {
        match listing {
            Some(listing) => self.run(
                "REPLACE INTO listings VALUES (?, ?)",
                params![key(folder), postcard::to_stdvec(listing)?],
            ),
            None => self.run("DELETE FROM listings WHERE path = ?", [key(folder)]),
        }
        .map(drop)
    }

    pub fn add(&self, session: &str, turn: u32, change: &Change) -> Result<()> {
        let statement = "INSERT INTO changes VALUES (?, ?, ?, ?, ?, 0, 0) ON CONFLICT DO UPDATE SET after = excluded.after";
        let (before, after) =
            (postcard::to_stdvec(&change.before)?, postcard::to_stdvec(&change.after)?);
        self.run(statement, params![session, turn, key(&change.path), before, after]).map(drop)
    }

    fn changes(&self, condition: &str, values: impl Params) -> Result<Vec<Change>> {
        let read = |row: &rusqlite::Row| {
            let version = |at| Result::<_>::Ok(postcard::from_bytes(row.get_ref(at)?.as_blob()?)?);
            Ok(Change { path: path(row.get(0)?), before: version(1usize)?, after: version(2)? })
        };
        self.select(
            &format!("SELECT path, before, after FROM changes WHERE {condition} ORDER BY turn"),
            values,
            read,
        )
    }

    /// What stands of the turns from this one on, oldest first.
    pub fn since(&self, session: &str, turn: u32) -> Result<Vec<Change>> {
        self.changes("session = ? AND turn >= ? AND undone = 0", params![session, turn])
    }

    /// What the latest undo took back.
    pub fn last_undone(&self, session: &str) -> Result<Vec<Change>> {
        self.changes("session = ?1 AND undone > 0 AND undone = (SELECT max(undone) FROM changes WHERE session = ?1)", [session])
    }

    /// The latest turn whose changes stand.
    pub fn latest_turn(&self, session: &str) -> Result<Option<u32>> {
        let query =
            "SELECT max(turn) FROM changes WHERE session = ? AND undone = 0 AND before != after";
        Ok(self.database().query_row(query, [session], |row| row.get(0))?)
    }

    pub fn mark_undone(&self, session: &str, turn: u32) -> Result<()> {
        let statement = "UPDATE changes SET undone = (SELECT max(undone) + 1 FROM changes) WHERE session = ? AND turn >= ? AND undone = 0";
        self.run(statement, params![session, turn]).map(drop)
    }

    pub fn mark_redone(&self, session: &str) -> Result<()> {
        let latest: u32 = self.database().query_row(
            "SELECT ifnull(max(undone), 0) FROM changes WHERE session = ?",
            [session],
            |row| row.get(0),
        )?;
        // A fork has no such turn, and will give its number to another.
        self.run(
            "DELETE FROM changes WHERE session = ? AND undone = ? AND of_parent",
            params![session, latest],
        )?;
        self.run(
            "UPDATE OR REPLACE changes SET undone = 0 WHERE session = ? AND undone = ?",
            params![session, latest],
        )
        .map(drop)
    }

    /// A fork can undo the turns that it inherits, and redo what was undone to make it.
    pub fn inherit(&self, from: &str, to: &str, before_turn: u32) -> Result<()> {
        let statement = "INSERT INTO changes SELECT ?2, turn, path, before, after, undone, turn >= ?3 FROM changes WHERE session = ?1 AND (turn < ?3 OR undone > 0)";
        self.run(statement, params![from, to, before_turn]).map(drop)
    }
}
