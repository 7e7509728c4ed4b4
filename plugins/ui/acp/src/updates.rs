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
    if update.is_transient() && acp.is_behind() {
        return Ok(());
    }
    let is_ours = |id: &str| acp.state.borrow().sessions.contains_key(id);
    match update {
        Update::Event { session_id, event } if is_ours(&session_id) => {
            if let Some(SandboxChosen { mode }) = event.read()? {
                let update = CurrentModeUpdate::new(mode.to_string());
                tell(acp, &session_id, SessionUpdate::CurrentModeUpdate(update))?;
            }
            if let Some(entry) = Entry::of(&event)? {
                show(acp, &session_id, entry, false)?;
            }
        }
        Update::Output { session_id, call_id, tail } if is_ours(&session_id) => {
            let fields = ToolCallUpdateFields::new().content(vec![verbatim(&tail)]);
            let update = ToolCallUpdate::new(call_id, fields);
            tell(acp, &session_id, SessionUpdate::ToolCallUpdate(update))?;
        }
        Update::SubagentStarted { parent_session_id, child_session_id } => {
            let session = editor_session(acp, parent_session_id);
            acp.state.borrow_mut().children.insert(child_session_id, session);
        }
        Update::SubagentFinished { child_session_id, .. } => {
            acp.state.borrow_mut().children.remove(&child_session_id);
        }
        Update::Approval { session_id, id, request } => {
            let is_new = acp.state.borrow_mut().asked.insert(id.clone());
            if is_new {
                let request = permission_request(editor_session(acp, session_id), request);
                acp.call(Some(&id), "session/request_permission", &request)?;
            }
        }
        Update::Settled { id, .. } => {
            acp.state.borrow_mut().asked.remove(&id);
        }
        _ => {}
    }
    Ok(())
}

/// The session that a subagent works for. Any other agent is its own.
fn editor_session(acp: &Acp, agent: String) -> String {
    acp.state.borrow().children.get(&agent).cloned().unwrap_or(agent)
}

pub fn agent_message(text: impl Into<String>) -> SessionUpdate {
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
            agent_message(text)
        }
        Entry::Reply { text, reasoning } => {
            if past && !reasoning.is_empty() {
                tell(acp, id, SessionUpdate::AgentThoughtChunk(chunk(reasoning)))?;
            }
            // What was not streamed, or was left out because the editor was behind.
            match text.get(std::mem::take(&mut session.streamed_bytes)..) {
                None | Some("") => return Ok(()),
                Some(rest) => agent_message(rest),
            }
        }
        Entry::Retry { text } | Entry::Note { text } => {
            session.streamed_bytes = 0;
            agent_message(format!("\n\n> {}\n\n", text.replace('\n', " ")))
        }
        Entry::Call { id, name, subject, arguments } => {
            SessionUpdate::ToolCall(call(id, &name, &subject, arguments, &session.cwd))
        }
        Entry::Result { id, failed, text, diff, path, .. } => {
            let content = match (diff, path) {
                (Some(diff), Some(path)) => hunks(&diff, &path),
                _ => vec![verbatim(&text)],
            };
            let status = if failed { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
            let fields = ToolCallUpdateFields::new().status(status).content(content);
            SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields))
        }
        Entry::Todos { todos } => {
            SessionUpdate::Plan(Plan::new(todos.into_iter().map(plan_entry).collect()))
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
    let mut locations = Vec::new();
    if let Some(path) = arguments["file_path"].as_str() {
        let line = arguments["line"].as_u64().or(arguments["offset"].as_u64());
        let line = line.and_then(|line| u32::try_from(line).ok());
        locations.push(ToolCallLocation::new(cwd.join(path)).line(line));
    }
    ToolCall::new(id, format!("{name} {subject}").trim_end())
        .kind(kind(name))
        .status(ToolCallStatus::InProgress)
        .locations(locations)
        .raw_input(arguments)
}

/// Each hunk of a unified diff, as its text before and after.
fn hunks(diff: &str, path: &str) -> Vec<ToolCallContent> {
    let mut contents = Vec::new();
    for hunk in diff.replace("\n@@", "\n\0@@").split('\0') {
        let mut content = Diff::new(path, side_of(hunk, '+'));
        let before = side_of(hunk, '-');
        if !before.is_empty() {
            content = content.old_text(before);
        }
        contents.push(ToolCallContent::Diff(content));
    }
    contents
}

/// The lines below a hunk's header that are unchanged or start with `mark`.
fn side_of(hunk: &str, mark: char) -> String {
    let lines = hunk.split_inclusive('\n').skip(1);
    lines.filter_map(|line| line.strip_prefix([' ', mark])).collect()
}

fn plan_entry(todo: Todo) -> PlanEntry {
    let status = match todo.status {
        Progress::Pending => PlanEntryStatus::Pending,
        Progress::InProgress => PlanEntryStatus::InProgress,
        Progress::Completed => PlanEntryStatus::Completed,
    };
    PlanEntry::new(todo.content, PlanEntryPriority::Medium, status)
}

fn permission_request(session: String, question: Question) -> RequestPermissionRequest {
    let mut title = format!("{} needs `{}`", question.tool_name, question.permission);
    if let Some(reason) = &question.reason {
        title += &format!(": {reason}");
    }
    let fields = ToolCallUpdateFields::new()
        .title(title)
        .kind(kind(&question.tool_name))
        .content(vec![verbatim(&question.action)]);
    let options = vec![
        option(Decision::AllowedOnce, "Allow once", PermissionOptionKind::AllowOnce),
        option(
            Decision::AllowedForSession,
            "Allow for this session",
            PermissionOptionKind::AllowAlways,
        ),
        option(Decision::Rejected, "Refuse", PermissionOptionKind::RejectOnce),
    ];
    RequestPermissionRequest::new(session, ToolCallUpdate::new(question.call_id, fields), options)
}

/// Its id is the decision's name, which [`decide`] reads back.
fn option(decision: Decision, label: &str, kind: PermissionOptionKind) -> PermissionOption {
    let id = json!(decision).as_str().unwrap_or_default().to_owned();
    PermissionOption::new(id, label, kind)
}

/// Anything but one of our options is a refusal. The request may have been withdrawn meanwhile.
pub async fn decide(id: &Value, result: Value, ctx: &Context) {
    let chosen = result["outcome"]["optionId"].clone();
    let outcome = serde_json::from_value(chosen).unwrap_or(Decision::Rejected);
    let respond = Respond {
        id: id.as_str().unwrap_or_default().into(),
        approval: Some(Answer { outcome, reason: None }),
        answers: None,
    };
    let _ = ctx.call(&respond).await;
}
