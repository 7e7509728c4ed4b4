//! Folds a stored log.

use crate::fold::Fold;
use dsh_abi::log::{KNOWN_TYPES, Record};
use dsh_abi::session::{EventType, FORMAT_VERSION, SessionHeader};
use dsh_abi::{Context, Error, Result, ResultExt, bail, store};

pub async fn fold(id: &str, ctx: &Context) -> Result<Fold> {
    let declared: Vec<_> =
        ctx.members::<EventType>().await?.into_iter().map(|it| it.name).collect();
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
    if !(event.ignorable || KNOWN_TYPES.contains(&&*event.kind) || declared.contains(&event.kind)) {
        bail!(
            "event {seq} has the type `{}`, which no row knows; enable the plugin that wrote it",
            event.kind
        );
    }
    fold.append(&[event])
}
