//! A scripted model. Its place in the script is the number of replies in the session's history.

use dsh_abi::agents::Closed;
use dsh_abi::message::{Chunk, Finish, Role};
use dsh_abi::models::{Generate, Generated};
use dsh_abi::session::{History, ReadHistory};
use dsh_abi::{Call, Context, Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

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
    let positions = Rc::new(Positions::default());
    let all = positions.clone();
    ctx.listen(async move |Closed { agent, .. }, _| {
        all.borrow_mut().remove(&agent);
        Ok(())
    });
    ctx.provide_member(&provider, &(), async move |request, call| {
        play(&script, &positions, request, call).await
    })?;
    Ok(())
}

dsh_abi::plugin!(apply);

/// For each session: how much of its history has been read, and how many replies that has.
type Positions = RefCell<BTreeMap<String, (History, usize)>>;

async fn play(
    script: &[Reply],
    positions: &Positions,
    request: Generate,
    call: Call<Generate>,
) -> Result<Generated> {
    let (mut known, mut played) =
        positions.borrow_mut().remove(&request.session).unwrap_or_default();
    let count = |played: &mut usize, message: dsh_abi::message::Message| {
        *played += usize::from(message.role == Role::Assistant);
        Ok(())
    };
    known.catch_up(&call.log(&request.session), request.before, &mut played, count).await?;
    positions.borrow_mut().insert(request.session, (known, played));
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
