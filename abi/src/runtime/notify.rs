//! Waiting, within one row, for its own state to change.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// Wakes the tasks that wait for a condition.
#[derive(Default)]
pub struct Notify(RefCell<Vec<Waker>>);

impl Notify {
    /// Has every waiting task look again.
    pub fn changed(&self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }

    /// Completes at the next change.
    pub async fn next(&self) {
        let mut woken = false;
        self.until(|| std::mem::replace(&mut woken, true).then_some(())).await;
    }

    /// Completes when `found` gives something. It is tried now, and after each change.
    pub async fn until<T>(&self, mut found: impl FnMut() -> Option<T>) -> T {
        poll_fn(|task| {
            found().map_or_else(
                || {
                    let mut waiting = self.0.borrow_mut();
                    if !waiting.iter().any(|waker| waker.will_wake(task.waker())) {
                        waiting.push(task.waker().clone());
                    }
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await
    }
}
