//! A TCP socket that waits through the host.

use dsh_abi::{Context, Descriptor, Pending, Result};
use futures_util::{AsyncRead, AsyncWrite, FutureExt};
use socket2::{Domain, SockRef, Type};
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::task::{self, Poll, ready};

pub struct Socket {
    ctx: Context,
    pub descriptor: Descriptor,
    /// The wait for the socket to become readable, while there is one.
    reading: Option<Pending<()>>,
    /// The same for writing.
    writing: Option<Pending<()>>,
}

impl Socket {
    pub async fn connect(address: SocketAddr, ctx: Context) -> Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        if let Err(error) = socket.connect(&address.into())
            && error.raw_os_error() != Some(nix::libc::EINPROGRESS)
        {
            return Err(error.into());
        }
        let descriptor = Descriptor::from(socket);
        ctx.writable(&descriptor).await?;
        match SockRef::from(&*descriptor).take_error()? {
            Some(error) => Err(error.into()),
            None => Ok(Self { ctx, descriptor, reading: None, writing: None }),
        }
    }
}

fn poll_io(
    wait: &mut Option<Pending<()>>,
    waker: &mut task::Context,
    mut attempt: impl FnMut() -> io::Result<usize>,
    until_ready: impl Fn() -> Pending<()>,
) -> Poll<io::Result<usize>> {
    loop {
        if let Some(waiting) = wait {
            let _ = ready!(waiting.poll_unpin(waker));
            *wait = None;
        }
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => *wait = Some(until_ready()),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            done => return Poll::Ready(done),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        waker: &mut task::Context,
        space: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { ctx, descriptor, reading, .. } = self.get_mut();
        poll_io(reading, waker, || (&**descriptor).read(space), || ctx.readable(descriptor))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        waker: &mut task::Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(waker, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        waker: &mut task::Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let Self { ctx, descriptor, writing, .. } = self.get_mut();
        poll_io(
            writing,
            waker,
            || (&**descriptor).write_vectored(parts),
            || ctx.writable(descriptor),
        )
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut task::Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut task::Context) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&*self.descriptor).shutdown(Shutdown::Write))
    }
}
