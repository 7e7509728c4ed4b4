//! Stores every log in `sessions.sqlite` in the home, a line a row.

mod database;

use database::Database;
use dsh_abi::store::{self, Claim, Create, Delete, List, Read, Release, Replace, Write};
use dsh_abi::{Context, Descriptor, Handover, Result};
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;

struct Store {
    home: PathBuf,
    /// Opened on first use, and closed before a successor opens it. Each library has its own copy
    /// of SQLite, and two in one process would drop each other's file locks.
    database: RefCell<Option<Rc<Database>>>,
    locks: RefCell<HashMap<String, Descriptor>>,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    let store = ctx.stateful(Store {
        home: ctx.home().into(),
        database: RefCell::default(),
        locks: RefCell::default(),
    });
    let this = Rc::clone(&store);
    ctx.on_undo("sync the database", async move {
        let Some(database) = this.database.take() else { return Ok(()) };
        let sync = database.syncing();
        sync()
    });
    store.provide(async |store, Create { header }, _| {
        store.lock(&header.id)?;
        store.database()?.create(&header)
    });
    store.provide(async |store, Claim { session }, _| store.claimed(&session).map(drop));
    store.provide(async |store, Write { session, lines, rest, summary }, call| {
        let database = store.claimed(&session)?;
        database.append(&session, &lines.text(), summary.as_ref())?;
        if rest {
            let ctx = call.root();
            let sync = database.syncing();
            call.root().spawn("sync the database", async move { ctx.blocking(sync).await });
        }
        Ok(())
    });
    store.provide(async |store, Replace { session, lines }, _| {
        store.claimed(&session)?.replace(&session, &lines.text())
    });
    store.provide(async |store, Delete { session }, _| {
        store.claimed(&session)?.delete(&session)?;
        std::fs::remove_file(store.home.join("locks").join(&session))?;
        store.locks.borrow_mut().remove(&session);
        Ok(())
    });
    store.provide(async |store, Release { session }, _| {
        store.locks.borrow_mut().remove(&session);
        Ok(())
    });
    store.provide(async |store, list: List, _| store.database()?.list(&list));
    store.provide(async |store, Read { session, tail, .. }, call| {
        let database = store.database()?;
        database.check_exists(&session)?;
        let mut next = match tail {
            Some(bytes) => database.start_of_tail(&session, bytes)?,
            None => 0,
        };
        while let Some(piece) = database.read(&session, &mut next)? {
            call.send(&piece.into()).await?;
        }
        Ok(())
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

impl Store {
    fn database(&self) -> Result<Rc<Database>> {
        let mut slot = self.database.borrow_mut();
        if let Some(database) = &*slot {
            return Ok(database.clone());
        }
        let database = Rc::new(Database::open(&self.home.join("sessions.sqlite"))?);
        *slot = Some(database.clone());
        Ok(database)
    }

    fn lock(&self, session: &str) -> Result<()> {
        let folder = self.home.join("locks");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let lock = store::lock(&folder.join(session), session)?;
        self.locks.borrow_mut().insert(session.into(), lock);
        Ok(())
    }

    fn claimed(&self, session: &str) -> Result<Rc<Database>> {
        let database = self.database()?;
        if !self.locks.borrow().contains_key(session) {
            database.check_exists(session)?;
            self.lock(session)?;
        }
        Ok(database)
    }
}

impl Handover for Store {
    type Saved = HashMap<String, Descriptor>;

    async fn save(&self, _: &Context) -> Result<Self::Saved> {
        self.database.take();
        Ok(self.locks.borrow().clone())
    }

    fn restore(&self, saved: Self::Saved) -> Result<()> {
        self.locks.replace(saved);
        Ok(())
    }
}
