//! The proxies that `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` name.

use crate::connect::Stream;
use crate::origin::Origin;
use dsh_abi::{Error, Result, bail, code};
use futures_util::{AsyncReadExt, AsyncWriteExt};
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use std::cell::OnceCell;
use tokio_socks::io::Compat;
use tokio_socks::tcp::Socks5Stream;

const MAX_HEAD_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Proxies(OnceCell<Result<Matcher>>);

impl Proxies {
    /// A proxy has another loopback than ours, so a local model is never asked through one.
    pub fn choose(&self, uri: &Uri, target: &Origin) -> Result<Option<Proxy>> {
        if target.is_this_machine() {
            return Ok(None);
        }
        let matcher = self.0.get_or_init(from_env).as_ref().map_err(Error::clone)?;
        Ok(matcher.intercept(uri).map(Proxy))
    }
}

/// `Matcher::from_env` goes round a proxy that it cannot read, or that an empty variable hides.
fn from_env() -> Result<Matcher> {
    let http = proxy_address("HTTP_PROXY")?;
    let https = proxy_address("HTTPS_PROXY")?;
    let all = proxy_address("ALL_PROXY")?;
    let direct = variable("NO_PROXY").replace("*.", ".");
    Ok(Matcher::builder().http(http).https(https).all(all).no(direct).build_strict()?)
}

fn proxy_address(name: &str) -> Result<String> {
    let address = variable(name);
    if Matcher::builder().all(address.clone()).build_strict().is_err() {
        bail!(code::USAGE => "{name} is not a proxy's address; write http://HOST:PORT or socks5://HOST:PORT");
    }
    Ok(address)
}

/// The variable `name`, or if that is empty, the one in lower case.
fn variable(name: &str) -> String {
    match std::env::var(name) {
        Ok(value) if !value.is_empty() => value,
        _ => std::env::var(name.to_lowercase()).unwrap_or_default(),
    }
}

pub struct Proxy(Intercept);

impl Proxy {
    pub fn origin(&self) -> Origin {
        Origin::of_proxy(self.0.uri())
    }

    pub fn authorization(&self) -> Option<&HeaderValue> {
        self.0.basic_auth()
    }

    /// Whether requests go to the proxy itself, and not through a tunnel.
    pub fn relays(&self, target: &Origin) -> bool {
        !target.secure && matches!(self.0.uri().scheme_str(), Some("http" | "https"))
    }

    pub async fn tunnel(&self, stream: Stream, target: &Origin) -> Result<Stream> {
        if self.relays(target) {
            return Ok(stream);
        }
        match self.0.uri().scheme_str().unwrap_or_default() {
            "http" | "https" => self.http_tunnel(stream, target).await,
            "socks5" | "socks5h" => self.socks_tunnel(stream, target).await,
            other => bail!("{other} is not supported; use http, https or socks5"),
        }
    }

    async fn socks_tunnel(&self, stream: Stream, target: &Origin) -> Result<Stream> {
        let stream = Compat::new(stream);
        let to = (target.bare_host(), target.port);
        let socks = match self.0.raw_auth() {
            None => Socks5Stream::connect_with_socket(stream, to).await?,
            Some((user, password)) => {
                Socks5Stream::connect_with_password_and_socket(stream, to, user, password).await?
            }
        };
        Ok(socks.into_inner().into_inner())
    }

    async fn http_tunnel(&self, mut stream: Stream, target: &Origin) -> Result<Stream> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n");
        if let Some(Ok(credentials)) = self.authorization().map(HeaderValue::to_str) {
            request += &format!("proxy-authorization: {credentials}\r\n");
        }
        request += "\r\n";
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        let head = read_head(&mut stream).await?;
        let first_line = head.lines().next().unwrap_or_default();
        let (_, status) = first_line.split_once(' ').unwrap_or_default();
        if status.starts_with("407") {
            bail!("it wants a password; write http://USER:PASSWORD@HOST:PORT");
        }
        if !status.starts_with('2') {
            bail!("it answered `{status:.80}`");
        }
        Ok(stream)
    }
}

/// Reads a byte at a time, since what follows the head is the other end's.
async fn read_head(stream: &mut Stream) -> Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
        let mut byte = [0];
        if stream.read(&mut byte).await? == 0 {
            bail!("it hung up");
        }
        head.extend(byte);
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}
