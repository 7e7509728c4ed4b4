//! One worker for each grant, started on demand and ended when idle. The workers, their temporary
//! folders and the processes in them outlive a reload of this row.

mod enforcement;
mod maintenance;
mod ports;
mod requests;
mod worker;

pub use requests::*;

use crate::Config;
use crate::git::audit::Audit;
use crate::paths::real;
use crate::policy::{self, Plan, Scratch};
use crate::survey::Survey;
use dsh_abi::agents::Closed;
use dsh_abi::approval::Revoked;
use dsh_abi::host::{OpenFolder, ReloadResult, Reloaded};
use dsh_abi::sandbox::Gap;
use dsh_abi::session::now;
use dsh_abi::world::{Confinement, Diagnose, Grant, Limits, Masks, Restriction, SandboxMode};
use dsh_abi::{Call, Context, Handover, Notify, Result, Scope};
use futures_util::lock::Mutex;
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use worker::Worker;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    workers: Vec<Worker>,
    /// The calls under way, each with its worker once it has one.
    tickets: BTreeMap<String, Option<Scope>>,
    /// By the path that grants name.
    workspaces: BTreeMap<PathBuf, Workspace>,
    /// By agent and kind: how many processes have been started.
    numbers: BTreeMap<String, BTreeMap<String, u64>>,
    /// By agent: what its model is to hear with the next result.
    untold: BTreeMap<String, Vec<String>>,
}

/// It is forgotten, and its temporary files removed, when the last of its agents is closed.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Workspace {
    /// The agents that work in it.
    owners: BTreeSet<String>,
    scratch: Option<Scratch>,
    audit: Audit,
}

impl State {
    fn worker(&mut self, scope: Scope) -> Option<&mut Worker> {
        self.workers.iter_mut().find(|worker| worker.scope == scope)
    }

    fn lent_for(&mut self, ticket: &str) -> Option<&mut Worker> {
        let scope = self.tickets.get(ticket).copied().flatten()?;
        self.worker(scope)
    }

    fn is_lent(&self, scope: Scope) -> bool {
        self.tickets.values().any(|lent| *lent == Some(scope))
    }

    /// Takes out what an agent has yet to hear about one file.
    fn take_untold_about(&mut self, owner: &str, file: &Path) -> Vec<String> {
        let Some(untold) = self.untold.get_mut(owner) else { return Vec::new() };
        let start = format!("{} ", file.display());
        untold.extract_if(.., |text| text.starts_with(&start)).collect()
    }

    /// Forgets an agent, and gives the workspaces that it was the last to leave.
    fn leave(&mut self, owner: &str) -> Vec<(PathBuf, Workspace)> {
        self.numbers.remove(owner);
        self.untold.remove(owner);
        let was_last =
            |_: &PathBuf, it: &mut Workspace| it.owners.remove(owner) && it.owners.is_empty();
        self.workspaces.extract_if(.., was_last).collect()
    }

    fn enter(&mut self, workspace: &Path, owner: &str) -> &mut Workspace {
        let workspace = self.workspaces.entry(workspace.into()).or_default();
        workspace.owners.insert(owner.into());
        workspace
    }
}

pub struct Pool {
    config: Rc<Config>,
    state: RefCell<State>,
    /// By workspace. A successor makes its own.
    surveys: RefCell<HashMap<PathBuf, Survey>>,
    /// Held while workers or their folders are being opened or closed.
    changing: Mutex<()>,
    /// Whether the task that looks after the workers is running.
    is_maintained: Cell<bool>,
    needs_maintenance: Notify,
    /// The gaps that the person was last told of.
    warned: RefCell<String>,
}

impl Pool {
    pub fn start(ctx: &Context, config: Rc<Config>) -> Result<()> {
        policy::check(&config)?;
        let pool = ctx.stateful(Self {
            config,
            state: RefCell::default(),
            surveys: RefCell::default(),
            changing: Mutex::new(()),
            is_maintained: Cell::new(false),
            needs_maintenance: Notify::default(),
            warned: RefCell::default(),
        });
        let this = Rc::clone(&pool);
        let root = ctx.clone();
        // Workers that were kept from a predecessor are older than this undo, and must go first.
        ctx.on_undo("end workers and remove temporary folders", async move {
            if root.handed_over() {
                return Ok(());
            }
            this.end_workers(|_| true, &root).await?;
            let workspaces = this.state.take().workspaces;
            for (path, workspace) in &workspaces {
                workspace.remove(&Scratch::cache_of(&real(path), &root))?;
            }
            Ok(())
        });
        pool.provide(Self::borrow);
        pool.listen(Self::give_back);
        pool.listen(Self::close_agent);
        pool.listen(Self::revoke);
        pool.provide(Self::route);
        pool.provide(Self::find_server);
        pool.provide(async |pool, Keepers { owner }, _| {
            let state = pool.state.borrow();
            let keepers = state.workers.iter().filter(|it| it.keeps && it.grant.owner == owner);
            Ok(keepers.map(|it| (it.scope, it.grant.clone())).collect())
        });
        pool.provide(async |pool, Number { owner, kind }, _| {
            let mut state = pool.state.borrow_mut();
            let number = state.numbers.entry(owner).or_default().entry(kind).or_default();
            *number += 1;
            Ok(*number)
        });
        pool.provide(async |pool, Explain { worker, attempt }, _| {
            Ok(pool.explain(worker, &attempt))
        });
        pool.listen(async |pool, WorksIn { owner, workspace }, _| {
            pool.state.borrow_mut().enter(&workspace, &owner);
            Ok(())
        });
        pool.provide(async |pool, Masks {}, call| {
            let Grant { workspace, owner, .. } = Grant::of(&call)?;
            pool.survey(&workspace, &owner, &call.root()).await?;
            let mut surveys = pool.surveys.borrow_mut();
            Ok(surveys.get_mut(&workspace).map(Survey::masks).unwrap_or_default())
        });
        // The sandboxes and the declared secrets may be others now.
        pool.listen(async |pool, reload: Reloaded, _| {
            for worker in &mut pool.state.borrow_mut().workers {
                worker.stale |= reload.outcome == ReloadResult::Applied;
            }
            pool.needs_maintenance.changed();
            Ok(())
        });
        pool.provide(async |pool, Diagnose {}, call| {
            let grant = Grant::of(&call)?;
            let plan = pool.surveyed_plan(&grant, &call.root()).await?;
            call.root().try_sandboxes(&worker::mount(&grant, None), &plan.policy).await
        });
        pool.provide(async |pool, Confinement {}, call| {
            let grant = Grant::of(&call)?;
            let Plan { policy, env, .. } = pool.surveyed_plan(&grant, &call.root()).await?;
            let is_confined = grant.mode != SandboxMode::DangerFullAccess;
            Ok(Limits { policy: is_confined.then_some(policy), env })
        });
        Rc::clone(&pool).maintain(ctx);
        Ok(())
    }

    async fn borrow(
        self: Rc<Self>,
        Borrow { ticket, grant, purpose }: Borrow,
        call: Call<Borrow>,
    ) -> Result<Scope> {
        self.state.borrow_mut().tickets.insert(ticket.clone(), None);
        let ctx = call.root();
        // Reading for the first prompt should not wait for a large workspace to be gone through.
        if purpose != Use::Read {
            self.survey(&grant.workspace, &grant.owner, &ctx).await?;
        }
        let changing = self.changing.lock().await;
        self.enforce_policy(&grant.workspace, purpose != Use::Read, &ctx).await?;
        let scope = match self.usable(&grant, purpose, &ctx).await? {
            Some(scope) => scope,
            None => self.launch(&grant, &ctx).await?,
        };
        match self.state.borrow_mut().tickets.get_mut(&ticket) {
            Some(lent) => *lent = Some(scope),
            // The call was cancelled, and will give nothing back.
            None => self.needs_maintenance.changed(),
        }
        if purpose != Use::Read {
            self.open_folders(scope, &ctx).await?;
            self.needs_maintenance.changed();
        }
        if let Some(worker) = self.state.borrow_mut().worker(scope) {
            worker.used = now();
            worker.keeps |= purpose == Use::Keep;
        }
        if matches!(purpose, Use::Run | Use::Keep) {
            self.share_ports(&grant.owner, &ctx).await;
        }
        drop(changing);
        self.maintain(&ctx);
        Ok(scope)
    }

    async fn open_folders(&self, scope: Scope, ctx: &Context) -> Result<()> {
        let plan = match self.state.borrow_mut().worker(scope) {
            Some(worker) if worker.open.is_none() => worker.plan.clone(),
            _ => return Ok(()),
        };
        let mut effects = Vec::new();
        for path in plan.shared().filter(|path| path.exists()) {
            effects.push(
                ctx.in_scope(scope).call(&OpenFolder { path: path.clone(), kept: true }).await?,
            );
        }
        if let Some(worker) = self.state.borrow_mut().worker(scope) {
            worker.open = Some(effects);
        }
        Ok(())
    }

    /// One from before a reload serves on only while it has processes, which a new one could not see.
    async fn usable(&self, grant: &Grant, purpose: Use, ctx: &Context) -> Result<Option<Scope>> {
        let (scope, earlier) = {
            let mut state = self.state.borrow_mut();
            let fits = |it: &&mut Worker| it.grant == *grant && !it.crashed && !it.outdated;
            let Some(worker) = state.workers.iter_mut().rfind(fits) else { return Ok(None) };
            let surveys = self.surveys.borrow();
            let controls = surveys.get(&grant.workspace).map_or(&[][..], Survey::protected);
            worker.outdated = (worker.stale && !worker.may_be_busy)
                || (purpose != Use::Read && worker.lacks_mounts(controls));
            if worker.outdated {
                return Ok(None);
            }
            if !worker.stale {
                return Ok(Some(worker.scope));
            }
            (worker.scope, worker.plan.clone())
        };
        let (plan, _) = self.plan(grant, ctx).await?;
        let _ = std::fs::remove_dir_all(&plan.settings);
        if plan.has_limits_of(&earlier) { Ok(Some(scope)) } else { Ok(None) }
    }

    async fn plan(&self, grant: &Grant, ctx: &Context) -> Result<(Plan, Scratch)> {
        let earlier = self.state.borrow_mut().enter(&grant.workspace, &grant.owner).scratch.clone();
        let scratch = Scratch::prepare(earlier)?;
        self.state.borrow_mut().enter(&grant.workspace, &grant.owner).scratch =
            Some(scratch.clone());
        let controls = match self.surveys.borrow().get(&grant.workspace) {
            Some(survey) => survey.protected().to_vec(),
            None => Survey::first_controls(&grant.workspace),
        };
        let plan = Plan::new(grant, &controls, &scratch, &self.config, ctx).await?;
        Ok((plan, scratch))
    }

    async fn surveyed_plan(&self, grant: &Grant, ctx: &Context) -> Result<Plan> {
        self.survey(&grant.workspace, &grant.owner, ctx).await?;
        let _changing = self.changing.lock().await;
        self.enforce_policy(&grant.workspace, true, ctx).await?;
        let (plan, _) = self.plan(grant, ctx).await?;
        Ok(plan)
    }

    async fn launch(&self, grant: &Grant, ctx: &Context) -> Result<Scope> {
        let (plan, scratch) = self.plan(grant, ctx).await?;
        let (worker, gaps) = Worker::launch(grant.clone(), plan, &scratch, ctx).await?;
        self.warn_once(&gaps);
        let scope = worker.scope;
        self.state.borrow_mut().workers.push(worker);
        self.needs_maintenance.changed();
        Ok(scope)
    }

    fn warn_once(&self, gaps: &[Gap]) {
        let gaps = gaps.iter().map(|gap| &*gap.what).collect::<Vec<_>>().join("; ");
        if !gaps.is_empty() && !self.warned.borrow().contains(&gaps) {
            tracing::warn!(
                "the sandbox is only partial on this machine: {gaps}. See `dsh-host doctor`"
            );
            self.warned.borrow_mut().push_str(&gaps);
        }
    }

    async fn give_back(self: Rc<Self>, returned: GiveBack, ctx: Context) -> Result<Option<String>> {
        let ctx = ctx.root();
        let GiveBack { ticket, state, attempt } = returned;
        let _changing = self.changing.lock().await;
        let lent = self.state.borrow_mut().lent_for(&ticket).map(|it| (it.scope, it.grant.clone()));
        let Some((scope, grant)) = lent else {
            self.state.borrow_mut().tickets.remove(&ticket);
            return Ok(None);
        };
        // While the call still counts as under way, with what the person has approved for it.
        self.review(&grant.workspace, false, &ctx).await;
        self.state.borrow_mut().tickets.remove(&ticket);
        if let Some(worker) = self.state.borrow_mut().worker(scope) {
            worker.crashed |= state == Return::Crashed;
            worker.may_be_busy = state == Return::MayBeBusy
                || (state == Return::StartedNothing && worker.may_be_busy);
            if worker.may_be_busy {
                self.needs_maintenance.changed();
            }
        }
        let told = attempt.and_then(|attempt| self.explain(scope, &attempt));
        self.share_ports(&grant.owner, &ctx).await;
        self.tidy(scope, &ctx).await?;
        self.clone().maintain(&ctx);
        Ok(told)
    }

    fn explain(&self, scope: Scope, attempt: &Attempt) -> Option<String> {
        let mut state = self.state.borrow_mut();
        let worker = state.worker(scope)?;
        let refusal = worker.explain(attempt);
        let Grant { owner, workspace, .. } = worker.grant.clone();
        let mut texts = match attempt {
            Attempt::Reading(_) => Vec::new(),
            Attempt::Command { .. } => state.untold.remove(&owner).unwrap_or_default(),
            // Other news would make a write that was done look failed.
            Attempt::Writing { path, .. } => {
                state.take_untold_about(&owner, &real(&workspace.join(path)))
            }
        };
        texts.extend(refusal);
        if texts.is_empty() { None } else { Some(texts.join(" ")) }
    }

    /// Ending a worker is what surely ends all that was started in it.
    async fn close_agent(self: Rc<Self>, Closed { agent, .. }: Closed, ctx: Context) -> Result<()> {
        let ctx = ctx.root();
        let changing = self.changing.lock().await;
        self.end_workers(|it| it.grant.owner == agent, &ctx).await?;
        let left = self.state.borrow_mut().leave(&agent);
        drop(changing);
        for (path, workspace) in left {
            let survey = self.surveys.borrow_mut().remove(&path);
            if survey.is_some() || workspace.scratch.is_some() {
                let cache = Scratch::cache_of(&real(&path), &ctx);
                let remove = move || {
                    drop(survey);
                    workspace.remove(&cache)
                };
                ctx.blocking(remove).await?;
            }
        }
        Ok(())
    }

    async fn revoke(self: Rc<Self>, revoked: Revoked, ctx: Context) -> Result<()> {
        let _changing = self.changing.lock().await;
        let has_it = |worker: &Worker| {
            let mut grant: Restriction = worker.grant.clone().restriction();
            // Full access has every permission, but is lost only with its own.
            let is_meant = worker.is_confined() || revoked.permission == "danger-full-access";
            is_meant && grant.widen(&revoked.permission) == Some(false)
        };
        self.end_workers(|it| it.grant.owner == revoked.agent && has_it(it), &ctx.root()).await
    }
}

impl Workspace {
    fn remove(&self, cache: &Path) -> Result<()> {
        // Only if nothing was ever kept there.
        let _ = std::fs::remove_dir(cache);
        match &self.scratch {
            Some(scratch) => scratch.remove(),
            None => Ok(()),
        }
    }
}

impl Handover for Pool {
    const VERSION: u32 = 2;
    type Saved = State;

    async fn save(&self, _: &Context) -> Result<State> {
        Ok(self.state.borrow().clone())
    }

    fn restore(&self, mut saved: State) -> Result<()> {
        for worker in &mut saved.workers {
            worker.stale = true;
        }
        self.state.replace(saved);
        Ok(())
    }
}
