//! What a row can set.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

dsh_abi::endpoint_config! {
    pub struct Config {
        /// The wire. The default is `responses` for api.openai.com and for a `baseUrl` that ends in
        /// `/responses`, and else `chat`.
        pub api: Option<Api>,
        /// For `chat`: the field that carries the limit on output. The default is `max_tokens`.
        pub max_tokens_field: Option<String>,
        /// Whether the model's reasoning goes back to it with later requests. The default is true.
        pub send_reasoning: Option<bool>,
        /// For `chat`: how a reasoning effort is sent.
        pub effort_style: Option<EffortStyle>,
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Chat,
    Responses,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EffortStyle {
    #[default]
    OpenAi,
    DeepSeek,
    OpenRouter,
    Qwen,
}

/// `off` means the same for every provider, and OpenAI's word for it is `none`.
pub fn effort_word(effort: &str) -> &str {
    if effort == "off" { "none" } else { effort }
}
