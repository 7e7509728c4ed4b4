//! A conversation, or one request, for people to read.

use crate::out::Out;
use dsh_abi::log::*;
use dsh_abi::message::{Block, Message, text_of};
use dsh_abi::session::SessionHeader;
use dsh_abi::{Result, transcript};

/// A label and a text for each block of a message.
pub fn parts(message: &Message) -> Vec<(String, String)> {
    let source = &message.source;
    let speaker = match source.plugin.as_deref() {
        Some(plugin) => plugin,
        None if source.kind == "model" => "assistant",
        None => &source.kind,
    };
    let part = |block: &Block| match block {
        Block::Text { text } => (speaker.into(), text.clone()),
        Block::Reasoning { text } => ("reasoning".into(), text.clone()),
        Block::ToolCall(call) => (format!("call {}", call.name), call.arguments.clone()),
        Block::ToolResult { content, is_error, .. } => {
            let label = if *is_error { "error" } else { "result" };
            (label.into(), text_of(content))
        }
        Block::Image(image) => ("image".into(), image.mime_type.clone()),
        Block::Unknown(_) => (speaker.into(), "(content of a kind that cannot be shown)".into()),
    };
    message.content.iter().map(part).collect()
}

fn print(label: &str, text: &str, markdown: bool, out: &mut Out) -> Result<()> {
    let text = text.trim_end();
    if !markdown {
        return out.text(&format!("{label}:\n  {}\n", text.replace('\n', "\n  ")));
    }
    let label: String =
        label.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c)).collect();
    out.text(&format!("**{label}**\n\n{}\n", transcript::fenced(text)))
}

fn print_message(message: &Message, markdown: bool, out: &mut Out) -> Result<()> {
    for (label, text) in parts(message) {
        print(&label, &text, markdown, out)?;
    }
    Ok(())
}

pub fn conversation(
    (header, events): &(SessionHeader, Vec<Record>),
    markdown: bool,
    out: &mut Out,
) -> Result<()> {
    let title = if markdown { "# " } else { "" };
    let heading = if markdown { "## " } else { "=== " };
    out.text(&format!("{title}Session {}\n", header.id))?;
    print("workspace", &header.cwd.display().to_string(), markdown, out)?;
    for event in events.iter().filter(|event| event.mask().is_none()) {
        let note = match event.kind.as_str() {
            TurnStart::TYPE => {
                out.text(&format!("{heading}Turn {}\n", event.payload::<TurnStart>()?.turn))?;
                continue;
            }
            TurnEnd::TYPE => transcript::trouble(&event.payload::<TurnEnd>()?.reason),
            AssistantMessage::TYPE | ToolCalled::TYPE | ToolResult::TYPE => None,
            _ => transcript::progress(event)?,
        };
        if let Some(message) = event.message()? {
            print_message(&message, markdown, out)?;
        }
        if let Some(note) = note {
            print("note", &note, markdown, out)?;
        }
    }
    Ok(())
}

pub fn request(events: &[Record], step: usize, out: &mut Out) -> Result<()> {
    let (header, messages) = sent_in_step(events, step)?;
    if let Some(header) = header {
        print("model", &format!("{}/{}", header.config.provider, header.config.model), false, out)?;
        print("system", &header.system, false, out)?;
        let tools = header
            .tools
            .iter()
            .map(|tool| format!("{}: {}\n  {}\n", tool.name, tool.description, tool.parameters));
        print("tools", &tools.collect::<String>(), false, out)?;
    }
    for message in &messages {
        print_message(message, false, out)?;
    }
    Ok(())
}
