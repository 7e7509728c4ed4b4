//! The usual calls about one session, as methods.

use super::{Append, GetState, History, Latest, Settle, State};
use crate::log::{EndReason, LogEvent, Record, TurnEnd};
use crate::message::{Message, Role};
use crate::{Context, Result};

/// One session's log, as seen from a context.
#[derive(Clone)]
pub struct Log {
    pub(crate) ctx: Context,
    pub(crate) session: String,
}

impl Log {
    /// Appends one event.
    pub async fn append(&self, event: &impl LogEvent) -> Result<()> {
        self.write(vec![Record::new(event)?], false).await.map(drop)
    }

    /// See [`Append`].
    pub async fn write(&self, events: Vec<Record>, flush: bool) -> Result<u64> {
        self.ctx.call(&Append { session: self.session.clone(), events, flush }).await
    }

    /// See [`GetState`].
    pub async fn state(&self) -> Result<State> {
        self.ctx.call(&GetState { session: self.session.clone() }).await
    }

    /// See [`Latest`].
    pub async fn latest<E: LogEvent>(&self) -> Result<Option<E>> {
        let request = Latest { session: self.session.clone(), kind: E::TYPE.into() };
        self.ctx.call(&request).await?.map(|record| record.payload()).transpose()
    }

    /// The same for a type that not every step logs, with no call if `state` shows that there is none.
    pub async fn latest_given<E: LogEvent>(&self, state: &State) -> Result<Option<E>> {
        if state.latest.is_some() && state.seq_of::<E>().is_none() {
            return Ok(None);
        }
        self.latest().await
    }

    /// How the latest turn ended. With none, that is as if it had been interrupted.
    pub async fn last_end(&self) -> Result<EndReason> {
        Ok(self.latest::<TurnEnd>().await?.map_or(EndReason::Interrupted, |end| end.reason))
    }

    /// The text of the model's latest reply.
    pub async fn last_reply(&self) -> Result<Option<String>> {
        let mut history = History::default();
        let mut last = None;
        let keep = |last: &mut Option<Message>, message: Message| {
            if message.role == Role::Assistant {
                *last = Some(message);
            }
            Ok(())
        };
        history.catch_up(self, u64::MAX, &mut last, keep).await?;
        Ok(last.map(|reply| reply.text()))
    }

    /// See [`Settle`].
    pub async fn settle(&self, end_turn: Option<EndReason>) -> Result<()> {
        self.ctx
            .call(&Settle { session: self.session.clone(), end_turn, ..Settle::default() })
            .await
    }
}
