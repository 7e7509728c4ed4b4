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
    /// What the person was asked, and whether they agreed.
    pub asked: Option<(String, bool)>,
}

/// By workspace, and oldest first. What a fork inherits is left out, or it would count twice.
pub async fn read_all(ctx: &Context) -> Result<BTreeMap<PathBuf, Vec<Session>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for summary in
        ctx.call(&store::List::default()).await?.into_iter().rev().filter(|it| it.turns > 0)
    {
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
    let mut open = BTreeMap::new();
    for event in events
        .iter()
        .skip(header.seed_length.unwrap_or(0) as usize)
        .filter(|it| it.kind != AssistantChunk::TYPE)
    {
        if let Some(RequestHeader { header, .. }) = event.read()? {
            session.offered.extend(
                header
                    .tools
                    .into_iter()
                    .map(|it| (it.name, (it.description.len() + it.parameters.get().len()) / 4)),
            );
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
            call.asked = Some((permission, outcome != Decision::Rejected));
        }
        match Entry::of(event)? {
            Some(Entry::TurnEnd { .. }) => turn += 1,
            Some(Entry::Call { id, name, arguments, .. }) => {
                let is_short = |it: &&str| {
                    name == "bash"
                        && it.chars().count() <= MAX_COMMAND_CHARS
                        && !it.contains(char::is_control)
                };
                let command =
                    arguments["command"].as_str().map(str::trim).filter(is_short).map(Into::into);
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
                let tool = event.payload::<serde_json::Value>()?["name"]
                    .as_str()
                    .unwrap_or_default()
                    .into();
                session.calls.push(Call { seq: event.seq, turn, tool, ..Call::default() });
            }
            _ => {}
        }
    }
    Ok(session)
}
