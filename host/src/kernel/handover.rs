//! Moves a stateful row's state and kept effects to its successor.

use super::{Id, Kernel, State};
use crate::link::DEADLINE;
use dsh_abi::wire::Frame;
use dsh_abi::wire::raw::{DSH_RESTORE, DSH_RESUME, DSH_SAVE};
use dsh_abi::{Result, ResultExt, bail};
use std::rc::Rc;
use tokio::time::timeout;

impl Kernel {
    /// Queues the calls that use `old`'s state, waits for those that run, and has it save. With a
    /// `successor`, gives that the state. The queue moves again at the commit, or on `resume`.
    pub async fn hand_over(&self, old: Id, successor: Option<Id>) -> Result<()> {
        self.state().instances.entry(old).and_modify(|instance| instance.frozen = true);
        let moved = async {
            let idle = |state: &State| {
                state.instances.get(&old).is_none_or(|it| Rc::strong_count(&it.state_lease) == 1)
            };
            self.until(idle).await;
            let saved = self.request(old, Frame::new(DSH_SAVE, 0)).result().await;
            let message = saved.context(|| "the running row could not save its state")?;
            let Some(successor) = successor else { return Ok(()) };
            let restore = self.request(successor, Frame { message, ..Frame::new(DSH_RESTORE, 0) });
            restore.result().await.map(drop).context(|| "it could not take over the state")
        };
        match timeout(DEADLINE, moved).await {
            Ok(moved) => moved,
            Err(_) => bail!("the running row did not let go of its state within {DEADLINE:?}"),
        }
    }
}

impl State {
    /// Whether the instance has state, and is there to be asked for it.
    pub fn has_state(&self, id: Id) -> bool {
        self.instances.get(&id).is_some_and(|it| it.stateful) && self.check_running(id).is_ok()
    }

    /// Makes a hand-over final. Kept effects become the successor's.
    pub fn complete_hand_over(&mut self, old: Id, successor: Id) {
        let Some(instance) = self.instances.get_mut(&old) else { return };
        instance.handed_over = true;
        let kept: Vec<_> = instance.stack.extract_if(.., |id| self.effects[id].kept).collect();
        for id in &kept {
            self.effects.entry(*id).and_modify(|effect| effect.owner = successor);
        }
        self.instances.entry(successor).and_modify(|instance| instance.stack.extend(kept));
    }

    /// Gives an instance its state back.
    pub fn resume(&mut self, id: Id) {
        if let Some(instance) = self.instances.get_mut(&id).filter(|instance| instance.frozen) {
            instance.frozen = false;
            self.send(id, Frame::new(DSH_RESUME, 0));
        }
    }

    /// Delivers the queued calls in order, to whichever version of their row now takes them.
    pub fn deliver_queued(&mut self) {
        for call in std::mem::take(&mut self.queued) {
            self.deliver_call(call);
        }
    }
}
