//! The editor's requests, but for prompts.

use crate::{Acp, Session, prompt, set_cancelled, tell, updates};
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
use std::time::{Duration, UNIX_EPOCH};

const SESSIONS_PER_PAGE: usize = 100;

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
        "initialize" => {
            let _: InitializeRequest = params(given)?;
            json!(capabilities())
        }
        "authenticate" => json!({}),
        "session/prompt" => return prompt::begin(acp, id, params(given)?, ctx).await,
        "session/new" => {
            let asked: NewSessionRequest = params(given)?;
            let agent = open(acp, None, &asked.cwd, asked.mcp_servers, ctx).await?;
            let modes = modes(&agent.id, ctx).await?;
            let response = NewSessionResponse::new(agent.id.clone()).modes(modes);
            opened = Some(agent);
            json!(response)
        }
        "session/load" | "session/resume" => {
            let asked: ResumeSessionRequest = params(given)?;
            let resume = Some(asked.session_id.to_string());
            let agent = open(acp, resume, &asked.cwd, asked.mcp_servers, ctx).await?;
            if method == "session/load" {
                replay(acp, &agent.id, ctx).await?;
            }
            let modes = modes(&agent.id, ctx).await?;
            opened = Some(agent);
            json!(LoadSessionResponse::new().modes(modes))
        }
        "session/list" => json!(list(params(given)?, ctx).await?),
        "session/set_mode" => {
            set_mode(acp, params(given)?, ctx).await?;
            json!({})
        }
        "session/cancel" | "session/close" => {
            let asked: CancelNotification = params(given)?;
            let agent = known(acp, &asked.session_id)?;
            set_cancelled(acp, &agent, true);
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
    if let Some(agent) = opened {
        // The request has its response, so it cannot fail any more.
        let _ = offer_commands(acp, &agent, ctx).await;
    }
    Ok(())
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
    ctx.call(&Wait { agent }).await?;
    Ok(())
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
    if let Some(id) = &resume
        && acp.state.borrow().sessions.contains_key(id)
    {
        close(acp, id.clone(), ctx).await?;
    }
    let options = Options { resume, latest: false, ..acp.state.borrow().options.clone() };
    let agent = options.open(cwd, None, ctx).await?;
    let cwd = ctx.log(&agent.id).state().await?.cwd;
    let servers: Map<_, _> =
        servers.into_iter().filter_map(|server| mcp_config(server, &cwd)).collect();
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
            close(acp, agent.id, ctx).await?;
            return Err(error);
        }
    }
    acp.state.borrow_mut().sessions.insert(agent.id.clone(), Session { cwd, ..Session::default() });
    Ok(agent)
}

/// A server's name, and its entry in `mcpServers`.
fn mcp_config(server: McpServer, workspace: &Path) -> Option<(String, Value)> {
    match server {
        McpServer::Stdio(server) => {
            let command = anchored(&server.command, workspace);
            let args: Vec<_> =
                server.args.iter().map(|word| anchored(word.as_ref(), workspace)).collect();
            let mut env = Map::new();
            for variable in server.env {
                env.insert(variable.name, variable.value.into());
            }
            Some((server.name, json!({ "command": command, "args": args, "env": env })))
        }
        McpServer::Http(server) => {
            let mut headers = Map::new();
            for header in server.headers {
                headers.insert(header.name, header.value.into());
            }
            Some((server.name, json!({ "url": server.url, "headers": headers })))
        }
        _ => None,
    }
}

/// A server does not run in the workspace, where `npx` would find what the agent has put there. So a
/// path that starts with `.` or `..` is joined to the workspace here.
fn anchored(word: &Path, workspace: &Path) -> PathBuf {
    if word.starts_with(".") || word.starts_with("..") {
        return workspace.join(word).components().collect();
    }
    word.into()
}

async fn modes(agent: &str, ctx: &Context) -> Result<SessionModeState> {
    let current = ctx.log(agent).state().await?.mode;
    let mut available = Vec::new();
    for mode in SandboxMode::ALL {
        let name = mode.to_string();
        available.push(SessionMode::new(name.clone(), name).description(mode.meaning().to_owned()));
    }
    Ok(SessionModeState::new(current.to_string(), available))
}

async fn set_mode(acp: &Acp, asked: SetSessionModeRequest, ctx: &Context) -> Result<()> {
    let mode = asked.mode_id.to_string().parse().map_err(|error| Error::new(code::USAGE, error))?;
    let agent = known(acp, &asked.session_id)?;
    ctx.log(&agent).append(&SandboxChosen { mode }).await
}

async fn offer_commands(acp: &Acp, agent: &Agent, ctx: &Context) -> Result<()> {
    let mut offered = Vec::new();
    for (name, about) in ctx.in_scope(agent.scope).commands().await? {
        // The editor chooses the session.
        if about.switches {
            continue;
        }
        let mut command = AvailableCommand::new(name, about.description);
        if !about.hint.is_empty() {
            let input = UnstructuredCommandInput::new(about.hint);
            command = command.input(AvailableCommandInput::Unstructured(input));
        }
        offered.push(command);
    }
    let update = AvailableCommandsUpdate::new(offered);
    tell(acp, &agent.id, SessionUpdate::AvailableCommandsUpdate(update))
}

async fn replay(acp: &Acp, agent: &str, ctx: &Context) -> Result<()> {
    let (_, events) = ctx.read_log(agent).await?;
    for event in events {
        match Entry::of(&event)? {
            None | Some(Entry::Delta { .. } | Entry::Retry { .. }) => {}
            Some(entry) => updates::show(acp, agent, entry, true)?,
        }
    }
    Ok(())
}

async fn list(asked: ListSessionsRequest, ctx: &Context) -> Result<ListSessionsResponse> {
    let Ok(start) = asked.cursor.as_deref().unwrap_or("0").parse::<usize>() else {
        bail!(code::USAGE => "the cursor is not ours");
    };
    let all = ctx.conversations(asked.cwd).await?;
    let end = start.saturating_add(SESSIONS_PER_PAGE);
    let next_cursor = (end < all.len()).then(|| end.to_string());
    let mut page = Vec::new();
    for session in all.into_iter().skip(start).take(SESSIONS_PER_PAGE) {
        let updated = UNIX_EPOCH + Duration::from_millis(session.updated_at);
        let updated = humantime::format_rfc3339_millis(updated).to_string();
        page.push(
            SessionInfo::new(session.id, session.cwd).title(session.title).updated_at(updated),
        );
    }
    Ok(ListSessionsResponse::new(page).next_cursor(next_cursor))
}
