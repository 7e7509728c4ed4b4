//! The composed rows as one layer, with the origin of each setting.

use super::{Origin, Row, Sourced};
use serde_json::{Value, json};
use std::fmt::Write;

pub fn dump(rows: &[Row]) -> anyhow::Result<String> {
    let mut out = String::from("- insert:\n");
    for row in rows {
        for (at, line) in lines_of(row)?.iter().enumerate() {
            let indent = if at == 0 { "    - " } else { "      " };
            writeln!(out, "{indent}{line}")?;
        }
    }
    Ok(out)
}

fn lines_of(row: &Row) -> anyhow::Result<Vec<String>> {
    let mut lines = setting("id", row.id.value.clone().into(), Some(&row.id.origin))?;
    lines.extend(setting("name", row.plugin().into(), Some(&row.name.origin))?);
    if let Some(disabled) = &row.disabled {
        lines.extend(setting("disabled", disabled.value.into(), Some(&disabled.origin))?);
    }
    if row.optional {
        lines.extend(setting("optional", true.into(), None)?);
    }
    if row.isolate {
        lines.extend(setting("isolate", "process".into(), None)?);
    }
    if let Some(Sourced { value, origin }) = &row.config_file {
        let path =
            if value.starts_with(['$', '~', '<']) { value.into() } else { origin.resolve(value) };
        lines.extend(setting("configFile", json!(path), Some(origin))?);
    }
    if let Some(config) = &row.config {
        lines.extend(setting("config", config.value.clone(), Some(&config.origin))?);
    }
    Ok(lines)
}

/// The lines of one key, with its origin as a comment on the first.
fn setting(key: &str, value: Value, origin: Option<&Origin>) -> anyhow::Result<Vec<String>> {
    let yaml = serde_yaml::to_string(&json!({ key: value }))?;
    let mut lines: Vec<_> = yaml.lines().map(String::from).collect();
    if let Some(origin) = origin
        && let Some(first) = lines.first_mut()
    {
        *first += &format!("  # {}", origin.to_string().replace(['\n', '\r'], " "));
    }
    Ok(lines)
}
