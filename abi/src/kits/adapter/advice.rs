//! The way out of each kind of failure.

use super::Endpoint;
use crate::models::code;
use crate::{Error, http};

pub fn way_out(error: &Error, endpoint: &Endpoint, row: &str) -> Option<String> {
    // The row of a provider from the catalogue is a child, which has no layer of its own.
    let place = match row.split_once('/') {
        Some((parent, _)) => format!("`providers` of row `{parent}`"),
        None => format!("row `{row}`"),
    };
    let address = format!("`baseUrl` of {place} ({})", endpoint.shown_base_url());
    let has_fact = |name: &str, value: serde_json::Value| error.facts.get(name) == Some(&value);
    Some(match &*error.code {
        http::UNREACHABLE => format!("Check that the server is running, and the {address}"),
        http::TIMEOUT if has_fact("limit", "silence".into()) => {
            format!("To wait longer, raise `silenceTimeoutMs` of {place}")
        }
        http::TIMEOUT => format!("To wait longer, raise `firstByteTimeoutMs` of {place}"),
        code::AUTH | code::MODERATED if has_fact("status", 403.into()) => {
            "It refuses this request: for its content, or because the key may not use this model"
                .into()
        }
        code::AUTH => match &endpoint.api_key_env {
            Some(name) => format!("Check the key in {name}"),
            None => format!("Name the variable that holds your key in `apiKeyEnv` of {place}"),
        },
        code::QUOTA => "Add credit to the account, or pick another model with --model".into(),
        code::REFUSAL => {
            "Go back before it with /rewind or `dsh-host session fork`, or pick another model"
                .into()
        }
        code::CONTEXT_WINDOW_EXCEEDED => {
            "Shorten the task, or use a model or a server setting with a larger context".into()
        }
        other if other == code::MALFORMED_RESPONSE || other.starts_with("HTTP_") => {
            format!("Check the model's name, and the {address}")
        }
        _ => return None,
    })
}
