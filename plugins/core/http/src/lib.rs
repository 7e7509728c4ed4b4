//! HTTP/1.1 and TLS on the host's own thread, with connections that are kept alive.

mod connect;
mod connection;
mod origin;
mod proxy;
mod socket;

use connect::Pool;
use connection::Body;
use dsh_abi::http::{Fetch, Part, TIMEOUT};
use dsh_abi::{Call, Context, Error, Result, ResultExt, bail};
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
    let reach = if fetch.public_only { Reach::Public } else { Reach::Any };
    let origin = Origin::of(&uri, reach)?;
    let proxy = proxies.choose(&uri, &origin)?;
    let first_byte = Duration::from_millis(fetch.first_byte_ms.unwrap_or(DEFAULT_PATIENCE_MS));
    let silence = Duration::from_millis(fetch.silence_ms.unwrap_or(DEFAULT_PATIENCE_MS));
    let relay = proxy.as_ref().filter(|proxy| proxy.relays(&origin));
    let request = request(fetch, &uri, relay)?;
    let mut connection = pool.take(&origin, proxy.as_ref(), call).await?;
    let broke = || format!("the connection to {origin} broke");

    let sent = Instant::now();
    let Some(response) = call.timeout(first_byte, connection.send(request)).await else {
        return Err(no_first_byte(&origin, first_byte));
    };
    let (head, mut body) = response.context(broke)?.into_parts();
    let mut headers = Vec::new();
    for (name, value) in &head.headers {
        headers.push((name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()));
    }
    call.send(&Part::Head(head.status.as_u16(), headers)).await?;

    // Servers send the head at once and then think, so the first limit runs until there is a body.
    let time_left = first_byte.saturating_sub(sent.elapsed());
    let Some(mut read) = call.timeout(time_left, connection.read(&mut body)).await else {
        return Err(no_first_byte(&origin, first_byte));
    };
    while let Some(data) = read.context(broke)? {
        call.send(&Part::Data(data.into())).await?;
        read = match call.timeout(silence, connection.read(&mut body)).await {
            Some(read) => read,
            None => return Err(went_silent(&origin, silence)),
        };
    }
    pool.put_back(origin, connection);
    Ok(())
}

fn no_first_byte(origin: &Origin, limit: Duration) -> Error {
    Error::new(TIMEOUT, format_args!("{origin} did not answer within {limit:?}"))
        .with("limit", "firstByte")
}

fn went_silent(origin: &Origin, limit: Duration) -> Error {
    Error::new(TIMEOUT, format_args!("{origin} went silent for {limit:?}")).with("limit", "silence")
}

/// `relay` is a proxy that takes the request itself, and so needs the whole address.
fn request(fetch: Fetch, uri: &Uri, relay: Option<&Proxy>) -> Result<Request<Body>> {
    let method = if fetch.method.is_empty() { "GET" } else { &fetch.method };
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let host = authority.rsplit('@').next().unwrap_or_default();
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let target = if relay.is_some() { format!("http://{host}{path}") } else { path.into() };
    let mut request = Request::builder().method(method).uri(target);
    if let Some(credentials) = relay.and_then(Proxy::authorization) {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    for (name, value) in &fetch.headers {
        let Ok(value) = HeaderValue::from_str(value) else {
            bail!("the header `{name}` has a character that a header cannot carry");
        };
        request = request.header(name, value);
    }
    let mut request = request.body(Body(fetch.body.into())).context(|| "the request is invalid")?;

    let agent = concat!("dsh-host/", env!("CARGO_PKG_VERSION"));
    request.headers_mut().entry(HOST).or_insert(host.parse()?);
    request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(agent));
    Ok(request)
}
