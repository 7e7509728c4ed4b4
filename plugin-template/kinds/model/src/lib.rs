use dsh_abi::message::{Chunk, Message};
use dsh_abi::models::{Generate, Generated};
use dsh_abi::session::History;
use dsh_abi::{Call, Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The provider's name, as in `--model NAME/MODEL`.
    provider: Option<String>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.provide_member(config.provider.as_deref().unwrap_or("echo"), &(), generate)?;
    Ok(())
}

/// Repeats the last message. A real adapter would post the history with `call.fetch`.
async fn generate(request: Generate, call: Call<Generate>) -> Result<Generated> {
    let log = call.log(&request.session);
    let mut last = String::new();
    let remember = |last: &mut String, message: Message| {
        *last = message.text();
        Ok(())
    };
    History::default().catch_up(&log, request.before, &mut last, remember).await?;
    call.send(&Chunk::TextDelta { index: 0, text: format!("You said: {last}") }).await?;
    Ok(Generated::default())
}

dsh_abi::plugin!(apply);
