//! Keeps each session's append-only log, and the state that is folded from it.

mod commit;
mod fold;
mod fork;
mod load;
mod session;
mod settle;

use dsh_abi::budget::{add_to, used_by};
use dsh_abi::log::{LogEvent, Record};
use dsh_abi::session::*;
use dsh_abi::{Call, Context, Handover, Result, bail, code, store};
use futures_util::lock::Mutex;
use rustc_hash::FxHashMap;
use session::Session;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

/// How long a log stays open that no agent has.
const UNOWNED_FOR: Duration = Duration::from_secs(1);

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<store::Write>();
    let sessions = ctx.stateful(Sessions::default());
    let root = ctx.clone();
    let all = Rc::clone(&sessions);
    ctx.on_undo("flush logs", async move { all.flush(&root).await });

    ctx.provide(load::restore);
    sessions.provide(Sessions::create);
    sessions.provide(Sessions::close);
    sessions.listen(async |this, dsh_abi::agents::Opened(agent), _| {
        this.owned.borrow_mut().entry(agent.id).or_default();
        Ok(())
    });
    sessions.provide(async |this, Append { session, events, flush }, call| {
        load::check_declared(&events, &call).await?;
        this.append(session, events, flush, &call).await
    });
    sessions.provide(async |this, Settle { session, end_turn, printed }, call| {
        let session = this.get(&session, &call).await?;
        let events = settle::closing_events(&session.fold.borrow(), end_turn, &printed)?;
        session.append(events, false, &call).await.map(drop)
    });
    sessions.provide(async |this, GetState { session }, call| {
        Ok(this.get(&session, &call).await?.fold.borrow().state())
    });
    sessions.provide(Sessions::check_offered);
    sessions.provide(async |this, Flush { session }, call| {
        let live = this.open.borrow().get(&session).cloned();
        if let Some(live) = live {
            live.flush(false, &call).await?;
        }
        Ok(())
    });
    ctx.provide(async |Fork { session, turn }, call| {
        fork::fork(call.read_log(&session).await?, turn, &call).await
    });
    sessions.provide(async |this, Used { session }, call| {
        Ok(this.get(&session, &call).await?.fold.borrow().summary.used())
    });
    sessions.provide(async |this, PeekInbox { session }, call| {
        Ok(this.get(&session, &call).await?.fold.borrow().inbox.front())
    });
    sessions.provide(async |this, Peek { session }, call| {
        let peek = |fold: &fold::Fold| Peeked {
            state: fold.state(),
            queued: fold.inbox.all(),
            used: fold.summary.used(),
        };
        let open = this.open.borrow().get(&session).cloned();
        match open {
            Some(open) => Ok(peek(&open.fold.borrow())),
            None => Ok(peek(&load::fold(&session, Vec::new(), &call).await?)),
        }
    });
    sessions.provide(async |this, Latest { session, kind }, call| {
        Ok(this.get(&session, &call).await?.fold.borrow().latest.get(&kind).cloned())
    });
    sessions.provide(async |this, ReadHistory { session, before, known }, call| {
        this.get(&session, &call).await?.fold.borrow().surface.page(before, known)
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

type Types = FxHashMap<String, Vec<String>>;

#[derive(Default)]
struct Sessions {
    open: RefCell<FxHashMap<String, Rc<Session>>>,
    loading: Mutex<()>,
    /// Those of open agents, each with the event types that a predecessor had accepted in it.
    owned: RefCell<Types>,
}

impl Sessions {
    async fn create(
        self: Rc<Self>,
        Create { cwd, parent, id }: Create,
        call: Call<Create>,
    ) -> Result<String> {
        let delegation_depth = match &parent {
            Some(parent) => self.get(parent, &call).await?.fold.borrow().state.depth + 1,
            None => 0,
        };
        let mut header = SessionHeader {
            git_commit: commit::of(&cwd),
            parent_session: parent,
            delegation_depth,
            ..SessionHeader::new(cwd)
        };
        if let Some(id) = id {
            if !store::is_id(&id) {
                bail!(code::USAGE => "`{id:.200}` cannot be a session's id: use up to 128 letters, digits, `-` and `_`");
            }
            if call
                .call(&store::List { cwd: None, prefix: id.clone() })
                .await?
                .iter()
                .any(|it| it.id == id)
            {
                bail!(code::USAGE => "there already is a session {id}; resume it, or choose another id");
            }
            header.id = id;
        }
        let id = header.id.clone();
        let session = Session::new(&id, fold::Fold::new(&header));
        call.call(&store::Create { header }).await?;
        self.open.borrow_mut().insert(id.clone(), session);
        self.close_unless_owned(id.clone(), &call);
        Ok(id)
    }

    /// What a subagent uses counts for its parents at once, however it ends.
    async fn append(
        self: &Rc<Self>,
        id: String,
        events: Vec<Record>,
        flush: bool,
        ctx: &Context,
    ) -> Result<u64> {
        let session = self.get(&id, ctx).await?;
        let mut parent = session.fold.borrow().state.parent.clone();
        let mut usage = BTreeMap::new();
        if parent.is_some() {
            for event in events.iter().filter(|event| event.kind != Delegated::TYPE) {
                add_to(&mut usage, &used_by(event)?);
            }
        }
        let length = session.append(events, flush, ctx).await?;
        let event = Delegated { session: id, usage };
        while !event.usage.is_empty()
            && let Some(id) = parent.take()
        {
            // A subagent's session can also be continued by itself, or be imported without its parent.
            if !self.owned.borrow().contains_key(&id) {
                break;
            }
            let above = self.get(&id, ctx).await?;
            parent = above.fold.borrow().state.parent.clone();
            above.append(vec![Record::new(&event)?], false, &ctx.root()).await?;
        }
        Ok(length)
    }

    async fn check_offered(
        self: Rc<Self>,
        CheckOffered { session, tool }: CheckOffered,
        call: Call<CheckOffered>,
    ) -> Result<()> {
        let session = self.get(&session, &call).await?;
        let offered = &session.fold.borrow().tools;
        if !offered.contains(&tool) {
            bail!(dsh_abi::tools::code::UNKNOWN_TOOL => "there is no tool `{tool}`; the tools are: {}", offered.join(", "));
        }
        Ok(())
    }

    async fn close(self: Rc<Self>, Close { session: id }: Close, call: Call<Close>) -> Result<()> {
        self.owned.borrow_mut().remove(&id);
        self.try_close(id.clone(), &call).await.inspect_err(|_| self.close_unless_owned(id, &call))
    }

    /// Without this a late reader, or a full disk, would keep a log locked and in memory for good.
    fn close_unless_owned(self: &Rc<Self>, id: String, ctx: &Context) {
        let this = self.clone();
        let root = ctx.root();
        ctx.root().spawn("close log", async move {
            loop {
                root.sleep(UNOWNED_FOR).await?;
                let _hold = root.hold_state().await;
                let stray =
                    this.open.borrow().contains_key(&id) && !this.owned.borrow().contains_key(&id);
                if !stray || this.try_close(id.clone(), &root).await.is_ok() {
                    return Ok(());
                }
            }
        });
    }

    async fn try_close(&self, id: String, ctx: &Context) -> Result<()> {
        let _loading = self.loading.lock().await;
        let session = self.open.borrow_mut().remove(&id);
        if let Some(session) = session
            && let Err(error) = session.flush(true, ctx).await
        {
            self.open.borrow_mut().insert(id, session);
            return Err(error);
        }
        ctx.call(&store::Release { session: id }).await
    }

    async fn get(self: &Rc<Self>, id: &str, ctx: &Context) -> Result<Rc<Session>> {
        let find = || self.open.borrow().get(id).cloned();
        if let Some(session) = find() {
            return Ok(session);
        }
        let _loading = self.loading.lock().await;
        if let Some(session) = find() {
            return Ok(session);
        }
        ctx.call(&store::Claim { session: id.into() }).await?;
        let accepted = self.owned.borrow().get(id).cloned().unwrap_or_default();
        let session = Session::new(id, load::fold(id, accepted, ctx).await?);
        self.close_unless_owned(id.into(), ctx);
        self.open.borrow_mut().insert(id.into(), session.clone());
        Ok(session)
    }

    /// One log that cannot be written does not keep the others from it.
    async fn flush(&self, ctx: &Context) -> Result<()> {
        let sessions: Vec<_> = self.open.borrow().values().cloned().collect();
        let mut flushed = Ok(());
        for session in sessions {
            flushed = flushed.and(session.flush(false, ctx).await);
        }
        flushed
    }
}

/// Everything is a fold of the log, so the successor needs only a complete log.
impl Handover for Sessions {
    type Saved = Types;

    async fn save(&self, ctx: &Context) -> Result<Types> {
        let mut strays: Vec<_> = self.open.borrow().keys().cloned().collect();
        strays.retain(|id| !self.owned.borrow().contains_key(id));
        for id in strays {
            self.try_close(id, ctx).await?;
        }
        self.flush(ctx).await?;
        let mut types = self.owned.borrow().clone();
        for (id, session) in &*self.open.borrow() {
            types.insert(id.clone(), session.fold.borrow().latest.keys().cloned().collect());
        }
        Ok(types)
    }

    fn restore(&self, saved: Types) -> Result<()> {
        self.owned.replace(saved);
        Ok(())
    }
}
