//! The way to one server, which is made again if it breaks.

use crate::config::Spec;
use crate::process::Process;
use crate::transport::Http;
use dsh_abi::{Context, Error, Result, bail};
use futures_util::lock::Mutex;
use rmcp::model::{ClientConfig, ClientRequest, ProtocolVersion};
use rmcp::service::{NotificationContext, PeerRequestOptions, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError, ServiceExt};
use serde_json::{Value, json};
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

const MAX_LINE_BYTES: usize = 64 << 20;

pub struct Connection {
    pub spec: Spec,
    /// The server's tools may be others now.
    pub changed: Arc<Notify>,
    http: Http,
    /// A later connection may reach a server with other tools.
    was_connected: Cell<bool>,
    service: Mutex<Option<RunningService<RoleClient, Listener>>>,
    process: RefCell<Option<Process>>,
}

struct Listener(Arc<Notify>);

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info.client_info.name = "dsh-host".into();
        info.client_info.version = env!("CARGO_PKG_VERSION").into();
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }
}

impl Connection {
    pub fn new(spec: Spec, http: Http) -> Self {
        Self {
            spec,
            http,
            was_connected: false.into(),
            changed: Arc::default(),
            service: Mutex::new(None),
            process: RefCell::default(),
        }
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.spec.timeout_ms.unwrap_or(60_000))
    }

    /// The result stays JSON, so that one tool which rmcp's types refuse does not cost the others.
    pub async fn request(&self, method: &str, params: Value, ctx: &Context) -> Result<Value> {
        let request: ClientRequest =
            serde_json::from_value(json!({ "method": method, "params": params }))?;
        let peer = self.peer(ctx).await?;
        let answer = async {
            let handle =
                peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
            let mut abandoned = Abandoned(Some((peer.clone(), json!(handle.id))));
            let answer = handle.await_response().await;
            abandoned.0 = None;
            answer
        };
        match ctx.timeout(self.timeout(), answer).await {
            Some(Ok(result)) => Ok(json!(result)),
            Some(Err(ServiceError::McpError(error))) => bail!("{}", error.message),
            // One refused request, as for a rate limit, does not end a session over HTTP.
            Some(Err(error @ ServiceError::TransportSend(_))) if !self.spec.url.is_empty() => {
                Err(with_stderr(error, ""))
            }
            Some(Err(error)) => Err(with_stderr(error, &self.close().await)),
            None => {
                let cause = format!("no answer within {:?}, its `timeoutMs`", self.timeout());
                let stderr = self.process.borrow().as_ref().map(Process::stderr_tail);
                Err(with_stderr(cause, &stderr.unwrap_or_default()))
            }
        }
    }

    async fn peer(&self, ctx: &Context) -> Result<Peer<RoleClient>> {
        let mut slot = self.service.lock().await;
        if let Some(service) = &*slot
            && !service.is_transport_closed()
        {
            return Ok(service.peer().clone());
        }
        *slot = None;
        self.stop_process().await;
        let cause = match ctx.timeout(self.timeout(), self.connect(ctx)).await {
            Some(Ok(service)) => {
                if self.was_connected.replace(true) {
                    self.changed.notify_one();
                }
                return Ok(slot.insert(service).peer().clone());
            }
            Some(Err(error)) => error.message,
            None => format!("it did not start within {:?}, its `timeoutMs`", self.timeout()),
        };
        Err(with_stderr(cause, &self.stop_process().await))
    }

    async fn connect(&self, ctx: &Context) -> Result<RunningService<RoleClient, Listener>> {
        let spec = self.spec.expanded(ctx).await?;
        let listener = Listener(self.changed.clone());
        let served = if spec.url.is_empty() {
            let (process, output, input) = Process::start(&spec)?;
            self.process.replace(Some(process));
            let transport =
                AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_LINE_BYTES);
            listener.serve(transport).await
        } else {
            let mut config = StreamableHttpClientTransportConfig::with_uri(spec.url);
            for (name, value) in &spec.headers {
                config.custom_headers.insert(name.parse()?, value.parse()?);
            }
            let transport = StreamableHttpClientTransport::with_client(self.http.clone(), config);
            listener.serve(transport).await
        };
        served.map_err(Error::msg)
    }

    /// Gives the end of the server's standard error.
    pub async fn close(&self) -> String {
        // Whoever holds the lock is connecting, and finds the process gone.
        if let Some(mut service) = self.service.try_lock().and_then(|mut slot| slot.take()) {
            let _ = service.close_with_timeout(Duration::from_secs(1)).await;
        }
        self.stop_process().await
    }

    async fn stop_process(&self) -> String {
        match self.process.take() {
            Some(process) => process.stop().await,
            None => String::new(),
        }
    }
}

fn with_stderr(error: impl std::fmt::Display, stderr: &str) -> Error {
    // rmcp puts the name of the transport's Rust type before the cause.
    let error = error.to_string();
    let cause = match error.rsplit_once("] error: ") {
        Some((_, cause)) => cause.trim_start_matches("Client error: "),
        None => &error,
    };
    if stderr.is_empty() {
        return Error::msg(cause);
    }
    Error::msg(format_args!("{cause}. It last printed:\n{stderr}"))
}

/// Tells the server of a request whose answer nobody waits for any more.
struct Abandoned(Option<(Peer<RoleClient>, Value)>);

impl Drop for Abandoned {
    fn drop(&mut self) {
        if let Some((peer, id)) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
            && let Ok(params) = serde_json::from_value(json!({ "requestId": id }))
        {
            runtime.spawn(async move { peer.notify_cancelled(params).await });
        }
    }
}
