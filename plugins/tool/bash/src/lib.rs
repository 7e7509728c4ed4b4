//! The `bash` tool: one command in a fresh shell.

mod capture;
mod jobs;
mod live;

use capture::Capture;
use dsh_abi::processes::KEPT_BYTES;
use dsh_abi::tools::{Escalation, Output, ToolContext};
use dsh_abi::world::{Exec, Exit, Printed, Publish};
use dsh_abi::{Context, Result};
use live::Live;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::path::PathBuf;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// How long a command may run if the model does not say.
    timeout_ms: u64,
    /// How long it may run if the model does.
    max_timeout_ms: u64,
    /// How much of each of its two streams the model gets.
    max_output_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { timeout_ms: 120_000, max_timeout_ms: 600_000, max_output_bytes: 48_000 }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Arguments {
    command: String,
    /// What the command does, in a few words, for the user.
    description: Option<String>,
    timeout_ms: Option<f64>,
    workdir: Option<PathBuf>,
    /// Start it as a job, with no time limit.
    #[serde(rename = "run_in_background")]
    run_in_background: Option<bool>,
    #[serde(flatten)]
    _escalation: Escalation,
}

#[derive(Deserialize, JsonSchema)]
struct Port {
    port: u16,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<Exec>();
    let description = format!(
        "Run a command with `bash -c` in a fresh shell, with no terminal and no input. Gives stdout, \
         stderr and a non-zero exit code; the middle of long output is cut. The default time limit \
         is {} s, and the most is {} s.",
        config.timeout_ms / 1000,
        config.max_timeout_ms / 1000
    );
    let publishing = "Let the user open a server that a background command runs in the sandbox. They are asked first.";
    ctx.tool("publish_port", publishing, async |Port { port }, call| {
        let action =
            format!("make port {port} of the sandbox reachable on this machine's loopback");
        call.approve(action).await?;
        let published = call.call(&Publish { port }).await?;
        Ok(format!("The user can open http://127.0.0.1:{published}"))
    })?;
    // A remote world has no way to do that.
    ctx.offer_only_if(&["publish_port"], async |_, ctx| {
        Ok(!ctx.members::<Publish>().await?.is_empty())
    });
    jobs::register(&ctx, config.max_output_bytes)?;
    ctx.tool("bash", &description, async move |arguments, call| run(arguments, &config, call).await)
}

dsh_abi::plugin!(apply, shared);

async fn run(arguments: Arguments, config: &Config, call: ToolContext) -> Result<Output> {
    let asked = arguments.timeout_ms.filter(|limit| *limit >= 1.0).map(|limit| limit as u64);
    let limit = asked.map_or(config.timeout_ms, |limit| limit.min(config.max_timeout_ms));
    let argv = vec!["bash".into(), "-c".into(), arguments.command.clone()];
    let cwd = arguments.workdir.filter(|folder| !folder.as_os_str().is_empty());
    if arguments.run_in_background == Some(true) {
        let label = arguments.description.unwrap_or(arguments.command);
        return jobs::start(argv, cwd, &label, &call).await.map(Into::into);
    }
    // What a program asks for does not go to the model, and it would compute on a part.
    let max_bytes = if call.parent.is_some() { KEPT_BYTES } else { config.max_output_bytes };
    let mut running = call.call(&Exec {
        argv,
        cwd,
        timeout_ms: Some(limit),
        spill_over: Some(max_bytes),
        input: None,
    });
    let mut stdout = Capture::new(max_bytes);
    let mut stderr = Capture::new(max_bytes);
    let mut live = Live::default();
    while let Some(printed) = live.next(&mut running, &call).await? {
        match printed {
            Printed::Stdout(bytes) => stdout.add(&bytes),
            Printed::Stderr(bytes) => stderr.add(&bytes),
        }
    }
    let Exit { code, signal, timed_out, denial, spills: [all_stdout, all_stderr] } =
        running.await?;
    let meta = json!({ "exitCode": code, "signal": signal, "timedOut": timed_out });
    let mut sections = vec![stdout.into_text(all_stdout)];
    let stderr = stderr.into_text(all_stderr);
    if !stderr.is_empty() {
        sections.push(format!("[stderr]\n{stderr}"));
    }
    if timed_out {
        sections.push(format!("[timed out after {limit}ms]"));
    }
    if let Some(signal) = signal {
        sections.push(format!("[killed by signal: {signal}]"));
    }
    if let Some(code) = code
        && code != 0
    {
        sections.push(format!("[exit code: {code}]"));
    }
    if let Some(denial) = denial {
        sections.push(format!("[{denial}]"));
    }
    Ok(Output { meta, ..join(&sections).into() })
}

/// Each section starts a line.
fn join(sections: &[String]) -> String {
    let mut text = String::new();
    for section in sections {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text.push_str(section);
    }
    text
}
