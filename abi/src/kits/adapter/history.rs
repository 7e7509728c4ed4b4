//! From the log to a request's messages. Each is encoded once, and kept for later requests.

use super::Wire;
use super::request::Request;
use crate::log::LogEvent;
use crate::message::{Block, Message};
use crate::models::CallConfig;
use crate::session::History;
use crate::{Bytes, Context, Result};
use futures_util::lock::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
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
        self.sealed.extend((!part.is_empty()).then(|| part.into()));
    }
}

/// A session's history, as one model is sent it.
#[derive(Default)]
struct Encoded<S> {
    model: String,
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
        config: &CallConfig,
        takes_images: bool,
        ctx: &Context,
    ) -> Result<(Vec<Bytes>, usize)> {
        let shared = self.of(&request.session);
        let log = ctx.log(&request.session);
        let mut encoded = shared.lock().await;
        if encoded.model != config.model {
            let signed_from = log.latest::<SignaturesRefused>().await?.map_or(0, |it| it.before);
            *encoded = Encoded { model: config.model.clone(), signed_from, ..Encoded::default() };
        }
        let Encoded { history, parts, signed_from, .. } = &mut *encoded;
        let add = |parts: &mut Parts<S>, seq, message| {
            let message = suit(message, config, takes_images, seq >= *signed_from);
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
        for message in &request.extra {
            wire.message(&suit(message.clone(), config, takes_images, true), &mut state, &mut end)?;
        }
        wire.closing(state, &mut end)?;
        Ok((parts.sealed.iter().cloned().chain([end.into()]).collect(), parts.image_bytes))
    }
}

/// Takes out of a message what this model's provider would refuse the whole request over.
fn suit(mut message: Message, config: &CallConfig, takes_images: bool, signed: bool) -> Message {
    let same_provider = message.source.provider.as_ref() == Some(&config.provider);
    if !(signed && same_provider && message.source.model.as_ref() == Some(&config.model)) {
        message.source.replay_state = Value::Null;
    }
    message.content.retain(|block| same_provider || !matches!(block, Block::Reasoning { .. }));
    suit_blocks(&mut message.content, takes_images);
    message
}

fn suit_blocks(blocks: &mut [Block], takes_images: bool) {
    for block in blocks {
        match block {
            Block::ToolResult { content, .. } => suit_blocks(content, takes_images),
            Block::Image(image) if !takes_images || image.data.is_empty() => {
                *block = Block::Text { text: "[An image is left out: you cannot see it.]".into() }
            }
            Block::ToolCall(call) => {
                let is_object = call.arguments.trim_start().starts_with('{');
                if !is_object || serde_json::from_str::<IgnoredAny>(&call.arguments).is_err() {
                    call.arguments = "{}".into();
                }
                if call.name.is_empty() {
                    call.name = "unknown".into();
                }
            }
            _ => {}
        }
    }
}
