//! From the log to a reply, and back into the log.

use crate::header::Headers;
use dsh_abi::log::*;
use dsh_abi::message::{Assembly, Block, Chunk, Finish, Message};
use dsh_abi::models::*;
use dsh_abi::session::Log;
use dsh_abi::{Context, RawJson, Result, Service};
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// After this many replies in a row whose calls were cut off, the model is not asked again.
const MAX_CUTS: u32 = 3;

/// A [`Stream`] whose header is already JSON.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct RawStream(Generate<Rc<RawJson>>);

impl Service for RawStream {
    const NAME: &'static str = Stream::NAME;
    type Item = Chunk;
    type Reply = Generated;
}

pub async fn make(
    Request { agent, side }: Request,
    headers: &Headers,
    ctx: &Context,
) -> Result<Reply> {
    let log = ctx.log(&agent);
    let state = log.state().await?;
    let at = state.at;
    let header = headers.for_request(state, ctx).await?;
    let before = log.write(Vec::new(), true).await?;
    let mut extra = Vec::new();
    if let Some(Side { instruction: Some(text) }) = &side {
        extra.push(Message::from_plugin(ctx.plugin(), text));
    }
    let request =
        Generate { session: agent, at, before, header: header.json.clone(), extra: extra.clone() };

    let mut stream = ctx.call(&RawStream(request));
    let mut assembly = Assembly::default();
    let mut unlogged = Vec::new();
    while let Some(chunk) = stream.item().await? {
        let event = AssistantChunk { at, chunk };
        if side.is_none() {
            unlogged.push(Record::new(&event)?);
            // Nobody is waiting to see the counts, and the end of the reply follows them.
            if !matches!(event.chunk, Chunk::Usage { .. }) {
                log.write(std::mem::take(&mut unlogged), false).await?;
            }
        }
        assembly.add(event.chunk);
    }
    let Generated { finish, replay_state } = stream.await?;
    let usage = assembly.usage;
    let CallConfig { provider, model, .. } = &header.config;
    let mut message = Message::assistant(provider, model, assembly.into_blocks());
    message.source.replay_state = replay_state;
    let mut reply = Reply { message, finish, usage };

    if side.is_some() {
        let exchange = SideExchange { at, before, extra, reply };
        log.append(&exchange).await?;
        return Ok(exchange.reply);
    }
    // The bundled adapters have refused this already, where it is retried.
    let only_thought = reply.message.content.iter().all(|it| matches!(it, Block::Reasoning { .. }));
    if reply.finish == Finish::Stop && only_thought && !reply.message.content.is_empty() {
        dsh_abi::bail!(code::EMPTY_RESPONSE => "the model stopped without an answer");
    }
    if reply.finish == Finish::MaxTokens {
        handle_cut(&mut reply.message.content, at, &log).await?;
    }
    let finished = AssistantChunk { at, chunk: Chunk::Finish { reason: reply.finish.clone() } };
    unlogged.extend([Record::new(&finished)?, Record::new(&reply.logged(at))?]);
    log.write(unlogged, false).await?;
    Ok(reply)
}

/// A reply ended at the output limit in the middle of a tool call.
#[derive(Serialize, Deserialize)]
struct Cut {
    at: Position,
    in_a_row: u32,
}

impl LogEvent for Cut {
    const TYPE: &'static str = "llm/cut";
}

/// A cut call stays, so that its result can tell the model why it did not run.
async fn handle_cut(content: &mut Vec<Block>, at: Position, log: &Log) -> Result<()> {
    let Some(Block::ToolCall(last)) = content.last_mut() else { return Ok(()) };
    if last.arguments.trim().is_empty() {
        // Empty arguments would count as `{}`, and run.
        last.arguments = "{".into();
    }
    let previous = log
        .latest::<Cut>()
        .await?
        .filter(|cut| cut.at.turn == at.turn && cut.at.step + 1 == at.step);
    let in_a_row = previous.map_or(1, |cut| cut.in_a_row + 1);
    if in_a_row >= MAX_CUTS {
        content.retain(|block| !matches!(block, Block::ToolCall(_)));
    }
    log.append(&Cut { at, in_a_row }).await
}
