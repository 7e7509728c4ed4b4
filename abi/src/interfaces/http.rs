//! HTTP, with connections that are shared and kept alive.

use crate::{Bytes, Descriptor, Error, Pending, Result, bail, service};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr};

/// No connection could be made.
pub const UNREACHABLE: &str = "UNREACHABLE";
/// The host is this machine, or on a private network.
pub const PRIVATE_ADDRESS: &str = "PRIVATE_ADDRESS";
/// The connection broke.
pub const TRANSPORT: &str = "TRANSPORT";
/// A limit on waiting passed. The fact `limit` is `firstByte` or `silence`.
pub const TIMEOUT: &str = "TIMEOUT";
/// [`follow_redirects`] has reached its limit.
pub const TOO_MANY_REDIRECTS: &str = "TOO_MANY_REDIRECTS";

/// Makes one request, and follows no redirect. [`Context::fetch`](crate::Context::fetch) makes the call for you.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fetch {
    /// The method. Empty means `GET`.
    pub method: String,
    /// An `http` or `https` address.
    pub url: String,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    /// The body, in parts that are sent without being copied.
    pub body: Vec<Bytes>,
    /// How long to wait for the first byte of the body. The default is a minute.
    pub first_byte_ms: Option<u64>,
    /// How long to wait for each further byte. The default is a minute.
    pub silence_ms: Option<u64>,
    /// Fail with [`PRIVATE_ADDRESS`] unless every address of the host is on the internet.
    pub public_only: bool,
}
service!(Fetch = "http/fetch" -> (), yields Part);

/// Opens a TCP connection, through the person's proxy if there is one, and gives its socket.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connect {
    /// A name or an address.
    pub host: String,
    /// The port.
    pub port: u16,
    /// Fail with [`PRIVATE_ADDRESS`] if the name leads to this machine, or to its own link.
    pub not_local: bool,
}
service!(Connect = "http/connect" -> Descriptor);

/// A part of a response. The head comes first.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// The status and the headers, whose names are in lower case.
    Head(u16, Vec<(String, String)>),
    /// More of the body.
    Data(Bytes),
}

/// A response whose body has yet to be read.
pub struct Response {
    /// The status code.
    pub status: u16,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) parts: Pending<(), Part>,
}

impl Response {
    /// A header, by its name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Where a redirect leads. The address may be relative to the request's.
    pub fn redirect(&self) -> Option<&str> {
        match self.status {
            301..=303 | 307 | 308 => self.header("location"),
            _ => None,
        }
    }

    /// More of the body, or `None` at its end.
    pub async fn data(&mut self) -> Result<Option<Bytes>> {
        match self.parts.item().await? {
            Some(Part::Data(data)) => Ok(Some(data)),
            Some(Part::Head(..)) => Err(Error::new(TRANSPORT, "the response has two heads")),
            None => Ok(None),
        }
    }

    /// The body as text, cut after `limit` bytes.
    pub async fn text(&mut self, limit: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(limit).await?).into_owned())
    }

    /// The body, cut after `limit` bytes.
    pub async fn bytes(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while body.len() < limit
            && let Some(data) = self.data().await?
        {
            body.extend_from_slice(&data);
        }
        body.truncate(limit);
        Ok(body)
    }
}

/// What one request of [`follow_redirects`] came to.
pub enum Hop<A, T> {
    /// The address to ask next.
    Redirect(A),
    /// The end.
    Done(T),
}

/// Runs `request` for `address`, and again for each of up to `limit` redirects. `request` decides which
/// addresses may be asked, and with which headers.
pub async fn follow_redirects<A, T>(
    mut address: A,
    limit: usize,
    mut request: impl AsyncFnMut(A) -> Result<Hop<A, T>>,
) -> Result<T> {
    for _ in 0..=limit {
        match request(address).await? {
            Hop::Redirect(next) => address = next,
            Hop::Done(answer) => return Ok(answer),
        }
    }
    bail!(TOO_MANY_REDIRECTS => "it redirects more than {limit} times")
}

/// Whether an address is on the internet, by IANA's registries of special addresses.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4, which carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
            }
            // Protocol assignments, and documentation.
            [0x2001, ..0x200 | 0xdb8, ..] => false,
            [first, ..] => (0x2000..0x3fff).contains(&first),
        },
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // This network, multicast and above, carrier NAT, protocol assignments, and benchmarking.
    let is_special = matches!(
        address.octets(),
        [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
    );
    !(is_special
        || address.is_loopback()
        || address.is_private()
        || address.is_link_local()
        || address.is_documentation())
}
