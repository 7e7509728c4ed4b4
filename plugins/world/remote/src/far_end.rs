//! `dsh-host world`: serves this machine's world on standard input and output, until that closes.

use crate::wire::{self, Back, GREETING, Out, Reader, Request, WINDOW, for_each_service};
use dsh_abi::agents::Closed;
use dsh_abi::approval::Revoked;
use dsh_abi::host::Main;
use dsh_abi::prompt::Section;
use dsh_abi::{
    Bytes, Call, Context, Effect, Event, Notify, Result, Service, bail, code, pack, unpack,
};
use futures_channel::mpsc::{UnboundedSender, unbounded};
use futures_util::future::select;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::IsTerminal;
use std::pin::pin;
use std::rc::Rc;

/// The calls under way, by id, each with the task that answers it.
type Calls = RefCell<HashMap<u64, (Rc<Served>, Effect)>>;

/// One call from the other machine.
struct Served {
    id: u64,
    back: UnboundedSender<Back>,
    /// How many more items it may send.
    credit: Cell<u32>,
    credited: Notify,
}

pub async fn main(main: Main, call: Call<Main>) -> Result<u8> {
    if main.stdin.is_terminal() || !main.args.is_empty() {
        bail!(code::USAGE => "`world` is the far end of a `world-remote` row, which starts it by itself");
    }
    let mut reader = Reader::new(main.stdin.nonblocking()?);
    let sink = main.stdout.nonblocking()?;
    call.write_all(&sink, format!("\n{GREETING}\n").as_bytes()).await?;
    let (back, frames) = unbounded();
    let flowing = Cell::default();
    let calls = Rc::new(Calls::default());
    let serving = async {
        while let Ok(frame) = reader.frame(&call).await {
            match frame {
                Out::Call(id, request) => start_call(id, request, &back, &calls, &call),
                Out::Credit(id) => {
                    if let Some((served, _)) = calls.borrow().get(&id) {
                        served.credit.update(|credit| credit + WINDOW / 2);
                        served.credited.changed();
                    }
                }
                Out::Cancel(id) => {
                    if let Some((_, task)) = calls.borrow_mut().remove(&id) {
                        task.release();
                    }
                }
                Out::Ping => {
                    let _ = back.unbounded_send(Back::Pong);
                }
            }
        }
    };
    select(pin!(serving), pin!(wire::write_frames(frames, &sink, &flowing, &call))).await;
    Ok(0)
}

fn start_call(
    id: u64,
    request: Request,
    back: &UnboundedSender<Back>,
    calls: &Rc<Calls>,
    ctx: &Context,
) {
    let served = Rc::new(Served {
        id,
        back: back.clone(),
        credit: WINDOW.into(),
        credited: Notify::default(),
    });
    let this = served.clone();
    let all = calls.clone();
    let task_ctx = ctx.clone();
    let task = ctx.spawn("serve a call", async move {
        let result = this.answer(request, &task_ctx).await;
        let _ = this.back.unbounded_send(Back::Done(id, result));
        all.borrow_mut().remove(&id);
        Ok(())
    });
    calls.borrow_mut().insert(id, (served, task));
}

impl Served {
    async fn answer(
        &self,
        Request { service, grant, packed }: Request,
        ctx: &Context,
    ) -> Result<Bytes> {
        let ctx = match grant {
            Some(grant) => ctx.restricted(&grant.restriction())?,
            None => ctx.clone(),
        };
        macro_rules! serve {
            ($($service:ty),*) => {$(
                if service == <$service>::NAME {
                    return Box::pin(self.pass_on::<$service>(&packed, &ctx)).await;
                }
            )*};
        }
        for_each_service!(serve);
        match &*service {
            Section::NAME => pack(&ctx.call_member("world", &unpack::<Section>(&packed)?).await?),
            Closed::NAME => {
                ctx.parallel(&unpack::<Closed>(&packed)?).await?;
                pack(&())
            }
            Revoked::NAME => {
                ctx.parallel(&unpack::<Revoked>(&packed)?).await?;
                pack(&())
            }
            _ => bail!("the other machine's dsh-host has no `{service}`; upgrade it"),
        }
    }

    async fn pass_on<S: Service>(&self, packed: &Bytes, ctx: &Context) -> Result<Bytes> {
        let mut call = ctx.call(&unpack::<S>(packed)?);
        while let Some(item) = call.item().await? {
            let left = self.credited.until(|| self.credit.get().checked_sub(1)).await;
            self.credit.set(left);
            let _ = self.back.unbounded_send(Back::Item(self.id, pack(&item)?));
        }
        pack(&call.await?)
    }
}
