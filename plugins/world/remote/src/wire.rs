//! Calls over one stream of bytes. The other end may be hostile, so every length is checked.

use dsh_abi::world::Grant;
use dsh_abi::{Bytes, Context, Descriptor, Result, bail, pack, unpack};
use futures_channel::mpsc::UnboundedReceiver;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::cell::Cell;

/// What the far end prints when it is ready. A login may print anything before that.
pub const GREETING: &str = "dsh-world ready 1";
/// How many items a call may send before the first has been taken.
pub const WINDOW: u32 = 32;
const MAX_FRAME_BYTES: u64 = 256 << 20;

/// A call of a service, with its request packed.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub service: String,
    pub grant: Option<Grant>,
    pub packed: Bytes,
}

#[derive(Serialize, Deserialize)]
pub enum Out {
    Call(u64, Request),
    /// Half a window of items has been taken.
    Credit(u64),
    Cancel(u64),
    Ping,
}

#[derive(Serialize, Deserialize)]
pub enum Back {
    Item(u64, Bytes),
    Done(u64, Result<Bytes>),
    Pong,
}

/// The services that cross, each given to `$each`.
macro_rules! for_each_service {
    ($each:ident) => {{
        use dsh_abi::{processes, world};
        $each!(
            world::Exec,
            world::Spill,
            world::Stat,
            world::Read,
            world::ReadFolder,
            world::Write,
            world::Glob
        );
        $each!(
            world::Grep,
            world::Which,
            world::Diagnose,
            processes::Spawn,
            processes::List,
            processes::Read
        );
        $each!(processes::Write, processes::Signal, processes::Wait, world::RepositoryDepth);
        $each!(world::Masks, world::Withheld);
    }};
}

pub(crate) use for_each_service;

pub struct Reader {
    source: Descriptor,
    unread: Vec<u8>,
    /// Set whenever bytes arrive.
    pub heard: bool,
}

impl Reader {
    pub fn new(source: Descriptor) -> Self {
        Self { source, unread: Vec::new(), heard: false }
    }

    async fn fill(&mut self, ctx: &Context) -> Result<()> {
        // Waiting first lets other tasks run, however fast the bytes come.
        ctx.readable(&self.source).await?;
        let more = ctx.read_some(&self.source).await?;
        if more.is_empty() {
            bail!("it has closed");
        }
        if self.unread.len() as u64 > MAX_FRAME_BYTES {
            bail!("it sent a message of over 256 MiB");
        }
        self.heard = true;
        self.unread.extend(more);
        Ok(())
    }

    pub async fn line(&mut self, ctx: &Context) -> Result<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = self.unread.drain(..=end);
                return Ok(String::from_utf8_lossy(line.as_slice()).trim_end().into());
            }
            if self.unread.len() > 1 << 16 {
                self.unread.clear();
            }
            self.fill(ctx).await?;
        }
    }

    pub async fn frame<T: DeserializeOwned>(&mut self, ctx: &Context) -> Result<T> {
        loop {
            if let Some((length, rest)) = self.unread.split_first_chunk()
                && let Ok(length) = usize::try_from(u64::from_le_bytes(*length))
                && let Some(frame) = rest.get(..length)
            {
                let frame = Bytes::from(frame.to_vec());
                self.unread.drain(..8 + frame.len());
                return unpack(&frame);
            }
            self.fill(ctx).await?;
        }
    }
}

/// Writes each frame whole, whatever becomes of its call. `flowing` is set while a long one goes out.
pub async fn write_frames<T: Serialize>(
    mut frames: UnboundedReceiver<T>,
    sink: &Descriptor,
    flowing: &Cell<bool>,
    ctx: &Context,
) -> Result<()> {
    while let Some(frame) = frames.next().await {
        let packed = pack(&frame)?;
        let whole = [&(packed.len() as u64).to_le_bytes(), &*packed].concat();
        for (at, piece) in whole.chunks(64 << 10).enumerate() {
            ctx.write_all(sink, piece).await?;
            if at > 0 {
                flowing.set(true);
            }
        }
    }
    Ok(())
}
