//! Commands about the rows of the host. What they change comes back as a reload.

use crate::glance::loop_row;
use dsh_abi::commands::{Command, Reply};
use dsh_abi::host::{Inspect, Reload, Set};
use dsh_abi::{Context, Result, bail};

pub fn register(ctx: &Context) -> Result<()> {
    ctx.command("loop [PLUGIN]", "Swap the agent loop, also in mid-turn", swap_loop)?;
    ctx.command("reload", "Apply changed layers and libraries, held ones too", async |_, ctx| {
        ctx.call(&Reload {}).await
    })?;
    ctx.command("plugins", "List the rows and their states", list_rows)
}

async fn list_rows(_: Command, ctx: Context) -> Result<String> {
    let status = ctx.call(&Inspect {}).await?;
    let mut lines = Vec::new();
    for row in status["rows"].as_array().into_iter().flatten() {
        let field = |key: &str| row[key].as_str().unwrap_or_default();
        let line = format!(
            "{:12} {:20} {} {}",
            field("id"),
            field("name"),
            field("state"),
            field("error")
        );
        lines.push(line.trim_end().to_owned());
    }
    for path in status["held"].as_array().into_iter().flatten() {
        lines.push(format!("held until /reload: {path}"));
    }
    Ok(lines.join("\n"))
}

async fn swap_loop(Command { words, .. }: Command, ctx: Context) -> Result<Reply> {
    let row = loop_row(&ctx).await?;
    if row.contains('/') {
        bail!("this agent's loop comes from its preset");
    }
    let name = match &*words.join(" ") {
        "" => return Ok(bundled_loops()),
        short @ ("react" | "plan") => format!("loop-{short}"),
        name => name.into(),
    };
    ctx.call(&Set { row, name }).await.map(Into::into)
}

fn bundled_loops() -> Reply {
    let choice = |name: &str, about: &str| (format!("{name:8}{about}"), format!("/loop {name}"));
    Reply {
        text: "`/loop PATH` takes a library of your own.".into(),
        choices: vec![
            choice("react", "ask the model, run its tools, repeat"),
            choice("plan", "plan without writing, execute, verify"),
        ],
        session: None,
    }
}
