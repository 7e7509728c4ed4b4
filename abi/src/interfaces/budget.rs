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

/// What a million tokens cost.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Price {
    /// For input.
    pub input: f64,
    /// For input from the cache. The default is the same.
    pub cached_input: Option<f64>,
    /// For input that is written to the cache. The default is the same.
    pub cache_write: Option<f64>,
    /// For output.
    pub output: f64,
}

/// What an event adds to a session's totals, by `PROVIDER/MODEL`: that of a reply, of a side request
/// such as a summary, or of a subagent.
pub fn used_by(event: &Record) -> crate::Result<BTreeMap<String, Usage>> {
    let (message, usage) = match &*event.kind {
        Delegated::TYPE => return Ok(event.payload::<Delegated>()?.usage),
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
    usage.iter().try_fold(0.0, |sum, (model, used)| {
        let Price { input, cached_input, cache_write, output } =
            prices.get(model).ok_or(&**model)?;
        let read = used.input_tokens as f64 * input
            + used.cache_write_tokens as f64 * cache_write.unwrap_or(*input);
        let cached = used.cache_read_tokens as f64 * cached_input.unwrap_or(*input);
        Ok(sum + (read + cached + used.output_tokens as f64 * output) / 1e6)
    })
}

/// Asks for the history to be compacted before the next request.
#[derive(Serialize, Deserialize)]
pub struct CompactionRequested {}

impl LogEvent for CompactionRequested {
    const TYPE: &'static str = "compaction/requested";
}
