//! Joins a listener on the machine's loopback to a server in the sandbox. Only the worker holds the
//! outer sockets, so no command gains a way out.

use crate::protocol::Bridge;
use dsh_abi::{Context, Descriptor, Result, ResultExt};
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

const CONNECT_WITHIN: Duration = Duration::from_secs(1);

pub fn start(Bridge { listener: outer, port }: Bridge, ctx: Context) -> Result<()> {
    connect(port).context(|| format!("nothing in the sandbox answers on port {port}; start the server in the background first"))?;
    let listener = TcpListener::from(OwnedFd::from(outer.try_clone()?));
    listener.set_nonblocking(true)?;
    ctx.clone().spawn("publish a port", async move {
        loop {
            ctx.readable(&outer).await?;
            // A server that is restarting only costs this one connection.
            if let Ok(((outside, _), inside)) =
                listener.accept().and_then(|accepted| Ok((accepted, connect(port)?)))
            {
                for (from, to) in [(outside.try_clone()?, inside.try_clone()?), (inside, outside)] {
                    ctx.spawn("pass on bytes", pass_on(from, to, ctx.clone()));
                }
            }
        }
    });
    Ok(())
}

fn connect(port: u16) -> std::io::Result<TcpStream> {
    let to = |address: IpAddr| {
        TcpStream::connect_timeout(&SocketAddr::new(address, port), CONNECT_WITHIN)
    };
    to(Ipv4Addr::LOCALHOST.into())
        .or_else(|error| to(Ipv6Addr::LOCALHOST.into()).map_err(|_| error))
}

async fn pass_on(mut from: TcpStream, mut to: TcpStream, ctx: Context) -> Result<()> {
    from.set_nonblocking(true).and(to.set_nonblocking(true))?;
    let (source, sink) = (Descriptor::from(from.try_clone()?), Descriptor::from(to.try_clone()?));
    let (mut buffer, mut unsent) = (vec![0; 32 << 10], 0..0);
    loop {
        let reading = unsent.is_empty();
        match if reading { from.read(&mut buffer) } else { to.write(&buffer[unsent.clone()]) } {
            Ok(count @ 1..) if reading => unsent = 0..count,
            Ok(count @ 1..) => unsent.start += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock && reading => {
                ctx.readable(&source).await?
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => ctx.writable(&sink).await?,
            ended => {
                let _ = to.shutdown(if ended.is_ok() { Shutdown::Write } else { Shutdown::Both });
                return Ok(());
            }
        }
    }
}
