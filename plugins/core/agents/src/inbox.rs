//! Takes messages out of an inbox. The log knows them by their place, so the agent must be locked.

use crate::begin::Claim;
use dsh_abi::log::{InboxSpliced, Queue, Record};
use dsh_abi::message::Message;
use dsh_abi::session::{Peek, PeekInbox};
use dsh_abi::{Context, Result};

fn removal(target: Queue, start: usize, count: usize, outcome: Option<&str>) -> InboxSpliced {
    let outcome = outcome.map(Into::into);
    InboxSpliced { target, start, removed_count: count, inserted: Vec::new(), outcome }
}

/// Gives those that it has removed.
pub async fn remove(
    agent: &str,
    is_meant: impl Fn(&Message) -> bool,
    ctx: &Context,
) -> Result<Vec<Message>> {
    let queued = ctx.call(&Peek { session: agent.into() }).await?.queued;
    let mut splices: Vec<InboxSpliced> = Vec::new();
    let mut removed = Vec::new();
    for target in [Queue::NextStep, Queue::NextTurn] {
        let mut kept = 0;
        for (_, message) in queued.iter().filter(|(queue, _)| *queue == target) {
            if !is_meant(message) {
                kept += 1;
                continue;
            }
            removed.push(message.clone());
            match splices.last_mut().filter(|last| last.target == target && last.start == kept) {
                Some(last) => last.removed_count += 1,
                None => splices.push(removal(target, kept, 1, Some("canceled"))),
            }
        }
    }
    if !splices.is_empty() {
        let events = splices.iter().map(Record::new).collect::<Result<_>>()?;
        ctx.log(agent).write(events, false).await?;
    }
    Ok(removed)
}

/// The claim is logged together with the step, so that no crash or cancel can lose its messages.
/// Gives false, with nothing logged, if one of them has been withdrawn.
pub async fn claim(claim: Claim, ctx: &Context) -> Result<bool> {
    let inbox = ctx.call(&PeekInbox { session: claim.agent.clone() }).await?;
    let mut events = Vec::new();
    for (target, ids, waiting) in [
        (Queue::NextStep, claim.next_step, inbox.next_step),
        (Queue::NextTurn, Vec::from_iter(claim.next_turn), Vec::from_iter(inbox.next_turn)),
    ] {
        if !waiting.iter().map(|it| &it.id).take(ids.len()).eq(&ids) {
            return Ok(false);
        }
        if !ids.is_empty() {
            events.push(Record::new(&removal(target, 0, ids.len(), None))?);
        }
    }
    events.extend(claim.events);
    ctx.log(&claim.agent).write(events, false).await.map(|_| true)
}
