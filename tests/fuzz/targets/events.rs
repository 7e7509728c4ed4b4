//! Any lines as a log. Folding may refuse them, and what `repair` makes of them must fold as far as
//! its events are valid by themselves.
#![no_main]

#[path = "../../../plugins/core/session/src/fold/mod.rs"]
mod fold;
#[path = "../../../plugins/ui/session/src/rebuild.rs"]
mod rebuild;
#[path = "../../../plugins/core/session/src/settle.rs"]
mod settle;

use dsh_abi::log::{EndReason, Record, sent_in_step};
use dsh_abi::session::History;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let events: Vec<Record> =
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let mut folded = fold::Fold::default();
    let mut rebuilt = rebuild::Rebuild::default();
    for event in events {
        let _ = dsh_abi::entry::Entry::of(&event);
        let _ = folded.append(&[Record { seq: folded.length(), ..event.clone() }]);
        let _ = folded.surface.page(event.seq, History::default());
        rebuilt.add(event).unwrap();
    }
    if let Ok(closing) =
        settle::closing_events(&folded, Some(EndReason::Interrupted), &Default::default())
    {
        folded.append(&closing).unwrap();
    }
    let _ = sent_in_step(&rebuilt.events, 1);
    let mut folded = fold::Fold::default();
    for event in rebuilt.events {
        match folded.append(&[event]) {
            Err(error) if error.message.contains("is not a valid") => break,
            appended => appended.unwrap(),
        }
    }
});
