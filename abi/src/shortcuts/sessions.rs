//! Reaching a session's log.

use crate::log::Record;
use crate::session::{Log, SessionHeader};
use crate::store::{Read, damaged};
use crate::{Context, Result, ResultExt};

impl Context {
    /// The log of a session.
    pub fn log(&self, session: &str) -> Log {
        Log { ctx: self.clone(), session: session.into() }
    }

    /// Passes each line of a stored log to `take`: the header, and then the events.
    pub async fn read_lines(
        &self,
        read: &Read,
        mut take: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let mut pieces = self.call(read);
        while let Some(piece) = pieces.item().await? {
            piece.text().lines().try_for_each(&mut take)?;
        }
        Ok(())
    }

    /// A whole stored log.
    pub async fn read_log(&self, session: &str) -> Result<(SessionHeader, Vec<Record>)> {
        self.call(&crate::session::Flush { session: session.into() }).await?;
        let mut header = None;
        let mut events = Vec::new();
        let take = |line: &str| {
            match header {
                None => header = Some(SessionHeader::parse(line)?),
                Some(_) => events.push(Record::parse(line, events.len() as u64)?),
            }
            Ok(())
        };
        self.read_lines(&Read { session: session.into(), salvage: false, tail: None }, take)
            .await
            .context(|| format!("session {session}"))?;
        Ok((header.ok_or_else(|| damaged("it is empty"))?, events))
    }
}
