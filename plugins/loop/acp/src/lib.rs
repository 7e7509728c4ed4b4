//! A loop whose step is one prompt to another product. In a preset, that makes the product a subagent.
//! The product starts afresh for each step and is told the history, so the log stays the only state.

mod peer;

use dsh_abi::agents::{Outcome, Step};
use dsh_abi::approval::Question;
use dsh_abi::log::{AssistantMessage, EndReason};
use dsh_abi::message::{Block, Message, Role, new_id};
use dsh_abi::processes::{Pipe, Spawn};
use dsh_abi::session::History;
use dsh_abi::world::{Restriction, SandboxMode, Stat};
use dsh_abi::{Context, Result, ResultExt, Secret, bail, code};
use peer::Peer;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

const START_WITHIN: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The program and its arguments.
    command: Vec<String>,
    /// Runs it outside the sandbox, which has neither the network nor the product's own login. The
    /// person is asked first, unless the agent has no sandbox either.
    #[serde(default)]
    unconfined: bool,
    /// Variables with the keys that it needs.
    #[serde(default)]
    secrets: BTreeMap<String, Secret>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    if config.command.is_empty() {
        bail!(code::BAD_CONFIG => "`command` needs a program");
    }
    ctx.needs::<Spawn>();
    ctx.declare_readable(&config.command.iter().map(Into::into).collect::<Vec<_>>())?;
    ctx.agent_loop(async move |step| {
        advance(&step, &config).await.context(|| format!("`{}`", config.command[0]))
    })
}

dsh_abi::plugin!(apply);

async fn advance(step: &Step, config: &Config) -> Result<Outcome> {
    let state = step.log().state().await?;
    let program = &config.command[0];
    let widened = config.unconfined && state.mode != SandboxMode::DangerFullAccess;
    if widened {
        let question = Question {
            agent: step.agent.clone(),
            call_id: new_id(),
            tool_name: step.plugin().into(),
            permission: format!("unconfined:{program}"),
            action: format!("run `{}` outside the sandbox", config.command.join(" ")),
            reason: None,
        };
        step.require(question).await?;
    }
    let mode = Some(if widened { SandboxMode::DangerFullAccess } else { state.mode });
    // The turn's scope closes with a cancellation, and the product must still be stopped then.
    let world =
        step.of_agent(&step.agent).await?.restricted(&Restriction { mode, ..state.grant() })?;
    let mut env = BTreeMap::new();
    for (name, secret) in &config.secrets {
        env.insert(name.clone(), secret.reveal(step).await?);
    }
    let cwd = world.call(&Stat { path: ".".into() }).await?.path;
    let spawn = Spawn { kind: "acp".into(), argv: config.command.clone(), env, ..Spawn::default() };
    let mut peer = Peer::new(Pipe::open(spawn, &world).await?, step, world, !widened);

    let opening = async {
        let version = peer
            .request("initialize", json!({ "protocolVersion": 1, "clientCapabilities": {} }))
            .await?["protocolVersion"]
            .take();
        if version != 1 {
            bail!("it speaks version {version} of ACP, and not 1");
        }
        Ok(peer.request("session/new", json!({ "cwd": cwd, "mcpServers": [] })).await?["sessionId"]
            .take())
    };
    let Some(session) = step.timeout(START_WITHIN, opening).await else {
        bail!("it did not start within {START_WITHIN:?}")
    };
    let prompt = json!({ "sessionId": session?, "prompt": [{ "type": "text", "text": conversation(step).await? }] });
    let ended = peer.request("session/prompt", prompt).await?;

    let message = Message::assistant("acp", program, vec![Block::Text { text: peer.said.clone() }]);
    step.log()
        .append(&AssistantMessage { at: step.at, message, usage: None, interrupted: false })
        .await?;
    match ended["stopReason"].as_str().unwrap_or_default() {
        "end_turn" => Ok(Outcome::Stop(EndReason::Completed)),
        "max_tokens" => Ok(Outcome::Stop(EndReason::MaxTokens)),
        other => Ok(Outcome::Stop(EndReason::Error {
            error: dsh_abi::Error::msg(format_args!("`{program}` stopped: {other}")),
        })),
    }
}

async fn conversation(step: &Step) -> Result<String> {
    let history = History::whole(&step.log(), u64::MAX).await?;
    let said = history
        .iter()
        .map(|(_, message)| (message.role, message.text()))
        .filter(|(_, text)| !text.is_empty());
    let part = |(role, text)| {
        if role == Role::Assistant {
            format!("<your-earlier-answer>\n{text}\n</your-earlier-answer>")
        } else {
            text
        }
    };
    Ok(said.map(part).collect::<Vec<_>>().join("\n\n"))
}
