//! Speaks OpenAI's two wires, Chat Completions and Responses, to one provider.

mod chat;
mod responses;

use dsh_abi::adapter::Endpoint;
use dsh_abi::message::Usage;
use dsh_abi::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

dsh_abi::endpoint_config! {
    pub struct Config {
        /// The wire. The default is `responses` for api.openai.com and for a `baseUrl` that ends in
        /// `/responses`, and else `chat`.
        api: Option<Api>,
        /// For `chat`: the field that carries the limit on output. The default is `max_tokens`.
        max_tokens_field: Option<String>,
        /// Whether the model's reasoning goes back to it with later requests. The default is true.
        send_reasoning: Option<bool>,
        /// For `chat`: how a reasoning effort is sent.
        #[serde(default)]
        effort_style: EffortStyle,
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Api {
    Chat,
    Responses,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum EffortStyle {
    #[default]
    OpenAi,
    DeepSeek,
    OpenRouter,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let (endpoint, base) = (Endpoint::of(&config)?, config.base_url.trim().trim_end_matches('/'));
    let implied = base.starts_with("https://api.openai.com/") || base.ends_with("/responses");
    match config.api.map_or(implied, |api| api == Api::Responses) {
        true => ctx.model_adapter(endpoint, responses::Responses(config)),
        false => ctx.model_adapter(endpoint, chat::Chat(config)),
    }
}

dsh_abi::plugin!(apply);

/// `off` means the same for every provider, and OpenAI's word for it is `none`.
fn effort_word(effort: &str) -> &str {
    if effort == "off" { "none" } else { effort }
}

/// The two wires count alike, under different names. Their input includes what was cached.
fn usage(counts: &Value, input: &str, output: &str) -> Option<Usage> {
    let detail = |side: &str, key: &str| counts[format!("{side}_details")][key].as_u64();
    let cached = detail(input, "cached_tokens").or(counts["prompt_cache_hit_tokens"].as_u64());
    let (cached, written) = (cached.unwrap_or(0), detail(input, "cache_write_tokens").unwrap_or(0));
    Some(Usage {
        input_tokens: counts[input].as_u64()?.saturating_sub(cached).saturating_sub(written),
        output_tokens: counts[output].as_u64().unwrap_or(0),
        cache_read_tokens: cached,
        cache_write_tokens: written,
        reasoning_tokens: detail(output, "reasoning_tokens").unwrap_or(0),
        estimated: false,
    })
}
