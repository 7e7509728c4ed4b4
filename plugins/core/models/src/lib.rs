//! Makes a step's model request, logs everything that the model is sent and says, and keeps the
//! catalogue of models.

mod catalogue;
mod effort;
mod failure;
mod header;
mod request;
mod schemas;
mod trial;

use catalogue::{Catalogue, ProviderConfig, Settings};
use dsh_abi::catalogue::ModelFacts;
use dsh_abi::log::ModelChosen;
use dsh_abi::models::{CallConfig, CheckProvider, Choose, Configure, Generate, Stream};
use dsh_abi::{Context, Error, Result, Unread, code, session};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

const DEFAULT_MODEL: &str = "deepseek/deepseek-flash";
const DEFAULT_SOURCE: &str = "https://models.dev/api.json";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// `PROVIDER/MODEL`, for sessions that have not chosen one. Without it, `DSH_MODEL` says, or
    /// else it is `deepseek/deepseek-flash`.
    default: Option<String>,
    /// How hard that model should think.
    reasoning_effort: Option<String>,
    /// The limit on its output.
    max_tokens: Option<u64>,
    /// By `PROVIDER/MODEL` or `PROVIDER/*`: facts that replace those of the server and the catalogue.
    models: BTreeMap<String, ModelFacts>,
    /// For a provider that has no row: settings of its adapter, such as `baseUrl` or `apiKeyEnv`.
    providers: BTreeMap<String, ProviderConfig>,
    /// Where `dsh-host models --refresh` gets the catalogue. Without it, `DSH_CATALOGUE_URL` says,
    /// or else it is models.dev.
    catalogue_url: Option<String>,
}

/// The part of a request that says where it goes.
#[derive(Deserialize)]
struct Addressed {
    header: Destination,
}

#[derive(Deserialize)]
struct Destination {
    config: CallConfig,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<session::Append>();
    let misnamed = |error| Error::new(code::BAD_CONFIG, error).with("path", vec!["default"]);
    let default = CallConfig {
        reasoning_effort: config.reasoning_effort,
        max_tokens: config.max_tokens,
        ..setting(config.default, "DSH_MODEL", DEFAULT_MODEL).parse().map_err(misnamed)?
    };
    let settings = Settings {
        models: config.models,
        providers: config.providers,
        source: setting(config.catalogue_url, "DSH_CATALOGUE_URL", DEFAULT_SOURCE),
    };
    settings.check()?;
    let catalogue = Catalogue::new(settings);
    catalogue::provide(&catalogue, &ctx);
    ctx.provide(async |said, _| Ok(failure::explain(&said)));

    let headers = header::Headers::start(default.clone(), catalogue.clone(), &ctx);
    ctx.provide(async move |choice, call| choose(choice, &default, &call).await);
    ctx.provide(async move |request, call| request::make(request, &headers, &call).await);
    ctx.provide(async |request: Configure, _| Ok(request.config));
    ctx.provide(async move |request: Unread<Stream>, call| {
        let CallConfig { provider, model, .. } = request.read::<Addressed>()?.header.config;
        let request = request.readdress::<Generate>();
        // Most providers have a row, so that is tried first.
        match call.call_member(&provider, &request).forward(&call).await {
            Err(error) if error.is(code::NO_SERVICE) && error.row.is_none() => {
                let adapter = catalogue.model(&provider, &model, &call).await?.adapter.clone()?;
                call.call_member(&adapter, &request).forward(&call).await
            }
            generated => generated,
        }
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

fn setting(configured: Option<String>, variable: &str, default: &str) -> String {
    let from_variable = || std::env::var(variable).ok().filter(|value| !value.is_empty());
    configured.or_else(from_variable).unwrap_or_else(|| default.into())
}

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
        config.reasoning_effort = if effort == "default" { None } else { Some(effort) };
    }
    ctx.call(&CheckProvider { provider: config.provider.clone() }).await?;
    log.append(&ModelChosen(config.clone())).await?;
    Ok(config)
}
