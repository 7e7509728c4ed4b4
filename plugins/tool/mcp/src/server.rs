//! Keeps the offered tools equal to a server's, and passes their calls on.

use crate::connection::Connection;
use crate::listing::{Tool, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use dsh_abi::images::Prepare;
use dsh_abi::message::{Block, text_of};
use dsh_abi::tools::{About, Invoke, Output, ToolContext};
use dsh_abi::world::{Grant, SandboxMode};
use dsh_abi::{Context, Effect, Error, Notify, Result, ResultExt, bail};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

const MAX_TOOLS: usize = 1000;

pub struct Server {
    pub name: String,
    pub connection: Connection,
    /// How its first listing went.
    pub started: RefCell<Option<Result<()>>>,
    pub news: Notify,
    offered: RefCell<BTreeMap<String, (Tool, Effect)>>,
}

impl Server {
    /// Offers the tools that it had the last time, so that the first request need not wait for it.
    pub fn new(name: String, connection: Connection, ctx: &Context) -> Result<Rc<Self>> {
        let (started, news, offered) = Default::default();
        let server = Rc::new(Self { name, connection, started, news, offered });
        let remembered = std::fs::read(server.memory(ctx))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        server.offer(remembered.unwrap_or_default(), ctx).map(|()| server)
    }

    fn memory(&self, ctx: &Context) -> PathBuf {
        ctx.home().join("cache/mcp").join(format!("{:.32}.json", digest(&self.connection.spec)))
    }

    pub fn is_awaited(&self) -> bool {
        self.started.borrow().is_none() && self.offered.borrow().is_empty()
    }

    pub async fn follow(self: &Rc<Self>, ctx: &Context) -> Result<()> {
        loop {
            let listed = self.list(ctx).await;
            if let Err(error) = &listed {
                tracing::warn!("the MCP server `{}` is left out: {error}", self.name);
            }
            // A server that worked and then failed keeps its tools, since a call will start it again.
            if listed.is_ok() || self.started.borrow().is_none() {
                self.remember(listed.as_deref().unwrap_or_default(), ctx);
                self.offer(listed.clone().unwrap_or_default(), ctx)?;
            }
            self.started.borrow_mut().get_or_insert(listed.map(drop));
            self.news.changed();
            self.connection.changed.notified().await;
        }
    }

    async fn list(&self, ctx: &Context) -> Result<Vec<Tool>> {
        let mut listed = Vec::new();
        let mut params = json!({});
        for _ in 0..MAX_TOOLS {
            let mut page = self.connection.request("tools/list", params, ctx).await?;
            listed.extend(page["tools"].as_array_mut().map(std::mem::take).unwrap_or_default());
            match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                _ if listed.len() > MAX_TOOLS => break,
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(listed.iter().filter_map(|tool| self.accept(tool)).collect()),
            }
        }
        bail!("it lists over {MAX_TOOLS} tools or pages")
    }

    fn accept(&self, listed: &Value) -> Option<Tool> {
        let complain = |error: &Error| {
            tracing::warn!(
                "the tool {} of the MCP server `{}` is left out: {error}",
                listed["name"],
                self.name
            )
        };
        Tool::of(listed).inspect_err(complain).ok()
    }

    /// It is only a cache, and one that is torn is not read.
    fn remember(&self, tools: &[Tool], ctx: &Context) {
        let file = self.memory(ctx);
        let _ = file.parent().map(std::fs::create_dir_all);
        let _ = std::fs::write(file, json!(tools).to_string());
    }

    fn offer(self: &Rc<Self>, tools: Vec<Tool>, ctx: &Context) -> Result<()> {
        let wanted: BTreeMap<_, _> =
            tools.into_iter().map(|tool| (tool.offered_name(&self.name), tool)).collect();
        let mut offered = self.offered.borrow_mut();
        offered
            .extract_if(.., |name, (tool, _)| wanted.get(name) != Some(tool))
            .for_each(|(_, (_, effect))| effect.release());
        for (name, tool) in wanted {
            if offered.contains_key(&name) {
                continue;
            }
            let parameters = serde_json::value::to_raw_value(&tool.schema)?;
            let about = About {
                description: tool.description.clone(),
                parameters,
                parallel: tool.read_only,
            };
            let server = Rc::downgrade(self);
            let own = tool.clone();
            let effect = ctx.provide_member(&name, &about, async move |invoke: Invoke, call| {
                let (Some(server), (call, arguments)) =
                    (server.upgrade(), ToolContext::of(invoke, call))
                else {
                    bail!("the row has gone")
                };
                server.call(&own, arguments, &call).await
            })?;
            offered.insert(name, (tool, effect));
        }
        Ok(())
    }

    async fn call(&self, tool: &Tool, arguments: Value, call: &ToolContext) -> Result<Output> {
        // No sandbox holds the server.
        if !tool.read_only && Grant::of(call)?.mode == SandboxMode::ReadOnly {
            call.approve(format!(
                "call {} of `{}`, which may change things: {arguments}",
                tool.name, self.name
            ))
            .await?;
        }
        let params = json!({ "name": tool.name, "arguments": arguments });
        let result = self
            .connection
            .request("tools/call", params, call)
            .await
            .context(|| format!("the MCP server `{}`", self.name))?;
        let mut content = Vec::new();
        for part in result["content"].as_array().into_iter().flatten() {
            let line = if content.is_empty() { "" } else { "\n" };
            content.push(match block(part, call).await {
                Block::Text { text } => Block::Text { text: format!("{line}{text}") },
                other => other,
            });
        }
        if let Some(structured) = result.get("structuredContent").filter(|_| content.is_empty()) {
            content.push(Block::Text { text: structured.to_string() });
        }
        if result["isError"] == true {
            bail!("{:.50000}", text_of(&content));
        }
        // One text can be spilled if it is long.
        let only_text = content.iter().all(|block| matches!(block, Block::Text { .. }));
        Ok(if only_text {
            text_of(&content).into()
        } else {
            Output { content, ..Output::default() }
        })
    }
}

async fn block(part: &Value, ctx: &Context) -> Block {
    let text = match (
        part["type"].as_str().unwrap_or_default(),
        part["text"].as_str().or(part["resource"]["text"].as_str()),
    ) {
        (_, Some(text)) => text.into(),
        ("image", _) => {
            let file = BASE64_STANDARD
                .decode(part["data"].as_str().unwrap_or_default())
                .unwrap_or_default()
                .into();
            match ctx.call(&Prepare { file }).await {
                Ok(image) => return Block::Image(image),
                Err(error) => format!("[An image is left out: {error}]"),
            }
        }
        (kind, _) => format!(
            "[{kind} {}]",
            part["uri"].as_str().or(part["resource"]["uri"].as_str()).unwrap_or("is left out")
        ),
    };
    Block::Text { text }
}
