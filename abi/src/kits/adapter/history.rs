//! From the log to a request's messages. Each is encoded once, and kept for later requests.

use super::Wire;
use super::request::Request;
use super::suit::{CallIds, Recipient};
use crate::log::LogEvent;
use crate::session::History;
use crate::{Bytes, Context, Result};
use futures_util::lock::Mutex;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

const MAX_PART_BYTES: usize = 256 << 10;
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// A provider has refused signed reasoning, as it may once earlier messages have changed. That of
/// the replies before this position is not sent again.
#[derive(Serialize, Deserialize)]
pub struct SignaturesRefused {
    pub before: u64,
}

impl LogEvent for SignaturesRefused {
    const TYPE: &'static str = "llm/signatures-refused";
}

#[derive(Default)]
struct Parts<S> {
    sealed: Vec<Bytes>,
    fresh: Vec<u8>,
    state: S,
    call_ids: CallIds,
    image_bytes: usize,
}

impl<S> Parts<S> {
    /// Joins parts of like size, so that there are few, and no byte is copied more than a few times.
    fn seal(&mut self) {
        let mut part = std::mem::take(&mut self.fresh);
        let joins = |last: &Bytes, part: &[u8]| {
            last.len() <= 2 * part.len() && last.len() + part.len() <= MAX_PART_BYTES
        };
        while let Some(last) = self.sealed.pop_if(|last| joins(last, &part)) {
            part = [&last, &*part].concat();
        }
        part.shrink_to_fit();
        if !part.is_empty() {
            self.sealed.push(part.into());
        }
    }
}

/// A session's history, as one model is sent it.
#[derive(Default)]
struct Encoded<S> {
    recipient: Option<Recipient>,
    signed_from: u64,
    history: History,
    parts: Parts<S>,
}

type Shared<S> = Rc<Mutex<Encoded<S>>>;

#[derive(Default)]
pub struct Histories<S>(RefCell<HashMap<String, (Instant, Shared<S>)>>);

impl<S: Default + Clone> Histories<S> {
    fn of(&self, session: &str) -> Shared<S> {
        let mut all = self.0.borrow_mut();
        let now = Instant::now();
        if !all.contains_key(session) {
            all.retain(|_, (used, _)| now - *used < FORGET_AFTER);
        }
        let (used, encoded) = all.entry(session.into()).or_insert_with(|| (now, Rc::default()));
        *used = now;
        encoded.clone()
    }

    pub fn forget(&self, session: &str) {
        self.0.borrow_mut().remove(session);
    }

    /// The rest of a body after its opening, and how much of that is the data of images.
    pub async fn encode(
        &self,
        wire: &impl Wire<State = S>,
        request: &Request,
        recipient: &Recipient,
        may_sign: bool,
        ctx: &Context,
    ) -> Result<(Vec<Bytes>, usize)> {
        let shared = self.of(&request.session);
        let log = ctx.log(&request.session);
        let mut encoded = shared.lock().await;
        if encoded.recipient.as_ref() != Some(recipient) {
            let signed_from = log.latest::<SignaturesRefused>().await?.map_or(0, |it| it.before);
            *encoded =
                Encoded { recipient: Some(recipient.clone()), signed_from, ..Encoded::default() };
        }
        let Encoded { history, parts, signed_from, .. } = &mut *encoded;
        let add = |parts: &mut Parts<S>, seq, message| {
            let message = recipient.suit(message, seq >= *signed_from, &mut parts.call_ids);
            parts.image_bytes += message.image_bytes();
            wire.message(&message, &mut parts.state, &mut parts.fresh)?;
            if parts.fresh.len() >= MAX_PART_BYTES / 2 {
                parts.seal();
            }
            Ok(())
        };
        history.walk(&log, request.before, parts, add).await?;
        parts.seal();

        let mut state = parts.state.clone();
        let mut end = Vec::new();
        if !request.extra.is_empty() {
            let mut call_ids = parts.call_ids.clone();
            for message in &request.extra {
                wire.message(
                    &recipient.suit(message.clone(), may_sign, &mut call_ids),
                    &mut state,
                    &mut end,
                )?;
            }
        }
        wire.closing(state, &mut end)?;
        Ok((parts.sealed.iter().cloned().chain([end.into()]).collect(), parts.image_bytes))
    }
}
