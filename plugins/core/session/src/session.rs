//! One open session: appending to it, and getting what was appended to the store.

use crate::fold::Fold;
use dsh_abi::log::{LogEvent, Record, TurnEnd};
use dsh_abi::session::{Appended, now};
use dsh_abi::{Bytes, Context, Result, ResultExt, store};
use futures_util::lock::Mutex;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

const WRITE_WITHIN: Duration = Duration::from_millis(150);

pub struct Session {
    id: String,
    pub fold: RefCell<Fold>,
    unwritten: RefCell<Vec<u8>>,
    write_due: Cell<bool>,
    /// The turn of which the store last got a summary.
    summarised: Cell<u32>,
    /// Whether a write ended with the store's process, so that it may or may not have happened.
    writing: Mutex<bool>,
}

impl Session {
    pub fn new(id: &str, fold: Fold) -> Rc<Self> {
        Rc::new(Self {
            id: id.into(),
            fold: fold.into(),
            unwritten: RefCell::default(),
            write_due: Cell::new(false),
            summarised: Cell::new(0),
            writing: Mutex::new(false),
        })
    }

    pub async fn append(
        self: Rc<Self>,
        mut events: Vec<Record>,
        flush: bool,
        ctx: &Context,
    ) -> Result<u64> {
        let length = self.commit(&mut events)?;
        let ends_turn = events.iter().any(|event| event.kind == TurnEnd::TYPE);
        if !events.is_empty() {
            ctx.emit(&Appended { session: self.id.clone(), events })?;
        }
        if flush || ends_turn {
            self.flush(ends_turn, ctx).await?;
        } else if !self.write_due.replace(true) {
            let root = ctx.root();
            ctx.root().spawn("write log", async move {
                root.sleep(WRITE_WITHIN).await?;
                let _hold = root.hold_state().await;
                self.write_due.set(false);
                self.flush(false, &root).await
            });
        }
        Ok(length)
    }

    fn commit(&self, events: &mut [Record]) -> Result<u64> {
        let mut fold = self.fold.borrow_mut();
        let time = now();
        for (event, seq) in events.iter_mut().zip(fold.length()..) {
            event.seq = seq;
            event.time = time;
        }
        fold.append(events)?;
        let mut lines = self.unwritten.borrow_mut();
        for event in &*events {
            lines.extend_from_slice(event.to_line()?.as_bytes());
            lines.push(b'\n');
        }
        Ok(fold.length())
    }

    /// Lines that could not be written stay, and go first the next time.
    pub async fn flush(&self, rest: bool, ctx: &Context) -> Result<()> {
        let mut uncertain = self.writing.lock().await;
        if *uncertain {
            let stored = crate::load::stored_length(&self.id, ctx).await?;
            let mut lines = self.unwritten.borrow_mut();
            let missing = self.fold.borrow().length().saturating_sub(stored);
            let written =
                memchr::memrchr_iter(b'\n', &lines).nth(missing as usize).map_or(0, |end| end + 1);
            lines.drain(..written);
        }
        let lines = Bytes::from(self.unwritten.take());
        if lines.is_empty() && !rest {
            return Ok(());
        }
        let summary = {
            let summary = &self.fold.borrow().summary;
            (self.summarised.replace(summary.turns) != summary.turns || rest)
                .then(|| summary.clone())
        };
        let written = ctx
            .call(&store::Write { session: self.id.clone(), lines: lines.clone(), rest, summary })
            .await;
        *uncertain = written.as_ref().is_err_and(|error| error.is(dsh_abi::code::CRASHED));
        if written.is_err() {
            self.unwritten.borrow_mut().splice(..0, lines.iter().copied());
        }
        written.context(|| format!("cannot write the log of session {}", self.id))
    }
}
