//! Code Mode: the model writes a program that calls its tools, and reads only what that prints.

mod calls;
mod declarations;
mod engine;

use dsh_abi::models::{Choose, ToolSpec};
use dsh_abi::prompt::{Placement, Section};
use dsh_abi::tools::{Escalation, Resolve, ToolContext};
use dsh_abi::{Context, Error, Received, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use std::time::Duration;

const NAME: &str = "run_code";
const DESCRIPTION: &str = "Run the body of an async JavaScript function, with no type annotations. It has \
`tools` and `console.log`, and no imports, timers or state between runs. A tool that fails throws. You get only \
what it prints or returns.";
/// Enough of a failed program's output to tell how far it came.
const PRINTED_BEFORE_FAILURE: usize = 16_000;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// `both` offers `run_code` beside the other tools, and `code` in their place.
    mode: Mode,
    /// How long a program may compute.
    compute_ms: u32,
    /// How long it may take, with its calls.
    timeout_ms: u64,
    /// How much memory it may use.
    heap_bytes: usize,
    /// Makes this instance the engine.
    #[schemars(skip)]
    enclosed: bool,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Both,
    Code,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            mode: Mode::Both,
            compute_ms: 60_000,
            timeout_ms: 600_000,
            heap_bytes: 512 << 20,
            enclosed: false,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    code: String,
    /// What it does, in a few words, for the user.
    #[expect(dead_code, reason = "interfaces read it from the log")]
    description: Option<String>,
    #[serde(flatten)]
    _escalation: Escalation,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    if config.enclosed {
        engine::start(&ctx);
        return Ok(());
    }
    ctx.needs::<Resolve>();
    if config.mode == Mode::Code {
        ctx.intercept(async |resolve: Received<Resolve>, next| {
            let mut tools = next.run(&resolve).await?;
            tools.retain(|tool| resolve.for_code || tool.name == NAME);
            Ok(tools)
        });
    }
    ctx.provide_member("code", &Placement { order: 190 }, async |Section(about), call| {
        let tools = callable(&about.agent, &call).await?;
        Ok(format!("In `{NAME}`:\n```ts\n{}\n```", declarations::of(&tools)))
    })?;
    ctx.tool(NAME, DESCRIPTION, async move |arguments: Arguments, call| {
        run(arguments.code, &config, &call).await
    })
}

dsh_abi::plugin!(apply, shared);

async fn callable(agent: &str, ctx: &Context) -> Result<Vec<ToolSpec>> {
    let model = ctx.call(&Choose { agent: agent.into(), ..Choose::default() }).await?;
    let mut tools =
        ctx.call(&Resolve { agent: agent.into(), model, for_code: true, state: None }).await?;
    tools.retain(|tool| tool.name != NAME);
    Ok(tools)
}

async fn run(code: String, config: &Config, call: &ToolContext) -> Result<String> {
    let offered: Vec<_> =
        callable(&call.agent, call).await?.into_iter().map(|tool| tool.name).collect();
    let program =
        engine::Run { code, compute_ms: config.compute_ms.into(), heap_bytes: config.heap_bytes };
    let limit = Duration::from_millis(config.timeout_ms);
    let mut printed = String::new();
    let ran = call.timeout(limit, calls::run(&program, &offered, &mut printed, call)).await;
    match ran.unwrap_or_else(|| Err(Error::msg(format_args!("it took over {limit:?}")))) {
        Ok(()) if printed.is_empty() => Ok("The program printed nothing.".into()),
        Ok(()) => Ok(printed),
        Err(error) => Err(failure(&error, &printed)),
    }
}

fn failure(error: &Error, printed: &str) -> Error {
    let start = printed.ceil_char_boundary(printed.len().saturating_sub(PRINTED_BEFORE_FAILURE));
    let last = &printed[start..];
    let before = if last.is_empty() { "" } else { "\nIt had printed:\n" };
    Error::new(
        &error.code,
        format_args!("the program failed: {:.4000}{before}{last}", error.message),
    )
}
