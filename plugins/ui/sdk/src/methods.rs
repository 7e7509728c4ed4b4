//! The requests.

use crate::{Sdk, Slow};
use dsh_abi::agents::{Close, SendMessage};
use dsh_abi::feed::{Respond, Update};
use dsh_abi::log::Queue;
use dsh_abi::message::{Block, Message};
use dsh_abi::models::{CallConfig, CheckProvider, check_effort};
use dsh_abi::options::Options;
use dsh_abi::rpc::{NO_METHOD, params};
use dsh_abi::session::{self, Fork, WorkingDirectory};
use dsh_abi::world::{ReadFolder, Stat};
use dsh_abi::{Context, Result, bail, code};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::PathBuf;

/// Upstream's clients expect these, and no others.
const USUAL: [&str; 4] =
    ["session.event", "session.status", "subagent.started", "subagent.finished"];
const SESSION_METHODS: [&str; 9] = [
    "prompt",
    "steer",
    "resume",
    "cancel",
    "wait",
    "close",
    "fork",
    "working-directory/get",
    "working-directory/set",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Initialize {
    cwd: PathBuf,
    provider: Option<String>,
    model: Option<String>,
    reasoning_effort: Option<String>,
    max_tokens: Option<NonZeroU64>,
}

#[derive(Deserialize)]
struct Subscribe {
    methods: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ForSession {
    session_id: String,
    #[serde(default)]
    content_blocks: Vec<Block>,
    turn: Option<u32>,
    path: Option<PathBuf>,
}

/// Gives nothing if the answer comes later.
pub async fn answer(
    sdk: &Sdk,
    id: &Option<Value>,
    method: &str,
    given: Value,
    ctx: &Context,
) -> Result<Option<Value>> {
    match method {
        "initialize" => return initialize(sdk, params(given)?, ctx).await.map(Some),
        "shutdown" => sdk.stop(),
        "request/respond" => {
            let written = given["outcome"].clone();
            let respond = params::<Respond>(given)?;
            // Any other word would be read as a refusal, which cannot be taken back.
            if written != json!(respond.approval.as_ref().map(|answer| answer.outcome)) {
                bail!(code::USAGE => "`outcome` must be allowed-once, allowed-for-session, allowed-for-workspace or rejected");
            }
            ctx.call(&respond).await?
        }
        "subscribe" => {
            let Subscribe { methods } = params(given)?;
            if let Some(unknown) =
                methods.iter().find(|method| !Update::METHODS.contains(&&***method))
            {
                bail!(code::USAGE => "there is no notification `{unknown}`; there are: {}", Update::METHODS.join(", "));
            }
            sdk.state.borrow_mut().subscribed = methods;
        }
        _ => match method.strip_prefix("session/").filter(|name| SESSION_METHODS.contains(name)) {
            Some(name) => return for_session(sdk, id, name, params(given)?, ctx).await,
            None => bail!(NO_METHOD => "there is no method `{method:.100}`"),
        },
    }
    Ok(Some(json!({})))
}

async fn initialize(sdk: &Sdk, asked: Initialize, ctx: &Context) -> Result<Value> {
    let provider = asked
        .provider
        .map(|name| if name == "deepseek-official" { "deepseek".into() } else { name });
    if provider.is_some() != asked.model.is_some()
        || (provider.is_none() && asked.max_tokens.is_some())
    {
        bail!(code::USAGE => "give `provider` and `model` together; `maxTokens` needs them too");
    }
    let max_tokens = asked.max_tokens.map(NonZeroU64::get);
    let model = provider.zip(asked.model).map(|(provider, model)| CallConfig {
        provider,
        model,
        max_tokens,
        reasoning_effort: None,
    });
    if let Some(model) = &model {
        ctx.call(&CheckProvider { provider: model.provider.clone() }).await?;
    }
    asked.reasoning_effort.as_deref().map(check_effort).transpose()?;
    let mut client = sdk.state.borrow_mut();
    let options = client.options.get_or_insert_default();
    options.model = model.or(options.model.take());
    options.effort = asked.reasoning_effort.or(options.effort.take());
    if client.cwd.replace(std::path::absolute(asked.cwd)?.components().collect()).is_none()
        && client.subscribed.is_empty()
    {
        client.subscribed = USUAL.map(String::from).into();
    }
    Ok(json!({ "serverInfo": { "name": "dsh-host", "version": env!("CARGO_PKG_VERSION") } }))
}

async fn for_session(
    sdk: &Sdk,
    id: &Option<Value>,
    name: &str,
    asked: ForSession,
    ctx: &Context,
) -> Result<Option<Value>> {
    let agent = asked.session_id;
    let (options, cwd, is_open) = {
        let client = sdk.state.borrow();
        (
            client.options.clone().unwrap_or_default(),
            client.cwd.clone(),
            client.sessions.contains(&agent),
        )
    };
    let Some(cwd) = cwd else { bail!(code::USAGE => "call `initialize` first") };
    let open = async |resume: Option<String>| {
        let new = resume.is_none().then(|| agent.clone());
        let opened =
            Options { resume, latest: false, ..options.clone() }.open(&cwd, new, ctx).await?.id;
        sdk.state.borrow_mut().sessions.insert(opened.clone());
        Result::<_>::Ok(opened)
    };
    let content = ctx.prepare_content(asked.content_blocks).await?;
    match name {
        "prompt" | "steer" if content.is_empty() => {
            bail!(code::USAGE => "`contentBlocks` is empty")
        }
        "resume" if is_open => bail!(code::USAGE => "session {agent} is already open"),
        "resume" if ctx.find_session(&agent).await.ok().as_ref() != Some(&agent) => {
            bail!(session::NOT_FOUND => "there is no session `{agent}`")
        }
        "resume" => _ = open(Some(agent.clone())).await?,
        "prompt" | "working-directory/get" | "working-directory/set" if !is_open => {
            _ = open(None).await?
        }
        "fork" => {
            return Ok(Some(
                json!({ "sessionId": open(Some(ctx.call(&Fork { session: agent.clone(), turn: asked.turn }).await?)).await? }),
            ));
        }
        _ if !is_open => bail!(session::NOT_FOUND => "session `{agent}` is not open"),
        _ => {}
    }
    Ok(Some(match name {
        "prompt" | "steer" => {
            let message = Message { content, ..Message::user("") };
            let queue = if name == "steer" { Queue::NextStep } else { Queue::NextTurn };
            let receipt = json!({ "messageId": message.id });
            ctx.call(&SendMessage { agent, message, queue, wake: true }).await.map(|()| receipt)?
        }
        "cancel" => match ctx.stop_agent(&agent).await? {
            withdrawn if withdrawn.is_empty() => json!({}),
            withdrawn => json!({ "withdrawn": withdrawn }),
        },
        "wait" | "close" => {
            if name == "close" {
                sdk.state.borrow_mut().sessions.remove(&agent);
                ctx.call(&Close { agent: agent.clone() }).await?;
            }
            return ctx
                .root()
                .emit(&Slow { id: id.clone(), session: agent, closing: name == "close" })
                .map(|()| None);
        }
        "working-directory/get" => json!({ "cwd": working_directory(&agent, None, ctx).await? }),
        "working-directory/set" if asked.path.is_none() => {
            bail!(code::USAGE => "invalid params: missing field `path`")
        }
        "working-directory/set" => {
            json!({ "cwd": working_directory(&agent, asked.path, ctx).await? })
        }
        _ => json!({}),
    }))
}

async fn working_directory(agent: &str, change: Option<PathBuf>, ctx: &Context) -> Result<PathBuf> {
    let log = ctx.log(agent);
    let world = ctx.as_agent(agent).await?;
    let cwd = world.call(&Stat { path: change.clone().unwrap_or(".".into()) }).await?.path;
    if change.is_some() {
        world
            .call(&ReadFolder { path: cwd.clone() })
            .await
            .map_err(|error| dsh_abi::Error::new(code::USAGE, error))?;
        log.append(&WorkingDirectory { cwd: cwd.clone() }).await?;
        let message = Message::from_plugin(
            ctx.plugin(),
            format!("Commands and relative paths now start in {}.", cwd.display()),
        );
        ctx.call(&SendMessage {
            agent: agent.into(),
            message,
            queue: Queue::NextStep,
            wake: false,
        })
        .await?;
    }
    Ok(cwd)
}
