//! Finding sessions, and giving them work. Looking at a stored one does not open it.

use crate::Site;
use dsh_abi::agents::{Agent, List, SendMessage, Withdraw};
use dsh_abi::budget::cost;
use dsh_abi::commands::{self, Glance, Overview};
use dsh_abi::feed::Waiting;
use dsh_abi::log::Queue;
use dsh_abi::message::{Block, Message};
use dsh_abi::options::Options;
use dsh_abi::panels::{Card, Panel};
use dsh_abi::session::{Peek, Peeked};
use dsh_abi::world::SandboxMode;
use dsh_abi::{Context, Result, ResultExt, bail, store};
use futures_util::lock::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::PathBuf;

const MAX_LISTED: usize = 300;

/// What a new session can be given, and what plugins add to the page.
pub async fn choices(site: &Site, ctx: &Context) -> Result<Value> {
    let names = |members: Vec<dsh_abi::host::Listed>| {
        members.into_iter().map(|it| it.name).collect::<Vec<_>>()
    };
    Ok(json!({
        "cwd": site.cwd.to_string_lossy(),
        "models": Vec::from_iter(ctx.usable_models().await?.into_iter().map(|(name, _)| name)),
        "sandbox": site.options.sandbox.unwrap_or_default(),
        "modes": SandboxMode::ALL,
        "panels": names(ctx.members::<Panel>().await?),
        "cards": names(ctx.members::<Card>().await?),
    }))
}

pub async fn list(query: &str, ctx: &Context) -> Result<Value> {
    let mut all = ctx.call(&store::List::default()).await?;
    let query = query.to_lowercase();
    let mut running = Vec::new();
    let fits = |it: &store::Summary| {
        format!("{} {} {}", it.title, it.cwd.display(), it.id).to_lowercase().contains(&query)
    };
    all.retain(|it| !it.is_blank() && fits(it));
    all.truncate(MAX_LISTED);
    for Agent { id, .. } in ctx.call(&List {}).await? {
        if ctx.log(&id).state().await?.turn_open {
            running.push(id);
        }
    }
    Ok(json!({ "all": all, "running": running }))
}

/// Of a stored session: what it would go on with.
pub async fn overview(session: String, site: &Site, ctx: &Context) -> Result<Value> {
    let Peeked { state, mut queued, used } = ctx.call(&Peek { session: session.clone() }).await?;
    queued.retain(|(_, message)| message.is_persons());
    let is_open = ctx.live_agent(&session).await?.is_some();
    let running = is_open && state.turn_open;
    let glance = if is_open {
        ctx.call(&Glance { agent: session }).await?
    } else {
        Overview {
            cost: cost(&used, &ctx.prices_of(used.keys()).await).ok(),
            estimated: used.values().any(|usage| usage.estimated),
            model: site.options.model.clone().unwrap_or(state.model),
            mode: site.options.sandbox.unwrap_or(state.mode),
            cwd: state.cwd,
            loop_name: state.last_loop,
            context_tokens: state.context_tokens,
            ..Overview::default()
        }
    };
    Ok(json!({ "glance": glance, "running": running, "queued": queued, "granted": state.granted }))
}

/// Each with the conversation and the folder that an answer is for.
pub async fn requests(ctx: &Context) -> Result<Value> {
    let mut all = Vec::new();
    for waiting in ctx.call(&Waiting {}).await? {
        let mut request = json!(waiting.params()?);
        let session = request["sessionId"].as_str().unwrap_or_default().to_owned();
        request["cwd"] = ctx.log(&session).state().await?.cwd.to_string_lossy().into();
        all.push(request);
    }
    Ok(all.into())
}

pub async fn withdraw(
    session: String,
    message: String,
    site: &Site,
    changing: &Mutex<()>,
    ctx: &Context,
) -> Result<Vec<Message>> {
    let opening = changing.lock().await;
    let agent = resume(&session, site, ctx).await?.id;
    drop(opening);
    let withdrawn = ctx.call(&Withdraw { agent, message: Some(message) }).await?;
    if withdrawn.is_empty() {
        bail!("that message no longer waits; the model may have read it");
    }
    Ok(withdrawn)
}

/// With no session, the message starts one.
#[derive(Deserialize)]
pub struct Submission {
    #[serde(default)]
    session: String,
    content: Vec<Block>,
    queue: Queue,
    cwd: Option<PathBuf>,
    model: Option<String>,
    sandbox: Option<SandboxMode>,
    preset: Option<PathBuf>,
}

pub async fn send(
    mut submission: Submission,
    site: &Site,
    changing: &Mutex<()>,
    ctx: &Context,
) -> Result<Value> {
    let content = ctx.prepare_content(std::mem::take(&mut submission.content)).await?;
    let message = Message { content, ..Message::user("") };
    if message.content.is_empty() {
        bail!("the message is empty");
    }
    let opening = changing.lock().await;
    let Agent { id: agent, scope, .. } = open(&submission, site, ctx).await?;
    drop(opening);
    if commands::split(&message.text()).is_some() {
        let reply = ctx.run_command(&agent, &message.text()).await?;
        return Ok(json!({ "session": agent, "reply": reply }));
    }
    if message.images().next().is_some() {
        let ctx = ctx.in_scope(scope);
        ctx.check_takes_images(&agent).await?;
    }
    let queue =
        if ctx.log(&agent).state().await?.turn_open { submission.queue } else { Queue::NextTurn };
    ctx.call(&SendMessage { agent: agent.clone(), message, queue, wake: true }).await?;
    Ok(json!({ "session": agent }))
}

async fn resume(session: &str, site: &Site, ctx: &Context) -> Result<Agent> {
    if let Some(agent) = ctx.live_agent(session).await? {
        return Ok(agent);
    }
    let options = Options { resume: Some(session.into()), ..site.options.clone() };
    options.open(&site.cwd, None, ctx).await
}

async fn open(submission: &Submission, site: &Site, ctx: &Context) -> Result<Agent> {
    if !submission.session.is_empty() {
        return resume(&submission.session, site, ctx).await;
    }
    let resolve = |path: &PathBuf| site.cwd.join(dsh_abi::in_home(path));
    let cwd = submission.cwd.as_ref().map_or(site.cwd.clone(), resolve);
    let about = || format!("the workspace {}", cwd.display());
    cwd.read_dir().context(about)?;
    let cwd = cwd.canonicalize().context(about)?;
    let mut options = site.options.clone();
    if let Some(model) = &submission.model {
        options.model = Some(model.parse()?);
    }
    if let Some(sandbox) = submission.sandbox {
        options.sandbox = Some(sandbox);
    }
    if let Some(preset) = &submission.preset {
        options.preset = Some(resolve(preset));
    }
    options.open(&cwd, None, ctx).await
}
