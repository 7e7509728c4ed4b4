//! Gives keys to the plugins that name them. It never reads the workspace, so no file there can
//! supply or redirect one.

use dsh_abi::secrets::Get;
use dsh_abi::{Context, Result, bail};
use std::env::{VarError, var};

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.provide(async |Get { name }, _| match var(&name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("the variable {name} is not UTF-8; set it again"),
    });
    Ok(())
}

dsh_abi::plugin!(apply);
