//! Rewrites the parts of a tool's schema that providers are known to refuse a whole request over.

use dsh_abi::Result;
use dsh_abi::models::ToolSpec;
use serde_json::{Value, json};

/// A schema that needs no change stays as it was written.
pub fn make_portable(mut tools: Vec<ToolSpec>) -> Result<Vec<ToolSpec>> {
    for tool in &mut tools {
        let original: Value = serde_json::from_str(tool.parameters.get())?;
        let mut schema = if original.is_object() { original.clone() } else { json!({}) };
        mend_root(&mut schema);
        mend(&mut schema);
        if schema != original {
            tool.parameters = serde_json::value::to_raw_value(&schema)?;
        }
    }
    Ok(tools)
}

/// The root must be a plain object, so its alternatives give it their properties.
fn mend_root(schema: &mut Value) {
    schema["type"] = "object".into();
    if !schema["properties"].is_object() {
        schema["properties"] = json!({});
    }
    for key in ["anyOf", "oneOf", "allOf"] {
        let Some(Value::Array(branches)) =
            schema.as_object_mut().and_then(|fields| fields.remove(key))
        else {
            continue;
        };
        for (name, property) in
            branches.iter().filter_map(|it| it["properties"].as_object()).flatten()
        {
            if schema["properties"].get(name).is_none() {
                schema["properties"][name] = property.clone();
            }
        }
    }
}

fn mend(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    match fields.get("items") {
        // The older way to describe a tuple.
        Some(Value::Array(members)) if members.is_empty() => {
            _ = fields.insert("items".into(), json!({}))
        }
        Some(Value::Array(members)) => {
            _ = fields.insert("items".into(), json!({ "anyOf": members }))
        }
        None if fields.get("type").is_some_and(|kind| kind == "array") => {
            _ = fields.insert("items".into(), json!({}))
        }
        _ => {}
    }
    if fields.get("required").is_some_and(|names| !names.is_array()) {
        fields.remove("required");
    }
    for (key, value) in fields {
        match (&**key, value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(mend)
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(list)) => {
                list.iter_mut().for_each(mend)
            }
            ("items" | "additionalProperties", inner) => mend(inner),
            _ => {}
        }
    }
}
