//! Which turn changed what, and what of that has been undone.

use crate::listing::{Change, Version};
use crate::vault::{Vault, key, path};
use crate::window::Owner;
use dsh_abi::Result;
use dsh_abi::session::Forked;
use rusqlite::{Connection, Params, TransactionBehavior, params};
use std::collections::HashSet;
use std::path::PathBuf;

/// `undone` is the number of the undo that took it back. `passed` is set once an undo or a redo has had
/// to leave it. `of_original` marks, in a fork, what the original did after the turn that they share.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS edits (
        session TEXT, turn INTEGER, path BLOB, before BLOB, after BLOB,
        doubtful INTEGER NOT NULL DEFAULT 0, undone INTEGER NOT NULL DEFAULT 0,
        passed INTEGER NOT NULL DEFAULT 0, of_original INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX IF NOT EXISTS edits_by_path ON edits (session, path);
    CREATE TABLE IF NOT EXISTS forks (session TEXT PRIMARY KEY);";

/// Version 1 counted everything that was saved during a turn as the turn's, so all of that is in doubt.
const FROM_VERSION_1: &str = "
    INSERT INTO edits (session, turn, path, before, after, doubtful, undone, of_original)
        SELECT session, turn, path, before, after, 1, undone, of_parent FROM changes ORDER BY turn, rowid;
    DROP TABLE changes;";

pub struct Edit {
    pub row: i64,
    pub path: PathBuf,
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// It may have been the person's.
    pub doubtful: bool,
}

pub fn set_up(database: &mut Connection) -> Result<()> {
    let change = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    change.execute_batch(SCHEMA)?;
    if change.table_exists(None, "changes")? {
        change.execute_batch(FROM_VERSION_1)?;
    }
    Ok(change.commit()?)
}

impl Vault {
    /// A change that goes on from the turn's last one to that path becomes one with it, unless that one
    /// may have been the person's.
    pub fn add(&self, change: &Change, owner: &Owner) -> Result<()> {
        let extend = "UPDATE edits SET after = ?5, doubtful = ?6
            WHERE rowid = (SELECT max(rowid) FROM edits WHERE session = ?1 AND path = ?3)
            AND turn = ?2 AND after = ?4 AND undone = 0 AND NOT doubtful";
        let insert = "INSERT INTO edits (session, turn, path, before, after, doubtful)
            VALUES (?, ?, ?, ?, ?, ?)";
        let before = postcard::to_stdvec(&change.before)?;
        let after = postcard::to_stdvec(&change.after)?;
        let values =
            params![owner.session, owner.turn, key(&change.path), before, after, owner.doubtful];
        if self.run(extend, values)? == 0 {
            self.run(insert, values)?;
        }
        Ok(())
    }

    fn edits(&self, condition: &str, values: impl Params) -> Result<Vec<Edit>> {
        let read = |row: &rusqlite::Row| {
            let version = |at| Result::<_>::Ok(postcard::from_bytes(row.get_ref(at)?.as_blob()?)?);
            Ok(Edit {
                row: row.get(0)?,
                path: path(row.get(1)?),
                before: version(2usize)?,
                after: version(3)?,
                doubtful: row.get(4)?,
            })
        };
        let query = format!(
            "SELECT rowid, path, before, after, doubtful FROM edits WHERE {condition} ORDER BY rowid"
        );
        self.select(&query, values, read)
    }

    /// What stands of the turns from this one on, oldest first.
    pub fn since(&self, session: &str, turn: u32) -> Result<Vec<Edit>> {
        self.edits("session = ? AND turn >= ? AND undone = 0", params![session, turn])
    }

    /// What the latest undo took back. What a redo has had to leave comes after all the rest.
    pub fn last_undone(&self, session: &str) -> Result<Vec<Edit>> {
        let latest = "SELECT undone FROM edits WHERE session = ?1 AND undone > 0
            ORDER BY passed, undone DESC LIMIT 1";
        self.edits(&format!("session = ?1 AND undone = ({latest})"), [session])
    }

    /// The latest turn whose changes stand.
    pub fn latest_turn(&self, session: &str) -> Result<Option<u32>> {
        let query = "SELECT max(turn) FROM edits
            WHERE session = ? AND undone = 0 AND NOT passed AND before != after";
        self.value(query, [session])
    }

    pub fn mark_undone(&self, rows: &[i64]) -> Result<()> {
        let number: i64 = self.value("SELECT ifnull(max(undone), 0) + 1 FROM edits", [])?;
        self.each(rows, &format!("UPDATE edits SET undone = {number}, passed = 0 WHERE rowid = ?"))
    }

    pub fn mark_redone(&self, rows: &[i64]) -> Result<()> {
        self.each(rows, "UPDATE edits SET undone = 0, passed = 0 WHERE rowid = ?")
    }

    pub fn mark_passed(&self, rows: &[i64]) -> Result<()> {
        self.each(rows, "UPDATE edits SET passed = 1 WHERE rowid = ?")
    }

    pub fn forget(&self, rows: &[i64]) -> Result<()> {
        self.each(rows, "DELETE FROM edits WHERE rowid = ?")
    }

    fn each(&self, rows: &[i64], statement: &str) -> Result<()> {
        for row in rows {
            self.run(statement, [row])?;
        }
        Ok(())
    }

    /// Gives the contents that the remaining turns name.
    pub fn forget_older_turns(&self) -> Result<HashSet<[u8; 16]>> {
        let statement = "DELETE FROM edits WHERE (session, turn) IN (
            SELECT session, turn FROM edits GROUP BY 1, 2 ORDER BY max(rowid)
            LIMIT (SELECT count(DISTINCT session || turn) / 2 FROM edits))";
        self.run(statement, [])?;
        let versions = self.edits("1", [])?.into_iter().flat_map(|edit| [edit.before, edit.after]);
        Ok(versions.flatten().map(|version| version.hash).collect())
    }

    /// Once for each fork: it can undo what the original did, and redo what that has undone.
    pub fn inherit(&self, session: &str, forked: &Forked) -> Result<()> {
        let copy = "INSERT INTO edits
            SELECT ?2, turn, path, before, after, doubtful, undone, passed, of_original OR turn > ?3
            FROM edits WHERE session = ?1 ORDER BY rowid";
        if self.run("INSERT OR IGNORE INTO forks VALUES (?)", [session])? > 0 {
            self.run(copy, params![forked.from, session, forked.turn])?;
        }
        Ok(())
    }

    /// A fork that writes builds on the files as they are, and gives the later numbers to its own turns.
    pub fn part_from_original(&self, session: &str) -> Result<()> {
        let statement = "DELETE FROM edits WHERE session = ? AND of_original AND undone = 0";
        self.run(statement, [session])?;
        Ok(())
    }
}
