//! `ctl call`: one tool call with no model, through the same guards and under the same grant.

use dsh_abi::agents::Agent;
use dsh_abi::host::Control;
use dsh_abi::message::{new_id, text_of};
use dsh_abi::models::Choose;
use dsh_abi::tools::{Dispatch, Invoke, Resolve};
use dsh_abi::{Call, Error, Result, bail, code, transcript};
use serde_json::{Value, json};

const USAGE: &str = "use: dsh-host ctl call TOOL [KEY=VALUE... | JSON]";

pub async fn call_tool(
    Control { args, .. }: Control,
    agent: Agent,
    call: Call<Control>,
) -> Result<u8> {
    let ctx = call.in_scope(agent.scope);
    let model = ctx.call(&Choose { agent: agent.id.clone(), ..Choose::default() }).await?;
    let tools =
        ctx.call(&Resolve { agent: agent.id.clone(), model, for_code: false, state: None }).await?;
    let Some(tool) = tools.iter().find(|tool| Some(&tool.name) == args.first()) else {
        let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
        let unknown =
            args.first().map(|name| format!("there is no tool `{name}`; ")).unwrap_or_default();
        bail!(code::USAGE => "{unknown}{USAGE}, with one of these tools: {}", names.join(", "));
    };
    let arguments = arguments(&args[1..], &serde_json::from_str(tool.parameters.get())?)?;
    let invoke = Invoke {
        agent: agent.id,
        call_id: new_id(),
        name: tool.name.clone(),
        arguments,
        parent: None,
    };
    let output = ctx.call(&Dispatch(invoke)).await?;
    call.send(&transcript::plain(text_of(&output.content).trim_end())).await?;
    Ok(0)
}

fn arguments(words: &[String], schema: &Value) -> Result<Value> {
    if let [json] = words
        && json.starts_with('{')
    {
        return serde_json::from_str(json)
            .map_err(|error| Error::new(code::USAGE, format_args!("invalid JSON: {error}")));
    }
    let mut arguments = json!({});
    for word in words {
        let Some((key, text)) = word.split_once('=') else { bail!(code::USAGE => "{USAGE}") };
        let wants_text = schema["properties"][key]["type"] == "string";
        arguments[key] = match serde_json::from_str(text) {
            Ok(value) if !wants_text => value,
            _ => text.into(),
        };
    }
    Ok(arguments)
}
