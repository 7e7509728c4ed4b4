//! One provider's settings.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The provider's name, as in `--model NAME/MODEL`. The default is the row's id.
    pub provider: Option<String>,
    /// What comes before `/chat/completions`. Without a scheme it is `http`.
    base_url: String,
    /// The port for a `baseUrl` that has neither a scheme nor a port.
    default_port: Option<u16>,
    /// The environment variable that holds the key.
    pub api_key_env: Option<String>,
    /// Whether to go on without a key when that variable is not set.
    #[serde(default)]
    pub api_key_optional: bool,
    /// Further request headers.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Further fields of each request, such as `temperature`.
    #[serde(default)]
    pub body: Map<String, Value>,
    /// How many tokens its models take. Without it, the first overflow shows that.
    pub context_window: Option<u64>,
    /// The limit on output, unless the session sets one.
    pub max_tokens: Option<u64>,
    /// The field that carries that limit.
    #[serde(default = "max_tokens")]
    pub max_tokens_field: String,
    /// Whether the model's reasoning goes back to it with later requests.
    #[serde(default = "yes")]
    pub send_reasoning: bool,
    /// Whether a reasoning effort also sets DeepSeek's `thinking` field, where `off` disables it.
    #[serde(default)]
    pub thinking_switch: bool,
    /// How long the first byte of a reply may take.
    #[serde(default = "minutes::<10>")]
    pub first_byte_timeout_ms: u64,
    /// How long a reply may pause after that.
    #[serde(default = "minutes::<5>")]
    pub silence_timeout_ms: u64,
}

fn max_tokens() -> String {
    "max_tokens".into()
}

fn yes() -> bool {
    true
}

fn minutes<const COUNT: u64>() -> u64 {
    COUNT * 60_000
}

impl Config {
    pub fn url(&self) -> String {
        let given = self.base_url.trim();
        let (base, query) = given.split_at(given.find('?').unwrap_or(given.len()));
        let (scheme, rest) =
            base.split_once("://").map_or((None, base), |(scheme, rest)| (Some(scheme), rest));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let port = self
            .default_port
            .filter(|_| scheme.is_none() && !has_port)
            .map(|port| format!(":{port}"));
        let steps = path.trim_end_matches('/').trim_end_matches("chat/completions").split('/');
        let path: String =
            steps.filter(|step| !step.is_empty()).map(|step| format!("/{step}")).collect();
        format!(
            "{}://{host}{}{path}/chat/completions{query}",
            scheme.unwrap_or("http"),
            port.unwrap_or_default()
        )
    }

    /// Without the parts that may hold a credential.
    pub fn shown_base_url(&self) -> &str {
        let before_query = self.base_url.split('?').next().unwrap_or_default();
        before_query.rsplit('@').next().unwrap_or_default()
    }
}
