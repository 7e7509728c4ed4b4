//! The `lsp` tool. Servers run in the world, under the agent's grant, from their first use on.

mod changes;
mod client;
mod places;
mod servers;

use client::Client;
use dsh_abi::agents::Closed;
use dsh_abi::prompt::PerTurn;
use dsh_abi::tools::ToolContext;
use dsh_abi::world::{Grant, Stat, Which};
use dsh_abi::{Context, Result, ResultExt, bail, code, processes};
use futures_util::lock::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use servers::Server;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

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

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Operation {
    GoToDefinition,
    FindReferences,
    GoToImplementation,
    Hover,
}

type Slot = Rc<Mutex<Option<Client>>>;

struct Lsp {
    config: Config,
    /// By agent, and by command and grant.
    clients: RefCell<BTreeMap<[String; 2], Slot>>,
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
    let any = PerTurn::new(&ctx);
    ctx.offer_only_if(&["lsp"], async move |asked, ctx| {
        any.get(&asked.about, async { Ok(!this.installed(&ctx).await?.is_empty()) }).await
    });
    let this = lsp.clone();
    ctx.listen(async move |Closed { agent, .. }, _| {
        this.clients.borrow_mut().retain(|[owner, _], _| *owner != agent);
        Ok(())
    });
    let description = "Ask a language server about the symbol at a place. Both numbers count from 1, `character` in UTF-16 units.";
    ctx.parallel_tool("lsp", description, async move |query, call| lsp.answer(query, &call).await)
}

dsh_abi::plugin!(apply, shared);

impl Lsp {
    async fn installed(&self, ctx: &Context) -> Result<Vec<&Server>> {
        let programs = self.config.servers.iter().map(|it| it.command[0].clone()).collect();
        let found = ctx.call(&Which { programs }).await?;
        Ok(self.config.servers.iter().filter(|it| found.contains(&it.command[0])).collect())
    }

    async fn answer(&self, query: Query, call: &ToolContext) -> Result<String> {
        let extension =
            query.file_path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let reads = |server: &&Server| {
            server.extensions.iter().any(|it| it.trim_start_matches('.') == extension)
        };
        let Some(server) = self.installed(call).await?.into_iter().find(reads) else {
            bail!("no language server for `.{extension}` files is installed; use grep");
        };
        let text =
            places::source_text(&call.read_file(&query.file_path, places::MAX_FILE_BYTES).await?.0);
        if query.line < 1.0 || query.character < 1.0 || query.line as usize > text.lines().count() {
            bail!(
                "`line` and `character` count from 1, and the file has {} lines",
                text.lines().count()
            );
        }
        let root = call.call(&Stat { path: ".".into() }).await?.path;
        let uri = places::uri(&call.call(&Stat { path: query.file_path.clone() }).await?.path);
        let document = json!({ "uri": uri, "languageId": servers::language_id(&extension), "version": 1, "text": text });

        let limit = Duration::from_millis(self.config.timeout_ms);
        let Some(asked) =
            call.timeout(limit, self.ask(server, &root, document, &query, call)).await
        else {
            bail!("`{}` did not answer within {limit:?}", server.command[0]);
        };
        let (answer, busy) = asked.context(|| format!("`{}`", server.command[0]))?;
        let text = match query.operation {
            Operation::Hover => places::hover(&answer["contents"]),
            _ => places::list(&answer, &root, call).await,
        };
        let note =
            if busy { "\n(The server is still indexing, so there may be more.)" } else { "" };
        Ok(format!(
            "{}{note}",
            if text.is_empty() {
                "Nothing was found. The server knows only the project at the root of the workspace."
            } else {
                &text
            }
        ))
    }

    /// The file is opened afresh each time, so that the server sees what any tool has made of it.
    async fn ask(
        &self,
        server: &Server,
        root: &Path,
        document: Value,
        query: &Query,
        call: &ToolContext,
    ) -> Result<(Value, bool)> {
        let label = json!([server.command, Grant::of(call)?]).to_string();
        let slot = self
            .clients
            .borrow_mut()
            .entry([call.agent.clone(), label.clone()])
            .or_default()
            .clone();
        let mut slot = slot.lock().await;
        // It goes back only after a whole exchange, so a cancelled one cannot confuse the next.
        let mut client = match slot.take() {
            Some(mut client) => client.catch_up(server, call).await.map(|()| client)?,
            None => Client::start(server, &label, root, call).await?,
        };
        let named = json!({ "uri": document["uri"] });
        let position =
            json!({ "line": query.line as u32 - 1, "character": query.character as u32 - 1 });
        let mut params = json!({ "textDocument": named, "position": position });
        let method = match query.operation {
            Operation::GoToDefinition => "textDocument/definition",
            Operation::GoToImplementation => "textDocument/implementation",
            Operation::Hover => "textDocument/hover",
            Operation::FindReferences => {
                params["context"] = json!({ "includeDeclaration": true });
                "textDocument/references"
            }
        };
        client.notify("textDocument/didOpen", json!({ "textDocument": document }), call).await?;
        let answer = client
            .ask(method, &params, Duration::from_millis(self.config.timeout_ms / 4 * 3), call)
            .await;
        let busy = client.is_busy();
        if answer.as_ref().err().is_none_or(|error| error.is(client::REFUSED)) {
            client.notify("textDocument/didClose", json!({ "textDocument": named }), call).await?;
            *slot = Some(client);
        }
        Ok((answer?, busy))
    }
}
