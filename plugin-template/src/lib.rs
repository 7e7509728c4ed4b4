use dsh_abi::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The word to greet with.
    greeting: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Greet {
    /// Who to greet.
    name: String,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let greeting = config.greeting.unwrap_or_else(|| "Hello".into());
    ctx.tool("greet", "Greet someone by name.", async move |args: Greet, _call| {
        Ok(format!("{greeting}, {}!", args.name))
    })
}

dsh_abi::plugin!(apply);
