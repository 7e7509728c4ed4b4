//! A prompt is answered when its agent is quiet, which may be several reloads later.

use crate::{Acp, methods, set_cancelled, tell, updates};
use agent_client_protocol_schema::v1::*;
use dsh_abi::agents::{SendMessage, Wait};
use dsh_abi::commands::{self, Glance, Overview};
use dsh_abi::log::{EndReason, Queue};
use dsh_abi::message::{Block, Image, Message};
use dsh_abi::{Context, Result, Stateful, bail, code, event};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Duration;

const UNSUPPORTED_CONTENT: &str = "a prompt can have text, images, links and text files";

#[derive(Serialize, Deserialize)]
struct Prompted {
    id: Option<Value>,
    session: String,
}

event!(Prompted = "ui-acp/prompted");

/// A prompt that is a command, and its line. It is never run twice, so a reload leaves it with the old
/// instance.
#[derive(Serialize, Deserialize)]
struct Commanded(Prompted, String);

event!(Commanded = "ui-acp/commanded");

#[derive(Serialize, Deserialize)]
struct Finished {
    prompt: Prompted,
    /// What a command printed. An agent's reply has been streamed already.
    text: String,
    end: Result<EndReason>,
    overview: Option<Overview>,
}

event!(Finished = "ui-acp/finished");

pub fn register(acp: &Stateful<Acp>, ctx: &Context) {
    acp.listen(async |acp, finished, _| respond(&acp, finished));
    ctx.reattaching().listen(async |prompt: Prompted, ctx| {
        let end = wait_for_end(&prompt.session, &ctx).await;
        finish(prompt, String::new(), end, &ctx).await
    });
    ctx.listen(async |Commanded(prompt, line), ctx| {
        let text = run_command(&prompt.session, &line, &ctx).await;
        finish(prompt, text, Ok(EndReason::Completed), &ctx).await
    });
}

async fn wait_for_end(session: &str, ctx: &Context) -> Result<EndReason> {
    ctx.until_quiet(session, Duration::ZERO).await?;
    let is_open = ctx.call(&Wait { agent: session.into() }).await?;
    if !is_open {
        return Ok(EndReason::Interrupted);
    }
    ctx.log(session).last_end().await
}

/// Gives the Markdown to show, also for a failure.
async fn run_command(session: &str, line: &str, ctx: &Context) -> String {
    let reply = match ctx.run_command(session, line).await {
        Ok(reply) => reply,
        Err(error) => return error.message,
    };
    if reply.session.is_some() {
        return "The editor chooses the session.".into();
    }
    let mut text = reply.text;
    for (label, command) in &reply.choices {
        text += &format!("\n{command:43}  {label}");
    }
    format!("```\n{text}\n```")
}

pub async fn begin(
    acp: &Acp,
    id: Option<&Value>,
    asked: PromptRequest,
    ctx: &Context,
) -> Result<()> {
    let prompt = Prompted { id: id.cloned(), session: methods::known(acp, &asked.session_id)? };
    set_cancelled(acp, &prompt.session, false);
    let blocks = asked.prompt.into_iter().map(block).collect::<Result<_>>()?;
    let content = ctx.prepare_content(blocks).await?;
    if content.is_empty() {
        bail!(code::USAGE => "the prompt is empty");
    }
    let message = Message { content, ..Message::user("") };
    if commands::split(&message.text()).is_some() {
        return ctx.root().emit(&Commanded(prompt, message.text()));
    }
    let agent = prompt.session.clone();
    ctx.call(&SendMessage { agent, message, queue: Queue::NextTurn, wake: true }).await?;
    ctx.root().emit(&prompt)
}

fn block(given: ContentBlock) -> Result<Block> {
    match given {
        ContentBlock::Text(content) => Ok(Block::Text { text: content.text }),
        ContentBlock::Image(image) => {
            Ok(Block::Image(Image { mime_type: image.mime_type, data: image.data }))
        }
        ContentBlock::ResourceLink(link) => {
            Ok(Block::Text { text: format!("[{}]({})", link.name, link.uri) })
        }
        ContentBlock::Resource(embedded) => resource_block(embedded.resource),
        _ => bail!(code::USAGE => "{UNSUPPORTED_CONTENT}"),
    }
}

fn resource_block(resource: EmbeddedResourceResource) -> Result<Block> {
    match resource {
        EmbeddedResourceResource::TextResourceContents(file) => {
            let text = format!("\n<context uri={}>\n{}\n</context>\n", json!(file.uri), file.text);
            Ok(Block::Text { text })
        }
        EmbeddedResourceResource::BlobResourceContents(file) => match file.mime_type {
            Some(mime_type) if mime_type.starts_with("image/") => {
                Ok(Block::Image(Image { mime_type, data: file.blob }))
            }
            _ => Ok(Block::Text { text: format!("[a file that is not text]({})", file.uri) }),
        },
        _ => bail!(code::USAGE => "{UNSUPPORTED_CONTENT}"),
    }
}

async fn finish(
    prompt: Prompted,
    text: String,
    end: Result<EndReason>,
    ctx: &Context,
) -> Result<()> {
    let overview = ctx.call(&Glance { agent: prompt.session.clone() }).await.ok();
    ctx.emit(&Finished { prompt, text, end, overview })
}

fn respond(acp: &Acp, Finished { prompt, text, end, overview }: Finished) -> Result<()> {
    if !text.is_empty() {
        tell(acp, &prompt.session, updates::agent_message(text))?;
    }
    if let Some(Overview { context_tokens, context_window: Some(window), cost, .. }) = overview {
        let usage = UsageUpdate::new(context_tokens, window)
            .cost(cost.map(|amount| Cost::new(amount, "USD")));
        tell(acp, &prompt.session, SessionUpdate::UsageUpdate(usage))?;
    }
    let cancelled =
        acp.state.borrow().sessions.get(&prompt.session).is_none_or(|session| session.cancelled);
    let reason = match end {
        _ if cancelled => Ok(StopReason::Cancelled),
        Ok(EndReason::Completed) => Ok(StopReason::EndTurn),
        Ok(EndReason::MaxTokens) => Ok(StopReason::MaxTokens),
        Ok(EndReason::Blocked) => Ok(StopReason::MaxTurnRequests),
        Ok(EndReason::Aborted { .. } | EndReason::Interrupted) => Ok(StopReason::Cancelled),
        Ok(EndReason::Error { error }) | Err(error) => Err(error),
    };
    acp.respond(prompt.id.as_ref(), reason.map(|reason| json!(PromptResponse::new(reason))));
    Ok(())
}
