//! A copy of a session, up to the end of a turn.

use dsh_abi::approval::Granted;
use dsh_abi::log::{LogEvent, ModelChosen, Record, SandboxChosen, ToolCalled, TurnEnd, TurnStart};
use dsh_abi::session::{Forked, Restore, SessionHeader, now};
use dsh_abi::{Context, Result, bail, code};

pub async fn fork(
    (parent, mut events): (SessionHeader, Vec<Record>),
    turn: Option<u32>,
    ctx: &Context,
) -> Result<String> {
    let ends = |event: &Record| {
        event
            .read::<TurnEnd>()
            .ok()
            .flatten()
            .is_some_and(|end| turn.is_none_or(|turn| end.turn == turn))
    };
    let later = match (events.iter().rposition(ends), turn) {
        (_, Some(0)) => events.split_off(
            events.iter().position(|event| event.kind == TurnStart::TYPE).unwrap_or(events.len()),
        ),
        (Some(last), _) => events.split_off(last + 1),
        (None, Some(turn)) => {
            bail!(code::USAGE => "session {} has no turn {turn} that has ended", parent.id)
        }
        // Its first turn is still running. The copy closes it when it is resumed.
        (None, None) => Vec::new(),
    };
    let parent_session = Some(parent.id.clone());
    let seed_length = Some(events.len() as u64);
    // A copy must not regain what the person has since taken away.
    let mut kinds = vec![SandboxChosen::TYPE, Granted::TYPE];
    kinds.extend(turn.is_none().then_some(ModelChosen::TYPE));
    for choice in kinds.iter().filter_map(|kind| later.iter().rfind(|event| event.kind == *kind)) {
        events.push(Record { seq: events.len() as u64, ..choice.clone() });
    }
    let shared = events.iter().rev().find_map(|it| it.read::<TurnStart>().ok().flatten());
    let forked = Forked {
        from: parent.id,
        turn: shared.map_or(0, |start| start.turn),
        files_differ: later.iter().any(|event| event.kind == ToolCalled::TYPE),
    };
    events.push(Record { seq: events.len() as u64, time: now(), ..Record::new(&forked)? });
    let header = SessionHeader {
        parent_session,
        seed_length,
        git_commit: parent.git_commit,
        ..SessionHeader::new(parent.cwd)
    };
    let id = header.id.clone();
    ctx.call(&Restore { header, events, replace: false }).await.map(|_| id)
}
