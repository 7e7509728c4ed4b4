//! The requests, but for those about one session.

use crate::sessions::{self, Method};
use crate::{Reply, Sdk};
use dsh_abi::feed::{Respond, Update};
use dsh_abi::models::{CallConfig, CheckProvider, check_effort};
use dsh_abi::rpc::{NO_METHOD, params};
use dsh_abi::{Context, Result, bail, code};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::PathBuf;

/// Upstream's clients expect these, and no others.
const DEFAULT_NOTIFICATIONS: [&str; 4] =
    ["session.event", "session.status", "subagent.started", "subagent.finished"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Initialize {
    cwd: PathBuf,
    provider: Option<String>,
    model: Option<String>,
    reasoning_effort: Option<String>,
    max_tokens: Option<NonZeroU64>,
}

#[derive(Deserialize)]
struct Subscribe {
    methods: BTreeSet<String>,
}

pub async fn answer(
    sdk: &Sdk,
    id: Option<&Value>,
    method: &str,
    given: Value,
    ctx: &Context,
) -> Result<Reply> {
    if let Some(method) = Method::named(method) {
        return sessions::answer(sdk, id, method, params(given)?, ctx).await;
    }
    match method {
        "initialize" => return Ok(Reply::Now(initialize(sdk, params(given)?, ctx).await?)),
        "shutdown" => sdk.stop(),
        "request/respond" => respond(given, ctx).await?,
        "subscribe" => subscribe(sdk, params(given)?)?,
        _ => bail!(NO_METHOD => "there is no method `{method:.100}`"),
    }
    Ok(Reply::Now(json!({})))
}

async fn respond(given: Value, ctx: &Context) -> Result<()> {
    let written = given["outcome"].clone();
    let respond: Respond = params(given)?;
    let understood = respond.approval.as_ref().map(|answer| answer.outcome);
    // Any other word would be read as a refusal, which cannot be taken back.
    if written != json!(understood) {
        bail!(code::USAGE => "`outcome` must be allowed-once, allowed-for-session, allowed-for-workspace or rejected");
    }
    ctx.call(&respond).await
}

fn subscribe(sdk: &Sdk, Subscribe { methods }: Subscribe) -> Result<()> {
    for method in &methods {
        if !Update::METHODS.contains(&method.as_str()) {
            let known = Update::METHODS.join(", ");
            bail!(code::USAGE => "there is no notification `{method}`; there are: {known}");
        }
    }
    sdk.state.borrow_mut().subscribed = methods;
    Ok(())
}

async fn initialize(sdk: &Sdk, asked: Initialize, ctx: &Context) -> Result<Value> {
    let model = asked.model()?;
    if let Some(model) = &model {
        ctx.call(&CheckProvider { provider: model.provider.clone() }).await?;
    }
    if let Some(effort) = &asked.reasoning_effort {
        check_effort(effort)?;
    }
    let mut client = sdk.state.borrow_mut();
    let options = client.options.get_or_insert_default();
    if model.is_some() {
        options.model = model;
    }
    if asked.reasoning_effort.is_some() {
        options.effort = asked.reasoning_effort;
    }
    let is_first = client.cwd.is_none();
    client.cwd = Some(std::path::absolute(asked.cwd)?.components().collect());
    if is_first && client.subscribed.is_empty() {
        client.subscribed = DEFAULT_NOTIFICATIONS.map(String::from).into();
    }
    Ok(json!({ "serverInfo": { "name": "dsh-host", "version": env!("CARGO_PKG_VERSION") } }))
}

impl Initialize {
    fn model(&self) -> Result<Option<CallConfig>> {
        let (provider, model) = match (self.provider.as_deref(), &self.model) {
            (Some("deepseek-official"), Some(model)) => ("deepseek", model),
            (Some(provider), Some(model)) => (provider, model),
            (None, None) if self.max_tokens.is_none() => return Ok(None),
            _ => {
                bail!(code::USAGE => "give `provider` and `model` together; `maxTokens` needs them too")
            }
        };
        Ok(Some(CallConfig {
            provider: provider.into(),
            model: model.clone(),
            strict_history: false,
            max_tokens: self.max_tokens.map(NonZeroU64::get),
            reasoning_effort: None,
        }))
    }
}
