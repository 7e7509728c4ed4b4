//! Gives what providers say of a failure its code. All phrases are in lower case.

mod waits;

use dsh_abi::Error;
use dsh_abi::adapter::excerpt;
use dsh_abi::catalogue::ExplainFailure;
use dsh_abi::models::code;
use serde_json::Value;

const OVERFLOW: &[&str] = &[
    "exceeds the maximum number of tokens allowed",
    "available context size",
    "maximum context length",
    "maximum prompt length",
    "prompt is too long",
    "input is too long",
    "context_length_exceeded",
    "exceeds the context window",
    "exceed_context_size",
    "context window exceeded",
    "exceed context limit",
    "exceeded model token limit",
    "context size has been exceeded",
    "reduce the length of the messages",
    "greater than the context length",
    "range of input length",
];
/// What comes just before the size of the window, where an error gives it.
const BEFORE_WINDOW: &[&str] = &[
    "available context size (",
    "maximum context length is ",
    "maximum prompt length is ",
    "exceeded model token limit: ",
    "tokens > ",
];
const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "insufficient balance",
    "insufficient credit",
    "credit balance",
    "limit: 0,",
];
/// One provider says this for a lack of credit, and another for a limit that passes in a minute.
const OVER_QUOTA: &[&str] = &["exceeded your current quota"];
const PASSING_QUOTA: &[&str] = &["perminute", "per minute", "per_minute", "resource_exhausted"];
const BAD_KEY: &[&str] = &[
    "api key not valid",
    "api_key_invalid",
    "invalid api key",
    "incorrect api key",
    "api key expired",
];
const NOT_PERMITTED: &[&str] = &[
    "key",
    "token",
    "permission",
    "access",
    "credit",
    "region",
    "country",
    "forbidden",
    "authoriz",
    "authenticat",
];
const MODERATION: &[&str] = &[
    "moderation",
    "flagged",
    "content_filter",
    "content filter",
    "content management policy",
    "content_policy",
    "usage policy",
    "content exists risk",
    "inappropriate content",
    "data_inspection_failed",
    "sensitive content",
];
const SIGNATURES: &[&str] =
    &["signature", "`thinking` block", "thinking block", "encrypted content", "encrypted_content"];
/// The model has written a call that its provider could not read, and may do better next time.
const BAD_CALL: &[&str] = &["tool_use_failed"];

pub fn explain(said: &ExplainFailure) -> Error {
    if let Some(reason) = &said.finish_reason {
        return of_finish(reason, &said.body);
    }
    let json = object_in(&said.body);
    let status = match said.status {
        Some(status) => status,
        None if json["error"].is_null() => {
            let message = format!("the answer is not an event stream: {}", excerpt(&said.body));
            return Error::new(code::MALFORMED_RESPONSE, message);
        }
        None => status_of(&json["error"]),
    };
    let lower = said.body.to_lowercase();
    let header = |name: &str| {
        said.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
    };
    let mut error = Error::new(&code_of(status, &lower), excerpt(&message_of(&json, &said.body)));
    if said.status.is_some() {
        error.message = format!("HTTP {status}: {error}");
        error = error.with("status", status);
    }
    if let Some(target) = header("location") {
        error.message += &format!(" (it redirects to {target})");
    }
    if error.is(code::CONTEXT_WINDOW_EXCEEDED)
        && let Some(tokens) = window(&lower)
    {
        error = error.with("contextWindow", tokens);
    }
    if error.is(code::INVALID_REQUEST) && mentions(&lower, SIGNATURES) {
        error = error.with("signatures", true);
    }
    if let Some(wait) = waits::in_headers(header).or_else(|| waits::in_words(&lower)) {
        error =
            error.with("providerRetryAfterMs", u64::try_from(wait.as_millis()).unwrap_or(u64::MAX));
    }
    if let Some(advice) = header("x-should-retry").and_then(|text| text.trim().parse::<bool>().ok())
    {
        error = error.with("retry", advice);
    }
    error
}

fn of_finish(reason: &str, explanation: &str) -> Error {
    let code = match reason {
        "error" | "network_error" | "insufficient_system_resource" => {
            return Error::new(
                code::SERVER,
                format_args!("the server broke off the reply ({reason})"),
            );
        }
        "model_context_window_exceeded" | "model_length" => code::CONTEXT_WINDOW_EXCEEDED,
        "content_filter" | "sensitive" => code::MODERATED,
        other => &other.to_uppercase(),
    };
    let mut message = format!("the reply was stopped: {reason}");
    if !explanation.is_empty() {
        message += &format!(" ({})", excerpt(explanation));
    }
    Error::new(code, message)
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Gemini puts its error in a list.
fn object_in(text: &str) -> Value {
    match serde_json::from_str(text).unwrap_or_default() {
        Value::Array(list) => list.into_iter().next().unwrap_or_default(),
        other => other,
    }
}

/// The status that an error within a stream stands for.
fn status_of(error: &Value) -> u16 {
    for word in [&error["type"], &error["code"]] {
        match word.as_str() {
            Some("rate_limit_error" | "rate_limit_exceeded") => return 429,
            Some("invalid_request_error" | "invalid_prompt") => return 400,
            Some("request_too_large") => return 413,
            _ => {}
        }
    }
    match error["code"].as_u64() {
        Some(status @ 400..600) => status as u16,
        _ => 500,
    }
}

/// A gateway's own words say little, and it adds those of the provider behind it.
fn message_of(json: &Value, whole: &str) -> String {
    let places = [&json["error"]["message"], &json["error"], &json["message"], &json["detail"]];
    let said = places.iter().find_map(|text| text.as_str()).unwrap_or(whole);
    match json["error"]["metadata"]["raw"].as_str() {
        Some(raw) => format!("{said}: {}", message_of(&object_in(raw), raw)),
        None => said.into(),
    }
}

fn code_of(status: u16, body: &str) -> String {
    let is_out_of_credit = mentions(body, NO_CREDIT)
        || (mentions(body, OVER_QUOTA)
            && !mentions(body, PASSING_QUOTA)
            && waits::in_words(body).is_none());
    let code = match status {
        401 => code::AUTH,
        400 | 403 | 451 if mentions(body, MODERATION) => code::MODERATED,
        403 if mentions(body, NOT_PERMITTED) => code::AUTH,
        403 | 451 => code::MODERATED,
        400 if mentions(body, BAD_KEY) => code::AUTH,
        _ if status != 429 && mentions(body, OVERFLOW) => code::CONTEXT_WINDOW_EXCEEDED,
        _ if status == 402 || is_out_of_credit => code::QUOTA,
        429 => code::RATE_LIMIT,
        408 | 409 | 500.. => code::SERVER,
        400 if mentions(body, BAD_CALL) => code::SERVER,
        400 | 413 | 422 => code::INVALID_REQUEST,
        _ => return format!("HTTP_{status}"),
    };
    code.into()
}

fn window(body: &str) -> Option<u64> {
    let after = BEFORE_WINDOW.iter().find_map(|phrase| body.split_once(phrase))?.1;
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
