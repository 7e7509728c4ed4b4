//! The tools, as TypeScript.

use dsh_abi::models::ToolSpec;
use serde_json::Value;

pub fn of(tools: &[ToolSpec]) -> String {
    let method = |tool: &ToolSpec| {
        let schema = serde_json::from_str(tool.parameters.get()).unwrap_or_default();
        format!(
            "  {}{}(input: {}): Promise<string>;\n",
            comment(&tool.description),
            key(&tool.name),
            kind(&schema)
        )
    };
    format!("declare const tools: {{\n{}}};", tools.iter().map(method).collect::<String>())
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

fn kind(schema: &Value) -> String {
    let union = |members: &[Value], each: &dyn Fn(&Value) -> String| {
        members.iter().map(each).collect::<Vec<_>>().join(" | ")
    };
    if let Some(values) = schema["enum"].as_array() {
        return union(values, &Value::to_string);
    }
    if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return union(choices, &kind);
    }
    let named = |name: &Value| match name.as_str() {
        Some("integer") => "number".into(),
        Some(simple @ ("string" | "number" | "boolean" | "null")) => simple.into(),
        Some("array") => format!("Array<{}>", kind(&schema["items"])),
        Some("object") => object(schema),
        _ => schema.get("const").map_or("unknown".into(), Value::to_string),
    };
    schema["type"].as_array().map_or_else(|| named(&schema["type"]), |names| union(names, &named))
}

fn object(schema: &Value) -> String {
    let Some(properties) = schema["properties"].as_object() else {
        return "Record<string, unknown>".into();
    };
    let field = |(name, field): (&String, &Value)| {
        let required =
            schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        let about = comment(field["description"].as_str().unwrap_or_default());
        format!("{about}{}{}: {}", key(name), if required { "" } else { "?" }, kind(field))
    };
    format!("{{{}}}", properties.iter().map(field).collect::<Vec<_>>().join("; "))
}
