//! `repair`.

use crate::rebuild::Rebuild;
use dsh_abi::host::Main;
use dsh_abi::log::{Notice, Record};
use dsh_abi::session::{Restore, SessionHeader};
use dsh_abi::{Context, Result, store};
use std::path::PathBuf;

pub async fn repair(id: &str, main: &Main, ctx: &Context) -> Result<String> {
    match ctx.read_log(id).await {
        Err(error) if error.is(store::DAMAGED) => {}
        Err(error) => return Err(error),
        Ok(_) => return Ok(format!("Session {id} is sound, and was left as it is.")),
    }
    let mut header = None;
    let mut rebuilt = Rebuild::default();
    let mut next = 0;
    let mut lost = Vec::new();
    let take = |line: &str| {
        if header.is_none() {
            header = SessionHeader::parse(line).ok();
        }
        let Ok(event) = serde_json::from_str::<Record>(line) else { return Ok(()) };
        if event.seq < next {
            return Ok(());
        }
        if event.seq > next {
            lost.push(format!("events {next} to {}", event.seq - 1));
        }
        next = event.seq + 1;
        rebuilt.add(event)
    };
    ctx.read_lines(&store::Read { session: id.into(), salvage: true, tail: None }, take).await?;
    let listed_cwd = listed_cwd(id, ctx).await?;
    let header =
        header.unwrap_or_else(|| SessionHeader::new(listed_cwd.unwrap_or(main.cwd.clone())));
    let lost = if lost.is_empty() {
        format!("whatever followed its first {next} events")
    } else {
        lost.join(", ")
    };
    rebuilt.append(&Notice { text: format!("this log was repaired, and has lost {lost}") })?;
    let header = SessionHeader { id: id.into(), ..header };
    let kept = rebuilt.events.len();
    let restore = Restore { header, events: rebuilt.events, replace: true };
    let original = ctx.call(&restore).await?.unwrap_or_default();
    Ok(format!(
        "Session {id} now has {kept} events, and has lost {lost}. The original is in {original}."
    ))
}

/// The store's summary may still know the workspace of a log that has lost its header.
async fn listed_cwd(id: &str, ctx: &Context) -> Result<Option<PathBuf>> {
    let summaries = ctx.call(&store::List { cwd: None, prefix: id.into() }).await?;
    let summary = summaries.into_iter().find(|it| it.id == id && it.cwd.is_absolute());
    Ok(summary.map(|summary| summary.cwd))
}
