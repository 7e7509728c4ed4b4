//! Log events as lines for people, written once for every interface.

pub use crate::plain;

use crate::Result;
use crate::approval::{Asked, Decided};
use crate::host::Reloaded;
use crate::log::*;
use crate::message::{Message, text_of};
use crate::questions::{Ask, Progress, Question, Todos};
use serde_json::{Value, json};

const EXCERPT_CHARS: usize = 160;

/// A line of progress for an event, if it deserves one. It is safe to print on a terminal.
pub fn progress(event: &Record) -> Result<Option<String>> {
    let line = match event.kind.as_str() {
        _ if event.mask().is_some() => None,
        AssistantMessage::TYPE => {
            let message = event.payload::<AssistantMessage>()?.message;
            let working = message.tool_calls().next().is_some();
            Some(message.text()).filter(|text| working && !text.trim().is_empty())
        }
        ToolCalled::TYPE => {
            let call: ToolCalled = event.payload()?;
            Some(format!("> {} {}", call.name, excerpt(&subject(&call))))
        }
        ToolResult::TYPE => result(&event.payload()?),
        Retry::TYPE => {
            let Retry { retry, max_retries, delay_ms, failure, .. } = event.payload()?;
            let seconds = delay_ms as f64 / 1000.0;
            Some(format!("! {failure}\n  retry {retry} of {max_retries} in {seconds:.1} s"))
        }
        Asked::TYPE => {
            let question = event.payload::<Asked>()?.question;
            let reason = question.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            Some(format!(
                "? `{}` is needed{reason}\n    {}",
                question.permission,
                question.action.replace('\n', "\n    ")
            ))
        }
        Decided::TYPE => Some(format!(
            "  {}",
            json!(event.payload::<Decided>()?.outcome).as_str().unwrap_or_default()
        )),
        UserMessage::TYPE => {
            let message =
                Some(event.payload::<Message>()?).filter(|it| it.source.kind == "background");
            message.map(|message| format!("* {}", excerpt(&message.text())))
        }
        Todos::TYPE => Some(todos(&event.payload()?)),
        Ask::TYPE => Some(event.payload::<Ask>()?.questions.iter().map(question).collect()),
        Notice::TYPE => Some(format!("* {}", event.payload::<Notice>()?.text)),
        Reloaded::TYPE => Some(format!("* {}", event.payload::<Reloaded>()?)),
        _ => None,
    };
    Ok(line.map(|line| plain(line.trim_end())))
}

fn todos(list: &Todos) -> String {
    let mark = |status| match status {
        Progress::Pending => ' ',
        Progress::InProgress => '>',
        Progress::Completed => 'x',
    };
    list.todos
        .iter()
        .map(|todo| format!("  [{}] {}\n", mark(todo.status), excerpt(&todo.content)))
        .collect()
}

fn question(asked: &Question) -> String {
    let options = asked.options.iter().zip(1..).map(|(option, number)| {
        let about = option.description.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
        format!("    {number}. {}{about}\n", option.label)
    });
    format!("? {}\n{}", asked.question, options.collect::<String>())
}

/// What went wrong, unless the turn completed.
pub fn trouble(reason: &EndReason) -> Option<String> {
    Some(match reason {
        EndReason::Completed => return None,
        EndReason::MaxTokens => "the answer was cut off at the model's output limit".into(),
        EndReason::Blocked => "a policy stopped the turn".into(),
        EndReason::Error { error } => plain(&error.message),
        EndReason::Aborted { .. } | EndReason::Interrupted => "the turn was interrupted".into(),
    })
}

/// `text` as a block of code in Markdown, which nothing in it can end.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}

/// A length of time, in its largest unit.
pub fn age(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    let unit =
        [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(size, _)| seconds >= *size);
    let (size, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / size)
}

/// What a call is about, such as its command or its file.
pub fn subject(call: &ToolCalled) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let subject =
        ["command", "pattern", "file_path", "url", "text", "description", "name", "job_id"]
            .iter()
            .find_map(|key| arguments[key].as_str());
    subject
        .unwrap_or(if ["todo_write", "ask_user_question"].contains(&&*call.name) {
            ""
        } else {
            &call.arguments
        })
        .into()
}

fn result(result: &ToolResult) -> Option<String> {
    let text = text_of(result.message.answer()?.1);
    Some(format!("  {}", excerpt(result.meta["summary"].as_str().unwrap_or(&text))))
}

fn excerpt(text: &str) -> String {
    let text = text.trim();
    let text = text.strip_prefix("[stderr]\n").unwrap_or(text);
    let first = text.lines().next().unwrap_or_default();
    let mut short: String = first.chars().take(EXCERPT_CHARS).collect();
    if short.len() < text.len() {
        short.push_str(" …");
    }
    short
}

/// The usual ending of files in the language that a code block names.
pub fn extension(language: &str) -> &str {
    match language {
        "rust" => "rs",
        "python" => "py",
        "javascript" | "jsx" => "js",
        "typescript" => "ts",
        "shell" | "zsh" | "console" => "sh",
        "csharp" => "cs",
        "kotlin" => "kt",
        "haskell" => "hs",
        other => other,
    }
}
