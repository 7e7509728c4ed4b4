//! Making connections, and keeping idle ones.

use crate::connection::Connection;
use crate::socket::Socket;
use dsh_abi::http::UNREACHABLE;
use dsh_abi::{Context, Error, Result, bail};
use futures_rustls::TlsConnector;
use futures_rustls::rustls::pki_types::ServerName;
use futures_rustls::rustls::{ClientConfig, RootCertStore};
use futures_util::future::select_ok;
use hyper::Uri;
use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

const CONNECT_WITHIN: Duration = Duration::from_secs(20);
/// An address that has not answered by now gets company from the next one.
const HEAD_START: Duration = Duration::from_millis(200);
/// Routers forget quiet connections without telling either end.
const MAX_IDLE: Duration = Duration::from_secs(60);
const MAX_IDLE_CONNECTIONS: usize = 64;

#[derive(Clone, PartialEq)]
pub struct Origin {
    secure: bool,
    host: String,
    port: u16,
}

impl Origin {
    pub fn of(uri: &Uri) -> Result<Self> {
        let (Some(scheme @ ("http" | "https")), Some(host)) = (uri.scheme_str(), uri.host()) else {
            bail!("`{uri}` is not an address: it must start with http:// or https://");
        };
        let secure = scheme == "https";
        Ok(Self {
            secure,
            host: host.into(),
            port: uri.port_u16().unwrap_or(if secure { 443 } else { 80 }),
        })
    }

    fn bare_host(&self) -> String {
        self.host.trim_matches(['[', ']']).into()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

#[derive(Default)]
pub struct Pool {
    idle: RefCell<Vec<(Origin, Instant, Connection)>>,
    /// Made for the first secure connection, since reading the system's roots takes milliseconds.
    tls: OnceCell<TlsConnector>,
}

impl Pool {
    pub async fn take(&self, origin: &Origin, ctx: &Context) -> Result<Connection> {
        while let Some(mut connection) = self.take_idle(origin) {
            if connection.is_usable().await {
                return Ok(connection);
            }
        }
        let too_slow = || Err(Error::msg(format_args!("no answer within {CONNECT_WITHIN:?}")));
        // Boxed, so that the usual call does not pay for the size of a handshake.
        let connected = ctx
            .timeout(CONNECT_WITHIN, Box::pin(self.connect(origin, ctx)))
            .await
            .unwrap_or_else(too_slow);
        connected.map_err(|error| {
            Error::new(UNREACHABLE, format_args!("cannot connect to {origin}: {error}"))
        })
    }

    fn take_idle(&self, origin: &Origin) -> Option<Connection> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(_, since, _)| since.elapsed() < MAX_IDLE);
        let at = idle.iter().rposition(|(other, ..)| other == origin)?;
        Some(idle.remove(at).2)
    }

    pub fn put_back(&self, origin: Origin, connection: Connection) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() == MAX_IDLE_CONNECTIONS {
            idle.remove(0);
        }
        idle.push((origin, Instant::now(), connection));
    }

    async fn connect(&self, origin: &Origin, ctx: &Context) -> Result<Connection> {
        let attempt = async |(address, place): (SocketAddr, u32)| {
            if place > 0 {
                ctx.sleep(if address.ip().is_loopback() {
                    Duration::ZERO
                } else {
                    HEAD_START * place
                })
                .await?;
            }
            Socket::connect(address, ctx.root()).await
        };
        let addresses = resolve(origin, ctx).await?;
        if addresses.is_empty() {
            bail!("the name has no address");
        }
        let (socket, _) =
            select_ok(addresses.into_iter().zip(0..).map(|it| Box::pin(attempt(it)))).await?;
        if !origin.secure {
            return Connection::over(socket).await;
        }
        let name = ServerName::try_from(origin.bare_host())?;
        let secured = self.tls.get_or_init(connector).connect(name, socket).await;
        Connection::over(secured.map_err(explain_handshake)?).await
    }
}

fn explain_handshake(error: std::io::Error) -> Error {
    use futures_rustls::rustls::{CertificateError, Error as Tls};
    let hint = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Tls::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "; to trust a private authority, set SSL_CERT_FILE to a PEM file that exists and has it"
        }
        Some(Tls::InvalidMessage(_)) => "; if the server has no TLS, write http://",
        _ => "",
    };
    Error::msg(format_args!("{error}{hint}"))
}

async fn resolve(origin: &Origin, ctx: &Context) -> Result<Vec<SocketAddr>> {
    let (host, port) = (origin.bare_host(), origin.port);
    match host.parse::<IpAddr>() {
        Ok(address) => Ok(vec![(address, port).into()]),
        Err(_) => ctx.blocking(move || Ok((host, port).to_socket_addrs()?.collect())).await,
    }
}

fn connector() -> TlsConnector {
    #[expect(deprecated, reason = "the post-quantum provider takes minutes to build")]
    let provider = Arc::new(futures_rustls::rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let mut config = builder
        .expect("ring has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Arc::new(config).into()
}
