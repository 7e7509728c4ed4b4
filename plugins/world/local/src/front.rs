//! The world's services, each of which borrows the worker for its call's grant.

use crate::pool::{Borrow, GiveBack, Hides, Loan, Pool, Return, Use};
use crate::{Config, policy, processes, protocol};
use dsh_abi::message::new_id;
use dsh_abi::prompt::{Placement, Section};
use dsh_abi::world::{self, DENIED, Grant, SandboxMode};
use dsh_abi::{Call, Context, Result, Service, bail, code};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

pub fn start(ctx: &Context, config: Config) -> Result<()> {
    Pool::start(ctx, config)?;
    ctx.provide(exec);
    ctx.provide(publish);
    processes::provide(ctx);
    ctx.provide(async |world::Which { programs }, _| {
        Ok(programs.into_iter().filter(|it| is_installed(it)).collect())
    });
    ctx.provide(async |world::RepositoryDepth {}, call| {
        Ok(crate::git::depth(&crate::paths::real(&Grant::of(&call)?.workspace)))
    });
    ctx.provide(async |mut request: world::ReadFolder, call| {
        place(&mut request.path, &call)?;
        check_exists(&request.path, &call)?;
        touch(&call, &request.path.clone(), Use::Read, protocol::ReadFolder(request)).await
    });
    ctx.provide(async |request: world::Spill, call| {
        touch(&call, Path::new(""), Use::Read, protocol::Spill(request)).await
    });
    ctx.provide(async |mut request: world::Stat, call| {
        place(&mut request.path, &call)?;
        touch(&call, &request.path.clone(), Use::Read, protocol::Stat(request)).await
    });
    ctx.provide(async |mut request: world::Read, call| {
        place(&mut request.path, &call)?;
        check_exists(&request.path, &call)?;
        touch(&call, &request.path.clone(), Use::Read, protocol::Read(request)).await
    });
    ctx.provide(async |mut request: world::Write, call| {
        place(&mut request.path, &call)?;
        touch(&call, &request.path.clone(), Use::Write, protocol::Write(request)).await
    });
    ctx.provide(async |mut request: world::Glob, call| {
        place(&mut request.path, &call)?;
        touch(&call, &request.path.clone(), Use::Read, protocol::Glob(request)).await
    });
    ctx.provide(async |mut request: world::Grep, call| {
        place(&mut request.path, &call)?;
        touch(&call, &request.path.clone(), Use::Read, protocol::Grep(request)).await
    });
    ctx.provide_member("world", &Placement { order: 50 }, async |Section(about), _| {
        let grant = Grant { mode: about.mode, workspace: about.cwd, ..Grant::default() };
        let (workspace, system) = (grant.workspace.display(), std::env::consts::OS);
        Ok(format!("The workspace is {workspace}, on {system}. {}", policy::describe(&grant))
            .trim_end()
            .into())
    })?;
    Ok(())
}

/// A worker is always in the workspace.
fn place(path: &mut PathBuf, ctx: &Context) -> Result<()> {
    *path = Grant::of(ctx)?.cwd.join(&path);
    Ok(())
}

pub fn folder(named: Option<PathBuf>, ctx: &Context) -> Result<Option<PathBuf>> {
    let cwd = Grant::of(ctx)?.cwd;
    Ok(named.map(|named| cwd.join(named)).or(Some(cwd).filter(|cwd| !cwd.as_os_str().is_empty())))
}

/// Asking for what is not there should not cost the start of a worker.
fn check_exists(path: &Path, ctx: &Context) -> Result<()> {
    match Grant::of(ctx)?.workspace.join(path).symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(crate::worker::files::not_found(path))
        }
        _ => Ok(()),
    }
}

fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

async fn exec(mut request: world::Exec, call: Call<world::Exec>) -> Result<world::Exit> {
    request.cwd = folder(request.cwd, &call)?;
    let (ticket, loan, ended) = ask(&call, Use::Write, &protocol::Exec(request)).await?;
    let protocol::Ended { mut exit, busy, last_words } = ended?;
    ticket.give_back(if busy { Return::MayBeBusy } else { Return::Quiet }).await?;
    // With a loopback of its own, the sandbox also looks like a machine whose servers are down.
    let unanswered =
        ["ECONNREFUSED", "Connection refused", "Couldn't connect", "Could not connect"];
    let offline = !loan.denials.is_empty()
        && !Grant::of(&call)?.network
        && unanswered.iter().any(|it| last_words.contains(it));
    let refused = offline || loan.denials.iter().any(|phrase| last_words.contains(phrase));
    exit.denial = refused.then_some(loan.limits);
    Ok(exit)
}

async fn publish(
    world::Publish { port }: world::Publish,
    call: Call<world::Publish>,
) -> Result<u16> {
    let grant = Grant::of(&call)?;
    if grant.network || grant.mode == SandboxMode::DangerFullAccess {
        return Ok(port);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let outside = listener.local_addr()?.port();
    let (ticket, _, bridged) =
        ask(&call, Use::Read, &protocol::Bridge { listener: listener.into(), port }).await?;
    bridged.and(ticket.give_back(Return::StartedNothing).await).map(|()| outside)
}

async fn touch<S, W>(call: &Call<S>, path: &Path, purpose: Use, request: W) -> Result<S::Reply>
where
    S: Service,
    W: Service<Item = S::Item, Reply = S::Reply>,
{
    let (ticket, loan, result) = ask(call, purpose, &request).await?;
    if ticket.state != Return::Crashed {
        ticket.give_back(Return::StartedNothing).await?;
    }
    let Err(error) = &result else { return result };
    // A hidden folder may look empty from inside, and the model should not take that for fact.
    let hides = Hides { worker: loan.scope, path: crate::paths::real(&loan.workspace.join(path)) };
    match () {
        () if error.is(world::NOT_FOUND) && call.call(&hides).await? => {
            bail!(DENIED => "the sandbox hides {}. {}", hides.path.display(), loan.limits)
        }
        () if error.is(DENIED) && loan.limits.is_empty() => bail!("{error}"),
        () if error.is(DENIED) => bail!(DENIED => "{error}. {}", loan.limits),
        () => result,
    }
}

pub async fn ask<S: Service, W: Service<Item = S::Item>>(
    call: &Call<S>,
    purpose: Use,
    request: &W,
) -> Result<(Ticket, Loan, Result<W::Reply>)> {
    let (grant, mut may_repeat) = (Grant { cwd: PathBuf::new(), ..Grant::of(call)? }, true);
    loop {
        let mut ticket = Ticket { ctx: call.root(), id: new_id(), state: Return::MayBeBusy };
        let loan =
            call.call(&Borrow { ticket: ticket.id.clone(), grant: grant.clone(), purpose }).await?;
        let result = call.in_scope(loan.scope).call(request).forward(call).await;
        if let Some(error) = result.as_ref().err().filter(|error| error.is(code::CRASHED)) {
            ticket.state = Return::Crashed;
            if error.facts.contains_key("delivered") && std::mem::take(&mut may_repeat) {
                continue;
            }
        }
        return Ok((ticket, loan, result));
    }
}

/// Gives the worker back when the call ends, also if it is cancelled.
pub struct Ticket {
    ctx: Context,
    id: String,
    state: Return,
}

impl Ticket {
    /// Awaited, so that a person's edit right after the result is not held.
    pub async fn give_back(mut self, state: Return) -> Result<()> {
        let ticket = std::mem::take(&mut self.id);
        self.ctx.parallel(&GiveBack { ticket, state }).await.map(drop)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.id.is_empty() {
            let _ = self.ctx.emit(&GiveBack { ticket: self.id.clone(), state: self.state });
        }
    }
}
