//! `repair`.

use crate::rebuild::Rebuild;
use dsh_abi::host::Main;
use dsh_abi::log::{Notice, Record};
use dsh_abi::session::{Restore, SessionHeader};
use dsh_abi::{Context, Result, store};

pub async fn repair(id: &str, main: &Main, ctx: &Context) -> Result<String> {
    match ctx.read_log(id).await {
        Err(error) if error.is(store::DAMAGED) => {}
        sound => return sound.map(|_| format!("Session {id} is sound, and was left as it is.")),
    }
    let mut header = None;
    let mut rebuilt = Rebuild::default();
    let mut next = 0;
    let mut lost = Vec::new();
    let take = |line: &str| {
        header = header.take().or_else(|| SessionHeader::parse(line).ok());
        let Some(event) =
            serde_json::from_str::<Record>(line).ok().filter(|event| event.seq >= next)
        else {
            return Ok(());
        };
        lost.extend((event.seq > next).then(|| format!("events {next} to {}", event.seq - 1)));
        next = event.seq + 1;
        rebuilt.add(event)
    };
    ctx.read_lines(&store::Read { session: id.into(), salvage: true, tail: None }, take).await?;
    let listed = ctx
        .call(&store::List { cwd: None, prefix: id.into() })
        .await?
        .into_iter()
        .find(|it| it.id == id && it.cwd.is_absolute());
    let header = header.unwrap_or_else(|| {
        SessionHeader::new(listed.map_or(main.cwd.clone(), |summary| summary.cwd))
    });
    let lost = if lost.is_empty() {
        format!("whatever followed its first {next} events")
    } else {
        lost.join(", ")
    };
    rebuilt.append(&Notice { text: format!("this log was repaired, and has lost {lost}") })?;
    let header = SessionHeader { id: id.into(), ..header };
    let kept = rebuilt.events.len();
    let original = ctx
        .call(&Restore { header, events: rebuilt.events, replace: true })
        .await?
        .unwrap_or_default();
    Ok(format!(
        "Session {id} now has {kept} events, and has lost {lost}. The original is in {original}."
    ))
}
