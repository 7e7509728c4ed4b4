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

/// What a span is about.
struct Operation {
    name: &'static str,
    /// The model, the tool or the agent.
    subject: String,
    started: u64,
    /// The code of its failure.
    error: Option<String>,
    /// Its attributes, as an object.
    facts: Value,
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
        let Some(turn) = self.turns.get_mut(session) else { return Ok(()) };
        if event.mask().is_some() {
            return Ok(());
        }
        let Some(operation) = turn.add(event)? else { return Ok(()) };
        let is_root = event.kind == TurnEnd::TYPE;
        self.finished.push(turn.span_of(operation, session, time, is_root));
        if is_root {
            self.turns.remove(session);
        }
        Ok(())
    }
}

impl Turn {
    /// Gives the operation that the event ends, if it ends one.
    fn add(&mut self, event: &Record) -> Result<Option<Operation>> {
        match event.kind.as_str() {
            StepStart::TYPE => self.step_started = event.time,
            ToolCalled::TYPE => {
                let call: ToolCalled = event.payload()?;
                self.calls.insert(call.call_id, (call.name, event.time));
            }
            AssistantMessage::TYPE => return Ok(Some(self.chat(event.payload()?))),
            ToolResult::TYPE => return Ok(self.execute_tool(event.payload()?)),
            TurnEnd::TYPE => return Ok(Some(self.invoke_agent(event.payload()?))),
            _ => {}
        }
        Ok(None)
    }

    fn chat(&self, AssistantMessage { message, usage, .. }: AssistantMessage) -> Operation {
        let facts = json!({
            "gen_ai.provider.name": message.source.provider,
            "gen_ai.request.model": message.source.model,
            "gen_ai.usage.input_tokens": usage.map(|usage| usage.total() - usage.output_tokens),
            "gen_ai.usage.output_tokens": usage.map(|usage| usage.output_tokens),
            "gen_ai.usage.cache_read.input_tokens": usage.map(|usage| usage.cache_read_tokens),
        });
        Operation {
            name: "chat",
            subject: message.source.model.unwrap_or_default(),
            started: self.step_started,
            error: None,
            facts,
        }
    }

    fn execute_tool(&mut self, ToolResult { message, error, .. }: ToolResult) -> Option<Operation> {
        let (id, _) = message.answer()?;
        let (tool, started) = self.calls.remove(id)?;
        let facts = json!({
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": id,
            "gen_ai.tool.type": "function",
        });
        Some(Operation {
            name: "execute_tool",
            subject: tool,
            started,
            error: error.map(|error| error.code),
            facts,
        })
    }

    fn invoke_agent(&self, end: TurnEnd) -> Operation {
        let error = match end.reason {
            EndReason::Error { error } => Some(error.code),
            _ => None,
        };
        Operation {
            name: "invoke_agent",
            subject: "dsh-host".into(),
            started: self.started,
            error,
            facts: json!({"gen_ai.agent.name": "dsh-host"}),
        }
    }

    fn span_of(&self, operation: Operation, session: &str, ended: u64, is_root: bool) -> Value {
        let Operation { name, subject, started, error, mut facts } = operation;
        facts["gen_ai.operation.name"] = name.into();
        facts["gen_ai.conversation.id"] = session.into();
        facts["error.type"] = json!(error);
        let status = if error.is_some() { json!({ "code": STATUS_ERROR }) } else { json!({}) };
        json!({
            "traceId": self.trace,
            "spanId": if is_root { self.span.clone() } else { new_id() },
            "parentSpanId": if is_root { "" } else { &self.span },
            "name": format!("{name} {subject}"),
            "kind": if name == "chat" { CLIENT } else { INTERNAL },
            "startTimeUnixNano": format!("{started}000000"),
            "endTimeUnixNano": format!("{ended}000000"),
            "attributes": attributes(facts),
            "status": status,
        })
    }
}

/// OTLP's JSON has 64-bit integers as strings.
pub fn attributes(facts: Value) -> Vec<Value> {
    let mut attributes = Vec::new();
    for (key, value) in facts.as_object().into_iter().flatten() {
        let value = match value {
            Value::String(text) => json!({ "stringValue": text }),
            Value::Number(number) => json!({ "intValue": number.to_string() }),
            _ => continue,
        };
        attributes.push(json!({ "key": key, "value": value }));
    }
    attributes
}
