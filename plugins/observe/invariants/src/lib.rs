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
    /// The position and the messages of the last request.
    last: Option<(u64, Vec<u64>)>,
}

impl Seen {
    fn add(&mut self, event: &Record) -> Result<()> {
        if event.seq == self.length {
            self.length += 1;
            self.messages.extend(
                event
                    .message()?
                    .filter(|it| !it.content.is_empty())
                    .map(|it| (event.seq, event.mask(), it)),
            );
            self.headers.extend((event.kind == RequestHeader::TYPE).then(|| event.clone()));
        }
        Ok(())
    }
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<store::Read>();
    let sessions = Rc::new(RefCell::new(HashMap::<String, Seen>::new()));
    let heard = sessions.clone();
    ctx.listen(async move |Appended { session, events }, _| {
        heard
            .borrow_mut()
            .get_mut(&session)
            .map_or(Ok(()), |seen| events.iter().try_for_each(|event| seen.add(event)))
    });
    ctx.intercept(async move |stream: Received<Stream>, next| {
        let Generate { session, before, .. } = &stream.0;
        if sessions.borrow_mut().entry(session.clone()).or_default().length < *before {
            let (_, events) = next.read_log(session).await?;
            events.iter().try_for_each(|event| {
                sessions.borrow_mut().entry(session.clone()).or_default().add(event)
            })?;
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
    let folded = visible(
        seen.messages
            .iter()
            .filter(|(seq, ..)| *seq < before)
            .map(|(seq, mask, message)| (*seq, *mask, message)),
    );
    if !folded.iter().copied().eq(given.iter().map(|(seq, message)| (*seq, message))) {
        bail!(BROKEN => "the history at event {before} is not the fold of the log");
    }
    let header = seen.headers.iter().rfind(|header| header.seq < before);
    let logged =
        header.map(|event| event.payload::<RequestHeader>()).transpose()?.map(|it| it.header);
    if serde_json::to_value(logged)? != serde_json::to_value(&request.header)? {
        bail!(BROKEN => "the request's model, prompt or tools are not those that are logged");
    }
    check_pairs(given)?;

    let seqs: Vec<_> = given.iter().map(|(seq, _)| *seq).collect();
    if let Some((then, earlier)) = seen.last.replace((before, seqs.clone())) {
        let masked = seen.messages.iter().any(|(seq, mask, _)| *seq >= then && mask.is_some());
        if then <= before && !masked && !seqs.starts_with(&earlier) {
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
