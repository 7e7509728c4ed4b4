//! A loop that plans without being able to write, carries the plan out, and verifies the result.
//! A failed verification sends it back to work. Its only state is its latest event in the log.

use dsh_abi::agents::{Outcome, Step};
use dsh_abi::log::{EndReason, LogEvent, Notice, Record, UserMessage};
use dsh_abi::message::{Message, new_id, text_of};
use dsh_abi::tools::{Dispatch, Invoke};
use dsh_abi::{Context, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const PLAN: &str = "\
Planning phase. The workspace is read-only for now. Look into what remains of the task, then reply \
without a tool call: give a short numbered plan, and say how the result can be verified.";
const EXECUTE: &str = "\
Execution phase. You can write again. Carry out the plan, and reply without a tool call when it is done.";
const VERIFY: &str = "\
Verification phase. Check with your tools that the task is really done, and fix nothing yet. If \
anything is wrong or missing, say what, and end with the line `VERDICT: FAIL`. Otherwise give the \
user your final answer.";
const REWORK: &str = "\
Verification failed, so this is the execution phase again. Fix what is wrong, and reply without a \
tool call when it is done.";

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// A command that must also exit with 0 for a verification to pass. It runs as a `bash` call.
    check: Option<String>,
    /// After this many failed verifications the turn fails.
    max_rounds: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self { check: None, max_rounds: 3 }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Phase {
    Plan,
    Execute,
    Verify,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Progress {
    turn: u32,
    phase: Phase,
    /// How many verifications have failed.
    failures: u32,
}

impl LogEvent for Progress {
    const TYPE: &'static str = "plan/phase";
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.agent_loop(async move |step| advance(step, &config).await)
}

dsh_abi::plugin!(apply);

async fn advance(step: Step, config: &Config) -> Result<Outcome> {
    let progress = resume(&step).await?;
    let reply = step.request().await?;
    match progress.phase {
        Phase::Plan => step.read_only()?.run_tools(&reply).await?,
        Phase::Execute | Phase::Verify => step.run_tools(&reply).await?,
    }
    let outcome = Outcome::after(&reply);
    if outcome != Outcome::Stop(EndReason::Completed) {
        return Ok(outcome);
    }
    match progress.phase {
        Phase::Plan => {
            enter(&step, Progress { phase: Phase::Execute, ..progress }, EXECUTE.into()).await?;
        }
        Phase::Execute => {
            enter(&step, Progress { phase: Phase::Verify, ..progress }, VERIFY.into()).await?;
        }
        Phase::Verify => {
            let Some(evidence) = failure(&step, &reply.message.text(), config).await? else {
                return Ok(outcome);
            };
            return rework(&step, progress, &evidence, config).await;
        }
    }
    Ok(Outcome::Continue)
}

/// Goes back to work after a failed verification, unless there have been too many.
async fn rework(
    step: &Step,
    progress: Progress,
    evidence: &str,
    config: &Config,
) -> Result<Outcome> {
    let failures = progress.failures + 1;
    if failures >= config.max_rounds {
        let message = format!(
            "the work failed verification {failures} times; continue the session to try again"
        );
        let error = Error::new("VERIFICATION_FAILED", message);
        return Ok(Outcome::Stop(EndReason::Error { error }));
    }
    let next = Progress { phase: Phase::Execute, failures, ..progress };
    enter(step, next, format!("{REWORK}{evidence}")).await?;
    Ok(Outcome::Continue)
}

/// Starts with a plan in a new turn, and whenever it takes over from another loop.
async fn resume(step: &Step) -> Result<Progress> {
    let log = step.log();
    let turn = step.at.turn;
    let ours = log.state().await?.loop_instructed;
    if let Some(progress) = log.latest::<Progress>().await?
        && ours
        && progress.turn == turn
    {
        return Ok(progress);
    }
    let progress = Progress { turn, phase: Phase::Plan, failures: 0 };
    enter(step, progress, PLAN.into()).await?;
    Ok(progress)
}

async fn enter(step: &Step, progress: Progress, instruction: String) -> Result<()> {
    let doing = match progress.phase {
        Phase::Plan => "planning, with the workspace read-only",
        Phase::Execute if progress.failures > 0 => "verification failed, so back to work",
        Phase::Execute => "executing the plan",
        Phase::Verify => "verifying",
    };
    let events = vec![
        Record::new(&progress)?,
        Record::new(&UserMessage(Message::from_plugin(step.plugin(), instruction)))?,
        Record::new(&Notice { text: format!("{}: {doing}", step.plugin()) })?,
    ];
    step.log().write(events, false).await?;
    Ok(())
}

/// Whatever its case and its markup.
fn is_failing_verdict(line: &str) -> bool {
    let letters = line.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_uppercase();
    letters.starts_with("VERDICTFAIL") || letters.ends_with("VERDICTFAIL")
}

/// If the verification failed: what the model does not yet know about that.
async fn failure(step: &Step, verdict: &str, config: &Config) -> Result<Option<String>> {
    if verdict.lines().any(is_failing_verdict) {
        return Ok(Some(String::new()));
    }
    let Some(command) = &config.check else { return Ok(None) };
    let notice = Notice { text: format!("{}: checking with `{command}`", step.plugin()) };
    step.log().write(vec![Record::new(&notice)?], true).await?;
    let arguments = serde_json::json!({ "command": command, "description": "Verify the work" });
    let check = Invoke {
        agent: step.agent.clone(),
        call_id: new_id(),
        name: "bash".into(),
        arguments,
        parent: None,
    };
    let output = step.call(&Dispatch(check)).await?;
    if output.meta["exitCode"] == 0 && output.meta["timedOut"] != true {
        return Ok(None);
    }
    Ok(Some(format!("\n\nThe check `{command}` gave:\n{}", text_of(&output.content))))
}
