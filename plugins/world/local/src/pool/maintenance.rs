//! Looks after workers between calls. While no process runs, it wakes only when a worker's time is up.

use super::{Pool, Worker};
use crate::protocol;
use dsh_abi::host::Release;
use dsh_abi::session::now;
use dsh_abi::{Context, Result, Scope};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// How soon a change of the machine, or a new server, is noticed while a process runs.
const ROUND: Duration = Duration::from_millis(100);
/// With many workers, rounds are spaced out so that they take no more than this share of the time.
const REST_PER_WORK: u32 = 20;
const MAX_REST: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
const IDLE_MS: u64 = 60_000;

impl Worker {
    fn idle_left(&self) -> Duration {
        Duration::from_millis((self.used + IDLE_MS).saturating_sub(now()))
    }

    fn should_end(&self) -> bool {
        self.crashed || (!self.keeps && (self.stale || self.outdated || self.idle_left().is_zero()))
    }

    /// When to look at it next, if ever.
    fn due_in(&self) -> Option<Duration> {
        if self.may_be_busy || self.open.is_some() || self.should_end() {
            return Some(Duration::ZERO);
        }
        if self.keeps { None } else { Some(self.idle_left()) }
    }
}

impl Pool {
    /// Closes the folders of a worker in which nothing runs, and ends one that is no longer of use.
    /// What it has written must have been reviewed.
    pub(super) async fn tidy(&self, scope: Scope, ctx: &Context) -> Result<()> {
        let open = {
            let mut state = self.state.borrow_mut();
            let lent = state.is_lent(scope);
            let Some(worker) = state.worker(scope) else { return Ok(()) };
            if lent || (worker.may_be_busy && !worker.crashed) {
                return Ok(());
            }
            if worker.should_end() { None } else { Some(worker.open.take().unwrap_or_default()) }
        };
        let Some(open) = open else { return self.end_workers(|it| it.scope == scope, ctx).await };
        for effect in open {
            ctx.call(&Release { effect }).await?;
        }
        Ok(())
    }

    /// Looks after the workers for as long as any may need it.
    pub(super) fn maintain(self: Rc<Self>, ctx: &Context) {
        if self.is_maintained.replace(true) {
            return;
        }
        let root = ctx.clone();
        ctx.spawn("tend workers", async move {
            let due_in = || self.state.borrow().workers.iter().filter_map(Worker::due_in).min();
            let mut rest = ROUND;
            while let Some(wait) = due_in() {
                root.timeout(wait, self.needs_maintenance.next()).await;
                root.sleep(rest).await?;
                let started = Instant::now();
                if let Err(error) = self.make_round(&root).await {
                    tracing::warn!("{error}");
                }
                rest = (started.elapsed() * REST_PER_WORK).clamp(ROUND, MAX_REST);
            }
            self.is_maintained.set(false);
            Ok(())
        });
    }

    async fn make_round(&self, ctx: &Context) -> Result<()> {
        for (owner, workspace) in self.agents_due() {
            let _hold = ctx.hold_state().await;
            // After a reload there is none.
            self.survey(&workspace, &owner, ctx).await?;
            // Nothing can be lent meanwhile, so each answer is still true when it is stored.
            let _changing = self.changing.lock().await;
            let scopes = self.workers_of(&owner, &workspace);
            for scope in &scopes {
                self.ask_if_busy(*scope, ctx).await;
            }
            self.enforce_policy(&workspace, false, ctx).await?;
            self.share_ports(&owner, ctx).await;
            for scope in scopes {
                self.tidy(scope, ctx).await?;
            }
        }
        Ok(())
    }

    /// The agents with a worker that is to be looked at now, each with that worker's workspace.
    fn agents_due(&self) -> BTreeSet<(String, PathBuf)> {
        let state = self.state.borrow();
        let due = state.workers.iter().filter(|it| it.due_in() == Some(Duration::ZERO));
        due.map(|it| (it.grant.owner.clone(), it.grant.workspace.clone())).collect()
    }

    fn workers_of(&self, owner: &str, workspace: &Path) -> Vec<Scope> {
        let state = self.state.borrow();
        let own = state.workers.iter().filter(|it| it.grant.owner == owner);
        own.filter(|it| it.grant.workspace == workspace).map(|it| it.scope).collect()
    }

    async fn ask_if_busy(&self, scope: Scope, ctx: &Context) {
        let is_lent = self.state.borrow().is_lent(scope);
        let may_be_busy = self.state.borrow_mut().worker(scope).is_some_and(|it| it.may_be_busy);
        if is_lent || !may_be_busy {
            return;
        }
        let asked = ctx.in_scope(scope).call(&protocol::IsBusy {});
        let busy = ctx.timeout(ANSWER_WITHIN, asked).await.unwrap_or(Ok(true));
        if let Some(worker) = self.state.borrow_mut().worker(scope) {
            worker.crashed |= busy.is_err();
            worker.may_be_busy = busy == Ok(true);
            if worker.may_be_busy {
                worker.used = now();
            }
        }
    }
}
