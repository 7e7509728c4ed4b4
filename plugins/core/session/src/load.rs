//! Folds a stored log.

use crate::fold::Fold;
use dsh_abi::log::{KNOWN_TYPES, Record};
use dsh_abi::session::{EventType, FORMAT_VERSION, SessionHeader};
use dsh_abi::{Context, Error, Result, ResultExt, bail, store};

fn needs_a_row(event: &Record) -> bool {
    !event.ignorable && !KNOWN_TYPES.contains(&&*event.kind)
}

async fn declared_types(ctx: &Context) -> Result<Vec<String>> {
    Ok(ctx.members::<EventType>().await?.into_iter().map(|member| member.name).collect())
}

/// Refuses to write what could never be read back.
pub async fn check_declared(events: &[Record], ctx: &Context) -> Result<()> {
    for Record { kind, .. } in events.iter().filter(|event| needs_a_row(event)) {
        if !declared_types(ctx).await?.contains(kind) {
            bail!("`{kind}` is not ignorable, so a row must provide it as a `session::EventType`");
        }
    }
    Ok(())
}

/// How many events the store has.
pub async fn stored_length(id: &str, ctx: &Context) -> Result<u64> {
    ctx.call(&store::Claim { session: id.into() }).await?;
    let (mut read, mut lines) = (ctx.call(&store::Read { session: id.into() }), 0);
    while let Some(more) = read.item().await? {
        lines += memchr::memchr_iter(b'\n', &more).count() as u64;
    }
    Ok(lines.saturating_sub(1))
}

pub async fn fold(id: &str, mut declared: Vec<String>, ctx: &Context) -> Result<Fold> {
    declared.extend(declared_types(ctx).await?);
    let (mut read, mut fold) = (ctx.call(&store::Read { session: id.into() }), None);
    while let Some(lines) = read.item().await? {
        add_lines(&mut fold, &lines, &declared).context(|| format!("cannot open session {id}"))?;
    }
    fold.ok_or_else(|| Error::new(store::DAMAGED, format_args!("the log of session {id} is empty")))
}

fn add_lines(fold: &mut Option<Fold>, lines: &[u8], declared: &[String]) -> Result<()> {
    for line in str::from_utf8(lines)?.lines() {
        match fold {
            Some(fold) => add_event(fold, line, declared)?,
            None => *fold = Some(begin(line)?),
        }
    }
    Ok(())
}

fn begin(line: &str) -> Result<Fold> {
    let header: SessionHeader =
        serde_json::from_str(line).context(|| "its header is unreadable")?;
    if header.version != FORMAT_VERSION {
        bail!(
            "it has format {}, and this host reads format {FORMAT_VERSION}; upgrade the host",
            header.version
        );
    }
    Ok(Fold::new(&header))
}

fn add_event(fold: &mut Fold, line: &str, declared: &[String]) -> Result<()> {
    let seq = fold.length();
    let event: Record =
        serde_json::from_str(line).context(|| format!("event {seq} is unreadable"))?;
    if event.seq != seq {
        bail!(store::DAMAGED => "event {} stands where event {seq} should", event.seq);
    }
    if needs_a_row(&event) && !declared.contains(&event.kind) {
        bail!(
            "event {seq} has the type `{}`, which no row knows; enable the plugin that wrote it",
            event.kind
        );
    }
    fold.append(&[event])
}
