//! What a provider has said of a failure. Its wordings change, so the running host reads them.

use crate::catalogue::ExplainFailure;
use crate::http::Response;
use crate::models::code;
use crate::{Context, Error};

const MAX_BODY_BYTES: usize = 64 << 10;
const EXCERPT_CHARS: usize = 400;
/// The code of an error that has yet to be [explained](explain). Its fact `said` has the request for that.
const UNEXPLAINED: &str = "UNEXPLAINED";

pub fn unexplained(said: ExplainFailure) -> Error {
    let error = Error::new(UNEXPLAINED, excerpt(said.finish_reason.as_ref().unwrap_or(&said.body)));
    error.with("said", serde_json::to_value(said).unwrap_or_default())
}

pub async fn of_response(response: &mut Response) -> Error {
    unexplained(ExplainFailure {
        status: Some(response.status),
        body: response.text(MAX_BODY_BYTES).await.unwrap_or_default(),
        headers: std::mem::take(&mut response.headers),
        finish_reason: None,
    })
}

/// For what came with status 200 in the place of a reply.
pub fn of_plain_body(body: &str) -> Error {
    unexplained(ExplainFailure { body: body.into(), ..ExplainFailure::default() })
}

/// Gives an error its code, if it has none yet.
pub async fn explain(mut error: Error, ctx: &Context) -> Error {
    if !error.is(UNEXPLAINED) {
        return error;
    }
    let said = error.facts.remove("said").unwrap_or_default();
    let said: ExplainFailure = serde_json::from_value(said).unwrap_or_default();
    ctx.call(&said).await.unwrap_or_else(|_| Error::new(code::SERVER, error))
}

/// The start of a provider's text, on one line.
pub fn excerpt(text: &str) -> String {
    let end = text.char_indices().nth(EXCERPT_CHARS).map_or(text.len(), |(at, _)| at);
    let words = text[..end].split_whitespace().collect::<Vec<_>>().join(" ");
    if words.is_empty() {
        return "no reason was given".into();
    }
    if end < text.len() { words + " …" } else { words }
}
