//! Makes a sound log of events that have gaps, or come from another format: numbered without gaps,
//! with each call answered, and with masks that name messages that are there.

use dsh_abi::log::*;
use dsh_abi::message::Message;
use dsh_abi::{Error, Result};
use std::ops::Range;

#[derive(Default)]
pub struct Rebuild {
    pub events: Vec<Record>,
    /// How many were of no use.
    pub dropped: usize,
    /// The model's history.
    surface: Vec<Seqs>,
    /// The ids of the calls that have no result yet.
    open_calls: Vec<String>,
    /// The latest step.
    at: Position,
}

/// Where a message stands in each log.
struct Seqs {
    /// Nothing for a message of our own.
    old: Option<u64>,
    /// Nothing for a message that is not kept.
    new: Option<u64>,
}

impl Rebuild {
    pub fn of_sound(events: Vec<Record>) -> Self {
        Self { events, ..Self::default() }
    }

    /// Adds an event of our own.
    pub fn append(&mut self, event: &impl LogEvent) -> Result<()> {
        let time = self.events.last().map_or(0, |last| last.time);
        self.push(Record { time, ..Record::new(event)? });
        Ok(())
    }

    fn push(&mut self, event: Record) -> u64 {
        let seq = self.events.len() as u64;
        self.events.push(Record { seq, source_event_seqs: Vec::new(), ..event });
        seq
    }

    /// Notes a message that masks may name, but that the new log does not have.
    pub fn skip_message(&mut self, seq: u64, mask: Option<Mask>) {
        if let Some(mask) = mask
            && let Some(at) = self.place_of(mask.start)
            && self.surface[at].new.is_none()
        {
            self.surface[at].old = Some(seq);
        } else {
            self.surface.push(Seqs { old: Some(seq), new: None });
        }
    }

    fn place_of(&self, old_seq: u64) -> Option<usize> {
        self.surface.iter().position(|seqs| seqs.old == Some(old_seq))
    }

    pub fn add(&mut self, event: Record) -> Result<()> {
        let Ok(message) = event.message() else {
            self.dropped += 1;
            return Ok(());
        };
        let Some(message) = message else {
            if let Ok(Some(start)) = event.read::<StepStart>() {
                self.at = start.at;
            }
            self.push(Record { surface_op: None, ..event });
            return Ok(());
        };
        // Only a reply opens calls, so no result could answer these.
        if message.tool_calls().next().is_some() && event.kind != AssistantMessage::TYPE {
            self.dropped += 1;
            return Ok(());
        }
        if let Some(mask) = event.mask() {
            self.add_mask(event, mask);
            return Ok(());
        }
        self.add_message(event, &message)
    }

    fn add_mask(&mut self, mut event: Record, mask: Mask) {
        // Without it the model only sees more.
        let Some((places, renumbered)) = self.renumber(mask) else {
            self.dropped += 1;
            return;
        };
        event.surface_op = Some(SurfaceOp::Mask(renumbered));
        let old = Some(event.seq);
        let new = Some(self.push(event));
        self.surface.splice(places, [Seqs { old, new }]);
    }

    /// The part of the history that a mask covers, and the same mask for the new log.
    fn renumber(&self, mask: Mask) -> Option<(Range<usize>, Mask)> {
        let places = self.place_of(mask.start)?..self.place_of(mask.end)? + 1;
        let covered = self.surface.get(places.clone())?;
        let start = covered.iter().find_map(|seqs| seqs.new)?;
        let end = covered.iter().rev().find_map(|seqs| seqs.new)?;
        Some((places, Mask { start, end }))
    }

    fn add_message(&mut self, event: Record, message: &Message) -> Result<()> {
        let old = Some(event.seq);
        if let Some((id, _)) = message.answer() {
            let Some(at) = self.open_calls.iter().position(|open| open == id) else {
                self.dropped += 1;
                self.surface.push(Seqs { old, new: None });
                return Ok(());
            };
            self.fail_oldest_calls(at)?;
            self.open_calls.remove(0);
        } else {
            self.fail_oldest_calls(self.open_calls.len())?;
        }
        self.open_calls.extend(message.tool_calls().map(|call| call.id.clone()));
        let seq =
            self.push(Record { surface_op: Some(SurfaceOp::Append(Append::Append)), ..event });
        let new = if message.content.is_empty() { None } else { Some(seq) };
        self.surface.push(Seqs { old, new });
        Ok(())
    }

    fn fail_oldest_calls(&mut self, count: usize) -> Result<()> {
        let lost: Vec<_> = self.open_calls.drain(..count).collect();
        for id in lost {
            let error = Error::new(
                "TOOL_OUTCOME_UNKNOWN",
                "the result of this call is lost; check for its effects before you repeat it",
            );
            self.surface.push(Seqs { old: None, new: Some(self.events.len() as u64) });
            self.append(&ToolResult::failed(self.at, &id, &error))?;
        }
        Ok(())
    }
}
