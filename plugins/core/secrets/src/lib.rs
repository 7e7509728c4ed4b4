//! Gives keys to the plugins that name them, and masks them in tool results. It never reads the
//! workspace, so no file there can supply or redirect one.

use dsh_abi::secrets::{Get, Names, Set, is_name};
use dsh_abi::tools::Redact;
use dsh_abi::{Context, Result, ResultExt, bail, code};
use std::env::{VarError, var};
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

/// A shorter value is a placeholder, and masking it would garble ordinary text.
const SHORTEST_MASKED: usize = 8;

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.provide(async |Get { name }, call| get(&name, &call));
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
    ctx.listen(find_leaks);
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
async fn find_leaks(Redact { texts }: Redact, ctx: Context) -> Result<Vec<String>> {
    let names = ctx.declared_secrets().await?;
    let any_stored = ctx.home().join("secrets").exists();
    let values = names
        .iter()
        .filter(|name| any_stored || var(name).is_ok())
        .filter_map(|name| get(name, &ctx).ok()?);
    Ok(values
        .filter(|value| {
            value.len() >= SHORTEST_MASKED && texts.iter().any(|text| text.contains(value))
        })
        .collect())
}
