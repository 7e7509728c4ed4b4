//! Folds a stored log.

use crate::fold::Fold;
use dsh_abi::log::{InboxSpliced, Queue};
use dsh_abi::log::{KNOWN_TYPES, Record};
use dsh_abi::session::{EventType, Restore, SessionHeader, now};
use dsh_abi::{Call, Context, Result, ResultExt, bail, store};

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
    let mut lines = 0u64;
    let count = |_: &str| {
        lines += 1;
        Ok(())
    };
    ctx.read_lines(&store::Read { session: id.into(), salvage: false, tail: None }, count).await?;
    Ok(lines.saturating_sub(1))
}

pub async fn fold(id: &str, mut declared: Vec<String>, ctx: &Context) -> Result<Fold> {
    declared.extend(declared_types(ctx).await?);
    let mut fold = None::<Fold>;
    let add = |line: &str| {
        let Some(fold) = &mut fold else {
            return SessionHeader::parse(line).map(|header| fold = Some(Fold::new(&header)));
        };
        let event = Record::parse(line, fold.length())?;
        if needs_a_row(&event) && !declared.contains(&event.kind) {
            bail!(
                "event {} has the type `{}`, which no row knows; enable the plugin that wrote it",
                event.seq,
                event.kind
            );
        }
        fold.append(&[event])
    };
    let read = store::Read { session: id.into(), salvage: false, tail: None };
    ctx.read_lines(&read, add).await.context(|| format!("cannot open session {id}"))?;
    fold.ok_or_else(|| store::damaged(format_args!("session {id} is empty")))
}

pub async fn restore(
    Restore { header, events, replace }: Restore,
    call: Call<Restore>,
) -> Result<Option<String>> {
    let session = header.id.clone();
    let mut fold = Fold::new(&header);
    let mut lines = String::new();
    if !store::is_id(&session) {
        bail!("`{session}` cannot be a session's id");
    }
    for event in events {
        let seq = fold.length();
        lines += &(event.to_line()? + "\n");
        if event.seq != seq {
            bail!("event {} stands where event {seq} should", event.seq);
        }
        fold.append(&[event]).context(|| format!("event {seq}"))?;
    }
    let state = fold.state();
    for (target, removed_count) in
        [(Queue::NextTurn, state.queued_turns), (Queue::NextStep, state.queued_steps)]
    {
        if removed_count > 0 {
            let emptied = InboxSpliced {
                target,
                start: 0,
                removed_count,
                inserted: Vec::new(),
                outcome: Some("canceled".into()),
            };
            let event = Record {
                seq: fold.length(),
                time: fold.summary.updated_at,
                ..Record::new(&emptied)?
            };
            lines += &(event.to_line()? + "\n");
            fold.append(&[event])?;
        }
    }
    let mut original = None;
    if replace {
        let whole = format!("{}\n{}", serde_json::to_string(&header)?, std::mem::take(&mut lines));
        original = Some(
            call.call(&store::Replace { session: session.clone(), lines: whole.into() }).await?,
        );
    } else {
        call.call(&store::Create { header }).await?;
    }
    let summary = Some(store::Summary { updated_at: now(), ..fold.summary });
    call.call(&store::Write { session, lines: lines.into(), rest: true, summary })
        .await
        .map(|()| original)
}
