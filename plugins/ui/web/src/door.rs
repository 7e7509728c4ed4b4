//! Who may come in. A browser sends its cookies to every port of this machine, also to a server that
//! the agent has started. So the cookie opens only the assets, and the page keeps a key for the rest.

use crate::server::Server;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use dsh_abi::Result;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use subtle::ConstantTimeEq;

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    port: u16,
    pub token: String,
    cookie: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Shown {
    token: String,
    key: String,
}

pub fn secret() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(dsh_abi::Error::msg)?;
    Ok(hex::encode(bytes))
}

fn same(shown: &str, secret: &str) -> bool {
    shown.as_bytes().ct_eq(secret.as_bytes()).into()
}

impl Keys {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self { port, token: secret()?, cookie: format!("dsh_host_{port}={}", secret()?) })
    }

    pub fn address(&self, token: &str) -> String {
        format!("http://127.0.0.1:{}/?token={token}", self.port)
    }
}

pub async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let mut response = match turn_away(&server, &request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn turn_away(Server { keys, ticket, .. }: &Server, request: &Request) -> Option<Response> {
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // Any port will do, for the sake of `ssh -L`.
    let host = text(header::HOST).unwrap_or_default();
    let is_local = ["127.0.0.1", "localhost"].contains(&host.split(':').next().unwrap_or_default());
    if !is_local || text(header::ORIGIN).is_some_and(|origin| origin != format!("http://{host}")) {
        return Some(
            (StatusCode::FORBIDDEN, "This answers only its own pages, at 127.0.0.1.\n")
                .into_response(),
        );
    }
    let path = request.uri().path();
    let shown = Query::<Shown>::try_from_uri(request.uri()).unwrap_or_default();
    let redeem =
        || ticket.lock().is_ok_and(|mut it| it.take_if(|it| same(&shown.token, it)).is_some());
    if path == "/" && (same(&shown.token, &keys.token) || redeem()) {
        let cookie = format!("{}; Path=/; HttpOnly; SameSite=Lax", keys.cookie);
        return Some(
            ([(header::SET_COOKIE, cookie)], Redirect::to(&format!("/#key={}", keys.token)))
                .into_response(),
        );
    }
    let has_cookie = text(header::COOKIE)
        .is_some_and(|all| all.split(';').any(|it| same(it.trim(), &keys.cookie)));
    let admitted = has_cookie && (!path.starts_with("/api/") || same(&shown.key, &keys.token));
    (!admitted).then(|| {
        (StatusCode::UNAUTHORIZED, "Open the address that `dsh-host web` has printed.\n")
            .into_response()
    })
}
