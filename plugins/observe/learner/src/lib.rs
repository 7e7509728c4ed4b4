//! Propose, approve, land, observe. A lesson is an instruction or tools to hide, and can be nothing
//! else, so none can widen a permission.

mod command;
mod facts;
mod patterns;

use dsh_abi::prompt::{Placement, Section};
use dsh_abi::tools::Withhold;
use dsh_abi::{Context, Result, store};
use patterns::Pattern;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::rc::Rc;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// What `dsh-host learn approve` has landed.
    lessons: Vec<Lesson>,
    /// Makes this row the `learn` command.
    #[serde(skip_serializing)]
    command: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Lesson {
    /// The workspace that it is for.
    workspace: PathBuf,
    /// What was found, which decides what it does.
    pattern: Pattern,
    /// When it landed, in milliseconds since the epoch.
    #[serde(default)]
    landed_at: u64,
}

async fn apply(ctx: Context, Config { lessons, command }: Config) -> Result<()> {
    if command {
        ctx.needs::<store::List>();
        ctx.provide(command::main);
        return Ok(());
    }
    let lessons = Rc::new(lessons);
    let all = lessons.clone();
    ctx.provide_member("learned", &Placement { order: 990 }, async move |Section(about), _| {
        let here = all.iter().filter(|it| it.workspace == about.cwd);
        Ok(here.filter_map(|it| it.pattern.instruction()).collect::<Vec<_>>().join("\n"))
    })?;
    ctx.listen(async move |asked: Withhold, _| {
        let here = lessons.iter().filter(|it| it.workspace == asked.about.cwd);
        Ok(here.flat_map(|it| it.pattern.hidden()).cloned().collect())
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);
