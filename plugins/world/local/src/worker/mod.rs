//! The side that runs in the confined process, where the kernel decides what is allowed.

mod bridge;
mod children;
mod exec;
pub mod files;
mod processes;
mod search;
mod spill;
mod terminal;

use crate::protocol::{Exec, Glob, Grep, IsBusy, Read, ReadFolder, Spill, Stat, Write};
use children::Children;
use dsh_abi::{Context, Result, ResultExt};
use std::path::Path;

pub fn start(ctx: &Context, workspace: &Path) -> Result<()> {
    std::env::set_current_dir(workspace)
        .context(|| format!("the workspace {}", workspace.display()))?;
    let children = Children::adopt(ctx)?;
    processes::provide(children.clone(), ctx);
    let watched = children.clone();
    ctx.provide(async move |IsBusy {}, _| Ok(watched.reap()));
    ctx.provide(async move |Exec(request), call| exec::run(request, &children, &call).await);
    ctx.provide(async |Read(request), call| files::read(&request.path, &call).await);
    ctx.provide(async |request, call| bridge::start(request, call.root()));
    ctx.provide(async |Spill(request), _| spill::save(&request.content).map(|(_, path)| path));
    ctx.provide(async |ReadFolder(request), _| files::names_in(&request.path));
    ctx.provide(async |Stat(request), _| files::locate(&request.path));
    ctx.provide(async |Write(request), _| files::write(&request));
    ctx.provide(async |Glob(request), call| {
        search::run(&call, move |stop| search::glob(&request, stop)).await
    });
    ctx.provide(async |Grep(request), call| {
        search::run(&call, move |stop| search::grep(&request, stop)).await
    });
    Ok(())
}
