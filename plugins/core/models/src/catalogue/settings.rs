//! The person's part of the catalogue.

use super::{providers, route_in};
use dsh_abi::budget::Price;
use dsh_abi::catalogue::ModelFacts;
use dsh_abi::{Error, Result, code};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

pub struct Settings {
    pub models: BTreeMap<String, ModelFacts>,
    pub providers: BTreeMap<String, ProviderConfig>,
    pub source: String,
}

/// Settings of the adapter, as a row would have them.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderConfig {
    /// The address, without the wire's own path.
    pub base_url: Option<String>,
    /// The variable that holds the key.
    pub api_key_env: Option<String>,
    /// Further request headers.
    headers: Option<BTreeMap<String, String>>,
    /// Further fields of each request.
    body: Option<Map<String, Value>>,
    /// How long the first byte of a reply may take.
    first_byte_timeout_ms: Option<u64>,
    /// How long a reply may pause after that.
    silence_timeout_ms: Option<u64>,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let wrong = |path: [&str; 2], message: String| {
            Err(Error::new(code::BAD_CONFIG, message).with("path", path.to_vec()))
        };
        for name in self.providers.keys() {
            if !providers::find(name, None).is_some_and(|known| route_in(&known.facts).exists()) {
                let rowless = providers::all().filter(|known| route_in(&known.facts).exists());
                let names: Vec<_> = rowless.map(|known| known.name).collect();
                let message = format!(
                    "`{name}` is not among {}. Any other provider is a row, so change that row's config",
                    names.join(", ")
                );
                return wrong(["providers", name], message);
            }
        }
        for (name, facts) in &self.models {
            let is_negative = |price: Price| price.input < 0.0 || price.output < 0.0;
            if !name.contains('/') {
                return wrong(
                    ["models", name],
                    format!("`{name}` lacks its provider; write PROVIDER/{name}"),
                );
            }
            if facts.context_window == Some(0)
                || facts.max_output == Some(0)
                || facts.price.is_some_and(is_negative)
            {
                return wrong(
                    ["models", name],
                    format!(
                        "`{name}` has a limit of 0 or a negative price; correct it or leave it out"
                    ),
                );
            }
        }
        Ok(())
    }
}
