//! A reply, as far as it has been decoded.

use super::failure::{excerpt, unexplained};
use crate::catalogue::ExplainFailure;
use crate::message::{Chunk, Finish, Usage, new_id};
use crate::models::code;
use crate::{Error, Result, bail};
use serde::Deserialize;

/// Far more than any model's output limit allows.
const MAX_REPLY_BYTES: u64 = 256 << 20;

/// What a [`Decoder`](super::Decoder) adds to.
#[derive(Default)]
pub struct Decoded {
    /// The provider's counts.
    pub usage: Option<Usage>,
    /// Why the model stopped, once the provider has said. `Stop` also stands for tool calls.
    pub finish: Option<Result<Finish>>,
    /// No further event matters.
    pub done: bool,
    /// Not yet sent. Neighbouring deltas of one block are joined.
    pub(super) chunks: Vec<Chunk>,
    pub(super) bytes: u64,
    /// It has text beyond reasoning and white space.
    has_text: bool,
    blocks: usize,
    call_ids: Vec<String>,
}

impl Decoded {
    /// Reads an event's JSON.
    pub fn parse<'a, T: Deserialize<'a>>(event: &'a str) -> Result<T> {
        serde_json::from_str(event).map_err(|error| {
            let message = format!("an event is invalid ({error}): {}", excerpt(event));
            Error::new(code::MALFORMED_RESPONSE, message)
        })
    }

    /// The error that an event reports.
    pub fn failure(event: &str) -> Error {
        super::failure::of_plain_body(event)
    }

    /// The end of a reply that the provider stopped for a reason of its own.
    pub fn stopped(reason: &str) -> Result<Finish> {
        Self::stopped_because(reason, "")
    }

    /// The same, with the provider's explanation.
    pub fn stopped_because(reason: &str, explanation: &str) -> Result<Finish> {
        let finish_reason = Some(reason.into());
        Err(unexplained(ExplainFailure {
            finish_reason,
            body: explanation.into(),
            ..ExplainFailure::default()
        }))
    }

    /// The index of a new block.
    pub fn open_block(&mut self) -> usize {
        self.blocks += 1;
        self.blocks - 1
    }

    /// The index of a new tool call, and its id, which is made up if the provider's will not do.
    pub fn open_call(&mut self, given: &str) -> (usize, String) {
        let usable = !given.is_empty() && self.call_ids.iter().all(|id| id != given);
        let id = if usable { given.into() } else { format!("call_{}", new_id()) };
        self.call_ids.push(id.clone());
        (self.open_block(), id)
    }

    /// Adds a delta.
    pub fn push(&mut self, mut chunk: Chunk) {
        let opens = matches!(chunk, Chunk::ToolCallDelta { name: Some(_), .. });
        self.has_text |= matches!(&chunk, Chunk::TextDelta { text, .. } if !text.trim().is_empty());
        let Some((index, more)) = delta_of(&mut chunk) else { return };
        self.bytes += more.len() as u64;
        match self.chunks.last_mut().and_then(delta_of) {
            Some((last, text)) if last == index && !opens => text.push_str(more),
            _ => self.chunks.push(chunk),
        }
    }

    pub(super) fn check_size(&self) -> Result<()> {
        if self.bytes > MAX_REPLY_BYTES {
            bail!(code::MALFORMED_RESPONSE => "the reply has over {} MiB", MAX_REPLY_BYTES >> 20);
        }
        Ok(())
    }

    pub(super) fn is_complete(&self) -> bool {
        self.done || self.finish.is_some()
    }

    pub(super) fn into_finish(self) -> Result<Finish> {
        if !self.is_complete() {
            bail!(code::STREAM_CLOSED => "the stream ended in the middle of the reply");
        }
        match self.finish.transpose()?.unwrap_or_default() {
            Finish::Stop if !self.call_ids.is_empty() => Ok(Finish::ToolCalls),
            Finish::Stop if self.bytes == 0 => {
                bail!(code::EMPTY_RESPONSE => "the model gave an empty reply")
            }
            Finish::Stop if !self.has_text => {
                bail!(code::EMPTY_RESPONSE => "the model stopped without an answer")
            }
            finish => Ok(finish),
        }
    }
}

fn delta_of(chunk: &mut Chunk) -> Option<(usize, &mut String)> {
    match chunk {
        Chunk::TextDelta { index, text }
        | Chunk::ReasoningDelta { index, text }
        | Chunk::ToolCallDelta { index, arguments_delta: text, .. } => Some((*index, text)),
        _ => None,
    }
}
