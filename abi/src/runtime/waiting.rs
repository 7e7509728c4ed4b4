//! Timers, descriptor readiness, and work on other threads.

use super::call::Channel;
use super::gate::contain;
use super::{Context, Pending};
use crate::wire::{Descriptor, Frame, Message};
use crate::{Error, Result};
use dsh_abi_raw::{DSH_FLAG_WRITABLE, DSH_READY, DSH_TIMER};
use futures_channel::oneshot;
use futures_util::future::{Either, select};
use std::io::{ErrorKind, Read, Write};
use std::pin::pin;
use std::time::Duration;

impl Context {
    /// Completes when `duration` has passed, counted from now.
    pub fn sleep(&self, duration: Duration) -> Pending<()> {
        let target = duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        self.wait(Frame { target, ..Frame::new(DSH_TIMER, self.instance.new_id()) })
    }

    /// Gives `future`'s output, or drops it and gives `None` once `limit` has passed.
    pub async fn timeout<F: Future>(&self, limit: Duration, future: F) -> Option<F::Output> {
        let timer = pin!(async { self.sleep(limit).await });
        match select(pin!(future), timer).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// Reads from a descriptor that does not block, once there is something. Nothing is the end.
    pub async fn read_some(&self, source: &Descriptor) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            match (&**source).take(64 << 10).read_to_end(&mut bytes) {
                Err(_) if !bytes.is_empty() => return Ok(bytes),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.readable(source).await?
                }
                read => return Ok(read.map(|_| bytes)?),
            }
        }
    }

    /// Writes all of `bytes` to a descriptor that does not block.
    pub async fn write_all(&self, sink: &Descriptor, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match (&**sink).write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable(sink).await?,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }

    /// Completes when reading from `source` would not block.
    pub fn readable(&self, source: &Descriptor) -> Pending<()> {
        self.ready(source, 0)
    }

    /// Completes when writing to `sink` would not block.
    pub fn writable(&self, sink: &Descriptor) -> Pending<()> {
        self.ready(sink, DSH_FLAG_WRITABLE)
    }

    fn ready(&self, descriptor: &Descriptor, flags: u32) -> Pending<()> {
        let message = Message { descriptors: vec![descriptor.clone()], ..Message::default() };
        self.wait(Frame { flags, message, ..Frame::new(DSH_READY, self.instance.new_id()) })
    }

    fn wait(&self, frame: Frame) -> Pending<()> {
        Channel::open(&self.instance, frame).into()
    }

    /// Runs `work` on a thread of its own. A thread cannot be cancelled: if the future is dropped
    /// the work goes on, and the row's unloading waits for it.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (finish, result) = oneshot::channel();
        let (alive, ended) = oneshot::channel::<()>();
        let effect = self.root().on_undo("thread", async move {
            let _ = ended.await;
            Ok(())
        });
        std::thread::Builder::new().spawn(move || {
            let _ = finish.send(contain(work));
            drop(alive);
        })?;
        let result = result.await.map_err(|_| Error::msg("the thread ended without a result"));
        effect.release();
        result??
    }

    /// Starts a tokio runtime for this row, and stops it when the row unloads. From then on,
    /// the row's code can use tokio's timers, sockets and `spawn`, and crates built on them.
    /// The host's own runtime is out of a library's reach.
    #[cfg(feature = "tokio")]
    pub async fn use_tokio(&self) -> Result<tokio::runtime::Handle> {
        if let Ok(handle) = tokio::runtime::Handle::try_current() {
            return Ok(handle);
        }
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build()?;
        let handle = runtime.handle().clone();
        let entered = runtime.handle().clone();
        let _ = self.instance.executor.around.set(Box::new(move |poll| {
            let _runtime = entered.enter();
            poll();
        }));
        let ctx = self.root();
        self.root().on_undo("tokio runtime", async move {
            let stop = move || {
                drop(runtime);
                Ok(())
            };
            ctx.blocking(stop).await
        });
        // The runtime is entered around each poll, so the caller needs a new one.
        self.sleep(Duration::ZERO).await?;
        Ok(handle)
    }
}
