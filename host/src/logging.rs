//! Diagnostics of the host and of every row, on standard error.

use dsh_abi::plain;
use dsh_abi::wire::Frame;
use std::sync::OnceLock;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
/// The target of forwarded records, which were filtered by their own before they get it.
const FORWARDED: &str = "dsh_row";

static FILTER: OnceLock<Targets> = OnceLock::new();

pub fn install(verbosity: usize) {
    let asked = match std::env::var("RUST_LOG") {
        Ok(text) if !text.is_empty() => text.parse(),
        _ => Ok(Targets::default()),
    };
    let mut filter = asked.as_ref().cloned().unwrap_or_default();
    if verbosity > 0 || filter.default_level().is_none() {
        filter = filter.with_default(LEVELS[(1 + verbosity).min(4)]);
    }
    let output = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .without_time();
    let with_rows = FILTER.get_or_init(|| filter).clone().with_target(FORWARDED, Level::TRACE);
    tracing_subscriber::registry().with(output.log_internal_errors(false)).with(with_rows).init();
    if let Err(error) = asked {
        tracing::warn!("RUST_LOG is ignored: {error}");
    }
}

/// The most verbose level that any target shows, from 1 to 5.
pub fn row_level() -> u64 {
    let Some(filter) = FILTER.get() else { return 0 };
    let levels = filter.iter().map(|(_, level)| level).chain(filter.default_level());
    let most = levels.max().unwrap_or(LevelFilter::OFF);
    LEVELS.iter().filter(|level| **level <= most).count() as u64
}

pub fn from_row(row: &str, frame: &Frame) {
    let level = LEVELS[frame.target.clamp(1, 5) as usize - 1];
    if !FILTER.get().is_some_and(|filter| filter.would_enable(&frame.name.text(), &level)) {
        return;
    }
    let text = plain(&frame.message.json.text());
    match level {
        Level::ERROR => tracing::error!(target: FORWARDED, "row `{row}`: {text}"),
        Level::WARN => tracing::warn!(target: FORWARDED, "row `{row}`: {text}"),
        Level::INFO => tracing::info!(target: FORWARDED, "row `{row}`: {text}"),
        Level::DEBUG => tracing::debug!(target: FORWARDED, "row `{row}`: {text}"),
        Level::TRACE => tracing::trace!(target: FORWARDED, "row `{row}`: {text}"),
    }
}
