//! The editor's requests, but for prompts.

use crate::{Acp, Session, prompt, tell, updates};
use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::*;
use dsh_abi::agents::{Agent, Cancel, Close, Wait};
use dsh_abi::entry::Entry;
use dsh_abi::host::Mount;
use dsh_abi::log::SandboxChosen;
use dsh_abi::options::Options;
use dsh_abi::rpc::{NO_METHOD, params};
use dsh_abi::world::SandboxMode;
use dsh_abi::{Context, Error, Result, bail, code, session};
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

const PAGE: usize = 100;

/// Responds by itself, unless it fails.
pub async fn answer(
    acp: &Acp,
    id: Option<&Value>,
    method: &str,
    given: Value,
    ctx: &Context,
) -> Result<()> {
    let mut opened = None;
    let result = match method {
        "initialize" => params::<InitializeRequest>(given).map(|_| json!(capabilities()))?,
        "authenticate" => json!({}),
        "session/prompt" => return prompt::begin(acp, id, params(given)?, ctx).await,
        "session/new" => {
            let asked: NewSessionRequest = params(given)?;
            let agent = opened.insert(open(acp, None, &asked.cwd, asked.mcp_servers, ctx).await?);
            json!(NewSessionResponse::new(agent.id.clone()).modes(modes(&agent.id, ctx).await?))
        }
        "session/load" | "session/resume" => {
            let asked: ResumeSessionRequest = params(given)?;
            let agent = opened.insert(
                open(acp, Some(asked.session_id.to_string()), &asked.cwd, asked.mcp_servers, ctx)
                    .await?,
            );
            if method == "session/load" {
                replay(acp, &agent.id, ctx).await?;
            }
            json!(LoadSessionResponse::new().modes(modes(&agent.id, ctx).await?))
        }
        "session/list" => json!(list(params(given)?, ctx).await?),
        "session/set_mode" => {
            let asked: SetSessionModeRequest = params(given)?;
            let mode = asked
                .mode_id
                .to_string()
                .parse()
                .map_err(|error| Error::new(code::USAGE, error))?;
            ctx.log(&known(acp, &asked.session_id)?)
                .append(&SandboxChosen { mode })
                .await
                .map(|()| json!({}))?
        }
        "session/cancel" | "session/close" => {
            let agent = known(acp, &params::<CancelNotification>(given)?.session_id)?;
            acp.state
                .borrow_mut()
                .sessions
                .entry(agent.clone())
                .and_modify(|session| session.cancelled = true);
            if method == "session/close" {
                close(acp, agent, ctx).await?;
            } else {
                ctx.call(&Cancel::by_user(agent)).await?;
            }
            json!({})
        }
        _ => bail!(NO_METHOD => "there is no method `{method:.100}`"),
    };
    acp.respond(id, Ok(result));
    // An editor drops what comes for a session before it has that session's id.
    match opened {
        Some(agent) => offer_commands(acp, &agent, ctx).await.or(Ok(())),
        None => Ok(()),
    }
}

fn capabilities() -> InitializeResponse {
    let sessions = SessionCapabilities::new()
        .list(SessionListCapabilities::new())
        .resume(SessionResumeCapabilities::new())
        .close(SessionCloseCapabilities::new());
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true))
        .session_capabilities(sessions);
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(Implementation::new("dsh-host", env!("CARGO_PKG_VERSION")))
}

pub fn known(acp: &Acp, id: &SessionId) -> Result<String> {
    if !acp.state.borrow().sessions.contains_key(&id.to_string()) {
        bail!(session::NOT_FOUND => "session `{id}` is not open");
    }
    Ok(id.to_string())
}

async fn close(acp: &Acp, agent: String, ctx: &Context) -> Result<()> {
    acp.state.borrow_mut().sessions.remove(&agent);
    ctx.call(&Close { agent: agent.clone() }).await?;
    ctx.call(&Wait { agent }).await.map(drop)
}

async fn open(
    acp: &Acp,
    resume: Option<String>,
    cwd: &Path,
    servers: Vec<McpServer>,
    ctx: &Context,
) -> Result<Agent> {
    if !cwd.is_absolute() {
        bail!(code::USAGE => "`cwd` must be an absolute path");
    }
    if let Some(id) = resume.clone().filter(|id| acp.state.borrow().sessions.contains_key(id)) {
        close(acp, id, ctx).await?;
    }
    let options = Options { resume, latest: false, ..acp.state.borrow().options.clone() };
    let agent = options.open(cwd, None, ctx).await?;
    let cwd = ctx.log(&agent.id).state().await?.cwd;
    let servers: Map<_, _> = servers.into_iter().filter_map(|it| common_form(it, &cwd)).collect();
    if !servers.is_empty() {
        let config = json!({ "mcpServers": servers });
        let mount = Mount {
            id: "mcp".into(),
            name: Some("tool-mcp".into()),
            config,
            kept: true,
            ..Mount::default()
        };
        if let Err(error) = ctx.in_scope(agent.scope).call(&mount).await {
            return close(acp, agent.id, ctx).await.and(Err(error));
        }
    }
    acp.state.borrow_mut().sessions.insert(agent.id.clone(), Session { cwd, ..Session::default() });
    Ok(agent)
}

fn common_form(server: McpServer, workspace: &Path) -> Option<(String, Value)> {
    match server {
        McpServer::Stdio(it) => {
            let env: Map<_, _> = it.env.into_iter().map(|it| (it.name, it.value.into())).collect();
            // It does not run in the workspace, where `npx` would find what the agent has put there.
            let placed = |word: PathBuf| match word.starts_with(".") || word.starts_with("..") {
                true => workspace.join(word).components().collect(),
                false => word,
            };
            let args: Vec<_> = it.args.into_iter().map(PathBuf::from).map(placed).collect();
            Some((it.name, json!({ "command": placed(it.command), "args": args, "env": env })))
        }
        McpServer::Http(it) => {
            let headers: Map<_, _> =
                it.headers.into_iter().map(|it| (it.name, it.value.into())).collect();
            Some((it.name, json!({ "url": it.url, "headers": headers })))
        }
        _ => None,
    }
}

async fn modes(agent: &str, ctx: &Context) -> Result<SessionModeState> {
    let mode = |mode: SandboxMode| {
        SessionMode::new(mode.to_string(), mode.to_string()).description(mode.meaning().to_owned())
    };
    Ok(SessionModeState::new(
        ctx.log(agent).state().await?.mode.to_string(),
        SandboxMode::ALL.map(mode).into(),
    ))
}

async fn offer_commands(acp: &Acp, agent: &Agent, ctx: &Context) -> Result<()> {
    let commands = ctx
        .in_scope(agent.scope)
        .commands()
        .await?
        .into_iter()
        .filter(|(_, about)| !about.switches);
    let offered = commands.map(|(name, about)| {
        let input = (!about.hint.is_empty()).then(|| {
            AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(about.hint))
        });
        AvailableCommand::new(name, about.description).input(input)
    });
    tell(
        acp,
        &agent.id,
        SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(offered.collect())),
    )
}

async fn replay(acp: &Acp, agent: &str, ctx: &Context) -> Result<()> {
    for event in ctx.read_log(agent).await?.1 {
        match Entry::of(&event)? {
            None | Some(Entry::Delta { .. } | Entry::Retry { .. }) => {}
            Some(entry) => updates::show(acp, agent, entry, true)?,
        }
    }
    Ok(())
}

async fn list(asked: ListSessionsRequest, ctx: &Context) -> Result<ListSessionsResponse> {
    let start: usize = asked
        .cursor
        .map_or(Ok(0), |cursor| cursor.parse())
        .map_err(|_| Error::new(code::USAGE, "the cursor is not ours"))?;
    let all = ctx.conversations(asked.cwd).await?;
    let more = (all.len().saturating_sub(start) > PAGE).then(|| (start + PAGE).to_string());
    let page = all.into_iter().skip(start).take(PAGE).map(|it| {
        let time = humantime::format_rfc3339_millis(
            std::time::UNIX_EPOCH + std::time::Duration::from_millis(it.updated_at),
        );
        SessionInfo::new(it.id, it.cwd).title(it.title).updated_at(time.to_string())
    });
    Ok(ListSessionsResponse::new(page.collect()).next_cursor(more))
}
