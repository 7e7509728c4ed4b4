//! Gives rmcp's streamable HTTP its requests from `core-http`, so that proxies and roots are the same
//! as everywhere else. rmcp runs on this row's runtime, and the calls are made on the host's thread.

use dsh_abi::http::{Fetch, Response};
use dsh_abi::{Context, Result, bail};
use futures_util::future::select;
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

#[derive(Clone)]
pub struct Http(mpsc::UnboundedSender<(Fetch, oneshot::Sender<Result<Answer>>)>);

struct Answer {
    status: u16,
    is_stream: bool,
    session: Option<String>,
    body: mpsc::Receiver<io::Result<io::Cursor<Vec<u8>>>>,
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
        own: Headers,
        mut fetch: Fetch,
    ) -> Result<Answer, Failure> {
        let own =
            own.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let usual = [
            ("accept", "application/json, text/event-stream"),
            ("content-type", "application/json"),
        ];
        let headers = usual.into_iter().chain(session.map(|id| ("mcp-session-id", id))).chain(own);
        fetch.headers.extend(headers.map(|(name, value)| (name.into(), value.into())));
        let patience = Some(PATIENCE_MS);
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((
            Fetch {
                method: method.into(),
                url: url.into(),
                first_byte_ms: patience,
                silence_ms: patience,
                ..fetch
            },
            answer,
        ));
        let answer = answered
            .await
            .map_err(|_| Failure::TransportChannelClosed)?
            .map_err(|error| refusal(error.message))?;
        match answer.status {
            200..300 => Ok(answer),
            404 if session.is_some() => Err(Failure::SessionExpired),
            405 if method == "GET" => Err(Failure::ServerDoesNotSupportSse),
            405 if method == "DELETE" => Err(Failure::ServerDoesNotSupportDeleteSession),
            status @ (401 | 403) => {
                Err(refusal(format!("HTTP {status}; give it a token in `headers`")))
            }
            status => Err(refusal(format!(
                "HTTP {status}: {:.400}",
                String::from_utf8_lossy(&answer.whole().await?)
            ))),
        }
    }
}

fn refusal(message: String) -> Failure {
    Failure::Client(io::Error::other(message))
}

/// Many servers send `/mcp` on to `/mcp/`. Another origin must not get the headers.
async fn follow(mut fetch: Fetch, ctx: &Context) -> Result<Response> {
    for _ in 0..=MAX_REDIRECTS {
        let response = ctx.fetch(&fetch).await?;
        let Some(location) = response.header("location").filter(|_| response.status / 100 == 3)
        else {
            return Ok(response);
        };
        let from = Url::parse(&fetch.url)?;
        let to = from.join(location)?;
        if !matches!(response.status, 307 | 308) || to.origin() != from.origin() {
            bail!("it has moved to {:.200}; if you trust that, make it the `url`", to.as_str());
        }
        fetch.url = to.into();
    }
    bail!("it redirects more than {MAX_REDIRECTS} times; check its `url`")
}

async fn serve(fetch: Fetch, mut answer: oneshot::Sender<Result<Answer>>, ctx: &Context) {
    let fetched = match select(pin!(follow(fetch, ctx)), pin!(answer.closed())).await {
        futures_util::future::Either::Left((fetched, _)) => fetched,
        _ => return,
    };
    let mut response = match fetched {
        Ok(response) => response,
        Err(error) => return drop(answer.send(Err(error))),
    };
    let (pieces, body) = mpsc::channel(4);
    let is_stream =
        response.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"));
    let session = response.header("mcp-session-id").map(String::from);
    let _ = answer.send(Ok(Answer { status: response.status, is_stream, session, body }));
    let pass_on = async {
        let mut size = 0;
        while let Some(piece) = response.data().await.transpose() {
            size += piece.as_ref().map_or(0, |piece| piece.len());
            let piece = match piece {
                Ok(_) if size > MAX_BODY_BYTES => Err(io::Error::other(format!(
                    "the answer has over {} MiB",
                    MAX_BODY_BYTES >> 20
                ))),
                piece => piece
                    .map(|piece| io::Cursor::new(piece.to_vec()))
                    .map_err(|error| io::Error::other(error.message)),
            };
            if piece.is_err() | pieces.send(piece).await.is_err() {
                break;
            }
        }
    };
    select(pin!(pass_on), pin!(pieces.closed())).await;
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
        Ok(match message {
            ClientJsonRpcMessage::Request(_) if answer.is_stream => {
                StreamableHttpPostResponse::Sse(answer.events(), session)
            }
            ClientJsonRpcMessage::Request(_) if answer.status != 202 => {
                StreamableHttpPostResponse::Json(
                    serde_json::from_slice(&answer.whole().await?)?,
                    session,
                )
            }
            _ => StreamableHttpPostResponse::Accepted,
        })
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        self.send("DELETE", &url, Some(&session), headers, Fetch::default()).await.map(drop)
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Failure> {
        let fetch = Fetch {
            headers: last_event.map(|id| ("last-event-id".into(), id)).into_iter().collect(),
            ..Fetch::default()
        };
        let answer = self.send("GET", &url, session.as_deref(), headers, fetch).await?;
        if answer.is_stream { Ok(answer.events()) } else { Err(Failure::ServerDoesNotSupportSse) }
    }
}
