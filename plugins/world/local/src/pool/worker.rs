//! One worker, as the pool knows it.

use super::Attempt;
use crate::policy::{Plan, Scratch};
use crate::protocol::{self, Prepare};
use crate::refusal::View;
use crate::stamps::Identity;
use dsh_abi::host::{EffectId, Launch, Mount, OpenFolder, Release};
use dsh_abi::sandbox::Gap;
use dsh_abi::session::now;
use dsh_abi::world::{Grant, SandboxMode};
use dsh_abi::{Context, Result, Sandboxed, Scope};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[derive(Clone, Serialize, Deserialize)]
pub struct Worker {
    pub scope: Scope,
    pub grant: Grant,
    pub plan: Rc<Plan>,
    /// Its sandbox shows a `/tmp` of its own, which only one with mounts can.
    pub has_tmp: bool,
    /// It shares this machine's loopback.
    pub is_outside: bool,
    /// What its sandbox really protects: each for as long as that file is at that path.
    pub protected: Vec<(PathBuf, Option<Identity>)>,
    /// While it may write: the shared folders that the host knows to be open to it.
    pub open: Option<Vec<EffectId>>,
    /// The ports on which its processes listen.
    pub ports: BTreeSet<u16>,
    /// The ports of others that it may reach on its own loopback.
    pub direct_ports: BTreeSet<u16>,
    /// The ports of others that it reaches through a listener of its own.
    pub forwarded_ports: BTreeSet<u16>,
    /// It has processes or their output, and so stays until its agent is closed.
    pub keeps: bool,
    pub may_be_busy: bool,
    /// It was started before a reload.
    pub stale: bool,
    /// The machine has changed, and it gets no more calls.
    pub outdated: bool,
    pub crashed: bool,
    /// When it was last lent or found busy.
    pub used: u64,
}

pub fn mount(grant: &Grant, env: Option<BTreeMap<String, String>>) -> Mount {
    Mount {
        id: "worker".into(),
        config: serde_json::json!({ "workerFor": grant.workspace }),
        launch: Some(Launch { env, ..Launch::default() }),
        confine: Some(vec![protocol::NAMES.into()]),
        kept: true,
        ..Mount::default()
    }
}

impl Worker {
    pub async fn launch(
        grant: Grant,
        plan: Plan,
        scratch: &Scratch,
        ctx: &Context,
    ) -> Result<(Self, Vec<Gap>)> {
        let is_confined = grant.mode != SandboxMode::DangerFullAccess;
        // Taken first, so that a file which is replaced meanwhile does not count as protected.
        let identities = plan.policy.protected.iter().map(|it| (it.clone(), Identity::of(it)));
        let mut protected: Vec<_> = identities.collect();
        let mount = mount(&grant, Some(plan.env.clone()));
        let Sandboxed { scope, denials, mut gaps } =
            ctx.mount_sandboxed(&mount, is_confined.then_some(&plan.policy)).await?;
        let prepare = Prepare {
            denials,
            proxy_env: plan.proxy_env.clone(),
            copies: plan.copies.clone(),
            tmp: plan.policy.tmp.clone(),
            canary: scratch.canary(),
            protected: plan.policy.protected.clone(),
        };
        let prepared = async {
            for path in plan.agents_own().filter(|path| path.exists()) {
                ctx.in_scope(scope).call(&OpenFolder { path: path.clone(), kept: true }).await?;
            }
            ctx.in_scope(scope).call(&prepare).await
        };
        let situation = match prepared.await {
            Ok(situation) => situation,
            Err(error) => {
                ctx.call(&Release { effect: scope.into() }).await?;
                return Err(error);
            }
        };
        protected.retain(|(path, _)| situation.protected.contains(path));
        if is_confined && !situation.keeps_private {
            let what = "commands can read your home, except for well-known credentials";
            gaps.push(Gap::new(what, "use a sandbox that keeps folders private"));
        }
        let worker = Self {
            scope,
            grant,
            plan: plan.into(),
            has_tmp: situation.has_tmp,
            is_outside: situation.network == protocol::network_id(),
            protected,
            open: None,
            ports: BTreeSet::new(),
            direct_ports: BTreeSet::new(),
            forwarded_ports: BTreeSet::new(),
            keeps: false,
            may_be_busy: false,
            stale: false,
            outdated: false,
            crashed: false,
            used: now(),
        };
        Ok((worker, gaps))
    }

    pub fn is_confined(&self) -> bool {
        self.grant.mode != SandboxMode::DangerFullAccess
    }

    fn protects(&self, path: &Path) -> bool {
        let mut around = self.protected.iter().filter(|(outer, _)| path.starts_with(outer));
        around.any(|(outer, identity)| Identity::of(outer) == *identity)
    }

    /// Whether a new worker would protect more of git's controls.
    pub fn lacks_mounts(&self, controls: &[PathBuf]) -> bool {
        let wanted = self.plan.to_protect(controls);
        // One that was tried and not protected would not be by the next worker either.
        let could_be = |path: &PathBuf| {
            !self.plan.policy.protected.contains(path)
                || self.protected.iter().any(|(protected, _)| protected == path)
        };
        self.has_tmp && wanted.iter().any(|path| could_be(path) && !self.protects(path))
    }

    /// Whether the person has let it write one of git's controls.
    pub fn is_approved_for(&self, path: &Path) -> bool {
        !self.is_confined() || self.plan.approved.iter().any(|it| path.starts_with(it))
    }

    /// Whether it could write one of them now, without that.
    pub fn could_plant(&self, path: &Path) -> bool {
        let is_writable = self.plan.policy.writable.iter().any(|it| path.starts_with(it));
        self.open.is_some() && is_writable && !self.is_approved_for(path) && !self.protects(path)
    }

    pub fn view(&self, cwd: &Path) -> View<'_> {
        let cwd = self.plan.workspace.join(cwd);
        View { plan: &self.plan, grant: &self.grant, has_tmp: self.has_tmp, cwd }
    }

    /// What to tell the model, if the sandbox was in the way.
    pub fn explain(&self, attempt: &Attempt) -> Option<String> {
        if !self.is_confined() {
            return None;
        }
        let view = self.view(Path::new(""));
        let permission = match attempt {
            Attempt::Command { text, cwd, signs } => return self.view(cwd).explain(text, signs),
            Attempt::Reading(path) => view.to_read(&view.real(path))?,
            Attempt::Writing { path, failed: true } => view.to_write(&view.real(path))?,
            Attempt::Writing { .. } => return None,
        };
        Some(view.lacking([permission]))
    }
}
