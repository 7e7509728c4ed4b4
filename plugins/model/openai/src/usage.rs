//! Token counts.

use dsh_abi::message::Usage;
use serde_json::Value;

/// The two wires count alike, under different names. Their input includes what was cached.
pub fn of(counts: &Value, input: &str, output: &str) -> Option<Usage> {
    let detail = |side: &str, key: &str| counts[format!("{side}_details")][key].as_u64();
    let cached = detail(input, "cached_tokens")
        .or(counts["prompt_cache_hit_tokens"].as_u64())
        .or(counts["cached_tokens"].as_u64())
        .unwrap_or(0);
    let written = detail(input, "cache_write_tokens").unwrap_or(0);
    let read = counts[input].as_u64()?;
    // Some providers count reasoning only in the total.
    let rest = counts["total_tokens"].as_u64().unwrap_or(0).saturating_sub(read);
    Some(Usage {
        input_tokens: read.saturating_sub(cached).saturating_sub(written),
        output_tokens: counts[output].as_u64().unwrap_or(0).max(rest),
        cache_read_tokens: cached,
        cache_write_tokens: written,
        reasoning_tokens: detail(output, "reasoning_tokens").unwrap_or(0),
        ..Usage::default()
    })
}
