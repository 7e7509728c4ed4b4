//! Where a request goes.

use dsh_abi::http::{PRIVATE_ADDRESS, is_public};
use dsh_abi::{Context, Result, bail};
use hyper::Uri;
use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

#[derive(Clone, PartialEq)]
pub struct Origin {
    pub secure: bool,
    host: String,
    pub port: u16,
    pub reach: Reach,
}

/// Which addresses its name may lead to.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Any,
    NotLocal,
    Public,
}

impl Reach {
    fn admits(self, address: IpAddr) -> bool {
        let is_local = match address.to_canonical() {
            IpAddr::V4(v4) => v4.is_loopback() || v4.is_unspecified() || v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_loopback() || v6.is_unspecified() || v6.is_unicast_link_local(),
        };
        match self {
            Self::Any => true,
            Self::NotLocal => !is_local,
            Self::Public => is_public(address),
        }
    }
}

impl Origin {
    pub fn of(uri: &Uri, reach: Reach) -> Result<Self> {
        let (Some(scheme @ ("http" | "https")), Some(host)) = (uri.scheme_str(), uri.host()) else {
            bail!("`{uri}` is not an address: it must start with http:// or https://");
        };
        let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
        Ok(Self { secure: scheme == "https", host: host.into(), port, reach })
    }

    pub fn of_proxy(uri: &Uri) -> Self {
        let secure = uri.scheme_str() == Some("https");
        let host = uri.host().unwrap_or_default();
        let default_port = match uri.scheme_str() {
            Some("https") => 443,
            Some("http") => 80,
            _ => 1080,
        };
        let port = uri.port_u16().unwrap_or(default_port);
        Self { secure, host: host.into(), port, reach: Reach::Any }
    }

    /// Without the brackets of an IPv6 address.
    pub fn bare_host(&self) -> String {
        self.host.trim_matches(['[', ']']).into()
    }

    pub fn is_this_machine(&self) -> bool {
        let here = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        self.host.eq_ignore_ascii_case("localhost") || self.bare_host().parse().is_ok_and(here)
    }

    /// The addresses that are checked are those that are connected to, so a name cannot change between.
    pub async fn resolve(&self, ctx: &Context) -> Result<Vec<SocketAddr>> {
        let host = self.bare_host();
        let port = self.port;
        let addresses: Vec<SocketAddr> = match host.parse::<IpAddr>() {
            Ok(address) => vec![(address, port).into()],
            Err(_) => ctx.blocking(move || Ok((host, port).to_socket_addrs()?.collect())).await?,
        };
        if addresses.is_empty() {
            bail!("the name has no address");
        }
        for address in &addresses {
            if !self.reach.admits(address.ip()) {
                bail!(PRIVATE_ADDRESS => "{} is a private address", address.ip());
            }
        }
        Ok(addresses)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}
