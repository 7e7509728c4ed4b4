//! Gives a provider's errors their codes.

use crate::Error;
use crate::http::Response;
use crate::models::code;
use serde_json::Value;
use std::time::{Duration, SystemTime};

const MAX_BODY_BYTES: usize = 64 << 10;
const EXCERPT_CHARS: usize = 400;

const OVERFLOW: [&str; 9] = [
    "exceeds the maximum number of tokens allowed",
    "available context size",
    "maximum context length",
    "prompt is too long",
    "context_length_exceeded",
    "exceeds the context window",
    "exceed_context_size",
    "context window exceeded",
    "exceed context limit",
];
/// What comes just before the size of the window, where an error gives it.
const BEFORE_WINDOW: [&str; 3] =
    ["available context size (", "maximum context length is ", "tokens > "];
const NO_CREDIT: [&str; 5] = [
    "insufficient_quota",
    "insufficient balance",
    "insufficient credit",
    "credit balance",
    "exceeded your current quota",
];

pub async fn of_response(response: &mut Response) -> Error {
    let body = response.text(MAX_BODY_BYTES).await.unwrap_or_default();
    let mut error = classify(response.status, &body).with("status", response.status);
    error.message = format!("HTTP {}: {}", response.status, error.message);
    if let Some(target) = response.header("location") {
        error.message += &format!(" (it redirects to {target})");
    }
    match response.header("retry-after").and_then(wait) {
        Some(wait) => {
            error.with("providerRetryAfterMs", u64::try_from(wait.as_millis()).unwrap_or(u64::MAX))
        }
        None => error,
    }
}

/// For what came with status 200 in the place of a reply.
pub fn of_plain_body(body: &str) -> Error {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    if json["error"].is_null() {
        return Error::new(
            code::MALFORMED_RESPONSE,
            format_args!("the answer is not an event stream: {}", excerpt(body)),
        );
    }
    let status = match json["error"]["type"].as_str().or(json["error"]["code"].as_str()) {
        Some("rate_limit_error" | "rate_limit_exceeded") => Some(429),
        Some("invalid_request_error" | "invalid_prompt") => Some(400),
        _ => json["error"]["code"].as_u64().and_then(|code| u16::try_from(code).ok()),
    };
    classify(status.filter(|status| (400..600).contains(status)).unwrap_or(500), body)
}

pub fn is_about_signatures(error: &Error) -> bool {
    let message = error.message.to_lowercase();
    let words = [
        "signature",
        "`thinking` block",
        "thinking block",
        "encrypted content",
        "encrypted_content",
    ];
    error.is(code::INVALID_REQUEST) && words.iter().any(|word| message.contains(word))
}

fn classify(status: u16, body: &str) -> Error {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let said = [&json["error"]["message"], &json["error"], &json["message"], &json["detail"]];
    let message = excerpt(said.iter().find_map(|text| text.as_str()).unwrap_or(body));
    let lower = body.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let code = match status {
        401 | 403 => code::AUTH,
        _ if status != 429 && mentions(&OVERFLOW) => {
            let error = Error::new(code::CONTEXT_WINDOW_EXCEEDED, message);
            return window(&lower)
                .into_iter()
                .fold(error, |error, tokens| error.with("contextWindow", tokens));
        }
        _ if status == 402 || mentions(&NO_CREDIT) => code::QUOTA,
        429 => code::RATE_LIMIT,
        400 | 413 | 422 => code::INVALID_REQUEST,
        408 | 500.. => code::SERVER,
        _ => &format!("HTTP_{status}"),
    };
    Error::new(code, message)
}

fn window(body: &str) -> Option<u64> {
    let after = BEFORE_WINDOW.iter().find_map(|phrase| body.split_once(phrase))?.1;
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// `Retry-After` is a number of seconds or a date.
fn wait(header: &str) -> Option<Duration> {
    match header.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(
            httpdate::parse_http_date(header)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        ),
    }
}

pub fn excerpt(text: &str) -> String {
    let kept = &text[..text.char_indices().nth(EXCERPT_CHARS).map_or(text.len(), |it| it.0)];
    let words = kept.split_whitespace().collect::<Vec<_>>().join(" ");
    match words {
        _ if words.is_empty() => "no reason was given".into(),
        _ if kept.len() < text.len() => words + " …",
        _ => words,
    }
}
