//! The world's services, each of which borrows the worker for its call's grant.

use crate::paths::real;
use crate::pool::{Attempt, Borrow, FindServer, GiveBack, Pool, Return, Use};
use crate::{Config, network, processes, prompt, protocol};
use dsh_abi::message::new_id;
use dsh_abi::world::{self, DENIED, Grant};
use dsh_abi::{Call, Context, Result, Service, bail, code, in_home};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub fn start(ctx: &Context, config: Config) -> Result<()> {
    let config = Rc::new(config);
    Pool::start(ctx, config.clone())?;
    ctx.provide(network::dial);
    ctx.provide(exec);
    ctx.provide(publish);
    processes::provide(ctx);
    ctx.provide(async |world::Which { programs }, _| {
        Ok(programs.into_iter().filter(|it| is_installed(it)).collect())
    });
    ctx.provide(async |world::RepositoryDepth {}, call| {
        let workspace = real(&Grant::of(&call)?.workspace);
        let root = crate::git::root_of(&workspace).unwrap_or(&workspace);
        Ok(workspace.iter().count() - root.iter().count())
    });
    ctx.provide(async |mut request: world::ReadFolder, call| {
        resolve(&mut request.path, &call)?;
        check_exists(&request.path, &call)?;
        read(&call, request.path.clone(), protocol::ReadFolder(request)).await
    });
    ctx.provide(async |request: world::Spill, call| {
        read(&call, PathBuf::new(), protocol::Spill(request)).await
    });
    ctx.provide(async |mut request: world::Stat, call| {
        resolve(&mut request.path, &call)?;
        let (ticket, located) = ask(&call, Use::Read, &protocol::Stat(request)).await?;
        ticket.give_back(Return::StartedNothing, None).await?;
        located
    });
    ctx.provide(async |mut request: world::Read, call| {
        resolve(&mut request.path, &call)?;
        check_exists(&request.path, &call)?;
        read(&call, request.path.clone(), protocol::Read(request)).await
    });
    ctx.provide(write);
    ctx.provide(async |mut request: world::Glob, call| {
        resolve(&mut request.path, &call)?;
        read(&call, request.path.clone(), protocol::Glob(request)).await
    });
    ctx.provide(async |mut request: world::Grep, call| {
        resolve(&mut request.path, &call)?;
        read(&call, request.path.clone(), protocol::Grep(request)).await
    });
    let shared = config.clone();
    ctx.provide(async move |world::Withheld {}, call| {
        Ok(crate::policy::withheld(&shared, &call.declared_secrets().await?))
    });
    prompt::provide(config, ctx)
}

/// Makes a path start from the call's folder, since a worker is always in the workspace.
fn resolve(path: &mut PathBuf, ctx: &Context) -> Result<()> {
    for name in ["TMPDIR", "HOME", "PWD"] {
        if path.starts_with(format!("${name}")) || path.starts_with(format!("${{{name}}}")) {
            bail!(code::USAGE => "only a shell expands ${name}; give the path that `echo ${name}` prints");
        }
    }
    *path = Grant::of(ctx)?.cwd.join(in_home(&path));
    Ok(())
}

/// The folder that a command starts in. `None` stands for the workspace.
pub fn folder(named: Option<PathBuf>, ctx: &Context) -> Result<Option<PathBuf>> {
    let cwd = Grant::of(ctx)?.cwd;
    match named {
        Some(named) => Ok(Some(cwd.join(in_home(named)))),
        None if cwd.as_os_str().is_empty() => Ok(None),
        None => Ok(Some(cwd)),
    }
}

/// Asking for what is not there should not cost the start of a worker.
fn check_exists(path: &Path, ctx: &Context) -> Result<()> {
    let workspace = Grant::of(ctx)?.workspace;
    let whole = workspace.join(path);
    if !whole.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(());
    }
    // The sandbox has a `/tmp` of its own, but for the folder there that holds the workspace.
    if let Some(first) = first_below_tmp(&whole)
        && Some(first) != first_below_tmp(&workspace)
    {
        return Ok(());
    }
    Err(crate::worker::files::not_found(path))
}

/// The name of the entry of `/tmp` that a path leads into.
fn first_below_tmp(path: &Path) -> Option<OsString> {
    let path = real(path);
    let below = path.strip_prefix("/tmp").ok()?;
    below.iter().next().map(Into::into)
}

fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

async fn exec(mut request: world::Exec, call: Call<world::Exec>) -> Result<world::Exit> {
    request.cwd = folder(request.cwd, &call)?;
    let cwd = request.cwd.clone().unwrap_or_default();
    let text = match &request.argv[..] {
        [_, flag, script, ..] if flag == "-c" => script.clone(),
        words => words.join(" "),
    };
    let (ticket, ended) = ask(&call, Use::Run, &protocol::Exec(request)).await?;
    let protocol::Ended { mut exit, busy, signs } = match ended {
        Err(error) if error.is(world::NOT_FOUND) => {
            let told =
                ticket.give_back(Return::StartedNothing, Some(Attempt::Reading(cwd))).await?;
            bail!(world::NOT_FOUND => "{}", told.unwrap_or(error.message));
        }
        ended => ended?,
    };
    let state = if busy { Return::MayBeBusy } else { Return::Quiet };
    exit.denial = ticket.give_back(state, Some(Attempt::Command { text, cwd, signs })).await?;
    Ok(exit)
}

async fn publish(
    world::Publish { port }: world::Publish,
    call: Call<world::Publish>,
) -> Result<u16> {
    let owner = Grant::of(&call)?.owner;
    let Some((worker, is_outside)) = call.call(&FindServer { owner, port }).await? else {
        bail!(
            "nothing in the sandbox answers on port {port}; start the server in the background first"
        );
    };
    if is_outside {
        return Ok(port);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let outside = listener.local_addr()?.port();
    call.in_scope(worker).call(&protocol::Bridge { listener: listener.into(), port }).await?;
    Ok(outside)
}

async fn read<S, W>(call: &Call<S>, path: PathBuf, request: W) -> Result<S::Reply>
where
    S: Service,
    W: Service<Item = S::Item, Reply = S::Reply>,
{
    let (ticket, result) = ask(call, Use::Read, &request).await?;
    // What is private may look missing or half empty, and the model should not take that for fact.
    match ticket.give_back(Return::StartedNothing, Some(Attempt::Reading(path.clone()))).await? {
        Some(refusal) => bail!(DENIED => "the sandbox hides {}. {refusal}", path.display()),
        None => result,
    }
}

async fn write(mut request: world::Write, call: Call<world::Write>) -> Result<String> {
    resolve(&mut request.path, &call)?;
    let path = request.path.clone();
    let (ticket, result) = ask(&call, Use::Write, &protocol::Write(request)).await?;
    let attempt = Attempt::Writing { path, failed: result.is_err() };
    match (ticket.give_back(Return::StartedNothing, Some(attempt)).await?, result) {
        (Some(told), Ok(_)) => bail!(DENIED => "{told}"),
        (Some(told), Err(error)) => bail!(DENIED => "{error}. {told}"),
        (None, Err(error)) if error.is(DENIED) => bail!("{error}"),
        (None, result) => result,
    }
}

pub async fn ask<S: Service, W: Service<Item = S::Item>>(
    call: &Call<S>,
    purpose: Use,
    request: &W,
) -> Result<(Ticket, Result<W::Reply>)> {
    let grant = Grant { cwd: PathBuf::new(), ..Grant::of(call)? };
    let mut may_repeat = true;
    loop {
        let mut ticket = Ticket { ctx: call.root(), id: new_id(), crashed: false };
        let borrow = Borrow { ticket: ticket.id.clone(), grant: grant.clone(), purpose };
        let worker = call.call(&borrow).await?;
        let result = call.in_scope(worker).call(request).forward(call).await;
        if let Err(error) = &result
            && error.is(code::CRASHED)
        {
            ticket.crashed = true;
            if may_repeat && error.facts.contains_key("delivered") {
                may_repeat = false;
                continue;
            }
        }
        return Ok((ticket, result));
    }
}

/// Gives the worker back when the call ends, also if it is cancelled.
pub struct Ticket {
    ctx: Context,
    /// Empty once the worker has been given back.
    id: String,
    crashed: bool,
}

impl Ticket {
    fn returned(&mut self, state: Return, attempt: Option<Attempt>) -> GiveBack {
        let state = if self.crashed { Return::Crashed } else { state };
        GiveBack { ticket: std::mem::take(&mut self.id), state, attempt }
    }

    /// Awaited, so that a person's edit right after the result is not held. Gives what the model
    /// should be told.
    pub async fn give_back(
        mut self,
        state: Return,
        attempt: Option<Attempt>,
    ) -> Result<Option<String>> {
        let returned = self.returned(state, attempt);
        Ok(self.ctx.parallel(&returned).await?.into_iter().flatten().next())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.id.is_empty() {
            let returned = self.returned(Return::MayBeBusy, None);
            let _ = self.ctx.emit(&returned);
        }
    }
}
