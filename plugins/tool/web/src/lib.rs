//! `web_fetch` and `web_search`. They go out from this machine, and not from the world.

mod fetch;
mod markdown;
mod search;

use dsh_abi::{Context, Result, http};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// Hosts that are fetched without asking. `*.example.com` fits all below it, and `*` fits any.
    allow_hosts: Vec<String>,
    /// Hosts, written in the same way, that may be this machine or on a private network.
    allow_private: Vec<String>,
    /// Who answers `web_search`. Without it, the tool is not offered.
    search: Option<search::Provider>,
    /// Makes this instance the one that reads a page.
    #[schemars(skip)]
    enclosed: bool,
}

async fn apply(ctx: Context, mut config: Config) -> Result<()> {
    if config.enclosed {
        ctx.provide(markdown::serve);
        return Ok(());
    }
    ctx.needs::<http::Fetch>();
    if let Some(provider) = config.search.take() {
        search::register(provider, &ctx)?;
    }
    ctx.parallel_tool("web_fetch", "Fetch a web page as Markdown.", async move |arguments, call| {
        fetch::run(arguments, &config, &call).await
    })
}

dsh_abi::plugin!(apply, shared);
