//! One language server, asked one thing at a time.

use crate::changes::FileVersions;
use crate::places::uri;
use crate::protocol::{ConfigurationParams, ProgressParams, ServerStatusParams};
use crate::servers::Server;
use dsh_abi::processes::{List, Pipe, Spawn, Wait};
use dsh_abi::rpc::{self, ErrorObject, Received};
use dsh_abi::{Context, Error, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

const KIND: &str = "lsp";
/// The server has answered, but with an error. The fact `rpc` is its code.
pub const REFUSED: &str = "LSP_REFUSED";
/// The protocol's codes for "ask again".
const OUTDATED: [i64; 2] = [-32801, -32802];
/// One piece of work often follows another, so a server is idle only after this much silence.
const IDLE_AFTER: Duration = Duration::from_millis(100);
/// Servers fail, or find nothing, if they cannot write their caches.
const LAUNCHER: [&str; 4] = ["sh", "-c", "XDG_CACHE_HOME=$TMPDIR/cache exec \"$@\"", "sh"];
const END_OF_HEAD: &[u8] = b"\r\n\r\n";

pub struct Client {
    pipe: Pipe,
    rpc: rpc::Client,
    /// What the server says that it is working on.
    work: BTreeSet<String>,
    /// The files as the server last heard of them.
    files: FileVersions,
}

impl Client {
    pub async fn start(server: &Server, label: &str, root: &Path, ctx: &Context) -> Result<Self> {
        // One whose conversation was lost, with a reload or a failure.
        for lost in ctx.call(&List { kind: KIND.into() }).await? {
            if lost.label == label && lost.exit.is_none() {
                ctx.call(&Wait { id: lost.id, stop: true }).await?;
            }
        }
        let mut argv = LAUNCHER.map(String::from).to_vec();
        argv.extend_from_slice(&server.command);
        let spawn = Spawn { kind: KIND.into(), label: label.into(), argv, ..Spawn::default() };
        let mut client = Self {
            pipe: Pipe::open(spawn, ctx).await?,
            rpc: rpc::Client::default(),
            work: BTreeSet::new(),
            files: FileVersions::default(),
        };
        client.files.refresh(server, ctx).await?;
        let params = json!({
            "processId": null,
            "rootUri": uri(root),
            "workspaceFolders": [{ "uri": uri(root), "name": "workspace" }],
            "initializationOptions": server.initialization_options,
            "capabilities": {
                "window": { "workDoneProgress": true },
                "textDocument": { "hover": { "contentFormat": ["markdown", "plaintext"] } },
                "experimental": { "serverStatusNotification": true },
            },
        });
        client.request("initialize", &params, ctx).await?;
        client.notify("initialized", json!({}), ctx).await?;
        Ok(client)
    }

    pub async fn report_changed_files(&mut self, server: &Server, ctx: &Context) -> Result<()> {
        let changes = self.files.refresh(server, ctx).await?;
        if changes.is_empty() {
            return Ok(());
        }
        self.notify("workspace/didChangeWatchedFiles", json!({ "changes": changes }), ctx).await
    }

    pub fn is_busy(&self) -> bool {
        !self.work.is_empty()
    }

    /// A server that is still indexing gives partial answers, so it is asked again when it is done.
    pub async fn ask(
        &mut self,
        method: &str,
        params: &impl Serialize,
        patience: Duration,
        ctx: &Context,
    ) -> Result<Value> {
        let deadline = Instant::now() + patience;
        loop {
            let answer = self.request(method, params, ctx).await;
            let may_improve = self.is_busy() || answer.as_ref().is_err_and(is_outdated);
            if !may_improve || Instant::now() >= deadline {
                return answer;
            }
            self.wait_until_idle(deadline, ctx).await?;
        }
    }

    pub async fn notify(&self, method: &str, params: Value, ctx: &Context) -> Result<()> {
        self.send(rpc::encode_call(None, method, &params)?, ctx).await
    }

    async fn wait_until_idle(&mut self, deadline: Instant, ctx: &Context) -> Result<()> {
        while Instant::now() < deadline {
            match ctx.timeout(IDLE_AFTER, self.receive(ctx)).await.transpose()? {
                Some(Received::Call(call)) => self.handle(call, ctx).await?,
                None if !self.is_busy() => break,
                _ => {}
            }
        }
        Ok(())
    }

    async fn request(
        &mut self,
        method: &str,
        params: &impl Serialize,
        ctx: &Context,
    ) -> Result<Value> {
        let request = self.rpc.request(method, params)?;
        self.send(request, ctx).await?;
        loop {
            match self.receive(ctx).await? {
                Received::Answer(Ok(result)) => return Ok(result),
                Received::Answer(Err(error)) => {
                    return Err(Error::new(REFUSED, error.message).with("rpc", error.code));
                }
                Received::Call(call) => self.handle(call, ctx).await?,
                Received::Other => {}
            }
        }
    }

    async fn handle(&mut self, call: rpc::Call, ctx: &Context) -> Result<()> {
        self.track_work(&call);
        let Some(id) = &call.id else { return Ok(()) };
        let result = match call.method.as_str() {
            "workspace/configuration" => {
                let asked = ConfigurationParams::deserialize(&call.params).unwrap_or_default();
                Ok(vec![Value::Null; asked.items.len()].into())
            }
            "window/workDoneProgress/create" | "client/registerCapability" => Ok(Value::Null),
            _ => Err(ErrorObject::not_supported()),
        };
        self.send(rpc::encode_response(id, result), ctx).await
    }

    fn track_work(&mut self, call: &rpc::Call) {
        let (name, is_done) = match call.method.as_str() {
            "$/progress" => {
                let Ok(progress) = ProgressParams::deserialize(&call.params) else { return };
                (progress.token.to_string(), progress.value.kind == "end")
            }
            "experimental/serverStatus" => {
                let status = ServerStatusParams::deserialize(&call.params).unwrap_or_default();
                (call.method.clone(), status.quiescent)
            }
            _ => return,
        };
        if is_done {
            self.work.remove(&name);
        } else {
            self.work.insert(name);
        }
    }

    async fn send(&self, body: Vec<u8>, ctx: &Context) -> Result<()> {
        let mut message = format!("Content-Length: {}\r\n\r\n", body.len()).into_bytes();
        message.extend(body);
        self.pipe.send(message, ctx).await
    }

    async fn receive(&mut self, ctx: &Context) -> Result<Received> {
        loop {
            if let Some(body) = take_body(&mut self.pipe.unread)? {
                return self.rpc.receive(&body);
            }
            self.pipe.fill(ctx).await?;
        }
    }
}

fn is_outdated(error: &Error) -> bool {
    let code = error.facts.get("rpc").and_then(Value::as_i64);
    code.is_some_and(|code| OUTDATED.contains(&code))
}

/// Takes the first message out of `unread`, if all of it has come.
fn take_body(unread: &mut Vec<u8>) -> Result<Option<Vec<u8>>> {
    let Some(head_length) = memchr::memmem::find(unread, END_OF_HEAD) else { return Ok(None) };
    let head = String::from_utf8_lossy(&unread[..head_length]).to_lowercase();
    let Some(length) = content_length(&head) else {
        bail!("it does not speak the protocol: {head:.200}")
    };
    let start = head_length + END_OF_HEAD.len();
    let end = start + length as usize;
    if unread.len() < end {
        return Ok(None);
    }
    let body = unread[start..end].to_vec();
    unread.drain(..end);
    Ok(Some(body))
}

fn content_length(head: &str) -> Option<u32> {
    let (_, rest) = head.rsplit_once("content-length:")?;
    rest.lines().next()?.trim().parse().ok()
}
