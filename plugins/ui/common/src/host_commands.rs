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
    ctx.command("plugins", "List the rows and their states", async |_, ctx| {
        let status = ctx.call(&Inspect {}).await?;
        let rows = status["rows"].as_array().into_iter().flatten().map(|row| {
            let [id, name, state, error] =
                ["id", "name", "state", "error"].map(|key| row[key].as_str().unwrap_or_default());
            format!("{id:12} {name:20} {state} {error}").trim_end().to_owned()
        });
        let held = status["held"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|path| format!("held until /reload: {path}"));
        Ok(rows.chain(held).collect::<Vec<_>>().join("\n"))
    })
}

async fn swap_loop(Command { words, .. }: Command, ctx: Context) -> Result<Reply> {
    let row = loop_row(&ctx).await?;
    if row.contains('/') {
        bail!("this agent's loop comes from its preset");
    }
    let name = match &*words.join(" ") {
        "" => {
            let loops = [
                ("react", "ask the model, run its tools, repeat"),
                ("plan", "plan without writing, execute, verify"),
            ];
            let choices = loops
                .map(|(name, about)| (format!("{name:8}{about}"), format!("/loop {name}")))
                .into();
            return Ok(Reply {
                text: "`/loop PATH` takes a library of your own.".into(),
                choices,
                session: None,
            });
        }
        short @ ("react" | "plan") => format!("loop-{short}"),
        name => name.into(),
    };
    ctx.call(&Set { row, name }).await.map(Into::into)
}
