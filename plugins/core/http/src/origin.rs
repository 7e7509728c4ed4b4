//! Where a request goes.

use dsh_abi::http::PRIVATE_ADDRESS;
use dsh_abi::{Context, Result, bail};
use hyper::Uri;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

#[derive(Clone, PartialEq)]
pub struct Origin {
    pub secure: bool,
    host: String,
    pub port: u16,
    pub public_only: bool,
}

impl Origin {
    pub fn of(uri: &Uri, public_only: bool) -> Result<Self> {
        let (Some(scheme @ ("http" | "https")), Some(host)) = (uri.scheme_str(), uri.host()) else {
            bail!("`{uri}` is not an address: it must start with http:// or https://");
        };
        let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
        Ok(Self { secure: scheme == "https", host: host.into(), port, public_only })
    }

    pub fn of_proxy(uri: &Uri) -> Self {
        let (secure, host) = (uri.scheme_str() == Some("https"), uri.host().unwrap_or_default());
        let usual = match uri.scheme_str() {
            Some("https") => 443,
            Some("http") => 80,
            _ => 1080,
        };
        Self {
            secure,
            host: host.into(),
            port: uri.port_u16().unwrap_or(usual),
            public_only: false,
        }
    }

    pub fn bare_host(&self) -> String {
        self.host.trim_matches(['[', ']']).into()
    }

    pub fn is_this_machine(&self) -> bool {
        let here = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        self.host.eq_ignore_ascii_case("localhost") || self.bare_host().parse().is_ok_and(here)
    }

    /// The addresses that are checked are those that are connected to, so a name cannot change between.
    pub async fn resolve(&self, ctx: &Context) -> Result<Vec<SocketAddr>> {
        let (host, port) = (self.bare_host(), self.port);
        let addresses: Vec<SocketAddr> = match host.parse::<IpAddr>() {
            Ok(address) => vec![(address, port).into()],
            Err(_) => ctx.blocking(move || Ok((host, port).to_socket_addrs()?.collect())).await?,
        };
        match addresses.iter().find(|address| self.public_only && !is_public(address.ip())) {
            Some(address) => bail!(PRIVATE_ADDRESS => "{} is a private address", address.ip()),
            None if addresses.is_empty() => bail!("the name has no address"),
            None => Ok(addresses),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

/// By IANA's registries of special addresses. `IpAddr::is_global` is not stable.
fn is_public(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| {
        is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
    };
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let special = matches!(
                v4.octets(),
                [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(special
                || v4.is_loopback()
                || v4.is_private()
                || v4.is_link_local()
                || v4.is_documentation())
        }
        IpAddr::V6(v6) => match v6.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            [0x2001, ..0x200 | 0xdb8, ..] => false,
            [first, ..] => (0x2000..0x3fff).contains(&first),
        },
    }
}
