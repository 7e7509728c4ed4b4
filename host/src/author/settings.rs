//! `--set KEY=VALUE`.

use dsh_abi::{Result, bail, code};
use serde_json::{Map, Value};

/// A dotted key reaches into a map. A value is YAML, unless the schema wants text there.
pub fn apply(
    config: &mut Map<String, Value>,
    assignments: &[String],
    schema: &Value,
) -> Result<()> {
    for assignment in assignments {
        let Some((key, text)) = assignment.split_once('=').filter(|(key, _)| !key.is_empty())
        else {
            bail!(code::USAGE => "--set takes KEY=VALUE, such as --set greeting=Hi");
        };
        let kind = &key.split('.').fold(schema, |schema, step| &schema["properties"][step])["type"];
        let wants_text = kind == "string"
            || kind.as_array().is_some_and(|kinds| kinds.contains(&"string".into()));
        let parsed = serde_yaml::from_str(text).ok().filter(|_| !wants_text && !text.is_empty());
        let nest = |value, step: &str| Value::Object(Map::from_iter([(step.to_owned(), value)]));
        if let Value::Object(nested) =
            key.rsplit('.').fold(parsed.unwrap_or_else(|| text.into()), nest)
        {
            overlay(config, &nested);
        }
    }
    Ok(())
}

pub fn overlay(config: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (config.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(over)) => overlay(inner, over),
            _ => _ = config.insert(key.clone(), value.clone()),
        }
    }
}
