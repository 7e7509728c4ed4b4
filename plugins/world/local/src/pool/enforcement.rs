//! Holds the workers to the policy while the machine changes around them.

use super::{Pool, Worker};
use crate::paths::real;
use crate::policy::Drift;
use crate::survey::Survey;
use dsh_abi::host::Release;
use dsh_abi::log::Notice;
use dsh_abi::{Context, Result};
use std::collections::BTreeSet;
use std::path::Path;

const MAX_UNTOLD: usize = 10;

/// News for one agent and its person.
struct Message {
    owner: String,
    text: String,
    /// What the model can do about it.
    advice: String,
}

impl Pool {
    /// Goes through a workspace, unless that has been done.
    pub(super) async fn survey(&self, workspace: &Path, owner: &str, ctx: &Context) -> Result<()> {
        if self.surveys.borrow().contains_key(workspace) {
            return Ok(());
        }
        let path = real(workspace);
        let survey = ctx.blocking(move || Ok(Survey::of(&path))).await?;
        self.state.borrow_mut().enter(workspace, owner);
        self.surveys.borrow_mut().entry(workspace.into()).or_insert(survey);
        self.review(workspace, true, ctx).await;
        Ok(())
    }

    /// Ends the workers that would now allow too much, and retires those that no longer fit.
    pub(super) async fn enforce_policy(
        &self,
        workspace: &Path,
        will_write: bool,
        ctx: &Context,
    ) -> Result<()> {
        let mut unsafe_ones = Vec::new();
        for worker in &mut self.state.borrow_mut().workers {
            let is_done = worker.outdated && worker.open.is_none();
            if worker.grant.workspace != workspace || is_done {
                continue;
            }
            match worker.plan.anchors.drift(worker.has_tmp) {
                Drift::None => continue,
                Drift::Unsafe(cause) if worker.is_confined() && worker.open.is_some() => {
                    unsafe_ones.push((worker.scope, worker.grant.owner.clone(), cause));
                }
                _ => {}
            }
            worker.outdated = true;
            self.needs_maintenance.changed();
        }
        for (scope, owner, cause) in unsafe_ones {
            self.end_workers(|it| it.scope == scope, ctx).await?;
            let text = format!("{cause}, so the commands that were running have been ended");
            let advice = "Start again what you still need.".into();
            self.tell(Message { owner, text, advice }, ctx).await;
        }
        self.review(workspace, will_write, ctx).await;
        Ok(())
    }

    /// Takes back what the agent has done to git's controls, and accepts what the person has. While
    /// no worker can write, that is needed only just before one will.
    pub(super) async fn review(&self, workspace: &Path, will_write: bool, ctx: &Context) {
        for message in self.review_controls(workspace, will_write) {
            self.tell(message, ctx).await;
        }
    }

    fn review_controls(&self, workspace: &Path, will_write: bool) -> Vec<Message> {
        let state = &mut *self.state.borrow_mut();
        let workers = state.workers.iter().filter(|it| it.grant.workspace == workspace);
        let writers: Vec<_> = workers.filter(|it| it.open.is_some()).collect();
        if !will_write && writers.is_empty() {
            return Vec::new();
        }
        let mut surveys = self.surveys.borrow_mut();
        let Some(survey) = surveys.get_mut(workspace) else { return Vec::new() };
        let Some(kept) = state.workspaces.get_mut(workspace) else { return Vec::new() };
        let is_lent = |it: &Worker| state.tickets.values().any(|lent| *lent == Some(it.scope));
        let is_doubtful = |path: &Path| {
            writers.iter().any(|it| it.could_plant(path))
                && !writers.iter().any(|it| is_lent(it) && it.is_approved_for(path))
        };
        let mut messages = Vec::new();
        for finding in survey.review(&mut kept.audit, is_doubtful) {
            // An agent with several workers hears the same advice only once.
            let mut advised = BTreeSet::new();
            for suspect in writers.iter().filter(|it| it.could_plant(&finding.control)) {
                let permission = suspect.view(Path::new("")).path_permission(&finding.control);
                let advice = format!("Changing it needs the permission `{permission}`.");
                advised.insert((suspect.grant.owner.clone(), advice));
            }
            for (owner, advice) in advised {
                messages.push(Message { owner, text: finding.text.clone(), advice });
            }
        }
        messages
    }

    /// The person hears it now, and the model with its next result.
    async fn tell(&self, Message { owner, text, advice }: Message, ctx: &Context) {
        {
            let mut state = self.state.borrow_mut();
            let untold = state.untold.entry(owner.clone()).or_default();
            if untold.len() < MAX_UNTOLD {
                untold.push(format!("{text}. {advice}"));
            }
        }
        if ctx.log(&owner).append(&Notice { text: text.clone() }).await.is_err() {
            tracing::warn!("{text}");
        }
    }

    /// Ends these with all that runs in them, and then looks at what they have left.
    pub(super) async fn end_workers(
        &self,
        is_meant: impl Fn(&Worker) -> bool,
        ctx: &Context,
    ) -> Result<()> {
        let meant: Vec<_> =
            self.state.borrow().workers.iter().filter(|it| is_meant(it)).cloned().collect();
        for worker in meant {
            let ended = ctx.call(&Release { effect: worker.scope.into() }).await;
            self.review(&worker.grant.workspace, false, ctx).await;
            self.state.borrow_mut().workers.retain(|it| it.scope != worker.scope);
            let _ = std::fs::remove_dir_all(&worker.plan.settings);
            ended?;
        }
        Ok(())
    }
}
