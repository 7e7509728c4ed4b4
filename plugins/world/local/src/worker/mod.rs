//! The side that runs in the confined process, where the kernel decides what is allowed.

mod children;
mod exec;
pub mod files;
mod ports;
mod processes;
mod proxy;
mod relay;
mod search;
mod shell;
mod spill;
mod terminal;

use crate::protocol::{Exec, Glob, Grep, IsBusy, Prepare, Read, ReadFolder, Spill, Stat, Write};
use children::Children;
use dsh_abi::{Context, Result, ResultExt};
use shell::Shell;
use std::path::Path;
use std::rc::Rc;

pub fn start(ctx: &Context, workspace: &Path) -> Result<()> {
    std::env::set_current_dir(workspace)
        .context(|| format!("the workspace {}", workspace.display()))?;
    let shell = Rc::new(Shell::new(Children::adopt(ctx)?));
    processes::provide(shell.clone(), ctx);
    ports::provide(ctx);
    let this = shell.clone();
    ctx.provide(async move |request: Prepare, call| this.prepare(request, &call.root()));
    let this = shell.clone();
    ctx.provide(async move |IsBusy {}, _| Ok(this.children.reap()));
    ctx.provide(async move |Exec(request), call| exec::run(request, &shell, &call).await);
    ctx.provide(async |Read(request), call| files::read(&request.path, &call).await);
    ctx.provide(async |Spill(request), _| Ok(spill::save(&request.content)?.path));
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
