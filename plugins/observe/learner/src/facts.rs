//! The little that is kept of each stored session.

use dsh_abi::approval::{Asked, Decided, Decision};
use dsh_abi::entry::Entry;
use dsh_abi::log::{AssistantChunk, LogEvent, RequestHeader};
use dsh_abi::{Context, Result, store};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// A longer command, or one of several lines, makes no instruction.
const MAX_COMMAND_CHARS: usize = 200;

#[derive(Default)]
pub struct Session {
    pub id: String,
    pub began: u64,
    pub calls: Vec<Call>,
    /// Each tool that a request showed, with about how many tokens it takes.
    pub offered: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Call {
    pub seq: u64,
    pub turn: u32,
    pub tool: String,
    pub command: Option<String>,
    /// Nothing if it has no result.
    pub failed: Option<bool>,
    pub asked: Option<Approval>,
}

/// What the person was asked about a call, and their answer.
pub struct Approval {
    pub permission: String,
    pub agreed: bool,
}

/// By workspace, and oldest first. What a fork inherits is left out, or it would count twice.
pub async fn read_all(ctx: &Context) -> Result<BTreeMap<PathBuf, Vec<Session>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    let summaries = ctx.call(&store::List::default()).await?;
    for summary in summaries.into_iter().rev().filter(|it| it.turns > 0) {
        match read(&summary.id, ctx).await {
            Ok(session) => all.entry(summary.cwd).or_default().push(session),
            Err(error) => {
                eprintln!("dsh-host: passing over {}", dsh_abi::plain(&error.message))
            }
        }
    }
    Ok(all)
}

async fn read(id: &str, ctx: &Context) -> Result<Session> {
    let (header, events) = ctx.read_log(id).await?;
    let mut session = Session { id: id.into(), began: header.created_at, ..Session::default() };
    let mut turn = 0;
    // By the id of a call, or of a question about it: its place in `session.calls`.
    let mut open = BTreeMap::new();
    let own_events = events.iter().skip(header.seed_length.unwrap_or(0) as usize);
    for event in own_events.filter(|it| it.kind != AssistantChunk::TYPE) {
        if let Some(RequestHeader { header, .. }) = event.read()? {
            for tool in header.tools {
                let tokens = (tool.description.len() + tool.parameters.get().len()) / 4;
                session.offered.insert(tool.name, tokens);
            }
        }
        if let Some(Asked { id, question }) = event.read()?
            && let Some(&at) = open.get(&question.call_id)
        {
            open.insert(id, at);
        }
        if let Some(Decided { id, permission, outcome, .. }) = event.read()?
            && let Some(&at) = open.get(&id)
            && outcome != Decision::Unavailable
        {
            let call: &mut Call = &mut session.calls[at];
            call.asked = Some(Approval { permission, agreed: outcome != Decision::Rejected });
        }
        match Entry::of(event)? {
            Some(Entry::TurnEnd { .. }) => turn += 1,
            Some(Entry::Call { id, name, arguments, .. }) => {
                let command = short_command(&name, &arguments);
                open.insert(id, session.calls.len());
                session.calls.push(Call {
                    seq: event.seq,
                    turn,
                    tool: name,
                    command,
                    ..Call::default()
                });
            }
            Some(Entry::Result { id, failed, .. }) if let Some(&at) = open.get(&id) => {
                session.calls[at].failed = Some(failed)
            }
            _ if event.kind == "tool/code-dispatch" => {
                let dispatch: serde_json::Value = event.payload()?;
                let tool = dispatch["name"].as_str().unwrap_or_default().into();
                session.calls.push(Call { seq: event.seq, turn, tool, ..Call::default() });
            }
            _ => {}
        }
    }
    Ok(session)
}

fn short_command(tool: &str, arguments: &serde_json::Value) -> Option<String> {
    if tool != "bash" {
        return None;
    }
    let command = arguments["command"].as_str()?.trim();
    if command.chars().count() > MAX_COMMAND_CHARS || command.contains(char::is_control) {
        return None;
    }
    Some(command.into())
}
