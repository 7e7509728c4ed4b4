//! Gives rmcp's streamable HTTP its requests from `core-http`, so that proxies and roots are the same
//! as everywhere else. rmcp runs on this row's runtime, and the calls are made on the host's thread.

use dsh_abi::http::{Fetch, Hop, Response, TOO_MANY_REDIRECTS, follow_redirects};
use dsh_abi::{Context, Result, bail};
use futures_util::future::{Either, select};
use futures_util::stream::{BoxStream, poll_fn};
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderName, HeaderValue};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Error as SseError, Sse, SseStream};
use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot};
use url::Url;

const MAX_REDIRECTS: usize = 3;
const MAX_BODY_BYTES: usize = 64 << 20;
/// Calls have their own limit, and the stream of notifications may be silent for long.
const PATIENCE_MS: u64 = 24 * 3_600_000;

type Headers = HashMap<HeaderName, HeaderValue>;
type Failure = StreamableHttpError<io::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Piece = io::Result<io::Cursor<Vec<u8>>>;

/// Passes each request to the host's thread, with a channel for its answer.
#[derive(Clone)]
pub struct Http(mpsc::UnboundedSender<(Fetch, oneshot::Sender<Result<Answer>>)>);

struct Answer {
    status: u16,
    /// The body is server-sent events.
    is_stream: bool,
    session: Option<String>,
    body: mpsc::Receiver<Piece>,
}

impl Http {
    pub fn start(ctx: &Context) -> Self {
        let (sender, mut requests) = mpsc::unbounded_channel();
        let root = ctx.root();
        ctx.spawn("make HTTP requests", async move {
            let requests = poll_fn(|waker| requests.poll_recv(waker));
            requests.for_each_concurrent(None, |(fetch, answer)| serve(fetch, answer, &root)).await;
            Ok(())
        });
        Self(sender)
    }

    async fn send(
        &self,
        method: &str,
        url: &str,
        session: Option<&str>,
        custom: Headers,
        mut fetch: Fetch,
    ) -> Result<Answer, Failure> {
        fetch.method = method.into();
        fetch.url = url.into();
        fetch.first_byte_ms = Some(PATIENCE_MS);
        fetch.silence_ms = Some(PATIENCE_MS);
        fetch.headers.push(("accept".into(), "application/json, text/event-stream".into()));
        fetch.headers.push(("content-type".into(), "application/json".into()));
        if let Some(id) = session {
            fetch.headers.push(("mcp-session-id".into(), id.into()));
        }
        for (name, value) in &custom {
            if let Ok(value) = value.to_str() {
                fetch.headers.push((name.to_string(), value.into()));
            }
        }
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send((fetch, sender));
        let Ok(answer) = receiver.await else { return Err(Failure::TransportChannelClosed) };
        let answer = answer.map_err(|error| refusal(error.message))?;
        match answer.status {
            200..300 => Ok(answer),
            404 if session.is_some() => Err(Failure::SessionExpired),
            405 if method == "GET" => Err(Failure::ServerDoesNotSupportSse),
            405 if method == "DELETE" => Err(Failure::ServerDoesNotSupportDeleteSession),
            status @ (401 | 403) => {
                Err(refusal(format!("HTTP {status}; give it a token in `headers`")))
            }
            status => {
                let body = answer.whole().await?;
                Err(refusal(format!("HTTP {status}: {:.400}", String::from_utf8_lossy(&body))))
            }
        }
    }
}

fn refusal(message: String) -> Failure {
    Failure::Client(io::Error::other(message))
}

/// Many servers send `/mcp` on to `/mcp/`.
async fn follow(fetch: Fetch, ctx: &Context) -> Result<Response> {
    match follow_redirects(fetch, MAX_REDIRECTS, async |fetch| fetch_once(fetch, ctx).await).await {
        Err(error) if error.is(TOO_MANY_REDIRECTS) => bail!("{error}; check its `url`"),
        fetched => fetched,
    }
}

/// A redirect must keep the method, and another origin must not get the headers.
async fn fetch_once(fetch: Fetch, ctx: &Context) -> Result<Hop<Fetch, Response>> {
    let response = ctx.fetch(&fetch).await?;
    let Some(location) = response.redirect() else { return Ok(Hop::Done(response)) };
    let from = Url::parse(&fetch.url)?;
    let to = from.join(location)?;
    if !matches!(response.status, 307 | 308) || to.origin() != from.origin() {
        bail!("it has moved to {:.200}; if you trust that, make it the `url`", to.as_str());
    }
    Ok(Hop::Redirect(Fetch { url: to.into(), ..fetch }))
}

/// Makes one request, and gives it up as soon as rmcp stops listening.
async fn serve(fetch: Fetch, mut answer: oneshot::Sender<Result<Answer>>, ctx: &Context) {
    let fetched = match select(pin!(follow(fetch, ctx)), pin!(answer.closed())).await {
        Either::Left((fetched, _)) => fetched,
        Either::Right(_) => return,
    };
    let response = match fetched {
        Ok(response) => response,
        Err(error) => {
            let _ = answer.send(Err(error));
            return;
        }
    };
    let (pieces, body) = mpsc::channel(4);
    let is_stream =
        response.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"));
    let session = response.header("mcp-session-id").map(String::from);
    let _ = answer.send(Ok(Answer { status: response.status, is_stream, session, body }));
    let passing_on = async {
        if let Err(error) = pass_body_on(response, &pieces).await {
            let _ = pieces.send(Err(io::Error::other(error.message))).await;
        }
    };
    select(pin!(passing_on), pin!(pieces.closed())).await;
}

async fn pass_body_on(mut response: Response, pieces: &mpsc::Sender<Piece>) -> Result<()> {
    let mut size = 0;
    while let Some(data) = response.data().await? {
        size += data.len();
        if size > MAX_BODY_BYTES {
            bail!("the answer has over {} MiB", MAX_BODY_BYTES >> 20);
        }
        if pieces.send(Ok(io::Cursor::new(data.to_vec()))).await.is_err() {
            break;
        }
    }
    Ok(())
}

impl Answer {
    async fn whole(mut self) -> io::Result<Vec<u8>> {
        poll_fn(|waker| self.body.poll_recv(waker))
            .map_ok(io::Cursor::into_inner)
            .try_concat()
            .await
    }

    fn events(mut self) -> Events {
        SseStream::from_bytes_stream(poll_fn(move |waker| self.body.poll_recv(waker))).boxed()
    }
}

impl StreamableHttpClient for Http {
    type Error = io::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let fetch = Fetch { body: vec![serde_json::to_vec(&message)?.into()], ..Fetch::default() };
        let mut answer = self.send("POST", &url, session.as_deref(), headers, fetch).await?;
        let session = answer.session.take();
        let is_request = matches!(message, ClientJsonRpcMessage::Request(_));
        if is_request && answer.is_stream {
            return Ok(StreamableHttpPostResponse::Sse(answer.events(), session));
        }
        if is_request && answer.status != 202 {
            let response = serde_json::from_slice(&answer.whole().await?)?;
            return Ok(StreamableHttpPostResponse::Json(response, session));
        }
        Ok(StreamableHttpPostResponse::Accepted)
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        self.send("DELETE", &url, Some(&session), headers, Fetch::default()).await?;
        Ok(())
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Failure> {
        let mut fetch = Fetch::default();
        if let Some(id) = last_event {
            fetch.headers.push(("last-event-id".into(), id));
        }
        let answer = self.send("GET", &url, session.as_deref(), headers, fetch).await?;
        if answer.is_stream { Ok(answer.events()) } else { Err(Failure::ServerDoesNotSupportSse) }
    }
}
