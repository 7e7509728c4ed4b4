//! A loop whose step is one prompt to another product. In a preset, that makes the product a subagent.
//! The product starts afresh for each step and is told the history, so the log stays the only state.

mod peer;
mod protocol;

use dsh_abi::agents::{Outcome, Step};
use dsh_abi::approval::Question;
use dsh_abi::log::{AssistantMessage, EndReason};
use dsh_abi::message::{Block, Message, Role, new_id};
use dsh_abi::processes::{Pipe, Spawn};
use dsh_abi::session::History;
use dsh_abi::world::{Restriction, SandboxMode, Stat};
use dsh_abi::{Context, Error, Result, ResultExt, Secret, bail, code};
use peer::Peer;
use schemars::JsonSchema;
use serde::Deserialize;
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

    let Some(session) = step.timeout(START_WITHIN, peer.open_session(&cwd)).await else {
        bail!("it did not start within {START_WITHIN:?}")
    };
    let session = session?;
    let response = peer.prompt(&session, &conversation(step).await?).await?;

    let content = vec![Block::Text { text: peer.reply.clone() }];
    let reply = AssistantMessage {
        at: step.at,
        message: Message::assistant("acp", program, content),
        usage: None,
        interrupted: false,
    };
    step.log().append(&reply).await?;
    let reason = match response.stop_reason.as_str() {
        "end_turn" => EndReason::Completed,
        "max_tokens" => EndReason::MaxTokens,
        other => {
            EndReason::Error { error: Error::msg(format_args!("`{program}` stopped: {other}")) }
        }
    };
    Ok(Outcome::Stop(reason))
}

/// The whole history, as the text of one prompt.
async fn conversation(step: &Step) -> Result<String> {
    let history = History::whole(&step.log(), u64::MAX).await?;
    let mut parts = Vec::new();
    for (_, message) in history.iter() {
        let text = message.text();
        if text.is_empty() {
            continue;
        }
        if message.role == Role::Assistant {
            parts.push(format!("<your-earlier-answer>\n{text}\n</your-earlier-answer>"));
        } else {
            parts.push(text);
        }
    }
    Ok(parts.join("\n\n"))
}
