//! Passes bytes between two sockets. Only the worker holds those that lead out, so no command
//! gains a way out.

use dsh_abi::{Context, Descriptor, Effect, Result};
use std::cell::Cell;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

/// Each takes four descriptors, and a process often may have 1,024.
const MAX_CONNECTIONS: usize = 200;
const PAUSE: Duration = Duration::from_millis(10);

fn stream(socket: &Descriptor) -> Result<TcpStream> {
    Ok(OwnedFd::from(socket.try_clone()?).into())
}

/// Joins each connection to the one that `open` gives for it, until the effect is released. A
/// failure only costs that one connection.
pub fn serve(
    listener: TcpListener,
    open: impl AsyncFn(&Descriptor) -> Result<Descriptor> + 'static,
    ctx: &Context,
) -> Result<Effect> {
    listener.set_nonblocking(true)?;
    let waiting = Descriptor::from(listener.try_clone()?);
    let open = Rc::new(open);
    let count = Rc::new(Cell::new(0));
    let ctx = ctx.root();
    Ok(ctx.clone().spawn("accept connections", async move {
        loop {
            ctx.readable(&waiting).await?;
            let accepted =
                if count.get() < MAX_CONNECTIONS { listener.accept().ok() } else { None };
            let Some((near, _)) = accepted else {
                ctx.sleep(PAUSE).await?;
                continue;
            };
            count.update(|count| count + 1);
            let open = open.clone();
            let count = count.clone();
            let root = ctx.clone();
            ctx.spawn("pass on bytes", async move {
                let _ = join(near, &*open, &root).await;
                count.update(|count| count - 1);
                Ok(())
            });
        }
    }))
}

async fn join(
    near: TcpStream,
    open: &impl AsyncFn(&Descriptor) -> Result<Descriptor>,
    ctx: &Context,
) -> Result<()> {
    near.set_nodelay(true)?;
    let near = Descriptor::from(near).nonblocking()?;
    let far = open(&near).await?.nonblocking()?;
    let (out, back) =
        futures_util::future::join(pass_on(&near, &far, ctx), pass_on(&far, &near, ctx)).await;
    out.and(back)
}

async fn pass_on(from: &Descriptor, to: &Descriptor, ctx: &Context) -> Result<()> {
    if copy(from, to, ctx).await.is_ok() {
        stream(to)?.shutdown(Shutdown::Write)?;
    } else {
        let _ = stream(from)?.shutdown(Shutdown::Both);
        stream(to)?.shutdown(Shutdown::Both)?;
    }
    Ok(())
}

async fn copy(from: &Descriptor, to: &Descriptor, ctx: &Context) -> Result<()> {
    loop {
        let bytes = ctx.read_some(from).await?;
        if bytes.is_empty() {
            return Ok(());
        }
        ctx.write_all(to, &bytes).await?;
    }
}
