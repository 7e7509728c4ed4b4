//! Who may come in. A browser sends its cookies to every port of this machine, also to a server that
//! the agent has started. So the cookie opens only the assets, and the page keeps a key for the rest.

use crate::server::Server;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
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
struct Credentials {
    /// In the address that the person opens.
    token: String,
    /// In each request of the page to the API.
    key: String,
}

pub fn secret() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(dsh_abi::Error::msg)?;
    Ok(hex::encode(bytes))
}

fn same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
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
    let mut response = match intercept(&server, &request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The response to a request that does not reach the routes: a refusal, or the redirect of a login.
fn intercept(server: &Server, request: &Request) -> Option<Response> {
    if !is_from_own_page(request) {
        let text = "This answers only its own pages, at 127.0.0.1.\n";
        return Some((StatusCode::FORBIDDEN, text).into_response());
    }
    let keys = &server.keys;
    let path = request.uri().path();
    let given = Query::<Credentials>::try_from_uri(request.uri()).unwrap_or_default();
    if path == "/" && (same(&given.token, &keys.token) || redeem_ticket(server, &given.token)) {
        let cookie = format!("{}; Path=/; HttpOnly; SameSite=Lax", keys.cookie);
        let redirect = Redirect::to(&format!("/#key={}", keys.token));
        return Some(([(header::SET_COOKIE, cookie)], redirect).into_response());
    }
    let needs_key = path.starts_with("/api/");
    if has_cookie(request, keys) && (!needs_key || same(&given.key, &keys.token)) {
        return None;
    }
    let text = "Open the address that `dsh-host web` has printed.\n";
    Some((StatusCode::UNAUTHORIZED, text).into_response())
}

/// Any port will do, for the sake of `ssh -L`.
fn is_from_own_page(request: &Request) -> bool {
    let host = header_text(request, header::HOST).unwrap_or_default();
    let name = host.split(':').next().unwrap_or_default();
    if !["127.0.0.1", "localhost"].contains(&name) {
        return false;
    }
    header_text(request, header::ORIGIN).is_none_or(|origin| origin == format!("http://{host}"))
}

fn redeem_ticket(server: &Server, token: &str) -> bool {
    let Ok(mut ticket) = server.ticket.lock() else { return false };
    ticket.take_if(|ticket| same(token, ticket)).is_some()
}

fn has_cookie(request: &Request, keys: &Keys) -> bool {
    let Some(cookies) = header_text(request, header::COOKIE) else { return false };
    cookies.split(';').any(|cookie| same(cookie.trim(), &keys.cookie))
}

/// A header that is not text counts as empty, and not as absent.
fn header_text(request: &Request, name: HeaderName) -> Option<&str> {
    let value = request.headers().get(name)?;
    Some(value.to_str().unwrap_or_default())
}
