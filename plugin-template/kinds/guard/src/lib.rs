use dsh_abi::tools::Deny;
use dsh_abi::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// Files whose names end like this may not be written or edited.
    ending: Option<String>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let ending = config.ending.unwrap_or_else(|| ".lock".into());
    ctx.guard(async move |call, _ctx| {
        let path = call.arguments["file_path"].as_str().unwrap_or_default();
        let denied = ["write", "edit"].contains(&&*call.name) && path.ends_with(&ending);
        Ok(denied.then(|| Deny { reason: format!("{path} is generated; run its generator") }))
    })
}

dsh_abi::plugin!(apply);
