//! One compaction: prune old tool output, and if that is not enough, summarise.

use crate::Config;
use crate::spill::cut;
use dsh_abi::log::*;
use dsh_abi::message::{Block, Message, new_id, text_of};
use dsh_abi::models::{self, Side};
use dsh_abi::session::{History, Latest, Log};
use dsh_abi::{Context, Result};
use serde::{Deserialize, Serialize};

/// The head and tail that a result keeps: at first, and when even a summary request would not fit.
const PRUNINGS: [(usize, usize); 3] = [(4096, 1024), (600, 300), (80, 0)];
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

fn bytes_of(message: &Message) -> usize {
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
    pub async fn run(&self, summarise: bool) -> Result<bool> {
        let log = self.log();
        let state = self.log().state().await?;
        let started = Started { compaction_id: new_id(), turn: state.at.turn };
        let length = log.write(vec![Record::new(&started)?], false).await?;
        // The provider's count tells how many bytes a token has in this session.
        let bytes = async || {
            Result::<_>::Ok(
                self.history().await?.iter().map(|(_, message)| bytes_of(message)).sum::<usize>()
                    as f64,
            )
        };
        let header = self
            .ctx
            .call(&Latest { session: self.agent.into(), kind: RequestHeader::TYPE.into() })
            .await?;
        let header = header.map_or(0, |it| it.data.get().len()) as f64;
        let window = self.window as f64
            * ((bytes().await? + header) / state.context_tokens.max(1) as f64).min(4.0);
        let exceeds = async |share: f64| Result::<_>::Ok(bytes().await? + header > window * share);
        let newest = (window * self.config.keep) as usize;

        self.prune(PRUNINGS[0], newest).await?;
        // Pruning alone must win enough room for many steps, or each would break the provider's cache.
        if summarise || exceeds((self.config.threshold + self.config.keep) / 2.0).await? {
            for (pruning, spared) in
                [(PRUNINGS[0], 0), (PRUNINGS[1], newest), (PRUNINGS[2], newest), (PRUNINGS[1], 0)]
            {
                if exceeds((self.config.threshold + 1.0) / 2.0).await? {
                    self.prune(pruning, spared).await?;
                }
            }
            self.summarise(newest, &state.last_loop).await?;
        }
        let after = log.state().await?;
        let hidden = self.history().await?.iter().any(|(seq, _)| *seq >= length);
        let text = format!(
            "compacted the history from about {} to {} tokens",
            state.context_tokens, after.context_tokens
        );
        let notice = hidden.then(|| Record::new(&Notice { text })).transpose()?;
        log.write(notice.into_iter().chain([Record::new(&Ended(started))?]).collect(), false)
            .await
            .map(|_| hidden)
    }

    async fn mask(&self, event: &impl LogEvent, hidden: &[(u64, Message)]) -> Result<()> {
        let (Some((start, _)), Some((end, _))) = (hidden.first(), hidden.last()) else {
            return Ok(());
        };
        let surface_op = Some(SurfaceOp::Mask(Mask { start: *start, end: *end }));
        let source_event_seqs = hidden.iter().map(|it| it.0).collect();
        self.log()
            .write(vec![Record { surface_op, source_event_seqs, ..Record::new(event)? }], false)
            .await
            .map(drop)
    }

    /// Cuts each long tool result, except those in the last `spared` bytes.
    async fn prune(&self, (head, tail): (usize, usize), spared: usize) -> Result<()> {
        let history = self.history().await?;
        let at = self.log().state().await?.at;
        for node in history[..tail_start(&history, spared)].chunks(1) {
            let mut message = node[0].1.clone();
            if let Some(Block::ToolResult { content, .. }) = message.content.first_mut()
                && let text = text_of(content)
                && (text.len() > (head + tail) * 8 / 5 + 100 || node[0].1.images().next().is_some())
            {
                *content = vec![Block::Text {
                    text: cut(&text, head, tail, "run the call again if you need them"),
                }];
                self.mask(&ToolResult { at, message, error: None, meta: Default::default() }, node)
                    .await?;
            }
        }
        Ok(())
    }

    /// What the person has said in this turn, and the loop's last instruction, stay as they are.
    async fn summarise(&self, newest: usize, loop_name: &str) -> Result<()> {
        let history = self.history().await?;
        let turn = self
            .ctx
            .call(&Latest { session: self.agent.into(), kind: TurnStart::TYPE.into() })
            .await?
            .map_or(0, |it| it.seq);
        let instruction = history
            .iter()
            .rfind(|(_, it)| it.source.plugin.as_deref() == Some(loop_name))
            .map(|it| it.0);
        let stays = |(seq, message): &(u64, Message)| {
            *seq > turn && (message.source.kind == "user" || Some(*seq) == instruction)
        };
        // A result stays with its call, and the model must see the results that it is waiting for.
        let mut end = tail_start(&history, newest).min(history.len().saturating_sub(1));
        while end > 0 && history[end].1.answer().is_some() {
            end -= 1;
        }
        let runs: Vec<_> = history[..end].split(stays).filter(|run| !run.is_empty()).collect();
        let ours = |message: &Message| message.source.plugin.as_deref() == Some(self.ctx.plugin());
        let Some((last, earlier)) =
            runs.split_last().filter(|_| !runs.iter().copied().flatten().all(|it| ours(&it.1)))
        else {
            return Ok(());
        };

        let summary = self.ask().await?.unwrap_or_else(|| outline(&runs.concat()));
        let summary = if summary.len() > newest {
            cut(&summary, newest / 2, newest / 2, "the summary was too long")
        } else {
            summary
        };
        let said = |text: &str| UserMessage(Message::from_plugin(self.ctx.plugin(), text));
        // The summary goes first, so that a crash in between loses nothing.
        self.mask(&said(&format!("<compacted-summary>\n{summary}\n</compacted-summary>")), last)
            .await?;
        for run in earlier.iter().filter(|run| run.len() > 1 || run[0].1.text() != EARLIER) {
            self.mask(&said(EARLIER), run).await?;
        }
        Ok(())
    }

    /// Gives nothing if the model will not or cannot summarise. Other failures end the turn, since
    /// they may pass, and a summary is worth waiting for.
    async fn ask(&self) -> Result<Option<String>> {
        let request = models::Request {
            agent: self.agent.into(),
            side: Some(Side { instruction: Some(INSTRUCTION.into()) }),
        };
        for _ in 0..2 {
            match self.ctx.call(&request).await {
                Ok(reply) if reply.message.text().trim().is_empty() => {}
                Ok(reply) => return Ok(Some(reply.message.text())),
                Err(error) if error.is(models::code::CONTEXT_WINDOW_EXCEEDED) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// Where the last `bytes` of the history begin.
fn tail_start(history: &[(u64, Message)], bytes: usize) -> usize {
    let mut total = 0;
    let kept = history.iter().rev().take_while(|(_, message)| {
        total += bytes_of(message);
        total <= bytes
    });
    history.len() - kept.count()
}

/// In the place of a summary: what was said and called, without the results.
fn outline(messages: &[(u64, Message)]) -> String {
    let lines =
        messages.iter().filter(|(_, message)| message.answer().is_none()).map(|(_, message)| {
            let calls = message.tool_calls().map(|call| {
                format!(
                    " [{} {}]",
                    call.name,
                    &call.arguments[..call.arguments.floor_char_boundary(200)]
                )
            });
            format!("\n{}: {}{}", message.source.kind, message.text(), calls.collect::<String>())
        });
    "No summary could be made. This is an outline, without the results of tools:".to_owned()
        + &lines.collect::<String>()
}
