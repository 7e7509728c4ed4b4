//! Finding, showing and copying sessions for the person.

use crate::commands::{Copied, Reply};
use crate::log::Record;
use crate::store::{self, List, Read};
use crate::{Context, Result, code};
use std::path::PathBuf;

impl Context {
    /// The sessions in which a person has said something, the latest first.
    pub async fn conversations(&self, cwd: Option<PathBuf>) -> Result<Vec<store::Summary>> {
        let mut all = self.call(&store::List { cwd, ..store::List::default() }).await?;
        all.retain(|it| it.parent.is_none() && !it.is_blank());
        Ok(all)
    }

    /// The id of the one session that starts with `prefix`.
    pub async fn find_session(&self, prefix: &str) -> Result<String> {
        let found = self.call(&List { cwd: None, prefix: prefix.into() }).await?;
        let ids: Vec<_> =
            found.iter().map(|summary| &*summary.id).filter(|_| !prefix.is_empty()).collect();
        match ids[..] {
            _ if ids.contains(&prefix) => Ok(prefix.into()),
            [only] => Ok(only.into()),
            [] => {
                crate::bail!(code::USAGE => "there is no session `{prefix}`; see `dsh-host session list`")
            }
            _ => {
                crate::bail!(code::USAGE => "several sessions start with `{prefix}`: {}", ids[..ids.len().min(8)].join(", "))
            }
        }
    }

    /// The events in about the last `bytes` of a log.
    pub async fn read_tail(&self, session: &str, bytes: usize) -> Result<Vec<Record>> {
        self.call(&crate::session::Flush { session: session.into() }).await?;
        let mut pieces =
            self.call(&Read { session: session.into(), salvage: false, tail: Some(bytes) });
        let mut kept = Vec::new();
        while let Some(piece) = pieces.item().await? {
            kept.extend_from_slice(&piece);
            if kept.len() > bytes.saturating_mul(2) {
                kept.drain(..kept.len() - bytes);
            }
        }
        // The first line is the header, or has been cut.
        let lines = kept[kept.len().saturating_sub(bytes)..].split(|byte| *byte == b'\n').skip(1);
        lines
            .filter(|line| !line.is_empty())
            .map(|line| Ok(serde_json::from_slice(line)?))
            .collect()
    }

    /// Forks a session for the person, and gives the reply that leads them to the copy.
    pub async fn fork_for_person(&self, session: &str, turn: Option<u32>) -> Result<Reply> {
        let copy = self.call(&crate::session::Fork { session: session.into(), turn }).await?;
        let offer = self.serial(&Copied { session: copy.clone() }).await?.unwrap_or_default();
        let text = format!("This is a copy. The original is {session}.\n{}", offer.text);
        Ok(Reply { text: text.trim_end().into(), choices: offer.choices, session: Some(copy) })
    }
}
