//! The messages that the model sees, at the end of the log or at any earlier position.

use dsh_abi::log::Mask;
use dsh_abi::session::{History, HistoryPage};
use dsh_abi::{RawJson, Result, bail};
use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

const PAGE_BYTES: usize = 128 << 10;

/// A message, and the `seq` of its event.
type Node = (u64, Rc<serde_json::value::RawValue>);

#[derive(Default)]
pub struct Surface {
    nodes: Vec<Node>,
    /// Each mask's `seq`, its place, and what it hid.
    masks: Vec<(u64, usize, Vec<Node>)>,
}

impl Surface {
    pub fn push(&mut self, seq: u64, message: RawJson) {
        self.nodes.push((seq, message.into()));
    }

    fn range(&self, mask: Mask) -> Option<Range<usize>> {
        let find = |wanted| self.nodes.iter().position(|(seq, _)| *seq == wanted);
        Some(find(mask.start)?..find(mask.end)? + 1).filter(|range| !range.is_empty())
    }

    pub fn check(&self, mask: Mask) -> Result<()> {
        if self.range(mask).is_none() {
            bail!(
                "events {} to {} are not a run of messages that the model sees",
                mask.start,
                mask.end
            );
        }
        Ok(())
    }

    pub fn mask(&mut self, seq: u64, mask: Mask, message: RawJson) {
        if let Some(range) = self.range(mask) {
            let at = range.start;
            self.masks.push((seq, at, self.nodes.splice(range, [(seq, message.into())]).collect()));
        }
    }

    pub fn page(&self, before: u64, known: History) -> HistoryPage {
        let masks = self.masks.partition_point(|(seq, ..)| *seq < before);
        let mut nodes = Cow::Borrowed(&self.nodes[..]);
        for (_, at, hidden) in self.masks[masks..].iter().rev() {
            nodes.to_mut().splice(at..=at, hidden.iter().cloned());
        }
        let end = nodes.iter().rposition(|(seq, _)| *seq < before).map_or(0, |last| last + 1);
        let reset = known.masks != masks || known.messages > end;
        let (start, mut bytes) = (if reset { 0 } else { known.messages }, 0);
        let fits = |(_, message): &&Node| {
            let had_room = bytes < PAGE_BYTES;
            bytes += message.get().len();
            had_room
        };
        let page = nodes[start..end].iter().take_while(fits);
        let messages: Vec<_> = page.map(|(_, message)| (**message).to_owned()).collect();
        let known = History { masks, messages: start + messages.len() };
        HistoryPage { reset, messages, more: known.messages < end, known }
    }
}
