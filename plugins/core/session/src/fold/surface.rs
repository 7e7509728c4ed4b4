//! The messages that the model sees, at the end of the log or earlier in the current step.

use dsh_abi::log::Mask;
use dsh_abi::message::Message;
use dsh_abi::session::{History, HistoryPage};
use dsh_abi::{RawJson, Result, bail, code};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::ops::Range;

const PAGE_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct Node {
    seq: u64,
    json: RawJson,
    weight: usize,
}

impl Node {
    pub fn of(seq: u64, message: &Message, json: &RawValue) -> Self {
        Self { seq, weight: message.weight(json.get().len()), json: json.to_owned() }
    }
}

#[derive(Default)]
pub struct Surface {
    nodes: Vec<Node>,
    /// The masks of the current step, each with its `seq`, its place, and what it hid.
    masks: Vec<(u64, usize, Vec<Node>)>,
    /// How many came before those, and the `seq` of the last.
    settled: (usize, u64),
    pub bytes: usize,
}

impl Surface {
    pub fn push(&mut self, node: Node) {
        self.bytes += node.weight;
        self.nodes.push(node);
    }

    /// No request of an earlier step is still under way, so what was hidden can be freed.
    pub fn settle(&mut self) {
        self.masks.drain(..).for_each(|(seq, ..)| self.settled = (self.settled.0 + 1, seq));
    }

    fn range(&self, mask: Mask) -> Option<Range<usize>> {
        let find = |wanted| self.nodes.iter().position(|node| node.seq == wanted);
        Some(find(mask.start)?..find(mask.end)? + 1).filter(|range| !range.is_empty())
    }

    pub fn check(&self, mask: Mask) -> Result<()> {
        if self.range(mask).is_none() {
            bail!(code::BAD_MESSAGE =>
                "events {} to {} are not a run of messages that the model sees",
                mask.start,
                mask.end
            );
        }
        Ok(())
    }

    pub fn mask(&mut self, mask: Mask, node: Node) {
        if let Some(range) = self.range(mask) {
            let at = range.start;
            let hidden = self.nodes[range.clone()].iter().map(|old| old.weight);
            self.bytes = self.bytes + node.weight - hidden.sum::<usize>();
            self.masks.push((node.seq, at, self.nodes.splice(range, [node]).collect()));
        }
    }

    pub fn page(&self, before: u64, known: History) -> Result<HistoryPage> {
        if before == 0 {
            let known = History { masks: usize::MAX, messages: 0 };
            return Ok(HistoryPage {
                reset: true,
                messages: Vec::new(),
                seqs: Vec::new(),
                more: false,
                known,
            });
        }
        if self.settled.0 > 0 && before <= self.settled.1 {
            bail!(
                "the history before event {before} has been masked since; read the stored log for it"
            );
        }
        let masks = self.masks.partition_point(|(seq, ..)| *seq < before);
        let mut nodes = Cow::Borrowed(&self.nodes[..]);
        for (_, at, hidden) in self.masks[masks..].iter().rev() {
            nodes.to_mut().splice(at..=at, hidden.iter().cloned());
        }
        let masks = masks + self.settled.0;
        let end = nodes.iter().rposition(|node| node.seq < before).map_or(0, |last| last + 1);
        let reset = known.masks != masks || known.messages > end;
        let start = if reset { 0 } else { known.messages };
        let mut bytes = 0;
        let fits = |node: &&Node| {
            let had_room = bytes < PAGE_BYTES;
            bytes += node.json.get().len();
            had_room
        };
        let page = nodes[start..end].iter().take_while(fits);
        let messages: Vec<_> = page.map(|node| node.json.clone()).collect();
        let known = History { masks, messages: start + messages.len() };
        let seqs = nodes[start..known.messages].iter().map(|node| node.seq).collect();
        Ok(HistoryPage { reset, messages, seqs, more: known.messages < end, known })
    }
}
