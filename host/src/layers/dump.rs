//! The composed rows as one layer, with the origin of each setting.

use super::{Origin, Row, Sourced};
use serde_json::{Value, json};
use std::fmt::Write;

pub fn dump(rows: &[Row]) -> anyhow::Result<String> {
    let mut out = String::from("- insert:\n");
    for row in rows {
        let mut indent = "    - ";
        let mut setting = |key: &str, value: Value, origin: Option<&Origin>| {
            let yaml = serde_yaml::to_string(&json!({ key: value }))?;
            let comment = origin
                .map(|origin| format!("  # {}", origin.to_string().replace(['\n', '\r'], " ")));
            for (at, line) in yaml.lines().enumerate() {
                let comment = comment.as_deref().filter(|_| at == 0).unwrap_or_default();
                writeln!(out, "{}{line}{comment}", std::mem::replace(&mut indent, "      "))?;
            }
            anyhow::Ok(())
        };
        setting("id", row.id.value.clone().into(), Some(&row.id.origin))?;
        setting("name", row.plugin().into(), Some(&row.name.origin))?;
        if let Some(disabled) = &row.disabled {
            setting("disabled", disabled.value.into(), Some(&disabled.origin))?;
        }
        if row.optional {
            setting("optional", true.into(), None)?;
        }
        if row.isolate {
            setting("isolate", "process".into(), None)?;
        }
        if let Some(Sourced { value, origin }) = &row.config_file {
            let path = if value.starts_with(['$', '~', '<']) {
                value.into()
            } else {
                origin.resolve(value)
            };
            setting("configFile", json!(path), Some(origin))?;
        }
        if let Some(config) = &row.config {
            setting("config", config.value.clone(), Some(&config.origin))?;
        }
    }
    Ok(out)
}
