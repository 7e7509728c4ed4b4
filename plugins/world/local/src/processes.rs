//! The services for processes that outlive their call. Each lives in one of its agent's workers.

use crate::front::ask;
use crate::pool::{Attempt, Explain, Keepers, Number, Return, Use};
use crate::protocol;
use dsh_abi::processes::{List, Process, Read, Signal, Spawn, UNKNOWN, Wait, Write};
use dsh_abi::world::{DENIED, Grant};
use dsh_abi::{Call, Context, Error, Result, Scope, Service, bail, code};

const MAX_RUNNING: usize = 10;

pub fn provide(ctx: &Context) {
    ctx.provide(spawn);
    ctx.provide(async |List { kind }, call| list(kind, &call).await);
    ctx.provide(async |request: Signal, call| {
        route(request.id.clone(), false, protocol::Signal(request), &call).await
    });
    ctx.provide(async |request: Write, call| {
        route(request.id.clone(), true, protocol::WriteInput(request), &call).await
    });
    ctx.provide(async |request: Read, call| {
        let id = request.id.clone();
        let (worker, answer) = find(id, false, protocol::ReadOutput(request), &call).await?;
        let (mut output, signs) = answer;
        if !signs.lines.is_empty() || !signs.refused.is_empty() || output.exit.is_some() {
            let attempt =
                Attempt::Command { text: String::new(), cwd: Grant::of(&call)?.cwd, signs };
            output.denial = call.call(&Explain { worker, attempt }).await?;
        }
        Ok(output)
    });
    ctx.reattaching().provide(async |request: Wait, call| {
        route(request.id.clone(), false, protocol::Wait(request), &call).await
    });
}

async fn spawn(mut request: Spawn, call: Call<Spawn>) -> Result<String> {
    request.cwd = crate::front::folder(request.cwd, &call)?;
    let all = list(request.kind.clone(), &call).await?;
    let running: Vec<_> = all.iter().filter(|it| it.exit.is_none()).map(|it| &*it.id).collect();
    if running.len() >= MAX_RUNNING {
        bail!(
            "{MAX_RUNNING} are running, which is the limit; first end one of {}",
            running.join(", ")
        );
    }
    let owner = Grant::of(&call)?.owner;
    let number = call.call(&Number { owner, kind: request.kind.clone() }).await?;
    let id = format!("{}-{number}", request.kind);
    let (ticket, started) = ask(&call, Use::Keep, &protocol::Spawn(id.clone(), request)).await?;
    let given_back = ticket.give_back(Return::MayBeBusy, None).await;
    started?;
    given_back?;
    Ok(id)
}

fn is_gone(error: &Error) -> bool {
    error.is(UNKNOWN) || error.is(code::NO_SERVICE) || error.facts.contains_key("delivered")
}

async fn list(kind: String, ctx: &Context) -> Result<Vec<Process>> {
    let request = protocol::List(List { kind });
    let mut all = Vec::new();
    for (scope, _) in ctx.call(&Keepers { owner: Grant::of(ctx)?.owner }).await? {
        match ctx.in_scope(scope).call(&request).await {
            Err(error) if is_gone(&error) => {}
            listed => all.extend(listed?),
        }
    }
    all.sort_by(|a: &Process, b| (a.id.len(), &a.id).cmp(&(b.id.len(), &b.id)));
    Ok(all)
}

async fn route<W: Service>(
    id: String,
    steers: bool,
    request: W,
    ctx: &Context,
) -> Result<W::Reply> {
    let (_, reply) = find(id, steers, request, ctx).await?;
    Ok(reply)
}

/// Gives the worker that has the process, and its answer. Input steers a process, so it would lend
/// the caller all that the process may do.
async fn find<W: Service>(
    id: String,
    steers: bool,
    request: W,
    ctx: &Context,
) -> Result<(Scope, W::Reply)> {
    let grant = Grant::of(ctx)?;
    let mut passed_over = false;
    for (scope, theirs) in ctx.call(&Keepers { owner: grant.owner.clone() }).await? {
        if steers && !grant.covers(&theirs) {
            passed_over = true;
            continue;
        }
        match ctx.in_scope(scope).call(&request).await {
            Err(error) if is_gone(&error) => {}
            answer => return Ok((scope, answer?)),
        }
    }
    if passed_over {
        bail!(DENIED => "`{id}` is not among the processes that this call may steer; it may have been started with a wider grant");
    }
    bail!(UNKNOWN => "there is no `{id}`; those of an earlier run or connection have ended with it")
}
