//! Speaks OpenAI's two wires, Chat Completions and Responses, to one provider.

mod chat;
mod config;
mod responses;
mod usage;

use config::{Api, Config};
use dsh_abi::adapter::Endpoint;
use dsh_abi::{Context, Result};

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let endpoint = Endpoint::of(&config)?;
    let base = config.base_url.trim().trim_end_matches('/');
    let implied = base.starts_with("https://api.openai.com/") || base.ends_with("/responses");
    if config.api.map_or(implied, |api| api == Api::Responses) {
        ctx.model_adapter(endpoint, responses::Responses::new(&config))
    } else {
        ctx.model_adapter(endpoint, chat::Chat::new(&config))
    }
}

dsh_abi::plugin!(apply);
