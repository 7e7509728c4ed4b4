//! The `lsp` tool. Servers run in the world, under the agent's grant, from their first use on.

mod changes;
mod client;
mod places;
mod protocol;
mod servers;

use client::Client;
use dsh_abi::agents::Closed;
use dsh_abi::prompt::PerTurn;
use dsh_abi::tools::ToolContext;
use dsh_abi::world::{Grant, Stat, Which};
use dsh_abi::{Context, Result, ResultExt, bail, code, processes};
use futures_util::lock::Mutex;
use protocol::{
    Position, PositionParams, ReferenceContext, TextDocumentIdentifier, TextDocumentItem,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use servers::Server;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

const NOTHING_FOUND: &str =
    "Nothing was found. The server knows only the project at the root of the workspace.";
const STILL_INDEXING: &str = "\n(The server is still indexing, so there may be more.)";

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// Tried before rust-analyzer, clangd, gopls, pyright, pylsp, typescript-language-server and zls.
    servers: Vec<Server>,
    /// How long a call may take.
    timeout_ms: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { servers: Vec::new(), timeout_ms: 60_000 }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    operation: Operation,
    file_path: PathBuf,
    line: f64,
    character: f64,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Operation {
    GoToDefinition,
    FindReferences,
    GoToImplementation,
    Hover,
}

impl Query {
    /// The method to call, and its parameters.
    fn request<'a>(&self, uri: &'a str) -> (&'static str, PositionParams<'a>) {
        let mut params = PositionParams {
            text_document: TextDocumentIdentifier { uri },
            position: Position { line: self.line as u32 - 1, character: self.character as u32 - 1 },
            context: None,
        };
        let method = match self.operation {
            Operation::GoToDefinition => "textDocument/definition",
            Operation::GoToImplementation => "textDocument/implementation",
            Operation::Hover => "textDocument/hover",
            Operation::FindReferences => {
                params.context = Some(ReferenceContext { include_declaration: true });
                "textDocument/references"
            }
        };
        (method, params)
    }
}

struct Answer {
    result: Value,
    /// The server was still indexing when it gave the result.
    is_partial: bool,
}

/// Empty until its server has started, and after an exchange that broke off.
type Slot = Rc<Mutex<Option<Client>>>;

struct Lsp {
    config: Config,
    /// By agent, and then by a label of the command and the grant.
    clients: RefCell<BTreeMap<String, BTreeMap<String, Slot>>>,
}

async fn apply(ctx: Context, mut config: Config) -> Result<()> {
    if config.servers.iter().any(|server| server.command.is_empty()) {
        bail!(code::BAD_CONFIG => "each server needs a `command`");
    }
    ctx.needs::<processes::Spawn>();
    let words = config.servers.iter().flat_map(|server| &server.command);
    ctx.declare_readable(&words.map(PathBuf::from).collect::<Vec<_>>())?;
    config.servers.extend(servers::known());
    let lsp = Rc::new(Lsp { config, clients: RefCell::default() });
    let this = lsp.clone();
    let has_server = PerTurn::new(&ctx);
    ctx.offer_only_if(&["lsp"], async move |asked, ctx| {
        has_server.get(&asked.about, async { Ok(!this.installed(&ctx).await?.is_empty()) }).await
    });
    let this = lsp.clone();
    ctx.listen(async move |Closed { agent, .. }, _| {
        this.clients.borrow_mut().remove(&agent);
        Ok(())
    });
    let description = "Ask a language server about the symbol at a place. Both numbers count from 1, `character` in UTF-16 units.";
    ctx.parallel_tool("lsp", description, async move |query, call| lsp.answer(query, &call).await)
}

dsh_abi::plugin!(apply, shared);

impl Lsp {
    async fn installed(&self, ctx: &Context) -> Result<Vec<&Server>> {
        let servers = &self.config.servers;
        let programs = servers.iter().map(|server| server.program().clone()).collect();
        let found = ctx.call(&Which { programs }).await?;
        Ok(servers.iter().filter(|server| found.contains(server.program())).collect())
    }

    async fn answer(&self, query: Query, call: &ToolContext) -> Result<String> {
        let extension =
            query.file_path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let installed = self.installed(call).await?;
        let Some(server) = installed.into_iter().find(|server| server.reads(&extension)) else {
            bail!("no language server for `.{extension}` files is installed; use grep");
        };
        let source = places::read_source(&query.file_path, call).await?;
        let line_count = source.lines().count();
        if query.line < 1.0 || query.character < 1.0 || query.line as usize > line_count {
            bail!("`line` and `character` count from 1, and the file has {line_count} lines");
        }
        let root = call.call(&Stat { path: ".".into() }).await?.path;
        let path = call.call(&Stat { path: query.file_path.clone() }).await?.path;
        let document = TextDocumentItem {
            uri: &places::uri(&path),
            language_id: servers::language_id(&extension),
            version: 1,
            text: &source,
        };

        let limit = Duration::from_millis(self.config.timeout_ms);
        let asking = self.ask(server, &root, &document, &query, call);
        let Some(answer) = call.timeout(limit, asking).await else {
            bail!("`{}` did not answer within {limit:?}", server.program());
        };
        let answer = answer.context(|| format!("`{}`", server.program()))?;
        let mut text = match query.operation {
            Operation::Hover => places::hover(answer.result),
            _ => places::list(answer.result, &root, call).await,
        };
        if text.is_empty() {
            text += NOTHING_FOUND;
        }
        if answer.is_partial {
            text += STILL_INDEXING;
        }
        Ok(text)
    }

    /// The file is opened afresh each time, so that the server sees what any tool has made of it.
    async fn ask(
        &self,
        server: &Server,
        root: &Path,
        document: &TextDocumentItem<'_>,
        query: &Query,
        call: &ToolContext,
    ) -> Result<Answer> {
        let label = json!([server.command, Grant::of(call)?]).to_string();
        let slot = self.slot(&call.agent, &label);
        let mut slot = slot.lock().await;
        // It goes back only after a whole exchange, so a cancelled one cannot confuse the next.
        let mut client = match slot.take() {
            Some(mut client) => {
                client.report_changed_files(server, call).await?;
                client
            }
            None => Client::start(server, &label, root, call).await?,
        };
        client.notify("textDocument/didOpen", json!({ "textDocument": document }), call).await?;
        let (method, params) = query.request(document.uri);
        // The last quarter is left for a partial answer.
        let patience = Duration::from_millis(self.config.timeout_ms / 4 * 3);
        let result = match client.ask(method, &params, patience, call).await {
            Err(error) if !error.is(client::REFUSED) => return Err(error),
            answered => answered,
        };
        let is_partial = client.is_busy();
        let closed = json!({ "textDocument": params.text_document });
        client.notify("textDocument/didClose", closed, call).await?;
        *slot = Some(client);
        Ok(Answer { result: result?, is_partial })
    }

    fn slot(&self, agent: &str, label: &str) -> Slot {
        let mut clients = self.clients.borrow_mut();
        let slots = clients.entry(agent.into()).or_default();
        slots.entry(label.into()).or_default().clone()
    }
}
