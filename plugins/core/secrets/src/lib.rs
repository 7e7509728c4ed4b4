//! Gives keys to the plugins that name them, and masks them in tool results. It never reads the
//! workspace, so no file there can supply or redirect one.

mod commands;

use commands::Commands;
use dsh_abi::secrets::{Get, IsSet, Names, Set, is_name};
use dsh_abi::tools::Redact;
use dsh_abi::{Context, Result, ResultExt, bail, code};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::env::{VarError, var};
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;

/// A shorter value is a placeholder, and masking it would garble ordinary text.
const SHORTEST_MASKED: usize = 8;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// By a secret's name: a shell command that prints it. Its variable and a stored value come first.
    commands: BTreeMap<String, String>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let commands = Rc::new(Commands::new(config.commands));
    let shared = commands.clone();
    ctx.provide(async move |Get { name }, call| match get(&name, &call)? {
        Some(value) => Ok(Some(value)),
        None => shared.get(&name, &call).await,
    });
    let shared = commands.clone();
    ctx.provide(async move |IsSet { name }, call| {
        Ok(shared.has(&name) || get(&name, &call)?.is_some())
    });
    ctx.provide(async |Set { name, value }, call| {
        set(&name, value, &call).context(|| format!("cannot store {name}"))
    });
    ctx.provide(async |Names {}, call| {
        let files = call.home().join("secrets").read_dir().into_iter().flatten().flatten();
        Ok(files
            .filter_map(|file| file.file_name().into_string().ok())
            .filter(|name| is_name(name))
            .collect())
    });
    ctx.listen(async move |redact, ctx| find_leaks(redact, &commands, &ctx).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

fn file(name: &str, ctx: &Context) -> Result<PathBuf> {
    if !is_name(name) {
        bail!(code::USAGE => "a secret's name has only letters, digits and `_`");
    }
    Ok(ctx.home().join("secrets").join(name))
}

fn get(name: &str, ctx: &Context) -> Result<Option<String>> {
    let value = match var(name) {
        Ok(value) if !value.trim().is_empty() => value,
        Err(VarError::NotUnicode(_)) => bail!("the variable {name} is not UTF-8; set it again"),
        _ => match fs::read_to_string(file(name, ctx)?) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            stored => stored.context(|| format!("cannot read the secret {name}"))?,
        },
    };
    Ok(Some(value.trim().into()))
}

fn set(name: &str, value: Option<String>, ctx: &Context) -> Result<()> {
    let path = file(name, ctx)?;
    let folder = ctx.home().join("secrets");
    let Some(value) = value else { return Ok(fs::remove_file(path)?) };
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    dsh_abi::save_privately(&path, value.as_bytes())
}

/// Services quote the token that they were sent, and a tool may pass that on.
async fn find_leaks(
    Redact { texts }: Redact,
    commands: &Commands,
    ctx: &Context,
) -> Result<Vec<String>> {
    let any_stored = ctx.home().join("secrets").exists();
    let mut values = commands.values();
    for name in ctx.declared_secrets().await? {
        if any_stored || var(&name).is_ok() {
            values.extend(get(&name, ctx).unwrap_or_default());
        }
    }
    values.retain(|value| {
        value.len() >= SHORTEST_MASKED && texts.iter().any(|text| text.contains(value))
    });
    Ok(values)
}
