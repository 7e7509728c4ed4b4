//! The requests about one session.

use crate::{Reply, Sdk, Slow};
use dsh_abi::agents::{Close, SendMessage};
use dsh_abi::log::Queue;
use dsh_abi::message::{Block, Message};
use dsh_abi::options::Options;
use dsh_abi::session::{self, Fork, WorkingDirectory};
use dsh_abi::world::{ReadFolder, Stat};
use dsh_abi::{Context, Error, Result, bail, code};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Prompt,
    Steer,
    Resume,
    Cancel,
    Wait,
    Close,
    Fork,
    GetDirectory,
    SetDirectory,
}

impl Method {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "session/prompt" => Some(Self::Prompt),
            "session/steer" => Some(Self::Steer),
            "session/resume" => Some(Self::Resume),
            "session/cancel" => Some(Self::Cancel),
            "session/wait" => Some(Self::Wait),
            "session/close" => Some(Self::Close),
            "session/fork" => Some(Self::Fork),
            "session/working-directory/get" => Some(Self::GetDirectory),
            "session/working-directory/set" => Some(Self::SetDirectory),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Params {
    session_id: String,
    /// The message of a prompt, or of a steer.
    #[serde(default)]
    content_blocks: Vec<Block>,
    /// Where to fork.
    turn: Option<u32>,
    /// The working directory to set.
    path: Option<PathBuf>,
}

pub async fn answer(
    sdk: &Sdk,
    id: Option<&Value>,
    method: Method,
    asked: Params,
    ctx: &Context,
) -> Result<Reply> {
    let Some(cwd) = sdk.state.borrow().cwd.clone() else {
        bail!(code::USAGE => "call `initialize` first")
    };
    let agent = asked.session_id;
    let content = ctx.prepare_content(asked.content_blocks).await?;
    if matches!(method, Method::Prompt | Method::Steer) && content.is_empty() {
        bail!(code::USAGE => "`contentBlocks` is empty");
    }
    let is_open = sdk.state.borrow().sessions.contains(&agent);
    if !is_open {
        match method {
            Method::Prompt | Method::GetDirectory | Method::SetDirectory => {
                open(sdk, Opening::New(agent.clone()), &cwd, ctx).await?;
            }
            Method::Steer | Method::Cancel | Method::Wait | Method::Close => {
                bail!(session::NOT_FOUND => "session `{agent}` is not open")
            }
            Method::Resume | Method::Fork => {}
        }
    }
    let result = match method {
        Method::Prompt => send(agent, content, Queue::NextTurn, ctx).await?,
        Method::Steer => send(agent, content, Queue::NextStep, ctx).await?,
        Method::Resume if is_open => bail!(code::USAGE => "session {agent} is already open"),
        Method::Resume => {
            // The start of an id would be found too.
            if !ctx.find_session(&agent).await.is_ok_and(|found| found == agent) {
                bail!(session::NOT_FOUND => "there is no session `{agent}`");
            }
            open(sdk, Opening::Resume(agent), &cwd, ctx).await?;
            json!({})
        }
        Method::Fork => {
            let fork = ctx.call(&Fork { session: agent, turn: asked.turn }).await?;
            json!({ "sessionId": open(sdk, Opening::Resume(fork), &cwd, ctx).await? })
        }
        Method::Cancel => {
            let withdrawn = ctx.stop_agent(&agent).await?;
            if withdrawn.is_empty() { json!({}) } else { json!({ "withdrawn": withdrawn }) }
        }
        Method::Wait | Method::Close => {
            let closing = method == Method::Close;
            if closing {
                sdk.state.borrow_mut().sessions.remove(&agent);
                ctx.call(&Close { agent: agent.clone() }).await?;
            }
            ctx.root().emit(&Slow { id: id.cloned(), session: agent, closing })?;
            return Ok(Reply::Later);
        }
        Method::GetDirectory => {
            let world = ctx.as_agent(&agent).await?;
            json!({ "cwd": world.call(&Stat { path: ".".into() }).await?.path })
        }
        Method::SetDirectory => {
            let Some(path) = asked.path else {
                bail!(code::USAGE => "invalid params: missing field `path`")
            };
            json!({ "cwd": set_directory(agent, path, ctx).await? })
        }
    };
    Ok(Reply::Now(result))
}

/// Each has the session's id.
enum Opening {
    New(String),
    Resume(String),
}

async fn open(sdk: &Sdk, opening: Opening, cwd: &Path, ctx: &Context) -> Result<String> {
    let (new, resume) = match opening {
        Opening::New(id) => (Some(id), None),
        Opening::Resume(id) => (None, Some(id)),
    };
    let options = sdk.state.borrow().options.clone().unwrap_or_default();
    let options = Options { resume, latest: false, ..options };
    let agent = options.open(cwd, new, ctx).await?;
    sdk.state.borrow_mut().sessions.insert(agent.id.clone());
    Ok(agent.id)
}

async fn send(agent: String, content: Vec<Block>, queue: Queue, ctx: &Context) -> Result<Value> {
    let message = Message { content, ..Message::user("") };
    let receipt = json!({ "messageId": message.id });
    ctx.call(&SendMessage { agent, message, queue, wake: true }).await?;
    Ok(receipt)
}

async fn set_directory(agent: String, path: PathBuf, ctx: &Context) -> Result<PathBuf> {
    let world = ctx.as_agent(&agent).await?;
    let cwd = world.call(&Stat { path }).await?.path;
    if let Err(error) = world.call(&ReadFolder { path: cwd.clone() }).await {
        return Err(Error::new(code::USAGE, error));
    }
    ctx.log(&agent).append(&WorkingDirectory { cwd: cwd.clone() }).await?;
    let text = format!("Commands and relative paths now start in {}.", cwd.display());
    let message = Message::from_plugin(ctx.plugin(), text);
    ctx.call(&SendMessage { agent, message, queue: Queue::NextStep, wake: false }).await?;
    Ok(cwd)
}
