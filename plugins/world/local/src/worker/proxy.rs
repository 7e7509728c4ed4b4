//! The HTTP proxy that commands are given. The front decides about each host, and connects.

use super::relay;
use crate::network::{Address, split_address, split_authority};
use crate::protocol::Dial;
use dsh_abi::world::DENIED;
use dsh_abi::{Context, Descriptor, Error, Result, bail};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::rc::Rc;
use std::time::Duration;

const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_WITHIN: Duration = Duration::from_secs(60);
const KEPT_REFUSALS: usize = 20;

/// The latest permissions that were missed, each with its number.
#[derive(Default)]
pub struct Refusals(RefCell<VecDeque<(u64, String)>>);

impl Refusals {
    pub fn count(&self) -> u64 {
        self.0.borrow().back().map_or(0, |(number, _)| *number)
    }

    pub fn since(&self, count: u64) -> Vec<String> {
        let all = self.0.borrow();
        all.iter().filter(|(number, _)| *number > count).map(|(_, it)| it.clone()).collect()
    }

    fn add(&self, permission: &str) {
        let number = self.count() + 1;
        let mut all = self.0.borrow_mut();
        all.retain(|(_, earlier)| earlier != permission);
        all.push_back((number, permission.into()));
        if all.len() > KEPT_REFUSALS {
            all.pop_front();
        }
    }
}

/// Gives its port.
pub fn start(refusals: Rc<Refusals>, ctx: &Context) -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let root = ctx.clone();
    let open = async move |client: &Descriptor| {
        let opened = open(client, &root).await;
        if let Err(error) = &opened {
            if let Some(permission) = error.facts.get("permission").and_then(|it| it.as_str()) {
                refusals.add(permission);
            }
            root.write_all(client, refusal(error).as_bytes()).await?;
        }
        opened
    };
    relay::serve(listener, open, ctx)?;
    Ok(port)
}

fn refusal(error: &Error) -> String {
    let status = if error.is(DENIED) { 403 } else { 502 };
    // Many programs show only the first line.
    let reason = error.message.replace(|c: char| !c.is_ascii() || c.is_ascii_control(), " ");
    let length = reason.len() + 1;
    format!(
        "HTTP/1.1 {status} {reason}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{reason}\n"
    )
}

/// What a client's first request asks of the proxy.
struct Opening {
    dial: Dial,
    is_tunnel: bool,
    /// What the server gets first.
    bytes: Vec<u8>,
}

async fn open(client: &Descriptor, ctx: &Context) -> Result<Descriptor> {
    let opening = read_opening(client, ctx).await?;
    let server = ctx.call(&opening.dial).await?;
    if opening.is_tunnel {
        ctx.write_all(client, b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    }
    ctx.write_all(&server, &opening.bytes).await?;
    Ok(server)
}

async fn read_opening(client: &Descriptor, ctx: &Context) -> Result<Opening> {
    let mut received = Vec::new();
    loop {
        let more = match ctx.timeout(HEAD_WITHIN, ctx.read_some(client)).await {
            Some(read) => read?,
            None => Vec::new(),
        };
        if more.is_empty() || received.len() >= MAX_HEAD_BYTES {
            bail!("the sandbox's proxy got no whole request");
        }
        received.extend(more);
        if let Some(opening) = parse(&received)? {
            return Ok(opening);
        }
    }
}

/// Gives `None` while the request's head is incomplete.
fn parse(received: &[u8]) -> Result<Option<Opening>> {
    let mut headers = [httparse::EMPTY_HEADER; 200];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = request.parse(received)? else { return Ok(None) };
    let method = request.method.unwrap_or_default();
    let target = request.path.unwrap_or_default();
    if method == "CONNECT"
        && let Some((host, Some(port))) = split_authority(target)
    {
        let bytes = received[length..].into();
        return Ok(Some(Opening { dial: Dial { host, port }, is_tunnel: true, bytes }));
    }
    let Address { host, port, rest } = match split_address(target) {
        Some(address) if target.starts_with("http://") => address,
        _ => bail!("the sandbox's proxy takes CONNECT and http:// addresses"),
    };
    let path = rest.strip_prefix('/').unwrap_or(rest);
    let mut bytes =
        format!("{method} /{path} HTTP/1.{}\r\n", request.version.unwrap_or(1)).into_bytes();
    for header in request.headers.iter() {
        let name = header.name.to_lowercase();
        if name != "connection" && !name.starts_with("proxy-") {
            bytes.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    // The next request may be for another host.
    bytes.extend(b"Connection: close\r\n\r\n");
    bytes.extend(&received[length..]);
    Ok(Some(Opening { dial: Dial { host, port }, is_tunnel: false, bytes }))
}
