//! The tools, as TypeScript.

use dsh_abi::models::ToolSpec;
use serde_json::Value;

pub fn of(tools: &[ToolSpec]) -> String {
    let methods: String = tools.iter().map(method).collect();
    format!("declare const tools: {{\n{methods}}};")
}

fn method(tool: &ToolSpec) -> String {
    let schema = serde_json::from_str(tool.parameters.get()).unwrap_or_default();
    let about = comment(&tool.description);
    format!("  {about}{}(input: {}): Promise<string>;\n", key(&tool.name), type_of(&schema))
}

fn comment(text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("/** {} */ ", text.replace("*/", "*\\/").replace('\n', " "))
    }
}

fn key(name: &str) -> String {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.starts_with(|c: char| !c.is_ascii_digit());
    if plain { name.into() } else { Value::from(name).to_string() }
}

fn union(members: &[Value], write: &dyn Fn(&Value) -> String) -> String {
    members.iter().map(write).collect::<Vec<_>>().join(" | ")
}

fn type_of(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        return union(values, &Value::to_string);
    }
    if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return union(choices, &type_of);
    }
    match schema["type"].as_array() {
        Some(names) => union(names, &|name| named_type(name, schema)),
        None => named_type(&schema["type"], schema),
    }
}

fn named_type(name: &Value, schema: &Value) -> String {
    match name.as_str() {
        Some("integer") => "number".into(),
        Some(simple @ ("string" | "number" | "boolean" | "null")) => simple.into(),
        Some("array") => format!("Array<{}>", type_of(&schema["items"])),
        Some("object") => object(schema),
        _ => schema.get("const").map_or("unknown".into(), Value::to_string),
    }
}

fn object(schema: &Value) -> String {
    let Some(properties) = schema["properties"].as_object() else {
        return "Record<string, unknown>".into();
    };
    let required = schema["required"].as_array();
    let mut fields = Vec::new();
    for (name, field) in properties {
        let is_required = required.is_some_and(|names| names.iter().any(|it| it == name));
        let mark = if is_required { "" } else { "?" };
        let about = comment(field["description"].as_str().unwrap_or_default());
        fields.push(format!("{about}{}{mark}: {}", key(name), type_of(field)));
    }
    format!("{{{}}}", fields.join("; "))
}
