//! Moves input from the inbox into a new step.

use dsh_abi::agents::{BeginStep, PreStep};
use dsh_abi::log::*;
use dsh_abi::message::Message;
use dsh_abi::session::{Forked, Inbox, PeekInbox, State};
use dsh_abi::{Call, Context, Result, service};
use serde::{Deserialize, Serialize};

const NEW_STRATEGY: &str = "The working strategy has changed. Its earlier instructions about phases no longer \
    apply. Carry on until the user's task is done.";
const FILES_DIFFER: &str = "This conversation is a copy of one that went on. The files may still have the changes \
    of its later turns, so look before you rely on what you saw above.";

/// Takes these messages from the front of the inbox, and logs these events with that.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub agent: String,
    pub next_step: Vec<String>,
    pub next_turn: Option<String>,
    pub events: Vec<Record>,
}
service!(Claim = "core-agents/claim" -> bool);

pub async fn begin_step(request: BeginStep, call: Call<BeginStep>) -> Result<Option<Position>> {
    let BeginStep { agent, loop_name } = request;
    let log = call.log(&agent);
    // The person may withdraw a message while policies look at it.
    loop {
        let state = log.state().await?;
        let inbox = match state.queued_steps + state.queued_turns {
            0 => Inbox::default(),
            _ => call.call(&PeekInbox { session: agent.clone() }).await?,
        };
        let at = Position { step: state.at.step + 1, ..state.at };
        let opening = if at.step == 1 { inbox.next_turn } else { None };
        let mut claim = Claim {
            agent: agent.clone(),
            next_step: inbox.next_step.iter().map(|it| it.id.clone()).collect(),
            next_turn: opening.as_ref().map(|it| it.id.clone()),
            events: Vec::new(),
        };
        let mut messages = remarks(&state, &loop_name, &call).await?;
        messages.extend(inbox.next_step.into_iter().chain(opening));
        let admitted = call.call(&PreStep { agent: agent.clone(), at, messages }).await?;
        let begun = admitted.is_some().then_some(at);
        if let Some(messages) = admitted {
            claim.events.push(Record::new(&StepStart { at, loop_name: loop_name.clone() })?);
            for message in messages {
                claim.events.push(Record::new(&UserMessage(message))?);
            }
        }
        if claim.next_step.is_empty() && claim.next_turn.is_none() {
            log.write(claim.events, false).await?;
            return Ok(begun);
        }
        if call.call(&claim).await? {
            return Ok(begun);
        }
        if at.step == 1 && log.state().await.map(|it| it.queued_steps + it.queued_turns)? == 0 {
            return Ok(None);
        }
    }
}

/// What the model must know before it reads on.
async fn remarks(state: &State, loop_name: &str, ctx: &Context) -> Result<Vec<Message>> {
    let mut texts = Vec::new();
    if state.loop_instructed && state.last_loop != loop_name {
        texts.push(NEW_STRATEGY);
    }
    if state.at.step == 0
        && let Some(forked) = ctx.log(&state.id).latest_given::<Forked>(state).await?
        && forked.files_differ
        && forked.turn + 1 == state.at.turn
    {
        texts.push(FILES_DIFFER);
    }
    Ok(texts.into_iter().map(|text| Message::from_plugin(ctx.plugin(), text)).collect())
}
