//! The child row that holds the connection. It is kept through reloads, and the remote jobs with it.

use crate::Config;
use crate::dial::{Carrier, greet};
use crate::wire::{self, Back, Out, Reader, Request, WINDOW};
use dsh_abi::{Bytes, Call, Context, Descriptor, Error, Event, Result, bail, service};
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_util::StreamExt;
use futures_util::future::{Either, join, select};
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
    last_id: Cell<u64>,
}

struct Connection {
    out: UnboundedSender<Out>,
    /// Each with how many items it may still be sent.
    calls: RefCell<HashMap<u64, (UnboundedSender<Back>, u32)>>,
    greeted: Cell<bool>,
    last_words: RefCell<VecDeque<String>>,
}

pub fn start(ctx: &Context, config: Config) {
    let link = Rc::new(Link { config, current: RefCell::default(), last_id: Cell::new(0) });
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
        let id = self.last_id.replace(self.last_id.get() + 1);
        let (sender, mut answers) = unbounded();
        connection.calls.borrow_mut().insert(id, (sender, WINDOW));
        let _ = connection.out.unbounded_send(Out::Call(id, request));
        let _open = Open(&connection, id);
        let mut taken = 0;
        loop {
            match answers.next().await {
                Some(Back::Item(_, item)) => call.send(&item).await?,
                Some(Back::Done(_, result)) => return result,
                _ => bail!(DISCONNECTED => "the connection has gone"),
            }
            taken += 1;
            if taken % (WINDOW / 2) == 0 {
                connection
                    .calls
                    .borrow_mut()
                    .entry(id)
                    .and_modify(|(_, credit)| *credit += WINDOW / 2);
                let _ = connection.out.unbounded_send(Out::Credit(id));
            }
        }
    }

    /// Calls queue until it stands, and all of them fail if it does not.
    fn connect(self: &Rc<Self>, ctx: Context) -> Rc<Connection> {
        let (out, frames) = unbounded();
        let (calls, greeted, last_words) = Default::default();
        let connection = Rc::new(Connection { out, calls, greeted, last_words });
        let link = self.clone();
        let this = connection.clone();
        ctx.clone().spawn("hold the connection", async move {
            let cause = this.live(&link.config, frames, &ctx).await.err().unwrap_or_default();
            link.current.take();
            let command = link.config.command.join(" ");
            let said = Vec::from(this.last_words.take()).join("\n");
            let message = match this.greeted.get() {
                true => format!("the connection through `{command}` was lost ({cause}), and the remote jobs and terminals with it. This call may have had some effect. The next one connects again. {said}"),
                false => format!("cannot reach the remote world through `{command}`: {cause}. {said}"),
            };
            for (id, (call, _)) in this.calls.take() {
                let _ = call.unbounded_send(Back::Done(id, Err(Error::new(DISCONNECTED, message.trim_end()))));
            }
            Ok(())
        });
        connection
    }
}

impl Connection {
    async fn live(
        &self,
        config: &Config,
        frames: UnboundedReceiver<Out>,
        ctx: &Context,
    ) -> Result<()> {
        let (_carrier, [input, output, errors]) = Carrier::start(config)?;
        let talk = async {
            let mut reader = Reader::new(output);
            let flowing = Cell::new(false);
            let Some(greeted) =
                ctx.timeout(CONNECT_WITHIN, greet(config, &input, &mut reader, ctx)).await
            else {
                bail!("no answer within {CONNECT_WITHIN:?}");
            };
            self.greeted.set(greeted.map(|()| true)?);
            let writing = wire::write_frames(frames, &input, &flowing, ctx);
            select(pin!(self.receive(&mut reader, &flowing, ctx)), pin!(writing))
                .await
                .factor_first()
                .0
        };
        match select(pin!(talk), pin!(self.listen(errors, ctx))).await {
            // The reason for the end may come just after it.
            Either::Left((ended, listening)) => {
                join(async { ended }, ctx.timeout(Duration::from_millis(500), listening)).await.0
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
            let mut lines = self.last_words.borrow_mut();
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
                let lives = std::mem::take(&mut reader.heard) | flowing.take()
                    || self.calls.borrow().is_empty();
                silences = if lives { 0 } else { silences + 1 };
                if silences == 3 {
                    bail!("it has been silent for {:?}", PING_AFTER * 3);
                }
                if silences > 0 {
                    let _ = self.out.unbounded_send(Out::Ping);
                }
                continue;
            };
            let frame = frame?;
            let mut calls = self.calls.borrow_mut();
            let call = match &frame {
                Back::Item(id, _) => match calls.get_mut(id) {
                    Some((_, 0)) => bail!("it sent items too fast"),
                    call => call.map(|(call, credit)| (*credit -= 1, call.clone()).1),
                },
                Back::Done(id, _) => calls.remove(id).map(|(call, _)| call),
                Back::Pong => None,
            };
            if let Some(call) = call {
                let _ = call.unbounded_send(frame);
            }
        }
    }
}

/// Cancels a call that has no result yet.
struct Open<'a>(&'a Connection, u64);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if self.0.calls.borrow_mut().remove(&self.1).is_some() {
            let _ = self.0.out.unbounded_send(Out::Cancel(self.1));
        }
    }
}
