//! Offers the tools of MCP servers. The person names each server, so they run outside the sandbox.

mod config;
mod connection;
mod listing;
mod process;
mod server;
mod transport;

use config::Config;
use connection::Connection;
use dsh_abi::tools::Withhold;
use dsh_abi::{Context, Error, Result, bail, code, secrets};
use futures_util::future::{join_all, try_join_all};
use schemars::JsonSchema;
use serde::Deserialize;
use server::Server;
use std::collections::BTreeSet;
use std::rc::Rc;

#[derive(Deserialize, JsonSchema)]
struct NoArguments {}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<secrets::Get>();
    if config.mcp_servers.is_empty()
        && let Some(key) = config.others.keys().find(|key| key.to_lowercase().contains("server"))
    {
        bail!(code::BAD_CONFIG => "the servers go under `mcpServers`, not `{key}`");
    }
    // Effects are undone in reverse: first the servers, then their requests, and last the runtime.
    ctx.use_tokio().await?;
    let http = transport::Http::start(&ctx);
    let mut servers = Vec::new();
    let mut secret_names = BTreeSet::new();
    for (name, spec) in config.mcp_servers {
        if spec.disabled {
            continue;
        }
        if spec.kind.as_deref() == Some("sse") {
            tracing::warn!(
                "MCP server `{name}` is left out: the old `sse` transport is not supported; use its streamable HTTP address"
            );
            continue;
        }
        if let Some(problem) = spec.problem() {
            return Err(
                Error::new(code::BAD_CONFIG, problem).with("path", vec!["mcpServers", &name])
            );
        }
        secret_names.extend(spec.secrets());
        servers.push(Server::new(name, Connection::new(spec, http.clone()), &ctx)?);
    }
    for name in &secret_names {
        ctx.declare_secret(name)?;
    }

    let servers: Rc<[_]> = servers.into();
    let all = servers.clone();
    ctx.on_undo("stop MCP servers", async move {
        join_all(all.iter().map(|server| server.connection.close())).await;
        Ok(())
    });
    let all = servers.clone();
    let root = ctx.clone();
    ctx.spawn("follow MCP servers", async move {
        try_join_all(all.iter().map(|server| server.follow(&root))).await?;
        Ok(())
    });
    offer_waiting(servers, &ctx)
}

dsh_abi::plugin!(apply, shared);

/// A new server's tools are not known in time for the first request, so the model can wait for them.
fn offer_waiting(servers: Rc<[Rc<Server>]>, ctx: &Context) -> Result<()> {
    if !servers.iter().any(|server| server.is_awaited()) {
        return Ok(());
    }
    let row = ctx.row().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = format!("{row:.50}_wait");
    let all = servers.clone();
    let withheld = name.clone();
    ctx.listen(async move |_: Withhold, _| {
        if all.iter().any(|server| server.is_awaited()) {
            return Ok(Vec::new());
        }
        Ok(vec![withheld.clone()])
    });
    let names: Vec<_> = servers.iter().map(|server| &*server.name).collect();
    let description = format!(
        "The MCP servers ({}) are starting. Call this to wait for their tools.",
        names.join(", ")
    );
    ctx.tool(&name, &description, async move |NoArguments {}, _| {
        let mut report = String::new();
        for server in servers.iter() {
            let status = match server.until_started().await {
                Ok(()) => "ready".into(),
                Err(error) => error.message,
            };
            report += &format!("{}: {status}\n", server.name);
        }
        Ok(report)
    })
}
