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
        Ok(self.0.get_or_init(from_env).as_ref().map_err(Error::clone)?.intercept(uri).map(Proxy))
    }
}

/// `Matcher::from_env` goes round a proxy that it cannot read, or that an empty variable hides.
fn from_env() -> Result<Matcher> {
    let variable = |name: &str| {
        let values = [name.into(), name.to_lowercase()].map(std::env::var::<String>);
        values.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
    };
    let checked = |name| {
        let address = variable(name);
        if Matcher::builder().all(address.clone()).build_strict().is_err() {
            bail!(code::USAGE => "{name} is not a proxy's address; write http://HOST:PORT or socks5://HOST:PORT");
        }
        Ok(address)
    };
    let http = checked("HTTP_PROXY")?;
    let https = checked("HTTPS_PROXY")?;
    let all = checked("ALL_PROXY")?;
    let direct = variable("NO_PROXY").replace("*.", ".");
    Ok(Matcher::builder().http(http).https(https).all(all).no(direct).build_strict()?)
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
        let to = (target.bare_host(), target.port);
        let socks = match (self.0.uri().scheme_str().unwrap_or_default(), self.0.raw_auth()) {
            _ if self.relays(target) => return Ok(stream),
            ("http" | "https", _) => return self.connect(stream, target).await,
            ("socks5" | "socks5h", None) => {
                Socks5Stream::connect_with_socket(Compat::new(stream), to).await?
            }
            ("socks5" | "socks5h", Some((user, password))) => {
                Socks5Stream::connect_with_password_and_socket(
                    Compat::new(stream),
                    to,
                    user,
                    password,
                )
                .await?
            }
            (other, _) => bail!("{other} is not supported; use http, https or socks5"),
        };
        Ok(socks.into_inner().into_inner())
    }

    async fn connect(&self, mut stream: Stream, target: &Origin) -> Result<Stream> {
        let credentials = self.authorization().and_then(|value| value.to_str().ok());
        let credentials =
            credentials.map(|it| format!("proxy-authorization: {it}\r\n")).unwrap_or_default();
        stream
            .write_all(
                format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{credentials}\r\n")
                    .as_bytes(),
            )
            .await?;
        stream.flush().await?;
        // A byte at a time, since what follows the head is the other end's.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
            let mut byte = [0];
            let 1 = stream.read(&mut byte).await? else { bail!("it hung up") };
            head.extend(byte);
        }
        let head = String::from_utf8_lossy(&head);
        match head.lines().next().and_then(|line| line.split_once(' ')).unwrap_or_default().1 {
            status if status.starts_with('2') => Ok(stream),
            status if status.starts_with("407") => {
                bail!("it wants a password; write http://USER:PASSWORD@HOST:PORT")
            }
            status => bail!("it answered `{status:.80}`"),
        }
    }
}
