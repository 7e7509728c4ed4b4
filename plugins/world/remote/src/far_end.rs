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

struct Served {
    id: u64,
    back: UnboundedSender<Back>,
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
    let calls = Rc::new(RefCell::new(HashMap::<u64, (Rc<Served>, Effect)>::new()));
    let serving = async {
        while let Ok(frame) = reader.frame(&call).await {
            match frame {
                Out::Call(id, request) => {
                    let served = Rc::new(Served {
                        id,
                        back: back.clone(),
                        credit: WINDOW.into(),
                        credited: Notify::default(),
                    });
                    let this = served.clone();
                    let all = calls.clone();
                    let ctx = (*call).clone();
                    let task = call.spawn("serve a call", async move {
                        let _ = this
                            .back
                            .unbounded_send(Back::Done(id, this.answer(request, &ctx).await));
                        all.borrow_mut().remove(&id);
                        Ok(())
                    });
                    calls.borrow_mut().insert(id, (served, task));
                }
                Out::Credit(id) => {
                    if let Some((served, _)) = calls.borrow().get(&id) {
                        served.credit.update(|credit| credit + WINDOW / 2);
                        served.credited.changed();
                    }
                }
                Out::Cancel(id) => {
                    calls.borrow_mut().remove(&id).into_iter().for_each(|(_, task)| task.release())
                }
                Out::Ping => _ = back.unbounded_send(Back::Pong),
            }
        }
    };
    select(pin!(serving), pin!(wire::write_frames(frames, &sink, &flowing, &call))).await;
    Ok(0)
}

impl Served {
    async fn answer(
        &self,
        Request { service, grant, packed }: Request,
        ctx: &Context,
    ) -> Result<Bytes> {
        let ctx =
            grant.map_or_else(|| Ok(ctx.clone()), |grant| ctx.restricted(&grant.restriction()))?;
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
            Closed::NAME => ctx.parallel(&unpack::<Closed>(&packed)?).await.and_then(|_| pack(&())),
            Revoked::NAME => {
                ctx.parallel(&unpack::<Revoked>(&packed)?).await.and_then(|_| pack(&()))
            }
            _ => bail!("the other machine's dsh-host has no `{service}`; upgrade it"),
        }
    }

    async fn pass_on<S: Service>(&self, packed: &Bytes, ctx: &Context) -> Result<Bytes> {
        let mut call = ctx.call(&unpack::<S>(packed)?);
        while let Some(item) = call.item().await? {
            self.credit.set(self.credited.until(|| self.credit.get().checked_sub(1)).await);
            let _ = self.back.unbounded_send(Back::Item(self.id, pack(&item)?));
        }
        pack(&call.await?)
    }
}
