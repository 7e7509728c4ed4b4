//! Opening a session for the chat, and leaving it.

use crate::app::{App, Queued};
use crate::menu::Menu;
use crate::paint::*;

use dsh_abi::agents::{Close, Wait};
use dsh_abi::catalogue::ListProviders;
use dsh_abi::commands::{Glance, Overview};
use dsh_abi::entry::Entry;
use dsh_abi::log::{Queue, Record};
use dsh_abi::models::{CallConfig, Choose};
use dsh_abi::options::Options;
use dsh_abi::session::Peek;
use dsh_abi::{Context, Result, store};
use std::path::Path;

/// The last model that the person chose, for as long as the default one has no key.
const LAST_MODEL: &str = "last-model.json";
const SHOWN_ENTRIES: usize = 60;
const TAIL_BYTES: usize = 256 << 10;

pub struct Opened {
    agent: String,
    overview: Overview,
    /// The end of the log, if the session is an earlier one.
    past: Vec<Record>,
    inbox: [Vec<Option<Queued>>; 2],
    /// If the model has no key: each provider, with the key that it lacks.
    providers: Vec<(String, Option<String>)>,
}

pub async fn open(options: &Options, cwd: &Path, ctx: &Context) -> Result<Opened> {
    let agent = options.open(cwd, None, ctx).await?.id;
    let mut overview = ctx.call(&Glance { agent: agent.clone() }).await?;
    let is_default = options.model.is_none() && !options.continues();
    if overview.missing_key.is_some()
        && is_default
        && let Some(model) = remembered_model(ctx)
    {
        let choice =
            Choose { agent: agent.clone(), model: Some(model), effort: options.effort.clone() };
        if ctx.call(&choice).await.is_ok() {
            overview = ctx.call(&Glance { agent: agent.clone() }).await?;
        }
    }
    let past =
        if options.continues() { ctx.read_tail(&agent, TAIL_BYTES).await? } else { Vec::new() };
    let providers = if overview.missing_key.is_some() {
        providers(&overview.model.provider, ctx).await?
    } else {
        Vec::new()
    };
    let mut inbox = [Vec::new(), Vec::new()];
    for (queue, message) in ctx.call(&Peek { session: agent.clone() }).await?.queued {
        inbox[usize::from(queue == Queue::NextTurn)].push(Queued::of(&message));
    }
    Ok(Opened { agent, overview, past, inbox, providers })
}

async fn providers(first: &str, ctx: &Context) -> Result<Vec<(String, Option<String>)>> {
    let mut all = Vec::new();
    for provider in ctx.call(&ListProviders {}).await? {
        if provider.missing_variable.is_none() {
            all.push((provider.name, provider.missing_key));
        }
    }
    all.sort_by_key(|(name, key)| (name != first, key.is_none()));
    Ok(all)
}

fn remembered_model(ctx: &Context) -> Option<CallConfig> {
    let bytes = std::fs::read(ctx.home().join(LAST_MODEL)).ok()?;
    serde_json::from_slice(&bytes).ok()
}

pub async fn remember_model(agent: &str, ctx: &Context) -> Result<()> {
    let model = ctx.call(&Choose { agent: agent.into(), ..Choose::default() }).await?;
    Ok(std::fs::write(ctx.home().join(LAST_MODEL), serde_json::to_vec(&model)?)?)
}

/// Gives whether the session is kept. One in which nothing was said is not.
pub async fn leave(agent: &str, ctx: &Context) -> Result<bool> {
    let used = ctx.log(agent).state().await?.at.turn > 0;
    ctx.call(&Close { agent: agent.into() }).await?;
    ctx.call(&Wait { agent: agent.into() }).await?;
    if !used {
        ctx.call(&store::Delete { session: agent.into() }).await?;
    }
    Ok(used)
}

impl App {
    /// A new session keeps the model and the sandbox, and a stored one has its own.
    pub fn options_for(&self, session: String) -> Options {
        let mut options = Options {
            latest: false,
            compact: false,
            effort: None,
            resume: None,
            model: None,
            sandbox: None,
            ..self.options.clone()
        };
        if session.is_empty() {
            options.model = Some(self.overview.model.clone());
            options.sandbox = Some(self.overview.mode);
        } else {
            options.resume = Some(session);
        }
        options
    }

    pub fn enter(&mut self, opened: Opened) -> Result<()> {
        let Opened { agent, overview, past, inbox, providers } = opened;
        self.transcript.start_over();
        let name = paint(BOLD, concat!("dsh-host ", env!("CARGO_PKG_VERSION")));
        let place = paint(DIM, &safe(&format!("{} · session {agent:.8}", overview.cwd.display())));
        self.transcript.paragraph(vec![format!("{name} {place}")]);
        self.show_past(&agent, &past)?;
        self.transcript.todos = overview.todos.clone();
        self.agent = agent;
        self.overview = overview;
        self.stale = true;
        self.working_since = None;
        self.children.clear();
        self.menus.clear();
        self.requests.clear();
        self.inbox = inbox;
        if !providers.is_empty() {
            self.menus.push_back(Menu::providers(providers));
        }
        Ok(())
    }

    fn show_past(&mut self, agent: &str, past: &[Record]) -> Result<()> {
        let mut entries = Vec::new();
        for event in past {
            match Entry::of(event)? {
                None | Some(Entry::Delta { .. }) => {}
                Some(entry) => entries.push(entry),
            }
        }
        let skipped = entries.len().saturating_sub(SHOWN_ENTRIES);
        if skipped > 0 || past.first().is_some_and(|first| first.seq > 0) {
            let text = format!("For what came earlier: dsh-host session show {agent}");
            self.transcript.note("·", DIM, &text);
        }
        for entry in entries.into_iter().skip(skipped) {
            self.transcript.show(entry);
        }
        Ok(())
    }
}
