//! Runs the hooks of one moment, and reads what they say.

use crate::config::Hook;
use dsh_abi::log::{LogEvent, Notice};
use dsh_abi::session::State;
use dsh_abi::world::{Exec, Exit, Printed, Restriction, SandboxMode, Stat};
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
        let verdict = match run_one(hook, &mut input, state, &world).await {
            Ok(verdict) => verdict,
            Err(error) => {
                let text = format!("the {} hook `{}` failed: {error}", hook.moment, hook.command);
                log.append(&Notice { text: text.clone() }).await?;
                // A guard that could not look must not let the call through.
                let mut verdict = Verdict::default();
                if hook.moment == "PreToolUse" && !error.is(COMPLAINED) {
                    verdict.block.push(text);
                }
                verdict
            }
        };
        let ran = Ran {
            moment: hook.moment.clone(),
            command: hook.command.clone(),
            verdict: verdict.clone(),
        };
        log.append(&ran).await?;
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

async fn run_one(
    hook: &Hook,
    input: &mut Value,
    state: &State,
    world: &Context,
) -> Result<Verdict> {
    let cwd = world.call(&Stat { path: ".".into() }).await?.path;
    // Scripts for the common format count on an absolute path.
    if let Some(Value::String(path)) = input.pointer_mut("/tool_input/file_path") {
        let absolute: PathBuf = cwd.join(dsh_abi::in_home(&*path)).components().collect();
        *path = absolute.display().to_string();
    }
    input["cwd"] = json!(cwd);
    let world = world.at_workspace()?;
    let project = match state.working_directory {
        Some(_) => world.call(&Stat { path: ".".into() }).await?.path,
        None => cwd,
    };
    let exec = Exec {
        argv: hook.argv(&project.to_string_lossy()),
        input: Some(input.to_string().into()),
        timeout_ms: Some(hook.timeout_ms),
        ..Exec::default()
    };
    let Finished { exit, stdout, stderr } = execute(&exec, &world).await?;
    let hint = match exit.denial {
        Some(_) => "; it ran in the agent's sandbox, which `\"unconfined\": true` lifts",
        None => "",
    };
    let said = json_in(&stdout);
    if exit.timed_out {
        bail!("it took over {} s", hook.timeout_ms as f64 / 1000.0);
    }
    match exit.code {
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
    let mut verdict = verdict_of(&said);
    if plain_is_context && !stdout.is_empty() {
        verdict.context.push(cut(&stdout));
    }
    Ok(verdict)
}

struct Finished {
    exit: Exit,
    stdout: String,
    stderr: String,
}

async fn execute(exec: &Exec, world: &Context) -> Result<Finished> {
    let mut running = world.call(exec);
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    while let Some(printed) = running.item().await? {
        let (stream, bytes) = match printed {
            Printed::Stdout(bytes) => (&mut stdout, bytes),
            Printed::Stderr(bytes) => (&mut stderr, bytes),
        };
        stream.extend(bytes.iter().take(MAX_OUTPUT_BYTES - stream.len()));
    }
    Ok(Finished {
        exit: running.await?,
        stdout: String::from_utf8_lossy(&stdout).trim().to_owned(),
        stderr: String::from_utf8_lossy(&stderr).trim().to_owned(),
    })
}

/// The JSON that a hook has printed, or null.
fn json_in(stdout: &str) -> Value {
    let text = stdout.trim_start_matches('\u{feff}');
    if let Ok(value) = serde_json::from_str(text) {
        return value;
    }
    // A shell's profile may print first.
    let Some(start) = text.find("\n{") else { return Value::Null };
    serde_json::from_str(&text[start..]).unwrap_or_default()
}

fn cut(text: &str) -> String {
    format!("{text:.MAX_TEXT_CHARS$}")
}

fn verdict_of(said: &Value) -> Verdict {
    let specific = &said["hookSpecificOutput"];
    let reason = |given: &Value| cut(given.as_str().unwrap_or("a hook objects"));
    let mut verdict = Verdict::default();
    match specific["permissionDecision"].as_str() {
        Some("deny") => verdict.block.push(reason(&specific["permissionDecisionReason"])),
        Some("ask") => verdict.ask.push(reason(&specific["permissionDecisionReason"])),
        _ => {}
    }
    if said["decision"] == "block" {
        verdict.block.push(reason(&said["reason"]));
    }
    // Running the call unchanged could do just what the hook meant to prevent.
    let updated = &specific["updatedInput"];
    if !updated.is_null() {
        verdict.block.push(cut(&format!("a hook wants these arguments instead: {updated}")));
    }
    if let Some(text) = specific["additionalContext"].as_str() {
        verdict.context.push(cut(text));
    }
    if said["continue"] == false {
        verdict.halt.push(reason(&said["stopReason"]));
    }
    verdict
}
