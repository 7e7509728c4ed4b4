//! What is known of models and providers. It ages, so it is asked of the running host.

use super::is_default;
use crate::budget::Price;
use crate::{Error, service};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// Gives the facts of a model: from the person's config, or else its server, or else the catalogue.
#[derive(Serialize, Deserialize)]
pub struct DescribeModel {
    /// The provider.
    pub provider: String,
    /// The model's id there.
    pub model: String,
}
service!(DescribeModel = "catalogue/describe" -> ModelFacts);

/// What a model can do, and what it costs. What is missing is not known.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelFacts {
    /// How many tokens a request may have.
    #[serde(skip_serializing_if = "is_default")]
    pub context_window: Option<u64>,
    /// How many tokens a reply may have.
    #[serde(skip_serializing_if = "is_default")]
    pub max_output: Option<u64>,
    /// Whether it takes images.
    #[serde(skip_serializing_if = "is_default")]
    pub images: Option<bool>,
    /// Whether it can call tools.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Option<bool>,
    /// The efforts that it takes: `off`, `on`, and levels from `minimal` to `max`.
    #[serde(skip_serializing_if = "is_default")]
    pub efforts: Option<Vec<String>>,
    /// The least and the most tokens, if it also takes a number of them as its effort.
    #[serde(skip_serializing_if = "is_default")]
    pub thinking_budget: Option<(u64, u64)>,
    /// In dollars.
    #[serde(skip_serializing_if = "is_default")]
    pub price: Option<Price>,
    /// Higher prices for long prompts.
    #[serde(skip_serializing_if = "is_default")]
    pub tiers: Vec<Tier>,
    /// How its requests differ from the usual ones of their wire.
    #[serde(skip_serializing_if = "is_default")]
    pub quirks: Quirks,
}

/// The price of a whole request whose prompt is long.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tier {
    /// It applies to a prompt of more tokens than this.
    pub above: u64,
    /// The price.
    pub price: Price,
}

/// How a model's requests differ from the usual ones of their wire.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Quirks {
    /// The limit on output to send, where the provider's own default is too low.
    #[serde(skip_serializing_if = "is_default")]
    pub max_tokens: Option<u64>,
    /// Further fields of each request. A null takes a usual one out.
    #[serde(skip_serializing_if = "is_default")]
    pub body: Map<String, Value>,
    /// The field that carries the session's id, so that its requests reach one cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_key_field: Option<String>,
    /// The person and the model must take turns, and a call's id has nine letters or digits.
    #[serde(skip_serializing_if = "is_default")]
    pub strict_history: bool,
    /// For Chat Completions: the field that carries the limit on output.
    #[serde(skip_serializing_if = "is_default")]
    pub max_tokens_field: Option<String>,
    /// For Chat Completions: how an effort is spelt: `openai`, `deepseek`, `openrouter` or `qwen`.
    #[serde(skip_serializing_if = "is_default")]
    pub effort_style: Option<String>,
    /// For Chat Completions: where reasoning goes back: `reasoning_content`, `reasoning`, or
    /// `content` for a part of that.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_field: Option<String>,
    /// For Chat Completions: each reply must have that field, also one that had no reasoning.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_required: bool,
    /// For Chat Completions: fields that stand in for the signature of a call that has none.
    #[serde(skip_serializing_if = "is_default")]
    pub unsigned_call_fields: Map<String, Value>,
    /// For Messages: thinking is always given a number of tokens, and never left to the model.
    #[serde(skip_serializing_if = "is_default")]
    pub fixed_thinking: bool,
    /// For Messages: ask for a call's arguments as they are written, or a large one is a long silence.
    #[serde(skip_serializing_if = "is_default")]
    pub eager_arguments: bool,
}

/// Gives the providers that the call's scope can use or set up, those with rows first.
#[derive(Serialize, Deserialize)]
pub struct ListProviders {}
service!(ListProviders = "catalogue/providers" -> Vec<Provider>);

/// A provider, and what it still needs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    /// Its name.
    pub name: String,
    /// The secret that it needs and lacks.
    pub missing_key: Option<String>,
    /// The variable that its address needs and lacks.
    pub missing_variable: Option<String>,
}

/// Gives a provider's models, by their ids there.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListModels {
    /// The provider.
    pub provider: String,
    /// Ask a server whose models the catalogue cannot know, such as a local one.
    pub ask_server: bool,
}
service!(ListModels = "catalogue/models" -> BTreeMap<String, ModelFacts>);

/// Gives list prices by `PROVIDER/MODEL`, and asks no server.
#[derive(Serialize, Deserialize)]
pub struct ListPrices {
    /// Without them, those of every model.
    pub models: Option<Vec<String>>,
}
service!(ListPrices = "catalogue/prices" -> BTreeMap<String, Price>);

/// Renews the catalogue from its public source, and gives how many models it now has.
#[derive(Serialize, Deserialize)]
pub struct Refresh {}
service!(Refresh = "catalogue/refresh" -> usize);

/// Asks a provider's server about its models, with its key. The member is the provider, and an adapter
/// provides it. Gives the JSON of a successful answer, and else null.
#[derive(Serialize, Deserialize)]
pub struct AskServer {
    /// What follows the base address. With a leading `/`, what follows that without its `/v1`.
    pub path: String,
    /// Makes the request a POST.
    pub body: Option<Value>,
}
service!(AskServer = "model-server/" -> Value);

/// Turns what a provider has said into an error with one of the codes in [`code`](crate::models::code).
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExplainFailure {
    /// Nothing for a failure within a stream.
    pub status: Option<u16>,
    /// The response's headers, with their names in lower case.
    pub headers: Vec<(String, String)>,
    /// The response's body, or the event.
    pub body: String,
    /// For a reply that was stopped: the provider's word for why.
    pub finish_reason: Option<String>,
}
service!(ExplainFailure = "catalogue/explain-failure" -> Error);
