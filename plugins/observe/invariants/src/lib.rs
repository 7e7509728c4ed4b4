//! Checks each model request against a full fold of the stored log, and fails one that breaks a
//! law. Its work grows with the session, so it is for tests.

use dsh_abi::log::{LogEvent, Mask, Record, RequestHeader, visible};
use dsh_abi::message::Message;
use dsh_abi::models::{Generate, Stream};
use dsh_abi::session::{Appended, History};
use dsh_abi::{Context, Received, Result, bail, store};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

const BROKEN: &str = "INVARIANT_BROKEN";

/// A session's events, as far as they matter here.
#[derive(Default)]
struct Seen {
    length: u64,
    messages: Vec<(u64, Option<Mask>, Message)>,
    headers: Vec<Record>,
    last_request: Option<Request>,
}

struct Request {
    /// How many events the log had.
    before: u64,
    /// The numbers of the events that were its messages.
    seqs: Vec<u64>,
}

impl Seen {
    /// Passes over each event that is not the next.
    fn add(&mut self, events: &[Record]) -> Result<()> {
        for event in events {
            if event.seq != self.length {
                continue;
            }
            self.length += 1;
            if let Some(message) = event.message()?
                && !message.content.is_empty()
            {
                self.messages.push((event.seq, event.mask(), message));
            }
            if event.kind == RequestHeader::TYPE {
                self.headers.push(event.clone());
            }
        }
        Ok(())
    }
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<store::Read>();
    let sessions = Rc::new(RefCell::new(HashMap::<String, Seen>::new()));
    let heard = sessions.clone();
    ctx.listen(async move |Appended { session, events }, _| {
        if let Some(seen) = heard.borrow_mut().get_mut(&session) {
            seen.add(&events)?;
        }
        Ok(())
    });
    ctx.intercept(async move |stream: Received<Stream>, next| {
        let Generate { session, before, .. } = &stream.0;
        // A trial brings its own history. What it changes is checked with the next request.
        if *before == 0 {
            return next.run(&stream).await;
        }
        if sessions.borrow_mut().entry(session.clone()).or_default().length < *before {
            let (_, events) = next.read_log(session).await?;
            sessions.borrow_mut().entry(session.clone()).or_default().add(&events)?;
        }
        let given = History::whole(&next.log(session), *before).await?;
        check(&stream.0, &given, sessions.borrow_mut().entry(session.clone()).or_default())?;
        next.run(&stream).await
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

fn check(request: &Generate, given: &[(u64, Message)], seen: &mut Seen) -> Result<()> {
    let before = request.before;
    if seen.length < before {
        bail!(BROKEN => "the request is for {before} events, and the store has only {}", seen.length);
    }
    let earlier = seen.messages.iter().filter(|(seq, ..)| *seq < before);
    let folded = visible(earlier.map(|(seq, mask, message)| (*seq, *mask, message)));
    if !folded.iter().copied().eq(given.iter().map(|(seq, message)| (*seq, message))) {
        bail!(BROKEN => "the history at event {before} is not the fold of the log");
    }
    let header = seen.headers.iter().rfind(|header| header.seq < before);
    let logged = match header {
        Some(event) => Some(event.payload::<RequestHeader>()?.header),
        None => None,
    };
    if serde_json::to_value(logged)? != serde_json::to_value(&request.header)? {
        bail!(BROKEN => "the request's model, prompt or tools are not those that are logged");
    }
    check_pairs(given)?;

    let seqs: Vec<_> = given.iter().map(|(seq, _)| *seq).collect();
    if let Some(last) = seen.last_request.replace(Request { before, seqs: seqs.clone() }) {
        let masked =
            seen.messages.iter().any(|(seq, mask, _)| *seq >= last.before && mask.is_some());
        if last.before <= before && !masked && !seqs.starts_with(&last.seqs) {
            bail!(BROKEN => "the request at event {before} does not extend the one before it");
        }
    }
    Ok(())
}

/// Each call is followed by its result, in the model's order.
fn check_pairs(history: &[(u64, Message)]) -> Result<()> {
    let mut messages = history.iter();
    while let Some((seq, message)) = messages.next() {
        let unanswered = message.tool_calls().any(|call| {
            messages.next().and_then(|(_, it)| it.answer()).is_none_or(|(id, _)| id != call.id)
        });
        if unanswered || message.answer().is_some() {
            bail!(BROKEN => "at event {seq}, calls and results are not in pairs");
        }
    }
    Ok(())
}
