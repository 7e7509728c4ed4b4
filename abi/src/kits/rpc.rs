//! JSON-RPC 2.0, a message a line, on the process's standard streams. All of its state can be handed
//! over, so the row that serves a client can be reloaded under it.

use crate::host::Main;
use crate::{Bytes, Context, Descriptor, Error, Handover, Notify, Result, code, session};
use futures_util::FutureExt;
use futures_util::future::select;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice, Write};
use std::pin::pin;
use std::time::Duration;

/// The code of an error that the client gets as -32601.
pub const NO_METHOD: &str = "NO_METHOD";
const MAX_LINE_BYTES: usize = 64 << 20;
/// A client that is this far behind is spared what a later message repeats.
const BEHIND_BYTES: usize = 8 << 20;
const MAX_QUEUED_BYTES: usize = 256 << 20;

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
    changes: Notify,
}

/// What a [`Server`] hands over beside the row's own state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Streams {
    unfinished: Vec<Bytes>,
    /// The length of the line that those began, which are dropped once it is too long.
    line_bytes: usize,
    queue: VecDeque<Bytes>,
    queued_bytes: usize,
    ending: bool,
}

/// Reads a request's parameters.
pub fn params<T: DeserializeOwned>(params: Value) -> Result<T> {
    serde_path_to_error::deserialize(params)
        .map_err(|error| Error::new(code::USAGE, format_args!("invalid params: {error}")))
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
        let blocking =
            |blocks: bool| main.stdin.set_blocking(blocks).and(main.stdout.set_blocking(blocks));
        blocking(false)?;
        let ending = self.changes.until(|| self.streams.borrow().ending.then_some(Ok(())));
        let reading = pin!(self.read(&main.stdin, ctx, handle));
        let mut writing = pin!(self.write(&main.stdout, ctx));
        let ended =
            select(select(reading, pin!(ending)).map(|it| it.factor_first().0), &mut writing)
                .await
                .factor_first()
                .0;
        if ended.is_ok() {
            self.stop();
            ctx.timeout(Duration::from_secs(1), self.write(&main.stdout, ctx)).await;
        }
        blocking(true)?;
        ended.map(|()| 0)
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
        #[derive(Serialize)]
        #[serde(tag = "jsonrpc", rename = "2.0")]
        struct Call<'a, P> {
            #[serde(skip_serializing_if = "Option::is_none")]
            id: Option<&'a str>,
            method: &'a str,
            params: P,
        }
        self.send(serde_json::to_vec(&Call { id, method, params })?);
        Ok(())
    }

    /// Answers a request. A notification, which has no id, gets no answer.
    pub fn respond(&self, id: Option<&Value>, result: Result<Value>) {
        match (id, result) {
            (None, _) => {}
            (Some(id), Ok(result)) => self
                .send(json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string().into()),
            (Some(id), Err(error)) => {
                let number = match &*error.code {
                    NO_METHOD => -32601,
                    code::USAGE => -32602,
                    session::NOT_FOUND => -32002,
                    _ => -32603,
                };
                self.refuse(id, number, error);
            }
        }
    }

    fn refuse(&self, id: &Value, number: i32, error: Error) {
        let error =
            json!({ "code": number, "message": error.message, "data": { "code": error.code } });
        self.send(json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string().into());
    }

    fn send(&self, mut line: Vec<u8>) {
        // Another plugin's JSON may be pretty-printed.
        line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        line.push(b'\n');
        let mut streams = self.streams.borrow_mut();
        streams.queued_bytes += line.len();
        streams.queue.push_back(line.into());
        self.changes.changed();
    }

    /// Ends when the server is stopped and all is written, or the client has gone.
    async fn write(&self, output: &Descriptor, ctx: &Context) -> Result<()> {
        loop {
            let due = || {
                Some(self.streams.borrow())
                    .filter(|it| it.ending || !it.queue.is_empty())
                    .map(|it| it.queued_bytes)
            };
            match self.changes.until(due).await {
                0 => return Ok(()),
                1..=MAX_QUEUED_BYTES => {}
                _ => crate::bail!("the client has left {} MiB unread", MAX_QUEUED_BYTES >> 20),
            }
            let hold = ctx.hold_state().await;
            let written = self.streams.borrow_mut().write(output);
            drop(hold);
            match written {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    _ = ctx.timeout(Duration::from_secs(1), ctx.writable(output)).await
                }
                written => written?,
            }
        }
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
            let Some(bytes) = ctx.read_some(input).now_or_never().transpose()? else { continue };
            // The last line needs no line break.
            for piece in if bytes.is_empty() { &b"\n"[..] } else { &bytes }
                .split_inclusive(|byte| *byte == b'\n')
            {
                let line = self.streams.borrow_mut().add(piece);
                match line.map(|line| line.ok_or_else(too_long).and_then(|line| parse(&line))) {
                    Some(Ok(Some(incoming))) => handle(incoming).await,
                    Some(Err((id, number, error))) => {
                        self.refuse(&id, number, Error::new(code::BAD_MESSAGE, error))
                    }
                    _ => {}
                }
            }
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }
}

type Refusal = (Value, i32, String);

fn too_long() -> Refusal {
    (Value::Null, -32600, format!("a line may have {} MiB", MAX_LINE_BYTES >> 20))
}

fn parse(line: &[u8]) -> Result<Option<Incoming>, Refusal> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let invalid = |id: Option<Value>| {
        (id.unwrap_or_default(), -32600, "a message is an object with a `method`".into())
    };
    let Value::Object(mut message) =
        serde_json::from_slice(line).map_err(|error| (Value::Null, -32700, error.to_string()))?
    else {
        return Err(invalid(None));
    };
    let is_response = message.contains_key("result") || message.contains_key("error");
    match (message.remove("id"), message.remove("method")) {
        (id, Some(Value::String(method))) => {
            let params = message
                .remove("params")
                .filter(|params| !params.is_null())
                .unwrap_or_else(|| json!({}));
            Ok(Some(Incoming::Call { id, method, params }))
        }
        (Some(id), None) if is_response => {
            Ok(Some(Incoming::Response(id, message.remove("result").unwrap_or_default())))
        }
        (id, _) => Err(invalid(id)),
    }
}

impl Streams {
    /// If the piece ends a line: that line, unless it was too long.
    fn add(&mut self, piece: &[u8]) -> Option<Option<Vec<u8>>> {
        self.line_bytes += piece.len();
        self.unfinished.push(piece.to_vec().into());
        if self.line_bytes > MAX_LINE_BYTES {
            self.unfinished.clear();
        }
        piece.ends_with(b"\n").then(|| {
            let line = std::mem::take(&mut self.unfinished)
                .iter()
                .map(|it| &**it)
                .collect::<Vec<_>>()
                .concat();
            (std::mem::take(&mut self.line_bytes) <= MAX_LINE_BYTES).then_some(line)
        })
    }

    fn write(&mut self, output: &Descriptor) -> std::io::Result<()> {
        let slices: Vec<_> = self.queue.iter().take(256).map(|line| IoSlice::new(line)).collect();
        let mut count = (&**output).write_vectored(&slices)?;
        self.queued_bytes -= count;
        while let Some(line) = (count > 0).then(|| self.queue.pop_front()).flatten() {
            if count < line.len() {
                self.queue.push_front(line.slice(count..line.len()));
            }
            count = count.saturating_sub(line.len());
        }
        Ok(())
    }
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
