//! The tables. A commit reaches the operating system at once, and the disk when it is synced.

use dsh_abi::session::{NOT_FOUND, SessionHeader, now};
use dsh_abi::store::{List, Summary};
use dsh_abi::{Result, ResultExt, bail};
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, params};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const PIECE_BYTES: usize = 128 << 10;
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, cwd TEXT NOT NULL, updated INTEGER NOT NULL, summary TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS lines (session TEXT NOT NULL, number INTEGER NOT NULL, json TEXT NOT NULL, UNIQUE (session, number));";

pub struct Database {
    connection: Connection,
    path: PathBuf,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = connect(path).context(|| path.display())?;
        Ok(Self { connection, path: path.into() })
    }

    fn change(&self, change: impl FnOnce(&Transaction) -> Result<()>) -> Result<()> {
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        change(&transaction).context(|| self.path.display())?;
        transaction.commit().context(|| self.path.display())
    }

    pub fn check_exists(&self, session: &str) -> Result<()> {
        let mut statement =
            self.connection.prepare_cached("SELECT 1 FROM sessions WHERE id = ?")?;
        if !statement.exists([session])? {
            bail!(NOT_FOUND => "there is no session `{session}` in {}", self.path.display());
        }
        Ok(())
    }

    pub fn create(&self, header: &SessionHeader) -> Result<()> {
        self.change(|sql| {
            let cwd = header.cwd.to_string_lossy();
            let summary = serde_json::to_string(&Summary::of(header))?;
            sql.execute(
                "INSERT INTO sessions VALUES (?, ?, ?, ?)",
                params![header.id, cwd, now(), summary],
            )?;
            insert(sql, &header.id, &serde_json::to_string(header)?)
        })
    }

    pub fn append(&self, session: &str, lines: &str, summary: Option<&Summary>) -> Result<()> {
        self.change(|sql| {
            let update =
                "UPDATE sessions SET updated = ?, summary = coalesce(?, summary) WHERE id = ?";
            let summary = summary.map(serde_json::to_string).transpose()?;
            sql.prepare_cached(update)?.execute(params![now(), summary, session])?;
            insert(sql, session, lines)
        })
    }

    pub fn replace(&self, session: &str, lines: &str) -> Result<String> {
        let original = format!("{session}.damaged-{}", now());
        self.change(|sql| {
            sql.execute("UPDATE lines SET session = ? WHERE session = ?", [&original, session])?;
            insert(sql, session, lines)
        })?;
        Ok(format!("the table `lines` of {}, as session {original}", self.path.display()))
    }

    pub fn delete(&self, session: &str) -> Result<()> {
        self.change(|sql| {
            sql.execute(
                "DELETE FROM lines WHERE session = ?1 OR session GLOB ?1 || '.damaged-*'",
                [session],
            )?;
            sql.execute("DELETE FROM sessions WHERE id = ?", [session])?;
            Ok(())
        })
    }

    /// Gives some lines from the number `next` on, and moves that past them.
    pub fn read(&self, session: &str, next: &mut i64) -> Result<Option<Vec<u8>>> {
        let select =
            "SELECT number, json FROM lines WHERE session = ? AND number >= ? ORDER BY number";
        let mut statement = self.connection.prepare_cached(select)?;
        let mut piece = Vec::new();
        let mut rows = statement.query(params![session, *next])?;
        while piece.len() < PIECE_BYTES
            && let Some(row) = rows.next()?
        {
            *next = row.get::<_, i64>(0)? + 1;
            piece.extend_from_slice(row.get_ref(1)?.as_bytes()?);
            piece.push(b'\n');
        }
        if piece.is_empty() { Ok(None) } else { Ok(Some(piece)) }
    }

    /// The line from which more than `bytes` follow, or the first.
    pub fn start_of_tail(&self, session: &str, mut bytes: usize) -> Result<i64> {
        let select = "SELECT number, json FROM lines WHERE session = ? ORDER BY number DESC";
        let mut statement = self.connection.prepare_cached(select)?;
        let mut rows = statement.query([session])?;
        while let Some(row) = rows.next()? {
            match bytes.checked_sub(row.get_ref(1)?.as_bytes()?.len() + 1) {
                Some(left) => bytes = left,
                None => return Ok(row.get(0)?),
            }
        }
        Ok(0)
    }

    pub fn list(&self, List { cwd, prefix }: &List) -> Result<Vec<Summary>> {
        let select = "SELECT id, updated, summary FROM sessions WHERE (?1 IS NULL OR cwd = ?1) AND substr(id, 1, length(?2)) = ?2
                      ORDER BY updated DESC, rowid DESC";
        let summary = |row: &rusqlite::Row| {
            let stored = serde_json::from_slice(row.get_ref(2)?.as_bytes()?).unwrap_or_default();
            Ok(Summary { id: row.get(0)?, updated_at: row.get(1)?, ..stored })
        };
        let cwd = cwd.as_ref().map(|cwd| cwd.to_string_lossy());
        self.connection.prepare(select)?.query_and_then(params![cwd, prefix], summary)?.collect()
    }

    /// Commits are in the write-ahead log, which carries no locks, so any thread may sync it.
    pub fn syncing(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let log = PathBuf::from(format!("{}-wal", self.path.display()));
        move || {
            // Without a log, the last connection has closed, which syncs everything.
            if let Ok(log) = File::open(log) {
                log.sync_data()?;
            }
            Ok(())
        }
    }
}

fn connect(path: &Path) -> Result<Connection> {
    // SQLite gives its other files the mode of this one.
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(SCHEMA)?;
    Ok(connection)
}

fn insert(sql: &Transaction, session: &str, lines: &str) -> Result<()> {
    let last = "SELECT coalesce(max(number), -1) FROM lines WHERE session = ?";
    let last: i64 = sql.prepare_cached(last)?.query_row([session], |row| row.get(0))?;
    let mut insert = sql.prepare_cached("INSERT INTO lines VALUES (?, ?, ?)")?;
    for (line, number) in lines.lines().zip(last + 1..) {
        insert.execute(params![session, number, line])?;
    }
    Ok(())
}
