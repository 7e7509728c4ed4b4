//! Stores each log as JSON lines in zstd frames, at `sessions/<workspace>/<id>/session.jsonl.zst`.

mod frames;
mod layout;
mod writer;

use dsh_abi::store::{Claim, Create, Delete, List, Read, Release, Replace, Write};
use dsh_abi::{Call, Context, Descriptor, Error, Handover, Result, ResultExt};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use writer::Writer;

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    let store = ctx.stateful(Store::default());
    let root = ctx.clone();
    let closing = Rc::clone(&store);
    ctx.on_undo("seal and sync logs", async move {
        let writers = closing.writers.take();
        if root.handed_over() {
            return Ok(());
        }
        // One log that cannot be sealed does not keep the others from it.
        let mut result = Ok(());
        for writer in writers.into_values() {
            result = result.and(writer.close());
        }
        result
    });

    store.provide(async |store, Create { header }, call| {
        let folder = layout::folder_for(call.home(), &header);
        let line = format!("{}\n", serde_json::to_string(&header)?);
        let writer = Writer::create(&folder, line.as_bytes())
            .context(|| format!("cannot create {}", folder.display()))?;
        store.writers.borrow_mut().insert(header.id, writer);
        Ok(())
    });
    store.provide(async |store, Claim { session }, call| {
        store.with_writer(&session, &call, |_| Ok(()))
    });
    store.provide(Store::write);
    store.provide(async |store, Release { session }, _| {
        let Some(mut writer) = store.writers.borrow_mut().remove(&session) else { return Ok(()) };
        writer.seal()
    });
    let reading = Rc::clone(&store);
    ctx.provide(async move |request, call| reading.read(request, call).await);
    store.provide(async |store, list: List, call| Ok(store.folders.list(call.home(), &list)));
    store.provide(async |store, Replace { session, lines }, call| {
        let folder = store.folders.find(call.home(), &session)?;
        let (writer, original) = Writer::replace(&folder, &session, &lines)?;
        store.writers.borrow_mut().insert(session, writer);
        Ok(original.display().to_string())
    });
    store.provide(async |store, Delete { session }, call| {
        let folder = store.folders.find(call.home(), &session)?;
        let own = store.writers.borrow_mut().remove(&session);
        // The log's file is closed here, and only its lock is kept.
        let _lock = match own.map(|writer| writer.lock) {
            Some(lock) => lock,
            None => writer::lock(&folder, &session)?,
        };
        std::fs::remove_dir_all(&folder)?;
        // This fails, as it should, while the workspace has other sessions.
        if let Some(workspace) = folder.parent() {
            let _ = std::fs::remove_dir(workspace);
        }
        Ok(())
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

#[derive(Default)]
struct Store {
    writers: RefCell<HashMap<String, Writer>>,
    folders: layout::Folders,
}

impl Store {
    fn with_writer<T>(
        &self,
        session: &str,
        ctx: &Context,
        act: impl FnOnce(&mut Writer) -> Result<T>,
    ) -> Result<T> {
        let mut writers = self.writers.borrow_mut();
        if let Some(writer) = writers.get_mut(session) {
            return act(writer);
        }
        let writer = Writer::claim(&self.folders.find(ctx.home(), session)?, session)?;
        act(writers.entry(session.into()).or_insert(writer))
    }

    async fn write(
        self: Rc<Self>,
        Write { session, lines, rest, summary }: Write,
        call: Call<Write>,
    ) -> Result<()> {
        let write = |writer: &mut Writer| {
            let sync = writer.write(&lines, rest)?;
            // The lines are written, so this must not make the call fail.
            if let Some(summary) = &summary {
                let _ = layout::write_summary(&writer.folder, summary);
            }
            Ok(sync)
        };
        if let Some(sync) = self.with_writer(&session, &call, write)? {
            let ctx = call.root();
            call.root().spawn("sync log", async move { ctx.blocking(sync).await });
        }
        Ok(())
    }

    async fn read(&self, Read { session, salvage, tail }: Read, call: Call<Read>) -> Result<()> {
        let path = self.folders.find(call.home(), &session)?.join(layout::LOG);
        let named =
            |error: Error| Error { message: format!("{}: {error}", path.display()), ..error };
        let stored = std::fs::read(&path).map_err(|error| named(error.into()))?;
        if salvage {
            return call.send(&frames::salvage(&stored).into()).await;
        }
        if let Some(bytes) = tail {
            return call.send(&frames::tail(&stored, bytes).map_err(named)?.into()).await;
        }
        let mut lines = frames::Lines::of(frames::split(&stored).map_err(named)?.readable)?;
        while let Some(more) = lines.next_piece().map_err(named)? {
            call.send(&more.into()).await?;
        }
        Ok(())
    }
}

/// The locks move with their descriptors, so no other process can slip in.
impl Handover for Store {
    type Saved = Vec<(String, PathBuf, Descriptor)>;

    async fn save(&self, _: &Context) -> Result<Self::Saved> {
        let mut saved = Vec::new();
        for (id, writer) in self.writers.borrow_mut().iter_mut() {
            writer.seal()?;
            saved.push((id.clone(), writer.folder.clone(), writer.lock.clone()));
        }
        Ok(saved)
    }

    fn restore(&self, saved: Self::Saved) -> Result<()> {
        let mut writers = HashMap::new();
        for (id, folder, lock) in saved {
            writers.insert(id, Writer::open(&folder, lock)?);
        }
        self.writers.replace(writers);
        Ok(())
    }
}
