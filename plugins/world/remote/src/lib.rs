//! The files and processes of another machine.
//!
//! The far end is this same program, with that machine's own `world-local` and sandboxes. So the row
//! only carries calls there, each with its grant.

mod dial;
mod far_end;
mod link;
mod wire;

use dsh_abi::agents::Closed;
use dsh_abi::approval::Revoked;
use dsh_abi::host::{Mount, OpenScope, Release};
use dsh_abi::prompt::{Assemble, PerTurn, Placement, Section};
use dsh_abi::world::Grant;
use dsh_abi::{
    Bytes, Call, Context, Event, Pending, Result, Scope, Service, bail, code, pack, service, unpack,
};
use futures_util::lock::Mutex;
use link::Forward;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use wire::{Request, for_each_service};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// What runs a program there, with its input: `[ssh, box]`, or `[docker, exec, -i, box]`.
    command: Vec<String>,
    /// The workspace there. The default is the same path as here.
    workspace: Option<PathBuf>,
    /// A dsh-host that is installed there. Without it, this one is copied to `~/.cache/dsh-host`.
    binary: Option<String>,
    #[schemars(skip)]
    role: Role,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Role {
    #[default]
    Front,
    Link,
    FarEnd,
}

/// Gives the scope of the row that holds the connection.
#[derive(Serialize, Deserialize)]
struct Linked {}

service!(Linked = "world-remote/link" -> Scope);

async fn apply(ctx: Context, config: Config) -> Result<()> {
    match config.role {
        Role::FarEnd => {
            ctx.provide(far_end::main);
        }
        Role::Link => link::start(&ctx, config),
        Role::Front if config.command.is_empty() => {
            bail!(code::BAD_CONFIG => "it needs a `command`, such as [ssh, box]")
        }
        Role::Front if config.workspace.as_ref().is_some_and(|path| path.is_relative()) => {
            bail!(code::BAD_CONFIG => "`workspace` must start with `/`")
        }
        Role::Front => front(&ctx, Rc::new(config))?,
    }
    Ok(())
}

dsh_abi::plugin!(apply, shared);

fn front(ctx: &Context, config: Rc<Config>) -> Result<()> {
    provide_link(ctx, &config);
    macro_rules! provide {
        ($($service:ty),*) => {$(
            let own = config.clone();
            let endless = <$service>::NAME == dsh_abi::processes::Wait::NAME;
            let place = if endless { ctx.reattaching() } else { ctx.root() };
            place.provide(async move |request: $service, call| pass_on(request, &own, &call).await);
        )*};
    }
    for_each_service!(provide);
    ctx.listen(async |closed: Closed, ctx| notify(closed, &ctx).await);
    ctx.listen(async |revoked: Revoked, ctx| notify(revoked, &ctx).await);
    let texts = PerTurn::new(ctx);
    ctx.provide_member("world", &Placement { order: 50 }, async move |Section(about), call| {
        texts.get(&about, section(&about, &config, &call)).await
    })?;
    Ok(())
}

/// The far end's words for its policy.
async fn section(about: &Assemble, config: &Config, ctx: &Context) -> Result<String> {
    let cwd = config.workspace.clone().unwrap_or(about.cwd.clone());
    let there = Assemble { cwd, ..about.clone() };
    let granted = ctx.log(&about.agent).state().await?.grant();
    let grant = moved(Grant::left_by(&[granted])?, config);
    let answer = send(Section::NAME, Some(grant), pack(&there)?, ctx).await?;
    unpack(&answer.await?)
}

/// Mounts the row that holds the connection at the first call, and again if its config has changed.
fn provide_link(ctx: &Context, config: &Config) {
    let wanted = Config { role: Role::Link, workspace: None, ..config.clone() };
    let mounting = Mutex::new(());
    ctx.stateful(RefCell::new(None::<(Config, Scope)>)).provide(
        async move |linked, Linked {}, call| {
            let _mounting = mounting.lock().await;
            let ctx = call.root();
            let before = linked.borrow().clone();
            match before {
                Some((theirs, scope)) if theirs == wanted => return Ok(scope),
                Some((_, scope)) => ctx.call(&Release { effect: scope.into() }).await?,
                None => {}
            }
            let scope =
                ctx.call(&OpenScope { label: "of the connection".into(), kept: true }).await?;
            let mount = Mount {
                id: "link".into(),
                config: serde_json::to_value(&wanted)?,
                kept: true,
                ..Mount::default()
            };
            ctx.in_scope(scope).call(&mount).await?;
            linked.replace(Some((wanted.clone(), scope)));
            Ok(scope)
        },
    );
}

/// Passes an event on, and waits for the far end, whose failure does not count.
async fn notify<E: Event>(event: E, ctx: &Context) -> Result<()> {
    let answer = send(E::NAME, None, pack(&event)?, ctx).await?;
    let _ = answer.await;
    Ok(())
}

async fn send(
    service: &str,
    grant: Option<Grant>,
    packed: Bytes,
    ctx: &Context,
) -> Result<Pending<Bytes, Bytes>> {
    let link = ctx.in_scope(ctx.call(&Linked {}).await?);
    Ok(link.call(&Forward(Request { service: service.into(), grant, packed })))
}

async fn pass_on<S: Service>(request: S, config: &Config, call: &Call<S>) -> Result<S::Reply> {
    // The far end refuses a call with no grant, if it needs one.
    let grant = Grant::of(call).ok().map(|grant| moved(grant, config));
    let mut answer = send(S::NAME, grant, pack(&request)?, call).await?;
    while let Some(item) = answer.item().await? {
        call.send(&unpack(&item)?).await?;
    }
    unpack(&answer.await?)
}

/// The grant with its paths in the workspace of the other machine.
fn moved(grant: Grant, config: &Config) -> Grant {
    let Some(workspace) = config.workspace.clone() else { return grant };
    let there = |path: &PathBuf| {
        path.strip_prefix(&grant.workspace).map_or(path.clone(), |rest| workspace.join(rest))
    };
    Grant {
        writable: grant.writable.iter().map(there).collect(),
        workspace: workspace.clone(),
        ..grant
    }
}
