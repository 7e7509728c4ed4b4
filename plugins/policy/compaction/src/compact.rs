//! One compaction: prune old tool output, and if that is not enough, summarise.

use crate::Config;
use crate::spill::cut;
use dsh_abi::log::*;
use dsh_abi::message::{Block, Message, Role, new_id, text_of};
use dsh_abi::models::{self, Side};
use dsh_abi::session::{History, Latest, Log, State};
use dsh_abi::{Context, Result};
use serde::{Deserialize, Serialize};

/// How many bytes of a long tool result stay.
#[derive(Clone, Copy)]
struct Pruning {
    head: usize,
    tail: usize,
}

const LIGHT: Pruning = Pruning { head: 4096, tail: 1024 };
/// For when even the request for a summary would not fit.
const HEAVY: Pruning = Pruning { head: 600, tail: 300 };
const SEVERE: Pruning = Pruning { head: 80, tail: 0 };
const MAX_BYTES_PER_TOKEN: f64 = 4.0;
const OUTLINE_ARGUMENT_BYTES: usize = 200;
const INSTRUCTION: &str = "\
The conversation is about to be shortened. Call no tool. Write the notes that you will go on from: \
what the user asked for, with every constraint; what has been done and decided; the files, commands \
and errors that matter; and what is next.";
const EARLIER: &str = "[Earlier messages are summarised below.]";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Started {
    compaction_id: String,
    turn: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ended(Started);

impl LogEvent for Started {
    const TYPE: &'static str = "compaction/start";
}

impl LogEvent for Ended {
    const TYPE: &'static str = "compaction/end";
}

pub struct Compaction<'a> {
    pub ctx: &'a Context,
    pub agent: &'a str,
    pub config: &'a Config,
    pub window: u64,
}

pub fn bytes_of(message: &Message) -> usize {
    serde_json::to_string(message).map_or(0, |json| message.weight(json.len()))
}

impl Compaction<'_> {
    fn log(&self) -> Log {
        self.ctx.log(self.agent)
    }

    async fn history(&self) -> Result<Vec<(u64, Message)>> {
        History::whole(&self.log(), u64::MAX).await
    }

    /// Gives whether anything was hidden.
    pub async fn run(&self, must_summarise: bool) -> Result<bool> {
        let log = self.log();
        let state = log.state().await?;
        let started = Started { compaction_id: new_id(), turn: state.at.turn };
        let length = log.write(vec![Record::new(&started)?], false).await?;
        // The provider's count tells how many bytes a token has in this session.
        let bytes_per_token = self.request_bytes().await? / state.context_tokens.max(1) as f64;
        let window_bytes = self.window as f64 * bytes_per_token.min(MAX_BYTES_PER_TOKEN);
        let Config { threshold, keep, .. } = *self.config;
        let newest_bytes = (window_bytes * keep) as usize;

        self.prune(LIGHT, newest_bytes).await?;
        // Pruning alone must win enough room for many steps, or each would break the provider's cache.
        let roomy_bytes = window_bytes * (threshold + keep) / 2.0;
        if must_summarise || self.request_bytes().await? > roomy_bytes {
            let fitting_bytes = window_bytes * (threshold + 1.0) / 2.0;
            for (pruning, spared_bytes) in
                [(LIGHT, 0), (HEAVY, newest_bytes), (SEVERE, newest_bytes), (HEAVY, 0)]
            {
                if self.request_bytes().await? > fitting_bytes {
                    self.prune(pruning, spared_bytes).await?;
                }
            }
            self.summarise(newest_bytes, &state).await?;
        }

        let has_hidden = self.history().await?.iter().any(|(seq, _)| *seq >= length);
        let mut events = Vec::new();
        if has_hidden {
            let before = state.context_tokens;
            let after = log.state().await?.context_tokens;
            let text = format!("compacted the history from about {before} to {after} tokens");
            events.push(Record::new(&Notice { text })?);
        }
        events.push(Record::new(&Ended(started))?);
        log.write(events, false).await?;
        Ok(has_hidden)
    }

    /// The size of the next request.
    async fn request_bytes(&self) -> Result<f64> {
        let header = Latest { session: self.agent.into(), kind: RequestHeader::TYPE.into() };
        let mut bytes = self.ctx.call(&header).await?.map_or(0, |event| event.data.get().len());
        for (_, message) in self.history().await? {
            bytes += bytes_of(&message);
        }
        Ok(bytes as f64)
    }

    /// Shows the model `event` in the place of a run of messages.
    async fn mask(&self, event: &impl LogEvent, hidden: &[(u64, Message)]) -> Result<()> {
        self.log().write(vec![mask(event, hidden)?], false).await?;
        Ok(())
    }

    /// Cuts each long tool result, except those in the last `spared_bytes`. If any are spared, so are
    /// those that the model has yet to read.
    async fn prune(&self, Pruning { head, tail }: Pruning, spared_bytes: usize) -> Result<()> {
        let history = self.history().await?;
        let at = self.log().state().await?.at;
        let worth_cutting_bytes = (head + tail) * 8 / 5 + 100;
        let mut end = tail_start(&history, spared_bytes);
        if spared_bytes > 0 {
            let last_reply =
                history.iter().rposition(|(_, message)| message.role == Role::Assistant);
            end = end.min(last_reply.unwrap_or(0));
        }
        for entry in &history[..end] {
            let mut message = entry.1.clone();
            let has_images = message.images().next().is_some();
            let Some(Block::ToolResult { content, .. }) = message.content.first_mut() else {
                continue;
            };
            let text = text_of(content);
            if text.len() <= worth_cutting_bytes && !has_images {
                continue;
            }
            let text = cut(&text, head, tail, "run the call again if you need them");
            *content = vec![Block::Text { text }];
            let shorter = ToolResult { at, message, error: None, meta: Default::default() };
            self.mask(&shorter, std::slice::from_ref(entry)).await?;
        }
        Ok(())
    }

    async fn summarise(&self, newest_bytes: usize, state: &State) -> Result<()> {
        let history = self.history().await?;
        let runs = runs_to_hide(&history, newest_bytes, state);
        let is_ours =
            |message: &Message| message.source.plugin.as_deref() == Some(self.ctx.plugin());
        if runs.iter().copied().flatten().all(|(_, message)| is_ours(message)) {
            return Ok(());
        }
        let Some((last, earlier)) = runs.split_last() else { return Ok(()) };

        let mut summary = self.ask().await?.unwrap_or_else(|| outline(&runs.concat()));
        if summary.len() > newest_bytes {
            summary = cut(&summary, newest_bytes / 2, newest_bytes / 2, "the summary was too long");
        }
        let said = |text: &str| UserMessage(Message::from_plugin(self.ctx.plugin(), text));
        // The summary goes first, so that a crash in between loses nothing.
        self.mask(&said(&format!("<compacted-summary>\n{summary}\n</compacted-summary>")), last)
            .await?;
        for run in earlier {
            let is_hidden_already = matches!(run, [(_, only)] if only.text() == EARLIER);
            if !is_hidden_already {
                self.mask(&said(EARLIER), run).await?;
            }
        }
        Ok(())
    }

    /// Gives nothing if the model will not or cannot summarise. Other failures end the turn, since
    /// they may pass, and a summary is worth waiting for.
    async fn ask(&self) -> Result<Option<String>> {
        let request = models::Request {
            agent: self.agent.into(),
            side: Some(Side { instruction: Some(INSTRUCTION.into()) }),
            trial: None,
        };
        for _ in 0..2 {
            match self.ctx.call(&request).await {
                Ok(reply) if reply.message.text().trim().is_empty() => {}
                Ok(reply) => return Ok(Some(reply.message.text())),
                Err(error) if crate::recover::is_refusal(&error) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// The record that shows `event` in the place of a run of messages, which is not empty.
pub fn mask(event: &impl LogEvent, hidden: &[(u64, Message)]) -> Result<Record> {
    let seqs: Vec<_> = hidden.iter().map(|(seq, _)| *seq).collect();
    let run = Mask { start: seqs[0], end: seqs[seqs.len() - 1] };
    Ok(Record {
        surface_op: Some(SurfaceOp::Mask(run)),
        source_event_seqs: seqs,
        ..Record::new(event)?
    })
}

/// The runs of messages that a summary replaces. The newest messages stay, and so do what the person
/// has said in this turn and the loop's last instruction.
fn runs_to_hide<'a>(
    history: &'a [(u64, Message)],
    newest_bytes: usize,
    state: &State,
) -> Vec<&'a [(u64, Message)]> {
    let turn_start = state.seq_of::<TurnStart>().unwrap_or(0);
    let is_from_loop = |message: &Message| message.source.plugin.as_ref() == Some(&state.last_loop);
    let instruction =
        history.iter().rfind(|(_, message)| is_from_loop(message)).map(|(seq, _)| *seq);
    let stays = |(seq, message): &(u64, Message)| {
        *seq > turn_start && (message.is_persons() || Some(*seq) == instruction)
    };
    // A result stays with its call, and the model must see the results that it is waiting for.
    let mut end = tail_start(history, newest_bytes).min(history.len().saturating_sub(1));
    while end > 0 && history[end].1.answer().is_some() {
        end -= 1;
    }
    history[..end].split(stays).filter(|run| !run.is_empty()).collect()
}

/// Where the last `bytes` of the history begin.
fn tail_start(history: &[(u64, Message)], bytes: usize) -> usize {
    let mut total = 0;
    for (at, (_, message)) in history.iter().enumerate().rev() {
        total += bytes_of(message);
        if total > bytes {
            return at + 1;
        }
    }
    0
}

/// In the place of a summary: what was said and called, without the results.
pub fn outline(messages: &[(u64, Message)]) -> String {
    let mut text =
        "No summary could be made. This is an outline, without the results of tools:".to_owned();
    for (_, message) in messages.iter().filter(|(_, message)| message.answer().is_none()) {
        text += &format!("\n{}: {}", message.source.kind, message.text());
        for call in message.tool_calls() {
            let end = call.arguments.floor_char_boundary(OUTLINE_ARGUMENT_BYTES);
            text += &format!(" [{} {}]", call.name, &call.arguments[..end]);
        }
    }
    text
}
