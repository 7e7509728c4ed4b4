//! The child row that holds the connection. It is kept through reloads, and the remote jobs with it.

use crate::Config;
use crate::dial::{Carrier, Pipes, greet};
use crate::wire::{self, Back, Out, Reader, Request, WINDOW};
use dsh_abi::{Bytes, Call, Context, Descriptor, Error, Event, Result, bail, service};
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

const DISCONNECTED: &str = "WORLD_DISCONNECTED";
const CONNECT_WITHIN: Duration = Duration::from_secs(300);
/// A connection that is silent for three of these while calls wait has died without a word.
const PING_AFTER: Duration = Duration::from_secs(10);
const LAST_LINES: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Forward(pub Request);

service!(Forward = "world-remote/forward" -> Bytes, yields Bytes);

struct Link {
    config: Config,
    current: RefCell<Option<Rc<Connection>>>,
    next_id: Cell<u64>,
}

struct Connection {
    out: UnboundedSender<Out>,
    calls: RefCell<HashMap<u64, Waiting>>,
    /// Whether the far end has said that it is ready.
    greeted: Cell<bool>,
    /// The last lines that the command has printed on standard error.
    last_errors: RefCell<VecDeque<String>>,
}

/// A call that has no result yet.
struct Waiting {
    answers: UnboundedSender<Back>,
    /// How many items it may still be sent.
    credit: u32,
}

pub fn start(ctx: &Context, config: Config) {
    let link = Rc::new(Link { config, current: RefCell::default(), next_id: Cell::new(0) });
    ctx.provide(async move |Forward(request), call| link.forward(request, &call).await);
}

impl Link {
    async fn forward(self: &Rc<Self>, request: Request, call: &Call<Forward>) -> Result<Bytes> {
        // With no connection, the agent has nothing there to end.
        if request.service == dsh_abi::agents::Closed::NAME && self.current.borrow().is_none() {
            return dsh_abi::pack(&());
        }
        let connection =
            self.current.borrow_mut().get_or_insert_with(|| self.connect(call.root())).clone();
        let id = self.next_id.replace(self.next_id.get() + 1);
        let (sender, mut answers) = unbounded();
        connection.calls.borrow_mut().insert(id, Waiting { answers: sender, credit: WINDOW });
        let _ = connection.out.unbounded_send(Out::Call(id, request));
        let _cancel = CancelOnDrop { connection: &connection, id };
        let mut taken = 0;
        loop {
            match answers.next().await {
                Some(Back::Item(_, item)) => call.send(&item).await?,
                Some(Back::Done(_, result)) => return result,
                _ => bail!(DISCONNECTED => "the connection has gone"),
            }
            taken += 1;
            if taken % (WINDOW / 2) == 0 {
                if let Some(waiting) = connection.calls.borrow_mut().get_mut(&id) {
                    waiting.credit += WINDOW / 2;
                }
                let _ = connection.out.unbounded_send(Out::Credit(id));
            }
        }
    }

    /// Calls queue until it stands, and all of them fail if it does not.
    fn connect(self: &Rc<Self>, ctx: Context) -> Rc<Connection> {
        let (out, frames) = unbounded();
        let connection = Rc::new(Connection {
            out,
            calls: RefCell::default(),
            greeted: Cell::new(false),
            last_errors: RefCell::default(),
        });
        let link = self.clone();
        let this = connection.clone();
        ctx.clone().spawn("hold the connection", async move {
            let cause = this.live(&link.config, frames, &ctx).await.err().unwrap_or_default();
            link.current.take();
            this.fail_calls(&link.config, &cause);
            Ok(())
        });
        connection
    }
}

impl Connection {
    fn fail_calls(&self, config: &Config, cause: &Error) {
        let command = config.command.join(" ");
        let said = Vec::from(self.last_errors.take()).join("\n");
        let message = if self.greeted.get() {
            format!(
                "the connection through `{command}` was lost ({cause}), and the remote jobs and terminals \
                 with it. This call may have had some effect. The next one connects again. {said}"
            )
        } else {
            format!("cannot reach the remote world through `{command}`: {cause}. {said}")
        };
        for (id, waiting) in self.calls.take() {
            let error = Error::new(DISCONNECTED, message.trim_end());
            let _ = waiting.answers.unbounded_send(Back::Done(id, Err(error)));
        }
    }

    async fn live(
        &self,
        config: &Config,
        frames: UnboundedReceiver<Out>,
        ctx: &Context,
    ) -> Result<()> {
        let (_carrier, Pipes { input, output, errors }) = Carrier::start(config)?;
        let talk = async {
            let mut reader = Reader::new(output);
            let flowing = Cell::new(false);
            let greeting = greet(config, &input, &mut reader, ctx);
            match ctx.timeout(CONNECT_WITHIN, greeting).await {
                Some(greeted) => greeted?,
                None => bail!("no answer within {CONNECT_WITHIN:?}"),
            }
            self.greeted.set(true);
            let receiving = pin!(self.receive(&mut reader, &flowing, ctx));
            let writing = pin!(wire::write_frames(frames, &input, &flowing, ctx));
            let (ended, _) = select(receiving, writing).await.factor_first();
            ended
        };
        match select(pin!(talk), pin!(self.listen(errors, ctx))).await {
            // The reason for the end may come just after it.
            Either::Left((ended, listening)) => {
                ctx.timeout(Duration::from_millis(500), listening).await;
                ended
            }
            Either::Right(((), talk)) => talk.await,
        }
    }

    /// What the far host warns of, such as a partial sandbox, the person must see.
    async fn listen(&self, errors: Descriptor, ctx: &Context) {
        let mut reader = Reader::new(errors);
        while let Ok(line) = reader.line(ctx).await {
            if self.greeted.get() {
                tracing::warn!("{}", line.trim_start_matches("dsh-host: "));
            }
            let mut lines = self.last_errors.borrow_mut();
            lines.push_back(format!("{line:.500}"));
            let surplus = lines.len().saturating_sub(LAST_LINES);
            lines.drain(..surplus);
        }
    }

    async fn receive(
        &self,
        reader: &mut Reader,
        flowing: &Cell<bool>,
        ctx: &Context,
    ) -> Result<()> {
        let mut silences = 0;
        loop {
            let Some(frame) = ctx.timeout(PING_AFTER, reader.frame(ctx)).await else {
                let heard = std::mem::take(&mut reader.heard);
                let flowed = flowing.take();
                let lives = heard || flowed || self.calls.borrow().is_empty();
                silences = if lives { 0 } else { silences + 1 };
                if silences == 3 {
                    bail!("it has been silent for {:?}", PING_AFTER * 3);
                }
                if silences > 0 {
                    let _ = self.out.unbounded_send(Out::Ping);
                }
                continue;
            };
            self.deliver(frame?)?;
        }
    }

    /// Hands a frame to the call that it belongs to, if that still waits.
    fn deliver(&self, frame: Back) -> Result<()> {
        let mut calls = self.calls.borrow_mut();
        match &frame {
            Back::Item(id, _) => {
                let Some(waiting) = calls.get_mut(id) else { return Ok(()) };
                if waiting.credit == 0 {
                    bail!("it sent items too fast");
                }
                waiting.credit -= 1;
                let _ = waiting.answers.unbounded_send(frame);
            }
            Back::Done(id, _) => {
                let Some(waiting) = calls.remove(id) else { return Ok(()) };
                let _ = waiting.answers.unbounded_send(frame);
            }
            Back::Pong => {}
        }
        Ok(())
    }
}

/// Cancels a call that has no result yet.
struct CancelOnDrop<'a> {
    connection: &'a Connection,
    id: u64,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if self.connection.calls.borrow_mut().remove(&self.id).is_some() {
            let _ = self.connection.out.unbounded_send(Out::Cancel(self.id));
        }
    }
}
