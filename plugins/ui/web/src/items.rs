//! A conversation, a page at a time from its end.

use crate::markdown;
use dsh_abi::entry::Entry;
use dsh_abi::log::Record;
use dsh_abi::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

const PAGE: usize = 60;
const FIRST_BYTES: usize = 256 << 10;

#[derive(Serialize)]
pub struct Item {
    seq: u64,
    #[serde(flatten)]
    entry: Entry,
    #[serde(skip_serializing_if = "Option::is_none")]
    html: Option<String>,
}

impl Item {
    pub fn of(event: &Record) -> Result<Option<Self>> {
        Ok(Entry::of(event)?.map(|entry| Self { seq: event.seq, entry, html: None }))
    }

    pub fn rendered(mut self) -> Self {
        if let Entry::Reply { text, .. } = &mut self.entry {
            self.html = Some(markdown::html(&std::mem::take(text)));
        }
        self
    }
}

/// `next` is the first event that the page has yet to get, and `earlier` what to ask for `before`.
pub async fn page(session: &str, before: Option<u64>, ctx: &Context) -> Result<Value> {
    let mut bytes = FIRST_BYTES;
    loop {
        let events = ctx.read_tail(session, bytes).await?;
        let Page { items, full } = last_page(&events, before)?;
        let read_all = match events.first() {
            Some(first) => first.seq == 0,
            None => bytes > 1 << 30,
        };
        if full || read_all {
            let next = events.last().map_or(0, |last| last.seq + 1);
            let earlier = if full { items.first().map(|it| it.seq) } else { None };
            return Ok(json!({ "items": items, "next": next, "earlier": earlier }));
        }
        bytes = bytes.saturating_mul(8);
    }
}

struct Page {
    items: Vec<Item>,
    /// It ended for its size, so there may be earlier items.
    full: bool,
}

fn last_page(events: &[Record], before: Option<u64>) -> Result<Page> {
    let mut items = Vec::new();
    let mut shown = 0;
    let mut full = false;
    let mut streaming = before.is_none();
    for event in events.iter().rev() {
        if before.is_some_and(|before| event.seq >= before) {
            continue;
        }
        let Some(item) = Item::of(event)? else { continue };
        // Only a reply that is still streaming needs its parts.
        if matches!(item.entry, Entry::Reply { .. } | Entry::Retry { .. } | Entry::TurnEnd { .. }) {
            streaming = false;
        }
        match item.entry {
            Entry::Delta { .. } if !streaming => continue,
            Entry::Delta { .. } => {}
            _ => shown += 1,
        }
        // A page does not start between a call and its result.
        full = shown >= PAGE && matches!(item.entry, Entry::Reply { .. } | Entry::User { .. });
        items.push(item.rendered());
        if full {
            break;
        }
    }
    items.reverse();
    Ok(Page { items, full })
}
