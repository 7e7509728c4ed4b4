//! One hyper connection, driven by the call that is using it.

use dsh_abi::http::TRANSPORT;
use dsh_abi::{Bytes, Error, Result};
use futures_util::future::{Fuse, LocalBoxFuture};
use futures_util::{AsyncRead, AsyncWrite, FutureExt};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::rt::ReadBufCursor;
use hyper::{Request, Response};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, Cursor, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

const BATCH_BYTES: usize = 64 << 10;

pub struct Connection {
    sender: SendRequest<Body>,
    /// Does the reading and writing, as long as it is polled.
    driver: Fuse<LocalBoxFuture<'static, ()>>,
    /// An error that came behind data, which goes first.
    failure: Option<Error>,
}

fn broken(error: hyper::Error) -> Error {
    Error { code: TRANSPORT.into(), ..error.into() }
}

impl Connection {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Result<Self> {
        let io = Io { stream, buffer: vec![0; BATCH_BYTES] };
        let (sender, driver) = http1::handshake(io).await?;
        Ok(Self { sender, driver: driver.map(drop).boxed_local().fuse(), failure: None })
    }

    /// Whether the server has left it open since its last use.
    pub async fn is_usable(&mut self) -> bool {
        let driven = poll_fn(|waker| Poll::Ready(self.driver.poll_unpin(waker))).await;
        driven.is_pending() && self.sender.is_ready()
    }

    pub async fn send(&mut self, request: Request<Body>) -> Result<Response<Incoming>> {
        let mut response = pin!(self.sender.send_request(request));
        poll_fn(|waker| {
            let _ = self.driver.poll_unpin(waker);
            response.as_mut().poll(waker).map_err(broken)
        })
        .await
    }

    /// All of the body that has arrived, so that many small chunks cost one item.
    pub async fn read(&mut self, body: &mut Incoming) -> Result<Option<Vec<u8>>> {
        let mut batch = Vec::new();
        poll_fn(|waker| {
            while batch.len() < BATCH_BYTES && self.failure.is_none() {
                let _ = self.driver.poll_unpin(waker);
                match Pin::new(&mut *body).poll_frame(waker) {
                    Poll::Ready(Some(Ok(frame))) => {
                        if let Some(data) = frame.data_ref() {
                            batch.extend_from_slice(data);
                        }
                    }
                    Poll::Ready(Some(Err(error))) => self.failure = Some(broken(error)),
                    Poll::Pending if batch.is_empty() => return Poll::Pending,
                    Poll::Pending | Poll::Ready(None) => break,
                }
            }
            Poll::Ready(())
        })
        .await;
        if !batch.is_empty() {
            return Ok(Some(batch));
        }
        match self.failure.take() {
            Some(error) => Err(error),
            None => Ok(None),
        }
    }
}

/// A request's body, whose parts are written from where they lie.
pub struct Body(pub VecDeque<Bytes>);

impl hyper::body::Body for Body {
    type Data = Cursor<Bytes>;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Self::Data>, Infallible>>> {
        Poll::Ready(self.0.pop_front().map(|part| Ok(Frame::data(Cursor::new(part)))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|part| part.len() as u64).sum())
    }
}

/// A stream as hyper wants it. The buffer spares us an unsafe read into uninitialised memory.
struct Io<S> {
    stream: S,
    buffer: Vec<u8>,
}

impl<S: AsyncRead + Unpin> hyper::rt::Read for Io<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        waker: &mut Context,
        mut space: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        let Self { stream, buffer } = self.get_mut();
        let wanted = buffer.len().min(space.remaining());
        let count = ready!(Pin::new(stream).poll_read(waker, &mut buffer[..wanted]))?;
        space.put_slice(&buffer[..count]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> hyper::rt::Write for Io<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        waker: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(waker, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        waker: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(waker, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, waker: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(waker)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, waker: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(waker)
    }
}
