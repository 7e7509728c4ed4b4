//! From the log to a reply, and back into the log.

use crate::header::{Headers, LoggedHeader};
use crate::trial;
use dsh_abi::budget::Billed;
use dsh_abi::catalogue::ModelFacts;
use dsh_abi::log::*;
use dsh_abi::message::{Assembly, Block, Chunk, Finish, Message, Usage};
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
    Request { agent, side, trial }: Request,
    headers: &Headers,
    ctx: &Context,
) -> Result<Reply> {
    let log = ctx.log(&agent);
    let state = log.state().await?;
    let at = state.at;
    let header = headers.for_request(state, ctx).await?;
    let before = log.write(Vec::new(), true).await?;
    let mut request = Generate {
        session: agent,
        at,
        before,
        header: header.json.clone(),
        extra: Vec::new(),
        facts: header.model().facts.clone(),
    };
    let mut exchange = Exchange { header: &header, at, log: &log, unlogged: Vec::new() };

    if let Some(Side { instruction }) = side {
        request.extra.extend(instruction.map(|text| Message::from_plugin(ctx.plugin(), text)));
        let extra = request.extra.clone();
        let reply = exchange.receive(request, false, ctx).await?;
        log.append(&SideExchange { at, before, extra, reply: reply.clone() }).await?;
        return Ok(reply);
    }
    let mut changes = Vec::new();
    if let Some(trial) = &trial {
        changes = trial::prepare(trial, &mut request, &log).await?;
    }
    let mut reply = exchange.receive(request, trial.is_none(), ctx).await?;
    // The bundled adapters have refused this already, where it is retried.
    let only_thought = reply.message.content.iter().all(|it| matches!(it, Block::Reasoning { .. }));
    if reply.finish == Finish::Stop && only_thought && !reply.message.content.is_empty() {
        dsh_abi::bail!(code::EMPTY_RESPONSE => "the model stopped without an answer");
    }
    // A mask must be appended by itself.
    for event in changes {
        log.write(vec![event], false).await?;
    }
    if reply.finish == Finish::MaxTokens {
        handle_cut(&mut reply.message.content, at, &log).await?;
    }
    let mut events = exchange.unlogged;
    events.push(Record::new(&AssistantChunk {
        at,
        chunk: Chunk::Finish { reason: reply.finish.clone() },
    })?);
    events.push(Record::new(&reply.logged(at))?);
    log.write(events, false).await?;
    Ok(reply)
}

/// One request, with its retries.
struct Exchange<'a> {
    header: &'a LoggedHeader,
    at: Position,
    log: &'a Log,
    /// The chunks that have yet to be logged.
    unlogged: Vec<Record>,
}

impl Exchange<'_> {
    /// With `live`, chunks are logged as they come, so that people see them.
    async fn receive(
        &mut self,
        request: Generate<Rc<RawJson>>,
        live: bool,
        ctx: &Context,
    ) -> Result<Reply> {
        let mut stream = ctx.call(&RawStream(request));
        let mut assembly = Assembly::default();
        let ended = loop {
            let mut chunk = match stream.item().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break stream.await,
                Err(error) => break Err(error),
            };
            match &mut chunk {
                Chunk::Usage { usage } => {
                    usage.surcharge = surcharge(usage, &self.header.model().facts)
                }
                Chunk::Finish { reason: Finish::Error { .. } } => self.bill(assembly.usage).await?,
                _ => {}
            }
            let event = AssistantChunk { at: self.at, chunk };
            self.unlogged.push(Record::new(&event)?);
            // Nobody is waiting to see the counts, and the end of the reply follows them.
            if live && !matches!(event.chunk, Chunk::Usage { .. }) {
                self.log.write(std::mem::take(&mut self.unlogged), false).await?;
            }
            assembly.add(event.chunk);
        };
        let usage = assembly.usage;
        let Generated { finish, replay_state } = match ended {
            Ok(generated) => generated,
            Err(error) => {
                self.bill(usage).await?;
                return Err(error);
            }
        };
        let CallConfig { provider, model, .. } = self.header.config();
        let mut message = Message::assistant(provider, model, assembly.into_blocks());
        message.source.replay_state = replay_state;
        Ok(Reply { message, finish, usage })
    }

    /// Logs what an attempt that failed has cost.
    async fn bill(&self, usage: Option<Usage>) -> Result<()> {
        let Some(usage) = usage else { return Ok(()) };
        let CallConfig { provider, model, .. } = self.header.config();
        self.log.append(&Billed { usage: [(format!("{provider}/{model}"), usage)].into() }).await
    }
}

/// What a long prompt costs beyond the usual price.
fn surcharge(usage: &Usage, facts: &ModelFacts) -> f64 {
    let prompt_tokens = usage.total() - usage.output_tokens;
    let tier =
        facts.tiers.iter().filter(|tier| prompt_tokens > tier.above).max_by_key(|tier| tier.above);
    let (Some(usual), Some(tier)) = (facts.price, tier) else { return 0.0 };
    let tokens = Usage { surcharge: 0.0, ..*usage };
    tier.price.of(&tokens) - usual.of(&tokens)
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
