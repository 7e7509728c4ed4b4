//! Skills: instructions that the model loads when it needs them. They are only text.

mod catalog;

use dsh_abi::in_home;
use dsh_abi::prompt::{PerTurn, Placement, Section};
use dsh_abi::world::Stat;
use dsh_abi::{Context, Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::PathBuf;
use std::rc::Rc;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// Further folders of skills, on this machine. They come after the workspace's and before the home's.
    folders: Vec<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    name: String,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let own =
        config.folders.into_iter().chain([ctx.home().join("skills"), "~/.agents/skills".into()]);
    let own: Vec<_> = own.map(in_home).collect();
    ctx.declare_readable(&own)?;
    let catalogs = PerTurn::new(&ctx);
    let skills = Rc::new(async move |about, ctx: Context| {
        catalogs.get(&about, catalog::read(&own, &about, &ctx)).await
    });

    let all = skills.clone();
    ctx.provide_member("skills", &Placement { order: 150 }, async move |Section(about), call| {
        let skills = all(about, (*call).clone()).await?;
        if skills.is_empty() {
            return Ok(String::new());
        }
        let mut text = String::from("When a skill fits the task, first load it with `skill`:");
        for (name, skill) in skills.iter() {
            text += &format!("\n- {name}: {}", skill.description);
        }
        Ok(text)
    })?;
    let all = skills.clone();
    ctx.offer_only_if(&["skill"], async move |asked, ctx| {
        Ok(!all(asked.about, ctx).await?.is_empty())
    });
    ctx.parallel_tool(
        "skill",
        "Load a skill's instructions.",
        async move |Arguments { name }, call| {
            let about = call.log(&call.agent).state().await?.assemble();
            let all = skills(about, (*call).clone()).await?;
            let Some(skill) = all.get(&name) else {
                bail!(
                    "there is no skill `{name}`; there are: {}",
                    all.keys().cloned().collect::<Vec<_>>().join(", ")
                );
            };
            let mut folder = skill.file.parent().unwrap_or(&skill.file).to_owned();
            if folder.is_relative() {
                folder = call.at_workspace()?.call(&Stat { path: folder }).await?.path;
            }
            Ok(format!("The skill's own files are in {}.\n\n{}", folder.display(), skill.body))
        },
    )
}

dsh_abi::plugin!(apply, shared);
