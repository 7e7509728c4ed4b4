//! Serves one client on the process's standard streams.

use super::message::{
    Call, ErrorObject, INVALID_REQUEST, Invalid, Message, encode_call, encode_response,
};
use super::streams::{Line, MAX_LINE_BYTES, Streams};
use crate::host::Main;
use crate::{Context, Descriptor, Handover, Notify, Result, bail};
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::cell::RefCell;
use std::io::ErrorKind;
use std::pin::pin;
use std::time::Duration;

/// A client that is this far behind is spared what a later message repeats.
const BEHIND_BYTES: usize = 8 << 20;
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// How long a stopped server goes on writing.
const FLUSH_WITHIN: Duration = Duration::from_secs(1);
/// How often the queue is measured while the client reads nothing.
const MEASURE_EVERY: Duration = Duration::from_secs(1);
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A message from the client.
pub enum Incoming {
    /// A request, or with no id a notification. Missing `params` are an empty object.
    #[expect(missing_docs, reason = "JSON-RPC's own fields")]
    Call { id: Option<Value>, method: String, params: Value },
    /// The id of a request of ours, and its result, which is null if it failed.
    Response(Value, Value),
}

/// One client's connection, and the row's own state.
#[derive(Default)]
pub struct Server<S> {
    /// The row's own state.
    pub state: RefCell<S>,
    streams: RefCell<Streams>,
    /// Tells of each change to `streams` that the writer waits for.
    changes: Notify,
}

impl<S> Server<S> {
    /// Passes the client's messages to `handle`, one at a time, until its input ends or the server is
    /// [stopped](Self::stop). A reload waits for `handle`, so that must not wait for a turn.
    pub async fn serve(
        &self,
        main: &Main,
        ctx: &Context,
        handle: impl AsyncFn(Incoming),
    ) -> Result<u8> {
        set_blocking(main, false)?;
        let served = self.read_and_write(main, ctx, handle).await;
        if served.is_ok() {
            self.stop();
            ctx.timeout(FLUSH_WITHIN, self.write(&main.stdout, ctx)).await;
        }
        set_blocking(main, true)?;
        served?;
        Ok(0)
    }

    /// Ends [`serve`](Self::serve) once what has been sent is written.
    pub fn stop(&self) {
        self.streams.borrow_mut().ending = true;
        self.changes.changed();
    }

    /// Whether the client reads so slowly that it should be sent only what it needs.
    pub fn is_behind(&self) -> bool {
        self.streams.borrow().queued_bytes > BEHIND_BYTES
    }

    /// Sends a request, or with no id a notification.
    pub fn call(&self, id: Option<&str>, method: &str, params: &impl Serialize) -> Result<()> {
        let id = id.map(Value::from);
        self.send(encode_call(id.as_ref(), method, params)?);
        Ok(())
    }

    /// Answers a request. A notification, which has no id, gets no answer.
    pub fn respond(&self, id: Option<&Value>, result: Result<Value>) {
        if let Some(id) = id {
            self.send(encode_response(id, result.map_err(ErrorObject::from)));
        }
    }

    fn refuse(&self, invalid: Invalid) {
        self.send(encode_response(&invalid.id, Err(invalid.error)));
    }

    fn send(&self, message: Vec<u8>) {
        self.streams.borrow_mut().add_output(message);
        self.changes.changed();
    }

    /// Ends when either direction does, or the server is stopped.
    async fn read_and_write(
        &self,
        main: &Main,
        ctx: &Context,
        handle: impl AsyncFn(Incoming),
    ) -> Result<()> {
        let reading = pin!(self.read(&main.stdin, ctx, handle));
        let stopped = pin!(self.changes.until(|| self.streams.borrow().ending.then_some(())));
        let writing = pin!(self.write(&main.stdout, ctx));
        let reading_until_stopped = pin!(async {
            match select(reading, stopped).await {
                Either::Left((read, _)) => read,
                Either::Right(_) => Ok(()),
            }
        });
        match select(reading_until_stopped, writing).await {
            Either::Left((read, _)) => read,
            Either::Right((written, _)) => written,
        }
    }

    /// Ends when the server is stopped and all is written, or the client has gone.
    async fn write(&self, output: &Descriptor, ctx: &Context) -> Result<()> {
        loop {
            let queued_bytes = self.changes.until(|| self.bytes_to_write()).await;
            if queued_bytes == 0 {
                return Ok(());
            }
            if queued_bytes > MAX_QUEUED_BYTES {
                bail!("the client has left {} MiB unread", MAX_QUEUED_BYTES >> 20);
            }
            let hold = ctx.hold_state().await;
            let written = self.streams.borrow_mut().write(output);
            drop(hold);
            match written {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ctx.timeout(MEASURE_EVERY, ctx.writable(output)).await;
                }
                written => written?,
            }
        }
    }

    /// Gives nothing while the writer should wait, and zero when it should end.
    fn bytes_to_write(&self) -> Option<usize> {
        let streams = self.streams.borrow();
        if streams.queued_bytes == 0 && !streams.ending {
            return None;
        }
        Some(streams.queued_bytes)
    }

    async fn read(
        &self,
        input: &Descriptor,
        ctx: &Context,
        handle: impl AsyncFn(Incoming),
    ) -> Result<()> {
        loop {
            ctx.readable(input).await?;
            let _hold = ctx.hold_state().await;
            // Waiting for input here would keep a reload waiting too.
            let Some(bytes) = ctx.read_some(input).now_or_never() else { continue };
            let bytes = bytes?;
            if bytes.is_empty() {
                // The last line needs no line break.
                self.take_input(b"\n", &handle).await;
                return Ok(());
            }
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                self.take_input(piece, &handle).await;
            }
        }
    }

    /// Handles or refuses the line that `piece` ends, if it ends one.
    async fn take_input(&self, piece: &[u8], handle: &impl AsyncFn(Incoming)) {
        let line = self.streams.borrow_mut().add_input(piece);
        let line = match line {
            Line::Whole(line) => line,
            Line::Unfinished => return,
            Line::TooLong => {
                let message = format!("a line may have {} MiB", MAX_LINE_BYTES >> 20);
                self.refuse(Invalid::new(Value::Null, INVALID_REQUEST, &message));
                return;
            }
        };
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
        if line.is_empty() {
            return;
        }
        match Message::parse(line) {
            Ok(Message::Call(Call { id, method, params })) => {
                handle(Incoming::Call { id, method, params }).await;
            }
            Ok(Message::Response(id, result)) => {
                handle(Incoming::Response(id, result.unwrap_or_default())).await;
            }
            Err(invalid) => self.refuse(invalid),
        }
    }
}

fn set_blocking(main: &Main, blocks: bool) -> Result<()> {
    let input = main.stdin.set_blocking(blocks);
    let output = main.stdout.set_blocking(blocks);
    Ok(input.and(output)?)
}

impl<S: Clone + Serialize + DeserializeOwned + 'static> Handover for Server<S> {
    type Saved = (S, Streams);

    async fn save(&self, _: &Context) -> Result<Self::Saved> {
        Ok((self.state.borrow().clone(), self.streams.borrow().clone()))
    }

    fn restore(&self, (state, streams): Self::Saved) -> Result<()> {
        self.state.replace(state);
        self.streams.replace(streams);
        Ok(())
    }
}
