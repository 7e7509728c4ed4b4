//! Closes what a step left open, whether it ended, failed, was cancelled or died with its process.

use crate::fold::{Fold, OpenCall};
use dsh_abi::approval::{Asked, Decided};
use dsh_abi::log::*;
use dsh_abi::message::{Block, Message};
use dsh_abi::{Error, Result, code};
use std::collections::BTreeMap;

pub fn closing_events(
    fold: &Fold,
    end_turn: Option<EndReason>,
    printed: &BTreeMap<String, String>,
) -> Result<Vec<Record>> {
    let at = fold.state.at;
    let mut events = Vec::new();
    let aborted = matches!(end_turn, Some(EndReason::Aborted { .. }));
    let asking = fold.latest.get(Asked::TYPE).filter(|asked| {
        fold.latest.get(Decided::TYPE).is_none_or(|decided| decided.seq < asked.seq)
    });
    let asking =
        asking.map(Record::payload::<Asked>).transpose()?.map(|asked| asked.question.call_id);
    for OpenCall { id, has_started } in &fold.open_calls {
        let mut error = if aborted && asking.as_ref() == Some(id) {
            Error::new(code::ABORTED, "the call was cancelled while it waited for approval")
        } else {
            unanswered(*has_started, aborted)
        };
        if let Some(text) = printed.get(id) {
            error.message += &format!(". The end of what it had printed:\n{text}");
        }
        events.push(Record::new(&ToolResult::failed(at, id, &error))?);
    }
    if aborted {
        let said: Vec<_> = fold
            .partial
            .blocks()
            .filter(|block| !matches!(block, Block::ToolCall(_)))
            .cloned()
            .collect();
        if !said.is_empty() {
            let message = Message::assistant(&fold.asked.provider, &fold.asked.model, said);
            events.push(Record::new(&AssistantMessage {
                at,
                message,
                usage: None,
                interrupted: true,
            })?);
        }
    }
    if fold.step_open {
        events.push(Record::new(&StepEnd(at))?);
    }
    if let Some(reason) = end_turn.filter(|_| fold.state.turn_open) {
        events.push(Record::new(&TurnEnd { turn: at.turn, reason })?);
    }
    Ok(events)
}

fn unanswered(started: bool, aborted: bool) -> Error {
    match (started, aborted) {
        (true, true) => Error::new(
            code::ABORTED,
            "the call was cancelled while it ran, and may have had some effect",
        ),
        (false, true) => {
            Error::new("ABORTED_BEFORE_DISPATCH", "the call was cancelled before it ran")
        }
        (true, false) => Error::new(
            "TOOL_OUTCOME_UNKNOWN",
            "the call was cut off, and its outcome is unknown; check for its effects before you repeat it",
        ),
        (false, false) => Error::new("TOOL_NOT_STARTED", "the call never ran"),
    }
}
