//! Makes a step's model request, and logs everything that the model is sent and says.

mod header;
mod request;

use dsh_abi::log::ModelChosen;
use dsh_abi::models::{CallConfig, CheckProvider, Choose, Configure, Generate, Stream};
use dsh_abi::{Context, Error, Result, Unread, code, prompt, session, tools};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Config {
    /// `PROVIDER/MODEL`, for sessions that have not chosen one.
    default: String,
    /// How hard that model should think, in its provider's words.
    reasoning_effort: Option<String>,
    /// The limit on its output.
    max_tokens: Option<u64>,
}

/// The part of a header that says where its request goes.
#[derive(Deserialize)]
struct Destination {
    config: CallConfig,
}

async fn apply(
    ctx: Context,
    Config { default, reasoning_effort, max_tokens }: Config,
) -> Result<()> {
    ctx.needs::<session::Append>();
    ctx.needs::<prompt::Assemble>();
    ctx.needs::<tools::Resolve>();
    let misnamed = |error| Error::new(code::BAD_CONFIG, error).with("path", vec!["default"]);
    let default = CallConfig { reasoning_effort, max_tokens, ..default.parse().map_err(misnamed)? };
    let usual = default.clone();
    let headers = header::Headers::start(default, &ctx);
    ctx.provide(async move |choice, call| choose(choice, &usual, &call).await);
    ctx.provide(async move |request, call| request::make(request, &headers, &call).await);
    ctx.provide(async |request: Configure, _| Ok(request.config));
    ctx.provide(async |CheckProvider { provider }, call| check_provider(&provider, &call).await);
    ctx.provide(async |request: Unread<Stream>, call| {
        let provider = &request.read::<Generate<Destination>>()?.header.config.provider;
        let generated =
            call.call_member(provider, &request.readdress::<Generate>()).forward(&call).await;
        if generated.as_ref().is_err_and(|error| error.is(code::NO_SERVICE)) {
            check_provider(provider, &call).await?;
        }
        generated
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn choose(
    Choose { agent, model, effort }: Choose,
    default: &CallConfig,
    ctx: &Context,
) -> Result<CallConfig> {
    let log = ctx.log(&agent);
    let before =
        log.latest::<ModelChosen>().await?.map_or_else(|| default.clone(), |chosen| chosen.0);
    if model.is_none() && effort.is_none() {
        return Ok(before);
    }
    let mut config = model.unwrap_or(before);
    if let Some(effort) = effort {
        dsh_abi::models::check_effort(&effort)?;
        config.reasoning_effort = Some(effort).filter(|effort| effort != "default");
    }
    check_provider(&config.provider, ctx).await?;
    log.append(&ModelChosen(config.clone())).await?;
    Ok(config)
}

async fn check_provider(provider: &str, ctx: &Context) -> Result<()> {
    let names: Vec<_> =
        ctx.members::<Generate>().await?.into_iter().map(|member| member.name).collect();
    if !names.iter().any(|name| name == provider) {
        dsh_abi::bail!(code::USAGE =>
            "no row provides the model provider `{provider}`; there are: {}. Name one as PROVIDER/MODEL \
             with --model or DSH_MODEL, or add a `model-openai` row",
            names.join(", ")
        );
    }
    Ok(())
}
