//! A scripted model. Its place in the script is the number of replies in the session's history.

use dsh_abi::message::{Chunk, Finish, Role};
use dsh_abi::models::{Generate, Generated};
use dsh_abi::session::{History, ReadHistory};
use dsh_abi::{Call, Context, Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The provider's name. The default is the row's id.
    provider: Option<String>,
    /// The replies, in order.
    script: Vec<Reply>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Reply {
    /// What the model says.
    text: String,
    /// The tools that it calls.
    calls: Vec<ToolCall>,
}

#[derive(Deserialize, JsonSchema)]
struct ToolCall {
    /// The call's id. The default comes from its place in the script.
    id: Option<String>,
    /// The tool.
    name: String,
    /// Its arguments.
    #[serde(default)]
    arguments: Map<String, Value>,
}

async fn apply(ctx: Context, Config { provider, script }: Config) -> Result<()> {
    ctx.needs::<ReadHistory>();
    let provider = provider.unwrap_or_else(|| ctx.row().into());
    ctx.provide_member(&provider, &(), async move |request, call| {
        play(&script, request, call).await
    })?;
    Ok(())
}

dsh_abi::plugin!(apply);

async fn play(script: &[Reply], request: Generate, call: Call<Generate>) -> Result<Generated> {
    let (log, mut played) = (call.log(&request.session), 0);
    let count = |played: &mut usize, message: dsh_abi::message::Message| {
        *played += usize::from(message.role == Role::Assistant);
        Ok(())
    };
    History::default().catch_up(&log, request.before, &mut played, count).await?;
    let Some(Reply { text, calls }) = script.get(played) else {
        bail!("the script of row `{}` ends after {} replies; add one", call.row(), script.len());
    };
    if !text.is_empty() {
        call.send(&Chunk::TextDelta { index: 0, text: text.clone() }).await?;
    }
    for (ToolCall { id, name, arguments }, index) in calls.iter().zip(1..) {
        let id = id.clone().unwrap_or_else(|| format!("call_{}_{index}", played + 1));
        let arguments_delta = serde_json::to_string(arguments)?;
        call.send(&Chunk::ToolCallDelta { index, id, name: Some(name.clone()), arguments_delta })
            .await?;
    }
    Ok(Generated {
        finish: if calls.is_empty() { Finish::Stop } else { Finish::ToolCalls },
        ..Generated::default()
    })
}
