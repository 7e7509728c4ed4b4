//! Making connections, and keeping idle ones.

use crate::connection::Connection;
use crate::origin::{Origin, Reach};
use crate::proxy::{Proxies, Proxy};
use crate::socket::Socket;
use dsh_abi::http::{Connect, PRIVATE_ADDRESS, UNREACHABLE};
use dsh_abi::{Context, Descriptor, Error, Result, ResultExt, bail};
use futures_rustls::TlsConnector;
use futures_rustls::rustls::pki_types::ServerName;
use futures_rustls::rustls::{ClientConfig, RootCertStore};
use futures_util::future::select_ok;
use futures_util::{AsyncRead, AsyncWrite};
use std::cell::{OnceCell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

const CONNECT_WITHIN: Duration = Duration::from_secs(20);
/// An address that has not answered by now gets company from the next one.
const HEAD_START: Duration = Duration::from_millis(200);
/// Routers forget quiet connections without telling either end.
const MAX_IDLE: Duration = Duration::from_secs(60);
const MAX_IDLE_CONNECTIONS: usize = 64;

/// Where other programs look for a private authority. The system's own variables replace its roots.
const FURTHER_ROOTS: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

struct Idle {
    origin: Origin,
    since: Instant,
    connection: Connection,
}

#[derive(Default)]
pub struct Pool {
    /// The oldest comes first.
    idle: RefCell<Vec<Idle>>,
    /// Made for the first secure connection, since reading the system's roots takes milliseconds.
    tls: OnceCell<TlsConnector>,
}

impl Pool {
    pub async fn take(
        &self,
        origin: &Origin,
        proxy: Option<&Proxy>,
        ctx: &Context,
    ) -> Result<Connection> {
        while let Some(mut connection) = self.take_idle(origin) {
            if connection.is_usable().await {
                return Ok(connection);
            }
        }
        // Boxed, so that the usual call does not pay for the size of a handshake.
        in_time(origin, Box::pin(self.connect(origin, proxy, ctx)), ctx).await
    }

    fn take_idle(&self, origin: &Origin) -> Option<Connection> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|entry| entry.since.elapsed() < MAX_IDLE);
        let newest = idle.iter().rposition(|entry| entry.origin == *origin)?;
        Some(idle.remove(newest).connection)
    }

    pub fn put_back(&self, origin: Origin, connection: Connection) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() == MAX_IDLE_CONNECTIONS {
            idle.remove(0);
        }
        idle.push(Idle { origin, since: Instant::now(), connection });
    }

    async fn connect(
        &self,
        origin: &Origin,
        proxy: Option<&Proxy>,
        ctx: &Context,
    ) -> Result<Connection> {
        let stream = match proxy {
            None => Box::new(dial(origin, ctx).await?),
            Some(proxy) => {
                check_behind_proxy(origin, ctx).await?;
                let via = proxy.origin();
                let tunnel = self.tunnel(origin, proxy, ctx).await;
                tunnel
                    .context(|| format!("the proxy {via}, which HTTPS_PROXY or the like names"))?
            }
        };
        Connection::over(self.secure(stream, origin).await?).await
    }

    async fn tunnel(&self, origin: &Origin, proxy: &Proxy, ctx: &Context) -> Result<Stream> {
        let via = proxy.origin();
        let socket = dial(&via, ctx).await?;
        let stream = self.secure(Box::new(socket), &via).await?;
        proxy.tunnel(stream, origin).await
    }

    async fn secure(&self, stream: Stream, origin: &Origin) -> Result<Stream> {
        if !origin.secure {
            return Ok(stream);
        }
        let connector = self.tls.get_or_init(connector);
        let name = ServerName::try_from(origin.bare_host())?;
        let secured = connector.connect(name, stream).await.map_err(explain_handshake)?;
        Ok(Box::new(secured))
    }
}

/// A connection on which another process will speak.
pub async fn bare(request: Connect, proxies: &Proxies, ctx: &Context) -> Result<Descriptor> {
    // As a secure address, so that a proxy is asked for a tunnel.
    let uri = format!("https://{}:{}", request.host, request.port).parse()?;
    let reach = if request.not_local { Reach::NotLocal } else { Reach::Any };
    let origin = Origin::of(&uri, reach)?;
    let connect = async {
        let Some(proxy) = proxies.choose(&uri, &origin)? else {
            return Ok(dial(&origin, ctx).await?.descriptor);
        };
        check_behind_proxy(&origin, ctx).await?;
        let via = proxy.origin();
        if via.secure {
            bail!("commands cannot use the https:// proxy {via} for one host; ask for `network`");
        }
        let socket = dial(&via, ctx).await.context(|| format!("the proxy {via}"))?;
        let descriptor = socket.descriptor.clone();
        proxy.tunnel(Box::new(socket), &origin).await.context(|| format!("the proxy {via}"))?;
        Ok(descriptor)
    };
    in_time(&origin, connect, ctx).await
}

async fn in_time<T>(
    origin: &Origin,
    connect: impl Future<Output = Result<T>>,
    ctx: &Context,
) -> Result<T> {
    let error = match ctx.timeout(CONNECT_WITHIN, connect).await {
        Some(Ok(connected)) => return Ok(connected),
        Some(Err(error)) => error,
        None => Error::msg(format_args!("no answer within {CONNECT_WITHIN:?}")),
    };
    let code = if error.is(PRIVATE_ADDRESS) { PRIVATE_ADDRESS } else { UNREACHABLE };
    Err(Error::new(code, format_args!("cannot connect to {origin}: {error}")))
}

/// Behind a proxy, names often resolve only there.
async fn check_behind_proxy(origin: &Origin, ctx: &Context) -> Result<()> {
    if origin.reach != Reach::Any
        && let Err(error) = origin.resolve(ctx).await
        && error.is(PRIVATE_ADDRESS)
    {
        return Err(error);
    }
    Ok(())
}

async fn dial(origin: &Origin, ctx: &Context) -> Result<Socket> {
    let mut attempts = Vec::new();
    for (place, address) in (0..).zip(origin.resolve(ctx).await?) {
        attempts.push(Box::pin(attempt(address, place, ctx)));
    }
    let (socket, _) = select_ok(attempts).await?;
    Ok(socket)
}

/// `place` is the number of addresses that are tried before this one.
async fn attempt(address: SocketAddr, place: u32, ctx: &Context) -> Result<Socket> {
    if place > 0 {
        let delay = if address.ip().is_loopback() { Duration::ZERO } else { HEAD_START * place };
        ctx.sleep(delay).await?;
    }
    Socket::connect(address, ctx.root()).await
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

fn connector() -> TlsConnector {
    #[expect(deprecated, reason = "the post-quantum provider takes minutes to build")]
    let provider = Arc::new(futures_rustls::rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    for file in FURTHER_ROOTS.iter().filter_map(std::env::var_os) {
        let found = rustls_native_certs::load_certs_from_paths(Some(file.as_ref()), None);
        roots.add_parsable_certificates(found.certs);
    }
    let mut config = builder
        .expect("ring has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Arc::new(config).into()
}
