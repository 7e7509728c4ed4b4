//! A turn is an `invoke_agent` span, with a `chat` span for each reply and an `execute_tool` span
//! for each call.

use dsh_abi::Result;
use dsh_abi::log::*;
use dsh_abi::message::new_id;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spans {
    turns: BTreeMap<String, Turn>,
    pub finished: Vec<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Turn {
    trace: String,
    span: String,
    started: u64,
    step_started: u64,
    /// The tool and the start of each call.
    calls: BTreeMap<String, (String, u64)>,
}

impl Spans {
    pub fn add(&mut self, session: &str, event: &Record) -> Result<()> {
        let time = event.time;
        if event.kind == TurnStart::TYPE {
            let turn = Turn {
                trace: new_id() + &new_id(),
                span: new_id(),
                started: time,
                step_started: time,
                calls: BTreeMap::new(),
            };
            self.turns.insert(session.into(), turn);
        }
        let Some(turn) = self.turns.get_mut(session).filter(|_| event.mask().is_none()) else {
            return Ok(());
        };
        let (operation, subject, started, error, mut facts) = match event.kind.as_str() {
            StepStart::TYPE => {
                turn.step_started = time;
                return Ok(());
            }
            ToolCalled::TYPE => {
                return event.payload().map(|call: ToolCalled| {
                    _ = turn.calls.insert(call.call_id, (call.name, time))
                });
            }
            AssistantMessage::TYPE => {
                let AssistantMessage { message, usage, .. } = event.payload()?;
                let facts = json!({
                    "gen_ai.provider.name": message.source.provider,
                    "gen_ai.request.model": message.source.model,
                    "gen_ai.usage.input_tokens": usage.map(|usage| usage.total() - usage.output_tokens),
                    "gen_ai.usage.output_tokens": usage.map(|usage| usage.output_tokens),
                    "gen_ai.usage.cache_read.input_tokens": usage.map(|usage| usage.cache_read_tokens),
                });
                ("chat", message.source.model.unwrap_or_default(), turn.step_started, None, facts)
            }
            ToolResult::TYPE => {
                let ToolResult { message, error, .. } = event.payload()?;
                let Some((id, (name, started))) =
                    message.answer().and_then(|(id, _)| turn.calls.remove_entry(id))
                else {
                    return Ok(());
                };
                let facts = json!({"gen_ai.tool.name": name, "gen_ai.tool.call.id": id, "gen_ai.tool.type": "function"});
                ("execute_tool", name, started, error.map(|error| error.code), facts)
            }
            TurnEnd::TYPE => {
                let error = if let EndReason::Error { error } = event.payload::<TurnEnd>()?.reason {
                    Some(error.code)
                } else {
                    None
                };
                (
                    "invoke_agent",
                    "dsh-host".into(),
                    turn.started,
                    error,
                    json!({"gen_ai.agent.name": "dsh-host"}),
                )
            }
            _ => return Ok(()),
        };
        let is_root = event.kind == TurnEnd::TYPE;
        facts["gen_ai.operation.name"] = operation.into();
        facts["gen_ai.conversation.id"] = session.into();
        facts["error.type"] = json!(error);
        self.finished.push(json!({
            "traceId": turn.trace,
            "spanId": if is_root { turn.span.clone() } else { new_id() },
            "parentSpanId": if is_root { "" } else { &turn.span },
            "name": format!("{operation} {subject}"),
            "kind": if operation == "chat" { CLIENT } else { INTERNAL },
            "startTimeUnixNano": format!("{started}000000"),
            "endTimeUnixNano": format!("{time}000000"),
            "attributes": attributes(facts),
            "status": error.map_or(json!({}), |_| json!({ "code": STATUS_ERROR })),
        }));
        if is_root {
            self.turns.remove(session);
        }
        Ok(())
    }
}

/// OTLP's JSON has 64-bit integers as strings.
pub fn attributes(facts: Value) -> Vec<Value> {
    let attribute = |(key, value): (&String, &Value)| match value {
        Value::String(text) => Some(json!({"key": key, "value": { "stringValue": text }})),
        Value::Number(number) => {
            Some(json!({"key": key, "value": {"intValue": number.to_string()}}))
        }
        _ => None,
    };
    facts.as_object().into_iter().flatten().filter_map(attribute).collect()
}
