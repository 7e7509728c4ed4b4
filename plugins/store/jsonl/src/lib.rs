//! Stores each log as JSON lines in zstd frames, at `sessions/<workspace>/<id>/session.jsonl.zst`.

mod frames;
mod layout;
mod writer;

use dsh_abi::store::{Claim, Create, List, Read, Write};
use dsh_abi::{Call, Context, Descriptor, Error, Handover, Result, ResultExt};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use writer::Writer;

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    let store = ctx.stateful(Store::default());
    let (root, closing) = (ctx.clone(), Rc::clone(&store));
    ctx.on_undo("seal and sync logs", async move {
        // One log that cannot be sealed does not keep the others from it.
        let close = |mut writer: Writer| {
            if root.handed_over() { Ok(()) } else { writer.seal().and_then(|()| writer.sync()) }
        };
        closing.writers.take().into_values().map(close).fold(Ok(()), Result::and)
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
    ctx.provide(read);
    ctx.provide(async |List { cwd }, call| Ok(layout::list(call.home(), cwd.as_deref())));
    Ok(())
}

dsh_abi::plugin!(apply);

#[derive(Default)]
struct Store {
    writers: RefCell<HashMap<String, Writer>>,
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
        let writer = Writer::claim(&layout::find(ctx.home(), session)?, session)?;
        act(writers.entry(session.into()).or_insert(writer))
    }

    async fn write(
        self: Rc<Self>,
        Write { session, lines, rest }: Write,
        call: Call<Write>,
    ) -> Result<()> {
        if let Some(sync) =
            self.with_writer(&session, &call, |writer| writer.write(&lines, rest))?
        {
            let ctx = call.root();
            call.root().spawn("sync log", async move { ctx.blocking(sync).await });
        }
        Ok(())
    }
}

async fn read(Read { session }: Read, call: Call<Read>) -> Result<()> {
    let path = layout::find(call.home(), &session)?.join(layout::LOG);
    let named = |error: Error| Error { message: format!("{}: {error}", path.display()), ..error };
    let stored = std::fs::read(&path).map_err(|error| named(error.into()))?;
    let mut lines = frames::Lines::of(frames::split(&stored).map_err(named)?.readable)?;
    while let Some(more) = lines.next_piece().map_err(named)? {
        call.send(&more.into()).await?;
    }
    Ok(())
}

/// The locks move with their descriptors, so no other process can slip in.
impl Handover for Store {
    type Saved = Vec<(String, PathBuf, Descriptor)>;

    async fn save(&self, _: &Context) -> Result<Self::Saved> {
        let mut writers = self.writers.borrow_mut();
        let save = |(id, writer): (&String, &mut Writer)| {
            writer.seal().map(|()| (id.clone(), writer.folder.clone(), writer.lock.clone()))
        };
        writers.iter_mut().map(save).collect()
    }

    fn restore(&self, saved: Self::Saved) -> Result<()> {
        let reopen = |(id, folder, lock): (_, PathBuf, _)| Ok((id, Writer::open(&folder, lock)?));
        self.writers.replace(saved.into_iter().map(reopen).collect::<Result<_>>()?);
        Ok(())
    }
}
