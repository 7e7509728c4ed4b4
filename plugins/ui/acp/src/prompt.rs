//! A prompt is answered when its agent is quiet, which may be several reloads later.

use crate::{Acp, methods, tell, updates};
use agent_client_protocol_schema::v1::*;
use dsh_abi::agents::{SendMessage, Wait};
use dsh_abi::commands::{self, Glance, Overview};
use dsh_abi::log::{EndReason, Queue};
use dsh_abi::message::{Block, Image, Message};
use dsh_abi::{Context, Result, Stateful, bail, event};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
struct Prompted {
    id: Option<Value>,
    session: String,
}

event!(Prompted = "ui-acp/prompted");

/// It is never run twice, so a reload leaves it with the old instance.
#[derive(Serialize, Deserialize)]
struct Commanded(Prompted, String);

event!(Commanded = "ui-acp/commanded");

#[derive(Serialize, Deserialize)]
struct Finished {
    prompt: Prompted,
    text: String,
    end: Result<EndReason>,
    overview: Option<Overview>,
}

event!(Finished = "ui-acp/finished");

pub fn register(acp: &Stateful<Acp>, ctx: &Context) {
    acp.listen(async |acp, finished, _| respond(&acp, finished));
    ctx.reattaching().listen(async |prompt: Prompted, ctx| {
        let end = async {
            ctx.until_quiet(&prompt.session, Duration::ZERO).await?;
            let open = ctx.call(&Wait { agent: prompt.session.clone() }).await?;
            if open {
                ctx.log(&prompt.session).last_end().await
            } else {
                Ok(EndReason::Interrupted)
            }
        };
        let end = end.await;
        finish(prompt, String::new(), end, &ctx).await
    });
    ctx.listen(async |Commanded(prompt, line), ctx| {
        let text = match ctx.run_command(&prompt.session, &line).await {
            Ok(reply) if reply.session.is_some() => "The editor chooses the session.".into(),
            Ok(reply) => {
                let choices: String = reply
                    .choices
                    .iter()
                    .map(|(label, command)| format!("\n{command:43}  {label}"))
                    .collect();
                format!("```\n{}{choices}\n```", reply.text)
            }
            Err(error) => error.message,
        };
        finish(prompt, text, Ok(EndReason::Completed), &ctx).await
    });
}

pub async fn begin(
    acp: &Acp,
    id: Option<&Value>,
    asked: PromptRequest,
    ctx: &Context,
) -> Result<()> {
    let prompt = Prompted { id: id.cloned(), session: methods::known(acp, &asked.session_id)? };
    acp.state
        .borrow_mut()
        .sessions
        .entry(prompt.session.clone())
        .and_modify(|session| session.cancelled = false);
    let content =
        ctx.prepare_content(asked.prompt.into_iter().map(block).collect::<Result<_>>()?).await?;
    if content.is_empty() {
        bail!(dsh_abi::code::USAGE => "the prompt is empty");
    }
    let message = Message { content, ..Message::user("") };
    if commands::split(&message.text()).is_some() {
        return ctx.root().emit(&Commanded(prompt, message.text()));
    }
    ctx.call(&SendMessage {
        agent: prompt.session.clone(),
        message,
        queue: Queue::NextTurn,
        wake: true,
    })
    .await?;
    ctx.root().emit(&prompt)
}

fn block(given: ContentBlock) -> Result<Block> {
    let text = match given {
        ContentBlock::Text(it) => it.text,
        ContentBlock::Image(it) => {
            return Ok(Block::Image(Image { mime_type: it.mime_type, data: it.data }));
        }
        ContentBlock::ResourceLink(it) => format!("[{}]({})", it.name, it.uri),
        ContentBlock::Resource(EmbeddedResource {
            resource: EmbeddedResourceResource::TextResourceContents(it),
            ..
        }) => {
            format!("\n<context uri={}>\n{}\n</context>\n", json!(it.uri), it.text)
        }
        ContentBlock::Resource(EmbeddedResource {
            resource: EmbeddedResourceResource::BlobResourceContents(it),
            ..
        }) => match it.mime_type {
            Some(mime_type) if mime_type.starts_with("image/") => {
                return Ok(Block::Image(Image { mime_type, data: it.blob }));
            }
            _ => format!("[a file that is not text]({})", it.uri),
        },
        _ => bail!(dsh_abi::code::USAGE => "a prompt can have text, images, links and text files"),
    };
    Ok(Block::Text { text })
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
        tell(acp, &prompt.session, updates::said(text))?;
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
