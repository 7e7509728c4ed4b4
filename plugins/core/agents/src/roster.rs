//! The live agents, and who among them is working.

use crate::begin::Claim;
use crate::drive::{Drive, Stepped, log_composition};
use crate::inbox;
use dsh_abi::agents::*;
use dsh_abi::host::{MountLayer, OpenScope, Release, Reloaded, Stopping};
use dsh_abi::log::*;
use dsh_abi::message::Message;
use dsh_abi::session::{self, State};
use dsh_abi::tools::Unfinished;
use dsh_abi::{Call, Context, Error, Handover, Notify, Result, Scope, bail, code, models};
use futures_util::lock::Mutex;
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

type Shared = Rc<Mutex<Entry>>;

#[derive(Default)]
pub struct Roster {
    /// The `Agent` is also outside the lock, since a locked entry must find its relatives.
    agents: RefCell<BTreeMap<String, (Agent, Shared)>>,
    stopping: Cell<bool>,
    /// The next agent's rank.
    opened: Cell<usize>,
    idle: Notify,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    agent: Agent,
    /// How many agents were opened before it.
    rank: usize,
    /// The scope of the running turn. Closing it is what cancels the turn.
    turn: Option<Scope>,
    cancelled: Option<Canceller>,
    /// Waking input has come since the running step began.
    woken: bool,
    /// It goes as soon as it has neither a turn nor children.
    closing: bool,
    /// Other rows are being told that it has gone.
    #[serde(skip)]
    removing: bool,
    /// The person has stopped it, and has not spoken since.
    #[serde(default)]
    halted: bool,
}

impl Entry {
    fn context(&self, ctx: &Context) -> Context {
        ctx.root().in_scope(self.agent.scope)
    }
}

impl Roster {
    fn find(&self, id: &str) -> Result<Shared> {
        let entry = self.agents.borrow().get(id).map(|(_, entry)| entry.clone());
        entry.ok_or_else(|| Error::new(session::NOT_FOUND, format_args!("no agent {id} is open")))
    }

    fn all(&self) -> Vec<Shared> {
        self.agents.borrow().values().map(|(_, entry)| entry.clone()).collect()
    }

    async fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for entry in self.all() {
            entries.push(entry.lock().await.clone());
        }
        entries.sort_by_key(|entry| entry.rank);
        entries
    }

    pub async fn open(self: Rc<Self>, open: Open, call: Call<Open>) -> Result<Agent> {
        let parent = open.parent.as_deref().map(|parent| self.find(parent)).transpose()?;
        // Held throughout, so that no cancellation of the parent can miss the child.
        let mut parent = match &parent {
            Some(parent) => Some(parent.lock().await),
            None => None,
        };
        let call = match &parent {
            Some(parent) if parent.closing || parent.cancelled.is_some() => {
                bail!(code::ABORTED => "cancelled")
            }
            Some(parent) => parent.context(&call),
            None => (*call).clone(),
        };
        if open.preset.is_none() {
            check_provider(&open.model, &call).await?;
        }
        let id = match open.resume {
            Some(id) => id,
            None => {
                call.call(&session::Create {
                    cwd: open.cwd,
                    parent: open.parent.clone(),
                    id: open.id,
                })
                .await?
            }
        };
        let log = call.log(&id);
        let lost = log.state().await?.underway;
        let scope = call.call(&OpenScope { label: format!("of agent {id}"), kept: true }).await?;
        let furnished = async {
            let ctx = call.in_scope(scope);
            if let Some(path) = open.preset {
                ctx.call(&MountLayer { path, kept: true })
                    .await
                    .map_err(|error| Error::new(code::USAGE, error))?;
                check_provider(&open.model, &ctx).await?;
            }
            if self.agents.borrow().contains_key(&id) {
                bail!("session {id} is already open in this host");
            }
            Ok(())
        };
        if let Err(error) = furnished.await {
            call.call(&Release { effect: scope.into() }).await?;
            return Err(error);
        }
        let agent = Agent { id: id.clone(), scope, parent: open.parent };
        let rank = self.opened.replace(self.opened.get() + 1);
        let entry = Entry {
            agent: agent.clone(),
            rank,
            turn: None,
            cancelled: None,
            woken: false,
            closing: false,
            removing: false,
            halted: false,
        };
        let entry = Rc::new(Mutex::new(entry));
        self.agents.borrow_mut().insert(id, (agent.clone(), entry.clone()));
        let mut opening = entry.lock().await;
        parent.take();
        call.emit(&Opened(agent.clone()))?;
        log.settle(Some(EndReason::Interrupted)).await?;
        if !lost.is_empty() {
            let names = Vec::from_iter(lost);
            let text = format!(
                "This was stopped when the session was last closed, and will not report: {}.",
                names.join(", ")
            );
            let message = Message::from_plugin(call.plugin(), text);
            self.deliver(
                &mut opening,
                SendMessage {
                    agent: agent.id.clone(),
                    message,
                    queue: Queue::NextStep,
                    wake: false,
                },
                &call,
            )
            .await?;
            for name in names {
                log.append(&session::Underway { name, running: false }).await?;
            }
        }
        if let Some(model) = open.model {
            log.append(&ModelChosen(model)).await?;
        }
        if let Some(mode) = open.sandbox {
            log.append(&SandboxChosen { mode }).await?;
        }
        Ok(agent)
    }

    pub async fn list(self: Rc<Self>, _: List, _: Call<List>) -> Result<Vec<Agent>> {
        Ok(self.entries().await.into_iter().map(|entry| entry.agent).collect())
    }

    pub async fn send(self: Rc<Self>, send: SendMessage, call: Call<SendMessage>) -> Result<()> {
        let entry = self.find(&send.agent)?;
        let mut entry = entry.lock().await;
        if entry.closing {
            bail!(session::NOT_FOUND => "agent {} is being closed", send.agent);
        }
        self.deliver(&mut entry, send, &call).await
    }

    pub async fn report(
        self: Rc<Self>,
        Report { agent, message, max_wakes }: Report,
        call: Call<Report>,
    ) -> Result<()> {
        let Ok(entry) = self.find(&agent) else { return Ok(()) };
        let mut entry = entry.lock().await;
        if entry.closing {
            return Ok(());
        }
        let wake = call.log(&agent).state().await?.unprompted_turns < max_wakes;
        self.deliver(
            &mut entry,
            SendMessage { agent, message, queue: Queue::NextStep, wake },
            &call,
        )
        .await
    }

    async fn deliver(&self, entry: &mut Entry, send: SendMessage, ctx: &Context) -> Result<()> {
        let ctx = entry.context(ctx);
        let log = ctx.log(&send.agent);
        let target = send.queue;
        let start = queued(&log.state().await?, target);
        entry.halted &= !send.message.is_persons();
        let wake = send.wake && !entry.halted;
        let inserted = vec![send.message];
        log.append(&InboxSpliced { target, start, removed_count: 0, inserted, outcome: None })
            .await?;
        entry.woken |= wake;
        if wake && entry.turn.is_none() && !self.stopping.get() {
            ctx.emit(&Status { agent: send.agent, running: true, fault: None })?;
            start_turn(entry, &ctx).await?;
        }
        Ok(())
    }

    pub async fn withdraw(
        self: Rc<Self>,
        request: Withdraw,
        call: Call<Withdraw>,
    ) -> Result<Vec<Message>> {
        let entry = self.find(&request.agent)?;
        let entry = entry.lock().await;
        let is_meant = |it: &Message| {
            it.is_persons() && request.message.as_ref().is_none_or(|id| *id == it.id)
        };
        inbox::remove(&request.agent, is_meant, &entry.context(&call)).await
    }

    /// Under the lock, so that nothing is withdrawn between the look and the write.
    pub async fn claim(self: Rc<Self>, claim: Claim, call: Call<Claim>) -> Result<bool> {
        let entry = self.find(&claim.agent)?;
        let entry = entry.lock().await;
        let ctx = entry.context(&call);
        // A step that was cancelled meanwhile must not begin.
        Ok(entry.cancelled.is_none() && inbox::claim(claim, &ctx).await?)
    }

    pub async fn cancel(
        self: Rc<Self>,
        Cancel { agent, by }: Cancel,
        call: Call<Cancel>,
    ) -> Result<()> {
        stop(&mut *self.find(&agent)?.lock().await, by, &call).await?;
        self.close_children(&agent, &call).await
    }

    pub async fn close(self: Rc<Self>, Close { agent }: Close, call: Call<Close>) -> Result<()> {
        self.close_tree(&agent, &call).await
    }

    pub fn agent(&self, id: &str) -> Option<Agent> {
        self.agents.borrow().get(id).map(|(agent, _)| agent.clone())
    }

    pub fn children(&self, id: &str) -> Vec<String> {
        let agents = self.agents.borrow();
        let own = agents.iter().filter(|(_, (agent, _))| agent.parent.as_deref() == Some(id));
        own.map(|(child, _)| child.clone()).collect()
    }

    async fn close_children(&self, id: &str, ctx: &Context) -> Result<()> {
        for child in self.children(id) {
            Box::pin(self.close_tree(&child, ctx)).await?;
        }
        Ok(())
    }

    async fn close_tree(&self, id: &str, ctx: &Context) -> Result<()> {
        let Ok(shared) = self.find(id) else { return Ok(()) };
        let mut entry = shared.lock().await;
        if std::mem::replace(&mut entry.closing, true) {
            return Ok(());
        }
        let by = if entry.agent.parent.is_some() { "parent" } else { "disposed" };
        let stopped = stop(&mut entry, Canceller { kind: by.into() }, ctx).await;
        drop(entry);
        self.close_children(id, ctx).await?;
        stopped.and(self.remove_if_done(id, ctx).await)
    }

    /// Removes an agent that is closing and has stopped, and then each parent that waited for that.
    async fn remove_if_done(&self, id: &str, ctx: &Context) -> Result<()> {
        let Ok(shared) = self.find(id) else { return Ok(()) };
        let entry = {
            let mut entry = shared.lock().await;
            let is_done = entry.closing && entry.turn.is_none() && self.children(id).is_empty();
            if !is_done || std::mem::replace(&mut entry.removing, true) {
                return Ok(());
            }
            entry.clone()
        };
        // Without the lock, since a listener may call any of our services.
        let event = Closed { agent: id.into(), parent: entry.agent.parent.clone() };
        let told = entry.context(ctx).parallel(&event).await;
        let _removing = shared.lock().await;
        let closed = entry.context(ctx).call(&session::Close { session: id.into() }).await;
        self.agents.borrow_mut().remove(id);
        self.idle.changed();
        ctx.root().call(&Release { effect: entry.agent.scope.into() }).await?;
        if let Some(parent) = entry.agent.parent {
            Box::pin(self.remove_if_done(&parent, ctx)).await?;
        }
        told.and(closed)
    }

    /// Gives whether the agent is still open.
    pub async fn until_idle(&self, id: &str) -> bool {
        loop {
            let Ok(entry) = self.find(id) else { return false };
            let entry = entry.lock().await;
            if self.find(id).is_err() || (entry.turn.is_none() && !entry.closing) {
                return !entry.closing;
            }
            drop(entry);
            self.idle.next().await;
        }
    }

    pub async fn stepped(self: Rc<Self>, stepped: Stepped, call: Call<Stepped>) -> Result<()> {
        let id = stepped.agent.clone();
        let shared = self.find(&stepped.agent)?;
        let mut entry = shared.lock().await;
        let ctx = entry.context(&call);
        let went_on = self.go_on(&mut entry, stepped, &ctx).await;
        if matches!(went_on, Ok(true)) {
            return Ok(());
        }
        close_turn(&mut entry, &ctx).await?;
        ctx.emit(&Status { agent: id.clone(), running: false, fault: went_on.err() })?;
        drop(entry);
        self.idle.changed();
        self.remove_if_done(&id, &ctx).await
    }

    /// Ends the step, and starts the next step or turn if there is one.
    async fn go_on(&self, entry: &mut Entry, stepped: Stepped, ctx: &Context) -> Result<bool> {
        let cancelled = entry.cancelled.take().map(|reason| EndReason::Aborted { reason });
        let end = cancelled.or(stepped.end);
        let log = ctx.log(&stepped.agent);
        let mut settle = session::Settle {
            session: stepped.agent.clone(),
            end_turn: end.clone(),
            ..Default::default()
        };
        if end.as_ref().is_some_and(|end| *end != EndReason::Completed) {
            // The calls must get their results even so.
            settle.printed =
                ctx.call(&Unfinished { agent: stepped.agent.clone() }).await.unwrap_or_default();
        }
        ctx.call(&settle).await?;
        let woken = std::mem::take(&mut entry.woken);
        if end.is_none()
            && let Some(turn) = entry.turn
        {
            let agent = entry.agent.clone();
            let Stepped { recovering, previous, .. } = stepped;
            ctx.emit(&Drive { agent, turn, recovering, previous })?;
            return Ok(true);
        }
        let state = log.state().await?;
        // A turn that began no step took no input, and would only fail again.
        let halted = state.at.step == 0
            || matches!(end, Some(EndReason::Aborted { .. } | EndReason::Blocked));
        let follows = !halted && state.queued_turns > 0;
        let more = follows || (woken && state.queued_turns + state.queued_steps > 0);
        if !more || self.stopping.get() {
            return Ok(false);
        }
        close_turn(entry, ctx).await?;
        start_turn(entry, ctx).await?;
        Ok(true)
    }

    pub async fn log_reload(self: Rc<Self>, reload: Reloaded, ctx: Context) -> Result<()> {
        for entry in self.entries().await {
            let ctx = entry.context(&ctx);
            ctx.log(&entry.agent.id).append(&reload).await?;
            log_composition(&entry.agent.id, &ctx).await?;
        }
        Ok(())
    }

    /// Queued input stays in the log, for whoever resumes the session.
    pub async fn stop_all(self: Rc<Self>, _: Stopping, ctx: Context) -> Result<()> {
        self.stopping.set(true);
        for entry in self.all() {
            interrupt(&mut *entry.lock().await, Canceller { kind: "disposed".into() }, &ctx)
                .await?;
        }
        while self.entries().await.iter().any(|entry| entry.turn.is_some()) {
            ctx.sleep(Duration::from_millis(1)).await?;
        }
        Ok(())
    }
}

async fn check_provider(model: &Option<models::CallConfig>, ctx: &Context) -> Result<()> {
    match model {
        Some(model) => ctx.call(&models::CheckProvider { provider: model.provider.clone() }).await,
        None => Ok(()),
    }
}

fn queued(state: &State, queue: Queue) -> usize {
    if queue == Queue::NextTurn { state.queued_turns } else { state.queued_steps }
}

async fn start_turn(entry: &mut Entry, ctx: &Context) -> Result<()> {
    let log = ctx.log(&entry.agent.id);
    log_composition(&entry.agent.id, ctx).await?;
    log.append(&TurnStart { turn: log.state().await?.at.turn + 1 }).await?;
    let turn = ctx.call(&OpenScope { label: "of a turn".into(), kept: true }).await?;
    entry.turn = Some(turn);
    entry.woken = false;
    ctx.emit(&Drive { agent: entry.agent.clone(), turn, recovering: false, previous: None })
}

async fn close_turn(entry: &mut Entry, ctx: &Context) -> Result<()> {
    match entry.turn.take() {
        Some(turn) => ctx.call(&Release { effect: turn.into() }).await,
        None => Ok(()),
    }
}

/// Ends the turn, and empties the inbox. What the person wrote goes only at their own word.
async fn stop(entry: &mut Entry, by: Canceller, ctx: &Context) -> Result<()> {
    let ctx = entry.context(ctx);
    let by_person = by.kind == "user";
    entry.halted |= by_person;
    interrupt(entry, by, &ctx).await?;
    let drops_all = by_person || entry.agent.parent.is_some();
    inbox::remove(&entry.agent.id, |it| drops_all || !it.is_persons(), &ctx).await.map(drop)
}

async fn interrupt(entry: &mut Entry, by: Canceller, ctx: &Context) -> Result<()> {
    let Some(turn) = entry.turn else { return Ok(()) };
    entry.cancelled.get_or_insert(by);
    entry.woken = false;
    ctx.call(&Release { effect: turn.into() }).await
}

impl Handover for Roster {
    type Saved = Vec<Entry>;

    async fn save(&self, _: &Context) -> Result<Vec<Entry>> {
        Ok(self.entries().await)
    }

    fn restore(&self, saved: Vec<Entry>) -> Result<()> {
        self.opened.set(saved.last().map_or(0, |entry| entry.rank + 1));
        let entries = saved
            .into_iter()
            .map(|entry| (entry.agent.id.clone(), (entry.agent.clone(), Rc::new(entry.into()))));
        self.agents.replace(entries.collect());
        Ok(())
    }
}
