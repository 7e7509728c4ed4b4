//! Reading the model's history, a page at a time.

use super::Log;
use crate::message::Message;
use crate::{RawJson, Result, service};
use serde::{Deserialize, Serialize};

/// Gives the next part of the model's history. [`History`] makes the calls for you.
#[derive(Serialize, Deserialize)]
pub struct ReadHistory {
    /// The session.
    pub session: String,
    /// Only events before this `seq` count. It must be 0, or lie in the current step, or after every mask.
    pub before: u64,
    /// What the caller already has.
    pub known: History,
}
service!(ReadHistory = "session/history" -> HistoryPage);

/// A part of the model's history.
#[derive(Serialize, Deserialize)]
pub struct HistoryPage<M = RawJson> {
    /// What the caller had is void, because of a mask or an earlier position.
    pub reset: bool,
    /// The next messages.
    pub messages: Vec<M>,
    /// The `seq` of each.
    #[serde(default)]
    pub seqs: Vec<u64>,
    /// Whether there are more.
    pub more: bool,
    /// What the caller has now.
    pub known: History,
}

/// How much of the model's history a reader has seen.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// How many masks had been applied.
    pub masks: usize,
    /// How many messages.
    pub messages: usize,
}

/// [`ReadHistory`], with messages that are parsed at once.
#[derive(Serialize, Deserialize)]
struct ReadMessages(ReadHistory);

impl crate::Service for ReadMessages {
    const NAME: &'static str = ReadHistory::NAME;
    type Item = ();
    type Reply = HistoryPage<Message>;
}

impl History {
    /// Brings `view` up to the log position `before`, by passing each new message to `add`. After
    /// a mask, `view` starts again from its default.
    pub async fn catch_up<V: Default>(
        &mut self,
        log: &Log,
        before: u64,
        view: &mut V,
        mut add: impl FnMut(&mut V, Message) -> Result<()>,
    ) -> Result<()> {
        self.walk(log, before, view, |view, _, message| add(view, message)).await
    }

    /// The whole history before a position, with the `seq` of each message.
    pub async fn whole(log: &Log, before: u64) -> Result<Vec<(u64, Message)>> {
        let mut all = Vec::new();
        let add = |all: &mut Vec<_>, seq, message| {
            all.push((seq, message));
            Ok(())
        };
        Self::default().walk(log, before, &mut all, add).await.map(|()| all)
    }

    pub(crate) async fn walk<V: Default>(
        &mut self,
        log: &Log,
        before: u64,
        view: &mut V,
        mut add: impl FnMut(&mut V, u64, Message) -> Result<()>,
    ) -> Result<()> {
        loop {
            let request = ReadHistory { session: log.session.clone(), before, known: *self };
            let page = log.ctx.call(&ReadMessages(request)).await?;
            if page.reset {
                *view = V::default();
            }
            // If `add` fails half-way, the next page must void what it left.
            self.masks = usize::MAX;
            for (message, seq) in page.messages.into_iter().zip(page.seqs) {
                add(view, seq, message)?;
            }
            *self = page.known;
            if !page.more {
                return Ok(());
            }
        }
    }
}
