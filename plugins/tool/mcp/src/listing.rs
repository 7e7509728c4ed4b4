//! A server's tools, in a form that every provider accepts.

use dsh_abi::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 4000;
/// Providers refuse these at the top of a schema, and the server checks its arguments anyway.
const REFUSED_AT_TOP: [&str; 6] = ["$schema", "anyOf", "oneOf", "allOf", "not", "enum"];
const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    /// The server's own name for it.
    pub name: String,
    pub description: String,
    pub schema: Value,
    pub read_only: bool,
}

pub fn digest(value: &impl Serialize) -> String {
    hex::encode(Sha256::digest(json!(value).to_string()))
}

impl Tool {
    pub fn of(listed: &Value) -> Result<Self> {
        let (Some(name), Some(schema)) =
            (listed["name"].as_str(), listed["inputSchema"].as_object())
        else {
            bail!("it needs a name, and an object as its `inputSchema`");
        };
        let description = listed["description"].as_str().unwrap_or_default();
        Ok(Self {
            name: name.into(),
            description: description.chars().take(MAX_DESCRIPTION_CHARS).collect(),
            schema: portable_schema(schema.clone())?,
            read_only: listed["annotations"]["readOnlyHint"] == true,
        })
    }

    /// It depends on nothing but the two names, so no other tool can change it.
    pub fn offered_name(&self, server: &str) -> String {
        let whole = format!("mcp__{server}__{}", self.name);
        let plain = whole.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        // Such a server's name could be read as ending elsewhere.
        let is_ambiguous = server.contains("__") || server.ends_with('_');
        if plain == whole && plain.len() <= MAX_NAME_BYTES && !is_ambiguous {
            return plain;
        }
        format!("{plain:.55}_{:.8}", digest(&[server, &self.name]))
    }
}

fn portable_schema(mut schema: Map<String, Value>) -> Result<Value> {
    if schema.entry("type").or_insert(json!("object")) != "object" {
        bail!("its arguments are not an object");
    }
    // What is dropped below may have named further arguments.
    let has_choices = ["anyOf", "oneOf", "allOf"].iter().any(|key| schema.contains_key(*key));
    if has_choices || !schema.contains_key("properties") {
        schema.entry("additionalProperties").or_insert(json!(true));
    }
    schema.entry("properties").or_insert(json!({}));
    schema.retain(|key, _| !REFUSED_AT_TOP.contains(&key.as_str()));
    let mut schema = Value::Object(schema);
    check(&mut schema)?;
    Ok(schema)
}

/// Finds the faults over which a provider refuses the whole request.
fn check(schema: &mut Value) -> Result<()> {
    let fields = match schema {
        Value::Bool(_) => return Ok(()),
        Value::Object(fields) => fields,
        other => bail!("its schema has {other:.60} where a schema should be"),
    };
    if fields.get("type").is_some_and(|kind| kind == "array") {
        fields.entry("items").or_insert(json!({}));
    }
    let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("type", Value::Array(names)) if names.iter().all(is_type) => {}
            ("type", name) if is_type(name) => {}
            ("required", Value::Array(names)) if names.iter().all(Value::is_string) => {}
            ("enum", Value::Array(_)) => {}
            ("properties" | "$defs" | "definitions", Value::Object(inner)) => {
                inner.values_mut().try_for_each(check)?
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(inner)) => {
                inner.iter_mut().try_for_each(check)?
            }
            ("items" | "additionalProperties", inner) => check(inner)?,
            ("type" | "required" | "enum" | "properties" | "anyOf" | "oneOf" | "allOf", value) => {
                bail!("its schema has an invalid `{key}`: {:.60}", value.to_string())
            }
            _ => {}
        }
    }
    Ok(())
}
