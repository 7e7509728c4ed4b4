//! Speaks Anthropic's Messages to one provider.

mod decode;
mod encode;

use dsh_abi::adapter::Endpoint;
use dsh_abi::{Context, Result};

dsh_abi::endpoint_config! {
    struct Config {
        /// Whether to mark the prompt and the history for caching. The default is true.
        cache: Option<bool>,
    }
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.model_adapter(
        Endpoint::of(&config)?,
        encode::Messages { cache: config.cache != Some(false), facts: Default::default() },
    )
}

dsh_abi::plugin!(apply);
