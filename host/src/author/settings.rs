//! `--set KEY=VALUE`.

use super::examine::Examined;
use dsh_abi::{Result, bail, code};
use serde_json::{Map, Value, json};

/// A dotted key reaches into a map. A value is YAML, unless the schema wants text there. In a
/// library of several plugins, each key starts with a plugin's name.
pub fn apply(
    config: &mut Map<String, Value>,
    assignments: &[String],
    plugins: &[Examined],
) -> Result<()> {
    let schemas: Map<_, _> =
        plugins.iter().map(|it| (it.manifest.name.clone(), it.schema.clone())).collect();
    let schema = match plugins {
        [only] => &only.schema,
        _ => &json!({ "properties": schemas }),
    };
    for assignment in assignments {
        let Some((key, text)) = assignment.split_once('=').filter(|(key, _)| !key.is_empty())
        else {
            bail!(code::USAGE => "--set takes KEY=VALUE, such as --set greeting=Hi");
        };
        if plugins.len() > 1
            && !key.split_once('.').is_some_and(|(name, _)| schemas.contains_key(name))
        {
            let names = schemas.keys().cloned().collect::<Vec<_>>().join(", ");
            let example = &plugins[0].manifest.name;
            let last = key.rsplit('.').next().unwrap_or(key);
            bail!(code::USAGE => "the library has several plugins ({names}), so say whose `{last}` is meant, as in --set {example}.{last}=…");
        }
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

/// The part of `settings` that is for one of the plugins.
pub fn for_plugin(
    settings: &Map<String, Value>,
    name: &str,
    plugins: &[Examined],
) -> Map<String, Value> {
    if plugins.len() == 1 {
        return settings.clone();
    }
    settings.get(name).and_then(Value::as_object).cloned().unwrap_or_default()
}

pub fn overlay(config: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (config.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(over)) => overlay(inner, over),
            _ => _ = config.insert(key.clone(), value.clone()),
        }
    }
}
