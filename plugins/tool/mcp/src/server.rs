//! Keeps the offered tools equal to a server's, and passes their calls on.

use crate::connection::Connection;
use crate::listing::{Tool, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use dsh_abi::images::Prepare;
use dsh_abi::message::{Block, text_of};
use dsh_abi::tools::{About, Invoke, Output, ToolContext};
use dsh_abi::world::{Grant, SandboxMode};
use dsh_abi::{Context, Effect, Notify, Result, ResultExt, bail};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::rc::Rc;

const MAX_TOOLS: usize = 1000;

pub struct Server {
    pub name: String,
    pub connection: Connection,
    /// How its first listing went.
    started: RefCell<Option<Result<()>>>,
    /// Tells of each listing.
    listed: Notify,
    /// By the name that the model sees.
    offered: RefCell<BTreeMap<String, (Tool, Effect)>>,
}

impl Server {
    /// Offers the tools that it had the last time, so that the first request need not wait for it.
    pub fn new(name: String, connection: Connection, ctx: &Context) -> Result<Rc<Self>> {
        let server = Rc::new(Self {
            name,
            connection,
            started: RefCell::default(),
            listed: Notify::default(),
            offered: RefCell::default(),
        });
        server.offer(server.read_cache(ctx), ctx)?;
        Ok(server)
    }

    fn cache_file(&self, ctx: &Context) -> PathBuf {
        ctx.home().join("cache/mcp").join(format!("{:.32}.json", digest(&self.connection.spec)))
    }

    pub fn is_awaited(&self) -> bool {
        self.started.borrow().is_none() && self.offered.borrow().is_empty()
    }

    pub async fn until_started(&self) -> Result<()> {
        self.listed.until(|| self.started.borrow().clone()).await
    }

    /// Lists its tools now, and again whenever they may have changed.
    pub async fn follow(self: &Rc<Self>, ctx: &Context) -> Result<()> {
        loop {
            let listed = self.list(ctx).await;
            if let Err(error) = &listed {
                tracing::warn!("the MCP server `{}` is left out: {error}", self.name);
            }
            // A server that worked and then failed keeps its tools, since a call will start it again.
            if listed.is_ok() || self.started.borrow().is_none() {
                let tools = listed.clone().unwrap_or_default();
                self.write_cache(&tools, ctx);
                self.offer(tools, ctx)?;
            }
            self.started.borrow_mut().get_or_insert(listed.map(drop));
            self.listed.changed();
            self.connection.changed.notified().await;
        }
    }

    async fn list(&self, ctx: &Context) -> Result<Vec<Tool>> {
        let mut listed = Vec::new();
        let mut params = json!({});
        for _ in 0..MAX_TOOLS {
            let mut page = self.connection.request("tools/list", params, ctx).await?;
            if let Some(tools) = page["tools"].as_array_mut() {
                listed.append(tools);
            }
            if listed.len() > MAX_TOOLS {
                break;
            }
            let cursor = page["nextCursor"].as_str().unwrap_or_default();
            if cursor.is_empty() {
                return Ok(self.usable_tools(&listed));
            }
            params = json!({ "cursor": cursor });
        }
        bail!("it lists over {MAX_TOOLS} tools or pages")
    }

    fn usable_tools(&self, listed: &[Value]) -> Vec<Tool> {
        let mut tools = Vec::new();
        for entry in listed {
            match Tool::of(entry) {
                Ok(tool) => tools.push(tool),
                Err(error) => tracing::warn!(
                    "the tool {} of the MCP server `{}` is left out: {error}",
                    entry["name"],
                    self.name
                ),
            }
        }
        tools
    }

    fn read_cache(&self, ctx: &Context) -> Vec<Tool> {
        let json = std::fs::read(self.cache_file(ctx)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    /// A failure does no harm, since a file that is torn is read as empty.
    fn write_cache(&self, tools: &[Tool], ctx: &Context) {
        let file = self.cache_file(ctx);
        if let Some(folder) = file.parent() {
            let _ = std::fs::create_dir_all(folder);
        }
        let _ = std::fs::write(file, json!(tools).to_string());
    }

    fn offer(self: &Rc<Self>, tools: Vec<Tool>, ctx: &Context) -> Result<()> {
        let wanted: BTreeMap<_, _> =
            tools.into_iter().map(|tool| (tool.offered_name(&self.name), tool)).collect();
        let mut offered = self.offered.borrow_mut();
        let outdated = offered.extract_if(.., |name, (tool, _)| wanted.get(name) != Some(tool));
        for (_, (_, effect)) in outdated {
            effect.release();
        }
        for (name, tool) in wanted {
            if let Entry::Vacant(entry) = offered.entry(name) {
                let effect = self.register(entry.key(), tool.clone(), ctx)?;
                entry.insert((tool, effect));
            }
        }
        Ok(())
    }

    fn register(self: &Rc<Self>, name: &str, tool: Tool, ctx: &Context) -> Result<Effect> {
        let about = About {
            description: tool.description.clone(),
            parameters: serde_json::value::to_raw_value(&tool.schema)?,
            parallel: tool.read_only,
        };
        let server = Rc::downgrade(self);
        ctx.provide_member(name, &about, async move |invoke: Invoke, call| {
            let Some(server) = server.upgrade() else { bail!("the row has gone") };
            let (call, arguments) = ToolContext::of(invoke, call);
            server.call(&tool, arguments, &call).await
        })
    }

    async fn call(&self, tool: &Tool, arguments: Value, call: &ToolContext) -> Result<Output> {
        // No sandbox holds the server.
        if !tool.read_only && Grant::of(call)?.mode == SandboxMode::ReadOnly {
            let action = format!(
                "call {} of `{}`, which may change things: {arguments}",
                tool.name, self.name
            );
            call.approve(action).await?;
        }
        let params = json!({ "name": tool.name, "arguments": arguments });
        let result = self.connection.request("tools/call", params, call).await;
        let result = result.context(|| format!("the MCP server `{}`", self.name))?;
        output(&result, call).await
    }
}

async fn output(result: &Value, ctx: &Context) -> Result<Output> {
    let mut content = Vec::new();
    for part in result["content"].as_array().into_iter().flatten() {
        let mut block = block(part, ctx).await;
        if !content.is_empty()
            && let Block::Text { text } = &mut block
        {
            text.insert(0, '\n');
        }
        content.push(block);
    }
    if content.is_empty()
        && let Some(structured) = result.get("structuredContent")
    {
        content.push(Block::Text { text: structured.to_string() });
    }
    if result["isError"] == true {
        bail!("{:.50000}", text_of(&content));
    }
    // One text can be spilled if it is long.
    if content.iter().all(|block| matches!(block, Block::Text { .. })) {
        return Ok(text_of(&content).into());
    }
    Ok(Output { content, ..Output::default() })
}

async fn block(part: &Value, ctx: &Context) -> Block {
    let resource = &part["resource"];
    if let Some(text) = part["text"].as_str().or(resource["text"].as_str()) {
        return Block::Text { text: text.into() };
    }
    let kind = part["type"].as_str().unwrap_or_default();
    if kind == "image" {
        let data = part["data"].as_str().unwrap_or_default();
        let file = BASE64_STANDARD.decode(data).unwrap_or_default();
        return match ctx.call(&Prepare { file: file.into() }).await {
            Ok(image) => Block::Image(image),
            Err(error) => Block::Text { text: format!("[An image is left out: {error}]") },
        };
    }
    let uri = part["uri"].as_str().or(resource["uri"].as_str());
    Block::Text { text: format!("[{kind} {}]", uri.unwrap_or("is left out")) }
}
