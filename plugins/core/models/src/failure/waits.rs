//! How long a provider asks us to wait.

use std::time::{Duration, SystemTime};

const BEFORE_WAIT: [&str; 5] =
    ["try again in ", "retry in ", "retry after ", "try again after ", "\"retrydelay\""];

pub fn in_headers(header: impl Fn(&str) -> Option<String>) -> Option<Duration> {
    if let Some(milliseconds) =
        header("retry-after-ms").and_then(|text| text.trim().parse::<f64>().ok())
    {
        return Duration::try_from_secs_f64(milliseconds / 1e3).ok();
    }
    // A number of seconds, or a date.
    let text = header("retry-after")?;
    match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(
            httpdate::parse_http_date(&text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        ),
    }
}

/// `text` is in lower case.
pub fn in_words(text: &str) -> Option<Duration> {
    BEFORE_WAIT.iter().find_map(|phrase| duration(text.split_once(phrase)?.1))
}

/// Reads the start of a text such as `1m2.5s`, `28ms` or `45 seconds`.
fn duration(text: &str) -> Option<Duration> {
    let mut rest = text.trim_start_matches([':', ' ', '"']);
    let mut seconds = None;
    loop {
        let after_number = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let Ok(number) = rest[..rest.len() - after_number.len()].parse::<f64>() else { break };
        let word = after_number.trim_start();
        rest = word.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let unit = match &word[..word.len() - rest.len()] {
            "ms" | "milliseconds" => 0.001,
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            _ => break,
        };
        *seconds.get_or_insert(0.0) += number * unit;
    }
    Duration::try_from_secs_f64(seconds?).ok()
}
