//! The client's side of the Agent Client Protocol, version 1, for one prompt.

use dsh_abi::agents::Step;
use dsh_abi::approval::Question;
use dsh_abi::log::{AssistantChunk, Notice};
use dsh_abi::message::Chunk;
use dsh_abi::processes::{Pipe, Wait};
use dsh_abi::tools::{Guard, Invoke};
use dsh_abi::{Context, Result, bail};
use serde_json::{Map, Value, json};
use std::collections::HashMap;

pub struct Peer<'a> {
    pipe: Pipe,
    step: &'a Step,
    /// Carries the grant that the product runs under.
    world: Context,
    confined: bool,
    last_id: u64,
    /// All that it has told of each of its tool calls.
    calls: HashMap<String, Map<String, Value>>,
    pub said: String,
}

impl<'a> Peer<'a> {
    pub fn new(pipe: Pipe, step: &'a Step, world: Context, confined: bool) -> Self {
        Self { pipe, step, world, confined, last_id: 0, calls: HashMap::new(), said: String::new() }
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params })).await?;
        loop {
            let mut message = self.receive().await?;
            let answer = match message["method"].as_str() {
                None if message["id"] != self.last_id => continue,
                None if message["error"].is_null() => return Ok(message["result"].take()),
                None => bail!("it refused `{method}`: {}", message["error"]),
                Some("session/update") => {
                    self.record(&message["params"]["update"]).await?;
                    continue;
                }
                Some(_) if message.get("id").is_none() => continue,
                Some("session/request_permission") => {
                    json!({ "id": message["id"], "result": self.decide(&message["params"]).await? })
                }
                Some(_) => {
                    json!({ "id": message["id"], "error": { "code": -32601, "message": "not supported" } })
                }
            };
            self.send(answer).await?;
        }
    }

    async fn send(&self, mut message: Value) -> Result<()> {
        message["jsonrpc"] = "2.0".into();
        self.pipe.send(format!("{message}\n"), &self.world).await
    }

    /// A line that is no message is passed over.
    async fn receive(&mut self) -> Result<Value> {
        loop {
            let Some(end) = memchr::memchr(b'\n', &self.pipe.unread) else {
                self.pipe.fill(&self.world).await?;
                continue;
            };
            if let Ok(message @ Value::Object(_)) =
                serde_json::from_slice(self.pipe.unread.drain(..=end).as_slice())
            {
                return Ok(message);
            }
        }
    }

    fn note_call(&mut self, told: &Value) -> Value {
        let call = self.calls.entry(told["toolCallId"].to_string()).or_default();
        call.extend(
            ["title", "kind", "rawInput"]
                .into_iter()
                .filter(|key| !told[key].is_null())
                .map(|key| (key.into(), told[key].clone())),
        );
        call.clone().into()
    }

    async fn record(&mut self, update: &Value) -> Result<()> {
        let log = self.step.log();
        let text = update["content"]["text"].as_str().unwrap_or_default();
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") => {
                self.said += text;
                log.append(&AssistantChunk {
                    at: self.step.at,
                    chunk: Chunk::TextDelta { index: 0, text: text.into() },
                })
                .await
            }
            Some("tool_call") => {
                self.said +=
                    if self.said.is_empty() || self.said.ends_with('\n') { "" } else { "\n\n" };
                log.append(&Notice {
                    text: self.note_call(update)["title"].as_str().unwrap_or("a tool call").into(),
                })
                .await
            }
            Some("tool_call_update") => {
                self.note_call(update);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Our guards judge what it asks for as a call of our like tool. In our sandbox that is enough.
    async fn decide(&mut self, asked: &Value) -> Result<Value> {
        let call = self.note_call(&asked["toolCall"]);
        let name = match call["kind"].as_str() {
            Some("execute") => "bash",
            Some("edit" | "delete" | "move") => "edit",
            Some("search") => "grep",
            Some("fetch") => "web_fetch",
            other => other.unwrap_or("other"),
        };
        let agent = self.step.agent.clone();
        let call_id = asked["toolCall"]["toolCallId"].as_str().unwrap_or_default().to_owned();
        let arguments =
            Some(call["rawInput"].clone()).filter(Value::is_object).unwrap_or_else(|| json!({}));
        let action = format!("{} {arguments}", call["title"].as_str().unwrap_or(name));
        let guard = Guard(Invoke {
            agent: agent.clone(),
            call_id: call_id.clone(),
            name: name.into(),
            arguments,
            parent: None,
        });
        let mut allowed = self
            .world
            .parallel(&guard)
            .await
            .is_ok_and(|verdicts| verdicts.iter().all(Option::is_none));
        if allowed && !self.confined {
            let question = Question {
                agent,
                call_id,
                tool_name: name.into(),
                permission: format!("acp:{name}"),
                action,
                reason: None,
            };
            allowed = self.step.require(question).await.is_ok();
        }
        let wanted = if allowed { "allow_once" } else { "reject_once" };
        Ok(
            match asked["options"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|option| option["kind"] == wanted)
            {
                Some(option) => {
                    json!({ "outcome": { "outcome": "selected", "optionId": option["optionId"] } })
                }
                None => json!({ "outcome": { "outcome": "cancelled" } }),
            },
        )
    }
}

impl Drop for Peer<'_> {
    fn drop(&mut self) {
        self.world.detach(Wait { id: self.pipe.id.clone(), stop: true });
    }
}
