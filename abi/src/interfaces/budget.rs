//! Limits on a turn.

use crate::log::LogEvent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
