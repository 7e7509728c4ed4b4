//! Limits on a turn and on its context.

use crate::log::{AssistantMessage, LogEvent, Record};
use crate::message::Usage;
use crate::models::SideExchange;
use crate::session::Delegated;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What one turn may use. Once logged, those that are given replace the configured ones.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    /// Model requests with their tool calls. The default is 2,000.
    pub max_steps: Option<u32>,
    /// Tokens read and written, cached ones included.
    pub max_tokens: Option<u64>,
    /// Cost, in the currency of the configured prices.
    pub max_cost: Option<f64>,
    /// Time. A step that is running when it ends is cancelled.
    pub timeout_ms: Option<u64>,
}

impl Limits {
    /// These limits, and `others` where these give none.
    pub fn or(self, others: Self) -> Self {
        Self {
            max_steps: self.max_steps.or(others.max_steps),
            max_tokens: self.max_tokens.or(others.max_tokens),
            max_cost: self.max_cost.or(others.max_cost),
            timeout_ms: self.timeout_ms.or(others.timeout_ms),
        }
    }
}

impl LogEvent for Limits {
    const TYPE: &'static str = "budget/limits";
}

/// Gives the known prices, by `PROVIDER/MODEL`.
#[derive(Serialize, Deserialize)]
pub struct Prices {}
crate::service!(Prices = "budget/prices" -> BTreeMap<String, Price>);

/// Gives the prices of these models, as far as they are known.
#[derive(Serialize, Deserialize)]
pub struct PricesOf {
    /// Each as `PROVIDER/MODEL`.
    pub models: Vec<String>,
}
crate::service!(PricesOf = "budget/prices-of" -> BTreeMap<String, Price>);

/// What a million tokens cost.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Price {
    /// For input.
    pub input: f64,
    /// For input from the cache. The default is the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<f64>,
    /// For input that is written to the cache. The default is the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    /// For output.
    pub output: f64,
    /// It is a list price, so the surcharges that were logged for long prompts come on top.
    #[serde(default, skip_serializing_if = "super::is_default")]
    #[schemars(skip)]
    pub is_listed: bool,
}

impl Price {
    /// What these tokens cost.
    pub fn of(&self, used: &Usage) -> f64 {
        let per_million = used.input_tokens as f64 * self.input
            + used.cache_write_tokens as f64 * self.cache_write.unwrap_or(self.input)
            + used.cache_read_tokens as f64 * self.cached_input.unwrap_or(self.input)
            + used.output_tokens as f64 * self.output;
        let surcharge = if self.is_listed { used.surcharge } else { 0.0 };
        per_million / 1e6 + surcharge
    }
}

/// What a request that failed has cost all the same.
#[derive(Serialize, Deserialize)]
pub struct Billed {
    /// By `PROVIDER/MODEL`.
    pub usage: BTreeMap<String, Usage>,
}

impl LogEvent for Billed {
    const TYPE: &'static str = "llm/billed";
}

/// What an event adds to a session's totals, by `PROVIDER/MODEL`: that of a reply, of a side request
/// such as a summary, or of a subagent.
pub fn used_by(event: &Record) -> crate::Result<BTreeMap<String, Usage>> {
    let (message, usage) = match &*event.kind {
        Delegated::TYPE => return Ok(event.payload::<Delegated>()?.usage),
        Billed::TYPE => return Ok(event.payload::<Billed>()?.usage),
        SideExchange::TYPE => {
            event.payload().map(|it: SideExchange| (it.reply.message, it.reply.usage))?
        }
        AssistantMessage::TYPE => {
            event.payload().map(|it: AssistantMessage| (it.message, it.usage))?
        }
        _ => return Ok(BTreeMap::new()),
    };
    Ok(message.model().zip(usage).into_iter().collect())
}

/// Adds what some models have used to a total.
pub fn add_to(total: &mut BTreeMap<String, Usage>, more: &BTreeMap<String, Usage>) {
    more.iter().for_each(|(model, used)| total.entry(model.clone()).or_default().add(used));
}

/// The cost of what each model has used, or else a model that has no price.
pub fn cost<'a>(
    usage: &'a BTreeMap<String, Usage>,
    prices: &BTreeMap<String, Price>,
) -> Result<f64, &'a str> {
    let mut sum = 0.0;
    for (model, used) in usage {
        sum += prices.get(model).ok_or(&**model)?.of(used);
    }
    Ok(sum)
}

/// Asks for the history to be compacted before the next request.
#[derive(Serialize, Deserialize)]
pub struct CompactionRequested {}

impl LogEvent for CompactionRequested {
    const TYPE: &'static str = "compaction/requested";
}
