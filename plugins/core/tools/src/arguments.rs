//! Refuses an argument that a tool does not have. Passed over, it would change what the call does
//! without a word: a `cwd` would run in the wrong folder, and a `timeout` never end.

use dsh_abi::tools::{About, code};
use dsh_abi::{Result, bail};
use serde_json::Value;

/// A schema with one of these may take keys that its `properties` do not name.
const OPENING: [&str; 7] = [
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
];

pub fn check(tool: &str, about: &About, arguments: &Value) -> Result<()> {
    check_part(tool, &serde_json::from_str(about.parameters.get())?, arguments)
}

fn check_part(tool: &str, schema: &Value, given: &Value) -> Result<()> {
    if let Value::Array(items) = given {
        return items.iter().try_for_each(|item| check_part(tool, &schema["items"], item));
    }
    let (Some(given), Some(known)) = (given.as_object(), schema["properties"].as_object()) else {
        return Ok(());
    };
    let is_open = OPENING.iter().any(|key| schema.get(key).is_some_and(|it| *it != false));
    for (key, value) in given {
        match known.get(key) {
            Some(schema) => check_part(tool, schema, value)?,
            None if is_open || value.is_null() => {}
            None => {
                let names: Vec<_> = known.keys().map(String::as_str).collect();
                let names = if names.is_empty() { "none".into() } else { names.join(", ") };
                bail!(code::INVALID_ARGS => "the call did not run: `{tool}` does not take `{key}`; it takes {names}");
            }
        }
    }
    Ok(())
}
