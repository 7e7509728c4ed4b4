//! The client's side of the Agent Client Protocol, version 1, for one prompt.

use crate::protocol::{
    InitializeResponse, NewSessionResponse, PermissionRequest, PromptResponse, SessionNotification,
    SessionUpdate, ToolCall,
};
use dsh_abi::agents::Step;
use dsh_abi::approval::Question;
use dsh_abi::log::{AssistantChunk, Notice};
use dsh_abi::message::Chunk;
use dsh_abi::processes::{Pipe, Wait};
use dsh_abi::rpc::{self, ErrorObject, Received};
use dsh_abi::tools::{Guard, Invoke};
use dsh_abi::{Context, Result, ResultExt, bail};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::path::Path;

pub struct Peer<'a> {
    pipe: Pipe,
    rpc: rpc::Client,
    step: &'a Step,
    /// Carries the grant that the product runs under.
    world: Context,
    /// It runs under the agent's own grant, and not a wider one.
    confined: bool,
    /// All that it has told of each of its tool calls, by id.
    calls: HashMap<String, ToolCall>,
    /// The text of its reply so far.
    pub reply: String,
}

impl<'a> Peer<'a> {
    pub fn new(pipe: Pipe, step: &'a Step, world: Context, confined: bool) -> Self {
        Self {
            pipe,
            rpc: rpc::Client::default(),
            step,
            world,
            confined,
            calls: HashMap::new(),
            reply: String::new(),
        }
    }

    /// Gives the new session's id.
    pub async fn open_session(&mut self, cwd: &Path) -> Result<String> {
        let params = json!({ "protocolVersion": 1, "clientCapabilities": {} });
        let result = self.request("initialize", params).await?;
        let InitializeResponse { protocol_version } =
            serde_json::from_value(result).context(|| "its answer to `initialize`")?;
        if protocol_version != 1 {
            bail!("it speaks version {protocol_version} of ACP, and not 1");
        }
        let result = self.request("session/new", json!({ "cwd": cwd, "mcpServers": [] })).await?;
        let NewSessionResponse { session_id } =
            serde_json::from_value(result).context(|| "its answer to `session/new`")?;
        Ok(session_id)
    }

    pub async fn prompt(&mut self, session: &str, text: &str) -> Result<PromptResponse> {
        let params = json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] });
        let result = self.request("session/prompt", params).await?;
        // The reply is worth keeping even if no reason for its end is given.
        Ok(serde_json::from_value(result).unwrap_or_default())
    }

    async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let request = self.rpc.request(method, &params)?;
        self.send(request).await?;
        loop {
            match self.receive().await? {
                Received::Answer(Ok(result)) => return Ok(result),
                Received::Answer(Err(error)) => bail!("it refused `{method}`: {}", json!(error)),
                Received::Call(call) => self.handle(call).await?,
                Received::Other => {}
            }
        }
    }

    async fn send(&self, mut message: Vec<u8>) -> Result<()> {
        message.push(b'\n');
        self.pipe.send(message, &self.world).await
    }

    /// A line that is not JSON is passed over.
    async fn receive(&mut self) -> Result<Received> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.pipe.unread) {
                let line = self.pipe.unread.drain(..=end);
                return Ok(self.rpc.receive(line.as_slice()).unwrap_or(Received::Other));
            }
            self.pipe.fill(&self.world).await?;
        }
    }

    async fn handle(&mut self, call: rpc::Call) -> Result<()> {
        if call.method == "session/update" {
            // Most kinds of update mean nothing to the loop.
            if let Ok(SessionNotification { update }) = serde_json::from_value(call.params) {
                self.record(update).await?;
            }
            return Ok(());
        }
        let Some(id) = call.id else { return Ok(()) };
        let result = if call.method == "session/request_permission" {
            match rpc::params(call.params) {
                Ok(request) => Ok(self.decide(request).await),
                Err(error) => Err(error.into()),
            }
        } else {
            Err(ErrorObject::not_supported())
        };
        self.send(rpc::encode_response(&id, result)).await
    }

    async fn record(&mut self, update: SessionUpdate) -> Result<()> {
        let log = self.step.log();
        match update {
            SessionUpdate::AgentMessageChunk { content } => {
                self.reply += &content.text;
                let chunk = Chunk::TextDelta { index: 0, text: content.text };
                log.append(&AssistantChunk { at: self.step.at, chunk }).await
            }
            SessionUpdate::ToolCall(call) => {
                if !self.reply.is_empty() && !self.reply.ends_with('\n') {
                    self.reply += "\n\n";
                }
                let title = self.merge_call(call).title;
                log.append(&Notice { text: title.unwrap_or_else(|| "a tool call".into()) }).await
            }
            SessionUpdate::ToolCallUpdate(call) => {
                self.merge_call(call);
                Ok(())
            }
        }
    }

    /// Gives all that is now known of the call.
    fn merge_call(&mut self, update: ToolCall) -> ToolCall {
        let known = self.calls.remove(&update.tool_call_id).unwrap_or_default();
        let merged = ToolCall {
            tool_call_id: update.tool_call_id,
            title: update.title.or(known.title),
            kind: update.kind.or(known.kind),
            raw_input: update.raw_input.or(known.raw_input),
        };
        self.calls.insert(merged.tool_call_id.clone(), merged.clone());
        merged
    }

    async fn decide(&mut self, request: PermissionRequest) -> Value {
        let call = self.merge_call(request.tool_call);
        let wanted = if self.is_allowed(call).await { "allow_once" } else { "reject_once" };
        let outcome = match request.options.iter().find(|option| option.kind == wanted) {
            Some(option) => json!({ "outcome": "selected", "optionId": option.option_id }),
            None => json!({ "outcome": "cancelled" }),
        };
        json!({ "outcome": outcome })
    }

    /// Our guards judge the call as one of our own tool of that kind. In our sandbox that is enough,
    /// and outside it the person is asked too.
    async fn is_allowed(&self, call: ToolCall) -> bool {
        let name = match call.kind.as_deref() {
            Some("execute") => "bash",
            Some("edit" | "delete" | "move") => "edit",
            Some("search") => "grep",
            Some("fetch") => "web_fetch",
            Some(other) => other,
            None => "other",
        };
        let arguments = match call.raw_input {
            Some(input) if input.is_object() => input,
            _ => json!({}),
        };
        let action = format!("{} {arguments}", call.title.as_deref().unwrap_or(name));
        let guard = Guard(Invoke {
            agent: self.step.agent.clone(),
            call_id: call.tool_call_id.clone(),
            name: name.into(),
            arguments,
            parent: None,
        });
        let Ok(denials) = self.world.parallel(&guard).await else { return false };
        if denials.iter().any(Option::is_some) {
            return false;
        }
        if self.confined {
            return true;
        }
        let question = Question {
            agent: self.step.agent.clone(),
            call_id: call.tool_call_id,
            tool_name: name.into(),
            permission: format!("acp:{name}"),
            action,
            reason: None,
        };
        self.step.require(question).await.is_ok()
    }
}

impl Drop for Peer<'_> {
    fn drop(&mut self) {
        self.world.detach(Wait { id: self.pipe.id.clone(), stop: true });
    }
}
