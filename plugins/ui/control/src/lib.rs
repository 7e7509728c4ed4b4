//! `dsh-host ctl send`, `tail` and `call`: give work to a running host, and follow it.

mod direct;
mod requests;

use dsh_abi::agents::{Agent, List, Open, SendMessage};
use dsh_abi::host::Control;
use dsh_abi::log::*;
use dsh_abi::message::Message;
use dsh_abi::models::Choose;
use dsh_abi::session::Appended;
use dsh_abi::{Call, Context, Handover, Result, ResultExt, bail, code, transcript};
use futures_util::lock::Mutex;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// A new `tail` starts with this much of the past, so that `send` and then `tail` misses nothing.
const RECENT_EVENTS: usize = 64;
const RECENT_EVENT_BYTES: usize = 16 << 10;

#[derive(Default)]
struct Remote {
    saved: RefCell<Saved>,
    /// By the id of their request.
    tails: RefCell<BTreeMap<String, Tail>>,
    /// Keeps two requests from each opening an agent.
    opening: Mutex<()>,
}

struct Tail {
    call: Call<Control>,
    json: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    recent: VecDeque<Record>,
    /// The tails that were running at the hand-over, and have seen the past.
    reattaching: Vec<String>,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<SendMessage>();
    ctx.needs::<dsh_abi::agents::Advance>();
    let remote = ctx.stateful(Remote::default());
    remote.listen(async |this, Appended { events, .. }, _| {
        for event in events {
            this.pass_on(event)?;
        }
        Ok(())
    });
    let this = Rc::clone(&remote);
    ctx.provide_member("send", &(), async move |request, call| this.send(request, call).await)?;
    let this = Rc::clone(&remote);
    ctx.provide_member("call", &(), async move |request, call| {
        direct::call_tool(request, this.agent(&call).await?, call).await
    })?;
    let this = Rc::clone(&remote);
    ctx.reattaching()
        .provide_member("tail", &(), async move |request, call| this.tail(request, call).await)?;
    let this = Rc::clone(&remote);
    ctx.provide_member("compact", &(), async move |_: Control, call| {
        let agent = this.agent(&call).await?;
        call.log(&agent.id).append(&dsh_abi::budget::CompactionRequested {}).await?;
        call.send(&"the history will be compacted before the next request".into()).await?;
        Ok(0)
    })?;
    let this = Rc::clone(&remote);
    ctx.provide_member("model", &(), async move |request, call| this.model(request, call).await)?;
    let this = Rc::clone(&remote);
    ctx.provide_member("cancel", &(), async move |_: Control, call| {
        let agent = this.agent(&call).await?;
        for message in call.stop_agent(&agent.id).await? {
            call.send(&transcript::plain(&format!("not sent: {}", message.text()))).await?;
        }
        Ok(0)
    })?;
    requests::register(&ctx)
}

dsh_abi::plugin!(apply, shared);

impl Remote {
    /// The host's first agent, which is opened in the host's folder if need be.
    async fn agent(&self, ctx: &Context) -> Result<Agent> {
        let _opening = self.opening.lock().await;
        match ctx.call(&List {}).await?.into_iter().next() {
            Some(agent) => Ok(agent),
            None => ctx.call(&Open { cwd: std::env::current_dir()?, ..Open::default() }).await,
        }
    }

    async fn send(&self, Control { args, .. }: Control, call: Call<Control>) -> Result<u8> {
        let task = args.join(" ");
        if task.trim().is_empty() {
            bail!(code::USAGE => "there is no task; use: dsh-host ctl send TASK");
        }
        let agent = self.agent(&call).await?.id;
        let line = format!("queued in session {agent}; follow it with `dsh-host ctl tail`");
        let message = Message::user(task);
        call.call(&SendMessage { agent, message, queue: Queue::NextTurn, wake: true }).await?;
        call.send(&line).await?;
        Ok(0)
    }

    async fn model(&self, Control { args, .. }: Control, call: Call<Control>) -> Result<u8> {
        let agent = self.agent(&call).await?;
        let choice = Choose::from_words(&agent.id, &args)
            .context(|| "use: dsh-host ctl model [PROVIDER/MODEL] [EFFORT]")?;
        let chosen = call.in_scope(agent.scope).call(&choice).await?;
        call.send(&chosen.to_string()).await?;
        Ok(0)
    }

    async fn tail(&self, Control { id, args, .. }: Control, call: Call<Control>) -> Result<u8> {
        let json = args == ["--json"];
        if !json && !args.is_empty() {
            bail!(code::USAGE => "use: dsh-host ctl tail [--json]");
        }
        if !self.saved.borrow().reattaching.contains(&id) {
            for event in &self.saved.borrow().recent {
                show(event, json, &call)?;
            }
        }
        self.tails.borrow_mut().insert(id.clone(), Tail { call, json });
        let _following = Following { remote: self, id };
        std::future::pending().await
    }

    fn pass_on(&self, event: Record) -> Result<()> {
        for tail in self.tails.borrow().values() {
            show(&event, tail.json, &tail.call)?;
        }
        if event.kind != AssistantChunk::TYPE && event.data.get().len() <= RECENT_EVENT_BYTES {
            let recent = &mut self.saved.borrow_mut().recent;
            recent.push_back(event);
            recent.drain(..recent.len().saturating_sub(RECENT_EVENTS));
        }
        Ok(())
    }
}

/// Forgets a tail when its call ends.
struct Following<'a> {
    remote: &'a Remote,
    id: String,
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.remote.tails.borrow_mut().remove(&self.id);
    }
}

fn show(event: &Record, json: bool, call: &Call<Control>) -> Result<()> {
    if json {
        return call.push(&event.to_line()?);
    }
    match describe(event)? {
        Some(line) => call.push(&line),
        None => Ok(()),
    }
}

fn describe(event: &Record) -> Result<Option<String>> {
    if event.mask().is_some() {
        return Ok(None);
    }
    match event.kind.as_str() {
        UserMessage::TYPE => {
            let UserMessage(message) = event.payload()?;
            if message.source.kind != "user" {
                return transcript::progress(event);
            }
            Ok(Some(format!("# {}", transcript::plain(&message.text()))))
        }
        AssistantMessage::TYPE => {
            let text = transcript::plain(&event.payload::<AssistantMessage>()?.message.text());
            Ok(if text.is_empty() { None } else { Some(text) })
        }
        TurnEnd::TYPE => {
            let TurnEnd { turn, reason } = event.payload()?;
            let outcome = transcript::trouble(&reason).unwrap_or_else(|| "completed".into());
            Ok(Some(format!("* turn {turn}: {outcome}")))
        }
        _ => transcript::progress(event),
    }
}

impl Handover for Remote {
    type Saved = Saved;

    async fn save(&self, _: &Context) -> Result<Saved> {
        Ok(Saved {
            reattaching: self.tails.borrow().keys().cloned().collect(),
            ..self.saved.borrow().clone()
        })
    }

    fn restore(&self, saved: Saved) -> Result<()> {
        self.saved.replace(saved);
        Ok(())
    }
}
