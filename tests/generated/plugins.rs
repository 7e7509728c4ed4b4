//! The references of plugins and tools, and the schema of layers, from what the libraries say.

use crate::support::*;
use std::fmt::Write;

fn table(schema: &Value, root: &Value, prefix: &str, rows: &mut String) {
    fn resolve<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
        let reference = schema["$ref"].as_str().or(schema["anyOf"][0]["$ref"].as_str());
        reference.and_then(|path| root.pointer(&path[1..])).unwrap_or(schema)
    }
    for (key, field) in schema["properties"].as_object().into_iter().flatten() {
        let resolved = resolve(field, root);
        let choices = resolved["oneOf"]
            .as_array()
            .map(|it| each(it, "/const"))
            .or(resolved.get("enum").cloned());
        let kind = choices
            .as_ref()
            .or(resolved["type"].get(0))
            .unwrap_or(&resolved["type"])
            .to_string()
            .replace('"', "");
        let required = schema["required"].as_array().is_some_and(|keys| keys.contains(&json!(key)));
        let default =
            field.get("default").filter(|value| !value.is_null()).map(|value| format!("`{value}`"));
        let default = if required { "required".into() } else { default.unwrap_or_default() };
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        writeln!(rows, "| `{prefix}{key}` | {kind} | {default} | {meaning} |").unwrap();
        for (inner, step) in [
            (resolved, "."),
            (&resolved["items"], "[]."),
            (&resolved["additionalProperties"], ".*."),
        ] {
            table(resolve(inner, root), root, &format!("{prefix}{key}{step}"), rows);
        }
    }
}

fn section(page: &mut String, title: &str, summary: &str, schema: &Value) {
    let mut rows = String::new();
    table(schema, schema, "", &mut rows);
    let head = if rows.is_empty() {
        ""
    } else {
        "\n| Key | Type | Default | Meaning |\n| --- | --- | --- | --- |\n"
    };
    write!(page, "\n## {title}\n\n{summary}\n{head}{rows}").unwrap();
}

#[test]
fn references_of_plugins_and_tools_and_the_schema_of_layers() {
    let rig = Rig::new();
    let mut plugins = String::from(
        "# Bundled plugins\n\nGenerated from the libraries. Each table is a row's `config`.\n",
    );
    let mut names = bundled_plugins();
    let mut configs = Vec::new();
    names.sort();
    for name in &names {
        let mut report: Value =
            serde_json::from_str(&rig.run(&["plugin", "check", name, "--json"]).stdout).unwrap();
        let manifest = std::fs::read_to_string(
            repository().join("plugins").join(name.replacen('-', "/", 1)).join("Cargo.toml"),
        )
        .unwrap();
        let summary = manifest.split("description = \"").nth(1).unwrap().split('"').next().unwrap();
        section(&mut plugins, name, &format!("{summary}."), &report["schema"]);
        if report["schema"]["properties"].is_object() {
            report["schema"]["$id"] = json!(format!("urn:dsh-host:{name}"));
            configs.push(json!({
                "if": {"properties": {"name": {"const": name}}, "required": ["name"]},
                "then": {"properties": {"config": report["schema"]}},
            }));
        }
    }
    super::check("docs/reference/plugins.md", &plugins);

    let mut tools = String::from(
        "# Tools\n\nGenerated from the bundled plugins. [Tools](../tools.md) says when each is offered.\n",
    );
    rig.write("workspace/.agents/skills/any.md", "---\ndescription: Any.\n---");
    let rig =
        rig.with("BRAVE_API_KEY", "any").with("DSH_MODEL", "deepseek/vision").patched(json!([
            {"id": "code", "disabled": false},
            {"id": "lsp", "config": {"servers": [{"command": ["sh"], "extensions": []}]}},
            {"id": "web", "config": {"search": {"provider": "brave"}}},
        ]));
    let _host = rig.serve("base");
    rig.ctl(&["send", "go"]).success();
    let parent = rig.model.next().call("subagent_fork", json!({"description": "", "prompt": "go"}));
    let mut all = std::collections::BTreeMap::new();
    for request in [&rig.model.next(), &parent] {
        all.extend(
            request.body["tools"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| (it["function"]["name"].to_string(), it["function"].clone())),
        );
    }
    for tool in all.values() {
        section(
            &mut tools,
            tool["name"].as_str().unwrap(),
            tool["description"].as_str().unwrap(),
            &tool["parameters"],
        );
    }
    super::check("docs/reference/tools.md", &tools);

    let text = json!({"type": "string"});
    let flag = json!({"type": ["boolean", "string"]});
    let entry = |properties: Value, required: &[&str]| {
        let properties = with(properties, "profiles", json!({"type": "array", "items": text}));
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    };
    let settings = json!({
        "id": text, "name": {"type": "string", "examples": names}, "config": true, "configFile": text,
        "disabled": flag, "optional": flag, "isolate": {"enum": ["process", "none"]},
    });
    let inserted = json!({"type": "array", "items": {"$ref": "#/$defs/row", "required": ["name"]}});
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A dsh-host layer",
        "type": "array",
        "items": {"anyOf": [
            entry(json!({ "extends": text }), &["extends"]),
            entry(json!({"standalone": {"type": "array", "items": text}}), &["standalone"]),
            entry(json!({"insert": inserted, "before": text, "after": text}), &["insert"]),
            {"$ref": "#/$defs/row"},
        ]},
        "$defs": {"row": with(entry(settings, &["id"]), "allOf", configs)},
    });
    super::check(
        "docs/reference/layer.schema.json",
        &(serde_json::to_string_pretty(&schema).unwrap() + "\n"),
    );
}
