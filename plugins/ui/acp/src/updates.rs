//! What the editor is shown and asked.

use crate::{Acp, tell};
use agent_client_protocol_schema::v1::*;
use dsh_abi::approval::{Answer, Decision, Question};
use dsh_abi::entry::Entry;
use dsh_abi::feed::{Respond, Update};
use dsh_abi::log::SandboxChosen;
use dsh_abi::questions::{Progress, Todo};
use dsh_abi::{Context, Result};
use serde_json::{Value, json};
use std::path::Path;

pub fn pass_on(acp: &Acp, update: Update) -> Result<()> {
    let is_ours = |id: &str| acp.state.borrow().sessions.contains_key(id);
    let owner = |id: String| acp.state.borrow().children.get(&id).cloned().unwrap_or(id);
    match update {
        _ if update.is_transient() && acp.is_behind() => {}
        Update::Event { session_id, event } if is_ours(&session_id) => {
            if let Some(SandboxChosen { mode }) = event.read()? {
                tell(
                    acp,
                    &session_id,
                    SessionUpdate::CurrentModeUpdate(CurrentModeUpdate::new(mode.to_string())),
                )?;
            }
            Entry::of(&event)?.map_or(Ok(()), |entry| show(acp, &session_id, entry, false))?;
        }
        Update::Output { session_id, call_id, tail } if is_ours(&session_id) => {
            let fields = ToolCallUpdateFields::new().content(vec![verbatim(&tail)]);
            tell(
                acp,
                &session_id,
                SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(call_id, fields)),
            )?;
        }
        Update::SubagentStarted { parent_session_id, child_session_id } => {
            let session = owner(parent_session_id);
            acp.state.borrow_mut().children.insert(child_session_id, session);
        }
        Update::SubagentFinished { child_session_id, .. } => {
            _ = acp.state.borrow_mut().children.remove(&child_session_id)
        }
        Update::Approval { session_id, id, request }
            if acp.state.borrow_mut().asked.insert(id.clone()) =>
        {
            acp.call(
                Some(&id),
                "session/request_permission",
                &permission(owner(session_id), request),
            )?;
        }
        Update::Settled { id, .. } => _ = acp.state.borrow_mut().asked.remove(&id),
        _ => {}
    }
    Ok(())
}

pub fn said(text: impl Into<String>) -> SessionUpdate {
    SessionUpdate::AgentMessageChunk(chunk(text))
}

fn chunk(text: impl Into<String>) -> ContentChunk {
    ContentChunk::new(ContentBlock::Text(TextContent::new(text)))
}

/// Editors read a tool's text as Markdown.
fn verbatim(text: &str) -> ToolCallContent {
    ContentBlock::Text(TextContent::new(dsh_abi::transcript::fenced(text))).into()
}

/// `past` is for a session that is being loaded.
pub fn show(acp: &Acp, id: &str, entry: Entry, past: bool) -> Result<()> {
    let mut editor = acp.state.borrow_mut();
    let Some(session) = editor.sessions.get_mut(id) else { return Ok(()) };
    let update = match entry {
        Entry::User { text, .. } if past => SessionUpdate::UserMessageChunk(chunk(text)),
        Entry::Delta { text, reasoning: true } => SessionUpdate::AgentThoughtChunk(chunk(text)),
        Entry::Delta { text, reasoning: false } => {
            session.streamed_bytes += text.len();
            said(text)
        }
        Entry::Reply { text, reasoning } => {
            if past && !reasoning.is_empty() {
                tell(acp, id, SessionUpdate::AgentThoughtChunk(chunk(reasoning)))?;
            }
            // What was not streamed, or was left out because the editor was behind.
            match text.get(std::mem::take(&mut session.streamed_bytes)..) {
                None | Some("") => return Ok(()),
                Some(rest) => said(rest),
            }
        }
        Entry::Retry { text } | Entry::Note { text } => {
            session.streamed_bytes = 0;
            said(format!("\n\n> {}\n\n", text.replace('\n', " ")))
        }
        Entry::Call { id, name, subject, arguments } => {
            SessionUpdate::ToolCall(call(id, &name, &subject, arguments, &session.cwd))
        }
        Entry::Result { id, failed, text, diff, path, .. } => {
            let content = diff
                .zip(path)
                .map_or_else(|| vec![verbatim(&text)], |(diff, path)| hunks(&diff, &path));
            let status = if failed { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
            SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(
                id,
                ToolCallUpdateFields::new().status(status).content(content),
            ))
        }
        Entry::Todos { todos } => {
            SessionUpdate::Plan(Plan::new(todos.into_iter().map(step).collect()))
        }
        Entry::TurnEnd { .. } => {
            session.streamed_bytes = 0;
            return Ok(());
        }
        Entry::User { .. } => return Ok(()),
    };
    tell(acp, id, update)
}

fn kind(tool: &str) -> ToolKind {
    match tool {
        "read" | "read_image" | "skill" => ToolKind::Read,
        "write" | "edit" => ToolKind::Edit,
        "glob" | "grep" | "lsp" | "web_search" => ToolKind::Search,
        "bash" | "run_code" | "terminal_send" => ToolKind::Execute,
        "web_fetch" => ToolKind::Fetch,
        "todo_write" | "subagent" | "subagent_fork" => ToolKind::Think,
        _ => ToolKind::Other,
    }
}

fn call(id: String, name: &str, subject: &str, arguments: Value, cwd: &Path) -> ToolCall {
    let line = arguments["line"]
        .as_u64()
        .or(arguments["offset"].as_u64())
        .and_then(|line| u32::try_from(line).ok());
    let locations = arguments["file_path"]
        .as_str()
        .map(|path| ToolCallLocation::new(cwd.join(path)).line(line));
    ToolCall::new(id, format!("{name} {subject}").trim_end())
        .kind(kind(name))
        .status(ToolCallStatus::InProgress)
        .locations(locations.into_iter().collect())
        .raw_input(arguments)
}

/// Each hunk of a unified diff, as its text before and after.
fn hunks(diff: &str, path: &str) -> Vec<ToolCallContent> {
    let hunk = |hunk: &str| {
        let side = |mark: char| {
            hunk.split_inclusive('\n')
                .skip(1)
                .filter_map(|line| line.strip_prefix([' ', mark]))
                .collect::<String>()
        };
        ToolCallContent::Diff(
            Diff::new(path, side('+')).old_text(Some(side('-')).filter(|old| !old.is_empty())),
        )
    };
    diff.replace("\n@@", "\n\0@@").split('\0').map(hunk).collect()
}

fn step(todo: Todo) -> PlanEntry {
    let status = match todo.status {
        Progress::Pending => PlanEntryStatus::Pending,
        Progress::InProgress => PlanEntryStatus::InProgress,
        Progress::Completed => PlanEntryStatus::Completed,
    };
    PlanEntry::new(todo.content, PlanEntryPriority::Medium, status)
}

fn permission(
    session: String,
    Question { call_id, tool_name, permission, action, reason, .. }: Question,
) -> RequestPermissionRequest {
    let title = format!(
        "{tool_name} needs `{permission}`{}",
        reason.map(|reason| format!(": {reason}")).unwrap_or_default()
    );
    let fields = ToolCallUpdateFields::new()
        .title(title)
        .kind(kind(&tool_name))
        .content(vec![verbatim(&action)]);
    let option = |(outcome, label, kind): (Decision, &str, _)| {
        PermissionOption::new(json!(outcome).as_str().unwrap_or_default().to_owned(), label, kind)
    };
    let options = [
        (Decision::AllowedOnce, "Allow once", PermissionOptionKind::AllowOnce),
        (Decision::AllowedForSession, "Allow for this session", PermissionOptionKind::AllowAlways),
        (Decision::Rejected, "Refuse", PermissionOptionKind::RejectOnce),
    ];
    RequestPermissionRequest::new(
        session,
        ToolCallUpdate::new(call_id, fields),
        options.map(option).into(),
    )
}

/// Anything but one of our options is a refusal. The request may have been withdrawn meanwhile.
pub async fn decide(id: &Value, mut result: Value, ctx: &Context) {
    let chosen = result.pointer_mut("/outcome/optionId").map(Value::take).unwrap_or_default();
    let approval = Some(Answer {
        outcome: serde_json::from_value(chosen).unwrap_or(Decision::Rejected),
        reason: None,
    });
    let _ = ctx
        .call(&Respond { id: id.as_str().unwrap_or_default().into(), approval, answers: None })
        .await;
}
