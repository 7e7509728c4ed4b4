//! Opening a session for the chat, and leaving it.

use crate::app::{App, Queued};
use crate::menu::Menu;
use crate::paint::*;
use crate::transcript::Transcript;
use dsh_abi::agents::{Close, Wait};
use dsh_abi::commands::{Glance, Overview};
use dsh_abi::entry::Entry;
use dsh_abi::log::{Queue, Record};
use dsh_abi::models::{CallConfig, Choose, Generate};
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
    past: Vec<Record>,
    inbox: [Vec<Option<Queued>>; 2],
    /// If the model has no key: each provider, with the key that it lacks.
    providers: Vec<(String, Option<String>)>,
}

pub async fn open(options: &Options, cwd: &Path, ctx: &Context) -> Result<Opened> {
    let agent = options.open(cwd, None, ctx).await?.id;
    let mut overview = ctx.call(&Glance { agent: agent.clone() }).await?;
    let is_default = options.model.is_none() && !options.continues();
    let remembered = || {
        serde_json::from_slice::<CallConfig>(&std::fs::read(ctx.home().join(LAST_MODEL)).ok()?).ok()
    };
    if let Some(model) = (overview.missing_key.is_some() && is_default).then(remembered).flatten()
        && ctx
            .call(&Choose {
                agent: agent.clone(),
                model: Some(model),
                effort: options.effort.clone(),
            })
            .await
            .is_ok()
    {
        overview = ctx.call(&Glance { agent: agent.clone() }).await?;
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
    for provider in ctx.members::<Generate>().await? {
        let key = ctx.about_provider(&provider.name).await?.required_key;
        all.push((provider.name, ctx.missing_secret(key).await?));
    }
    all.sort_by_key(|(name, key)| (name != first, key.is_none()));
    Ok(all)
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
    pub fn enter(&mut self, opened: Opened) -> Result<()> {
        let Opened { agent, overview, past, inbox, providers } = opened;
        let lines = std::mem::take(&mut self.transcript.lines);
        let columns = self.transcript.columns;
        let verbose = self.transcript.verbose;
        self.transcript = Transcript::default();
        self.transcript.lines = lines;
        self.transcript.columns = columns;
        self.transcript.verbose = verbose;
        let place = paint(DIM, &safe(&format!("{} · session {agent:.8}", overview.cwd.display())));
        self.transcript.paragraph(vec![format!(
            "{} {place}",
            paint(BOLD, concat!("dsh-host ", env!("CARGO_PKG_VERSION")))
        )]);

        let mut entries = past
            .iter()
            .filter_map(|event| Entry::of(event).transpose())
            .collect::<Result<Vec<_>>>()?;
        entries.retain(|entry| !matches!(entry, Entry::Delta { .. }));
        let skipped = entries.len().saturating_sub(SHOWN_ENTRIES);
        if skipped > 0 || past.first().is_some_and(|first| first.seq > 0) {
            self.transcript.note(
                "·",
                DIM,
                &format!("For what came earlier: dsh-host session show {agent}"),
            );
        }
        entries.into_iter().skip(skipped).for_each(|entry| self.transcript.show(entry));
        self.transcript.todos = overview.todos.clone();
        self.agent = agent;
        self.overview = overview;
        self.stale = true;
        (self.working_since, self.children, self.menus, self.requests) = Default::default();
        self.inbox = inbox;
        self.menus.extend((!providers.is_empty()).then(|| Menu::providers(providers)));
        Ok(())
    }
}
