//! `${VAR}`, `${VAR:-default}` and `$$` in a layer's strings.

use super::Origin;
use dsh_abi::{Result, bail};
use serde_json::Value;

pub fn expand(value: &Value, origin: &Origin) -> Result<Value> {
    Ok(match value {
        Value::String(text) => expand_text(text).map_err(|error| origin.error(error))?.into(),
        Value::Array(items) => {
            let items = items.iter().enumerate().map(|(at, item)| expand(item, &origin.child(at)));
            Value::Array(items.collect::<Result<_>>()?)
        }
        Value::Object(fields) => {
            let mut expanded = serde_json::Map::new();
            for (key, value) in fields {
                expanded.insert(key.clone(), expand(value, &origin.child(key))?);
            }
            Value::Object(expanded)
        }
        other => other.clone(),
    })
}

pub fn expand_text(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded.push_str(before);
        let Some(inside) = after.strip_prefix('{') else {
            expanded.push('$');
            text = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        let Some((reference, rest)) = inside.split_once('}') else {
            bail!("a `${{` is never closed; write `$$` for a plain dollar");
        };
        expanded.push_str(&look_up(reference)?);
        text = rest;
    }
    Ok(expanded + text)
}

fn look_up(reference: &str) -> Result<String> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_name || default.is_some_and(|default| default.contains("${")) {
        bail!(
            "`${{{reference}}}` is neither ${{VAR}} nor ${{VAR:-default}}; write `$$` for a plain dollar"
        );
    }
    match (std::env::var(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Ok(value), _) => Ok(value),
        (Err(std::env::VarError::NotPresent), Some(default)) => Ok(default.into()),
        (Err(std::env::VarError::NotPresent), None) => {
            bail!("the variable {name} is not set; set it, or write ${{{name}:-default}}")
        }
        (Err(_), _) => bail!("the variable {name} is not UTF-8"),
    }
}
