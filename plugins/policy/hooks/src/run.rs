//! Runs the hooks of one moment, and reads what they say.

use crate::config::Hook;
use dsh_abi::log::{LogEvent, Notice};
use dsh_abi::session::State;
use dsh_abi::world::{Exec, Printed, Restriction, SandboxMode, Stat};
use dsh_abi::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::PathBuf;

const MAX_OUTPUT_BYTES: usize = 1 << 20;
const MAX_TEXT_CHARS: usize = 10_000;

/// What the hooks want. It has no "allow".
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub block: Vec<String>,
    pub ask: Vec<String>,
    pub context: Vec<String>,
    /// They want the turn to end.
    pub halt: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Ran {
    moment: String,
    command: String,
    #[serde(flatten)]
    verdict: Verdict,
}

impl LogEvent for Ran {
    const TYPE: &'static str = "hook/result";
}

pub async fn all(
    hooks: &[&Hook],
    mut input: Value,
    state: &State,
    ctx: &Context,
) -> Result<Verdict> {
    let mut all = Verdict::default();
    let log = ctx.log(&state.id);
    for hook in hooks {
        let mode = Some(if hook.unconfined { SandboxMode::DangerFullAccess } else { state.mode });
        let world =
            ctx.root().in_scope(ctx.scope()).restricted(&Restriction { mode, ..state.grant() })?;
        input["session_id"] = json!(state.id);
        input["hook_event_name"] = json!(hook.moment);
        let verdict = match one(hook, &mut input, state, &world).await {
            Ok(verdict) => verdict,
            Err(error) => {
                let text = format!("the {} hook `{}` failed: {error}", hook.moment, hook.command);
                log.append(&Notice { text: text.clone() }).await?;
                // A guard that could not look must not let the call through.
                let guards = hook.moment == "PreToolUse" && !error.is(COMPLAINED);
                Verdict {
                    block: guards.then_some(text).into_iter().collect(),
                    ..Verdict::default()
                }
            }
        };
        log.append(&Ran {
            moment: hook.moment.clone(),
            command: hook.command.clone(),
            verdict: verdict.clone(),
        })
        .await?;
        all.block.extend(verdict.block);
        all.ask.extend(verdict.ask);
        all.context.extend(verdict.context);
        all.halt.extend(verdict.halt);
    }
    Ok(all)
}

/// It ran, and ended with a code that the format gives no meaning.
const COMPLAINED: &str = "HOOK_COMPLAINED";

const UNRUNNABLE: &str = "; a script must exist, be executable and have LF line ends";

async fn one(hook: &Hook, input: &mut Value, state: &State, world: &Context) -> Result<Verdict> {
    let cwd = world.call(&Stat { path: ".".into() }).await?.path;
    // Scripts for the common format count on an absolute path.
    if let Some(Value::String(path)) = input.pointer_mut("/tool_input/file_path") {
        *path = cwd
            .join(dsh_abi::in_home(&*path))
            .components()
            .collect::<PathBuf>()
            .display()
            .to_string();
    }
    input["cwd"] = json!(cwd);
    let world = world.at_workspace()?;
    let project = match state.working_directory {
        Some(_) => world.call(&Stat { path: ".".into() }).await?.path,
        None => cwd,
    };
    let argv = hook.argv(&project.to_string_lossy());
    let exec = Exec {
        argv,
        input: Some(input.to_string().into()),
        timeout_ms: Some(hook.timeout_ms),
        ..Exec::default()
    };
    let mut running = world.call(&exec);
    let mut streams = [Vec::new(), Vec::new()];
    while let Some(printed) = running.item().await? {
        let (stream, bytes) = match printed {
            Printed::Stdout(bytes) => (&mut streams[0], bytes),
            Printed::Stderr(bytes) => (&mut streams[1], bytes),
        };
        stream.extend(bytes.iter().take(MAX_OUTPUT_BYTES - stream.len()));
    }
    let exit = running.await?;
    let [stdout, stderr] = streams.map(|it| String::from_utf8_lossy(&it).trim().to_owned());
    let hint = exit
        .denial
        .as_ref()
        .map_or("", |_| "; it ran in the agent's sandbox, which `\"unconfined\": true` lifts");
    // A shell's profile may print first.
    let text = stdout.trim_start_matches('\u{feff}');
    let from_line = |at: usize| serde_json::from_str(&text[at..]).ok();
    let said: Value = from_line(0).or_else(|| from_line(text.find("\n{")?)).unwrap_or_default();
    match exit.code {
        _ if exit.timed_out => bail!("it took over {} s", hook.timeout_ms as f64 / 1000.0),
        Some(2) => {
            let reason = if stderr.is_empty() {
                "a hook objects".into()
            } else {
                format!("{stderr:.MAX_TEXT_CHARS$}{hint}")
            };
            return Ok(Verdict { block: vec![reason], ..Verdict::default() });
        }
        Some(0) => {}
        _ if said.is_object() => {}
        Some(126 | 127) if hint.is_empty() => bail!("{exit}: {stderr:.1000}{UNRUNNABLE}"),
        Some(126 | 127) | None => bail!("{exit}: {stderr:.1000}{hint}"),
        Some(_) if exit.denial.is_some() => bail!("{exit}: {stderr:.1000}{hint}"),
        Some(_) => bail!(COMPLAINED => "{exit}: {stderr:.1000}"),
    }
    if let Some(text) = said["systemMessage"].as_str() {
        world.log(&state.id).append(&Notice { text: format!("{text:.MAX_TEXT_CHARS$}") }).await?;
    }
    let plain_is_context =
        ["UserPromptSubmit", "SessionStart"].contains(&&*hook.moment) && !said.is_object();
    Ok(read(&said, Some(&*stdout).filter(|text| plain_is_context && !text.is_empty())))
}

fn read(said: &Value, plain: Option<&str>) -> Verdict {
    let own = &said["hookSpecificOutput"];
    let cut = |text: &str| format!("{text:.MAX_TEXT_CHARS$}");
    let reason =
        |wanted: bool, key: &Value| wanted.then(|| cut(key.as_str().unwrap_or("a hook objects")));
    let decided =
        |word: &str| reason(own["permissionDecision"] == word, &own["permissionDecisionReason"]);
    // Running the call unchanged could do just what the hook meant to prevent.
    let rewritten = (!own["updatedInput"].is_null())
        .then(|| cut(&format!("a hook wants these arguments instead: {}", own["updatedInput"])));
    Verdict {
        block: [decided("deny"), reason(said["decision"] == "block", &said["reason"]), rewritten]
            .into_iter()
            .flatten()
            .collect(),
        ask: decided("ask").into_iter().collect(),
        context: own["additionalContext"].as_str().or(plain).map(cut).into_iter().collect(),
        halt: reason(said["continue"] == false, &said["stopReason"]).into_iter().collect(),
    }
}
