//! The routes. Nothing here runs on the host's thread.

use crate::api::PageRequest;
use crate::auth::{self, Keys};
use crate::markdown;
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{DefaultBodyLimit, Path, State, WebSocketUpgrade};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use dsh_abi::Result;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use tokio::sync::{broadcast, mpsc, oneshot, watch};

const MAX_REQUEST_BYTES: usize = 64 << 20;

macro_rules! assets {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets! {
    "index.html" "style.css" "icon.svg" "api.js" "app.js" "composer.js" "conversation.js" "dom.js" "form.js" "graph.js"
    "inspector.js" "items.js" "plugins.js" "requests.js" "sessions.js" "transcript.js" "words.js"
};

pub struct Server {
    pub keys: Keys,
    /// Stands in for the token once, for the browser that was started.
    pub ticket: Mutex<Option<String>>,
    pub requests: mpsc::UnboundedSender<PageRequest>,
    pub feed: broadcast::Sender<Arc<str>>,
    /// Its sender is dropped to stop the server.
    pub stopped: watch::Receiver<()>,
}

impl Server {
    pub async fn run(self, listener: std::net::TcpListener) -> Result<()> {
        let mut stopped = self.stopped.clone();
        let server = Arc::new(self);
        let routes = Router::new()
            .route("/api/feed", get(feed))
            .route("/api/markdown", post(render))
            .route("/api/{method}", post(call))
            .fallback(get(asset))
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .layer(middleware::from_fn_with_state(server.clone(), auth::guard))
            .with_state(server);
        let listener = tokio::net::TcpListener::from_std(listener)?
            .tap_io(|socket| _ = socket.set_nodelay(true));
        let shutdown = async move { _ = stopped.changed().await };
        axum::serve(listener, routes).with_graceful_shutdown(shutdown).await?;
        Ok(())
    }
}

async fn render(Json(text): Json<String>) -> Json<Value> {
    Json(json!({ "ok": markdown::so_far(&text) }))
}

async fn asset(uri: Uri) -> Response {
    let wanted =
        uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let Some((name, text)) = ASSETS.iter().find(|(name, _)| *name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/html",
    };
    ([(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))], *text).into_response()
}

async fn call(
    State(server): State<Arc<Server>>,
    Path(method): Path<String>,
    Json(params): Json<Value>,
) -> Json<Value> {
    let (answer, answered) = oneshot::channel();
    let _ = server.requests.send(PageRequest { method, params, answer });
    match answered.await {
        Ok(Ok(result)) => Json(json!({ "ok": result })),
        Ok(Err(error)) => Json(json!({ "error": error.message })),
        Err(_) => Json(json!({ "error": "the web interface is being reloaded; try again" })),
    }
}

async fn feed(State(server): State<Arc<Server>>, upgrade: WebSocketUpgrade) -> Response {
    // Before the page hears that it is connected, and asks for what came earlier.
    let updates = server.feed.subscribe();
    let mut stopped = server.stopped.clone();
    upgrade.on_upgrade(async move |socket| {
        tokio::select! {
            _ = forward(updates, socket) => {}
            _ = stopped.changed() => {}
        }
    })
}

/// Ends when the page has gone or fallen behind.
async fn forward(mut updates: broadcast::Receiver<Arc<str>>, mut socket: WebSocket) -> Option<()> {
    loop {
        let mut batch = tokio::select! {
            first = updates.recv() => vec![first.ok()?],
            _ = socket.recv() => return None,
        };
        for _ in 0..updates.len() {
            batch.push(updates.try_recv().ok()?);
        }
        socket.send(Message::text(format!("[{}]", batch.join(",")))).await.ok()?;
    }
}
