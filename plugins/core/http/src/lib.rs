//! HTTP/1.1 and TLS on the host's own thread, with connections that are kept alive.

mod connect;
mod connection;
mod origin;
mod proxy;
mod socket;

use connect::Pool;
use connection::Body;
use dsh_abi::http::{Fetch, Part, TIMEOUT};
use dsh_abi::{Call, Context, Error, Result, ResultExt};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper::{Request, Uri};
use origin::{Origin, Reach};
use proxy::{Proxies, Proxy};
use std::rc::Rc;
use std::time::{Duration, Instant};

const DEFAULT_PATIENCE_MS: u64 = 60_000;

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    let pool = Pool::default();
    let proxies = Rc::new(Proxies::default());
    let shared = proxies.clone();
    ctx.provide(async move |request, call| connect::bare(request, &shared, &call).await);
    ctx.provide(async move |request, call| fetch(request, &pool, &proxies, &call).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn fetch(fetch: Fetch, pool: &Pool, proxies: &Proxies, call: &Call<Fetch>) -> Result<()> {
    let uri: Uri = fetch.url.parse().context(|| format!("`{}` is not an address", fetch.url))?;
    let origin = Origin::of(&uri, if fetch.public_only { Reach::Public } else { Reach::Any })?;
    let proxy = proxies.choose(&uri, &origin)?;
    let patience = |given: Option<u64>| Duration::from_millis(given.unwrap_or(DEFAULT_PATIENCE_MS));
    let first_byte = patience(fetch.first_byte_ms);
    let silence = patience(fetch.silence_ms);
    let timed_out = |limit: &str| {
        let (what, wait) = if limit == "silence" {
            ("went silent for", silence)
        } else {
            ("did not answer within", first_byte)
        };
        Error::new(TIMEOUT, format_args!("{origin} {what} {wait:?}")).with("limit", limit)
    };
    let request = request(fetch, &uri, proxy.as_ref().filter(|proxy| proxy.relays(&origin)))?;
    let mut connection = pool.take(&origin, proxy.as_ref(), call).await?;

    let sent = Instant::now();
    let response = call
        .timeout(first_byte, connection.send(request))
        .await
        .ok_or_else(|| timed_out("firstByte"))?;
    let (head, mut body) =
        response.context(|| format!("the connection to {origin} broke"))?.into_parts();
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let headers = head.headers.iter().map(|(name, value)| (name.to_string(), text(value)));
    call.send(&Part::Head(head.status.as_u16(), headers.collect())).await?;

    // Servers send the head at once and then think, so the first limit runs until there is a body.
    let mut limit = (first_byte.saturating_sub(sent.elapsed()), "firstByte");
    loop {
        let data = call
            .timeout(limit.0, connection.read(&mut body))
            .await
            .ok_or_else(|| timed_out(limit.1))?;
        match data.context(|| format!("the connection to {origin} broke"))? {
            Some(data) => call.send(&Part::Data(data.into())).await?,
            None => break,
        }
        limit = (silence, "silence");
    }
    pool.put_back(origin, connection);
    Ok(())
}

fn request(fetch: Fetch, uri: &Uri, relay: Option<&Proxy>) -> Result<Request<Body>> {
    let method = if fetch.method.is_empty() { "GET" } else { &fetch.method };
    let host = uri.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let target = relay.map_or_else(|| path.into(), |_| format!("http://{host}{path}"));
    let mut request = Request::builder().method(method).uri(target);
    if let Some(credentials) = relay.and_then(Proxy::authorization) {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    for (name, value) in &fetch.headers {
        let value = HeaderValue::from_str(value).map_err(|_| {
            Error::msg(format_args!(
                "the header `{name}` has a character that a header cannot carry"
            ))
        })?;
        request = request.header(name, value);
    }
    let mut request = request.body(Body(fetch.body.into())).context(|| "the request is invalid")?;

    let agent = concat!("dsh-host/", env!("CARGO_PKG_VERSION"));
    request.headers_mut().entry(HOST).or_insert(host.parse()?);
    request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(agent));
    Ok(request)
}
