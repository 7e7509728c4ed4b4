//! An instance in this process, with the timers and descriptor waits that it asks for.

use super::{Id, Input, Link, post};
use crate::loader::{Manifest, Opened, Plugin};
use dsh_abi::wire::Frame;
use dsh_abi::wire::raw::*;
use rustc_hash::FxHashMap;
use std::time::Duration;
use tokio::io::Interest;
use tokio::task::AbortHandle;

pub struct Local {
    id: Id,
    instance: Opened,
    waits: FxHashMap<u64, AbortHandle>,
}

impl Local {
    pub fn open(plugin: Plugin, id: Id) -> Self {
        let instance = plugin.open(id, |id, frame| post(Input::Frame(id, frame)));
        Self { id, instance, waits: FxHashMap::default() }
    }

    fn wait(&mut self, id: u64, event: impl Future<Output = ()> + 'static) {
        let instance = self.id;
        let task = tokio::task::spawn_local(async move {
            event.await;
            post(Input::Frame(instance, Frame::new(DSH_WAKE, id)));
        });
        self.waits.insert(id, task.abort_handle());
    }
}

impl Link for Local {
    fn manifest(&self) -> &Manifest {
        &self.instance.plugin.manifest
    }

    fn deliver(&mut self, frame: &Frame) {
        self.instance.deliver(frame);
    }

    fn serve_locally(&mut self, frame: Frame) -> Option<Frame> {
        match frame.kind {
            DSH_TIMER => {
                let duration = Duration::from_millis(frame.target);
                self.wait(frame.id, async move {
                    if !duration.is_zero() {
                        tokio::time::sleep(duration).await;
                    }
                });
            }
            DSH_READY => self.wait(frame.id, ready(frame)),
            DSH_WAKE if frame.id == 0 => self.deliver(&frame),
            DSH_WAKE => {
                self.waits.remove(&frame.id)?;
                self.deliver(&Frame::new(DSH_REPLY, frame.id));
            }
            DSH_CANCEL if self.waits.contains_key(&frame.id) => {
                self.waits.remove(&frame.id)?.abort()
            }
            _ => return Some(frame),
        }
        None
    }
}

/// Each wait has its own duplicate of the descriptor, so the plugin may close its own at any time.
/// What cannot be polled, such as a regular file, is always ready.
async fn ready(frame: Frame) {
    let Some(descriptor) = frame.message.descriptors.first() else { return };
    let writable = frame.flags & DSH_FLAG_WRITABLE != 0;
    let interest = if writable { Interest::WRITABLE } else { Interest::READABLE } | Interest::ERROR;
    if let Ok(watched) = crate::os::watch(descriptor.clone(), interest) {
        let _ = watched.ready(interest).await;
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.waits.values().for_each(AbortHandle::abort);
    }
}
