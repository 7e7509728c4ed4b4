//! Starting a row in a process of its own, under the best sandbox, which is found by trying them.

use crate::host::{Launch, Mount, OpenScope, Release};
use crate::sandbox::{Confine, Confined, Gap, Policy};
use crate::world::{Grant, SandboxMode, Trial, UNAVAILABLE};
use crate::{Context, Result, Scope, bail};

/// A row that runs in a sandbox.
pub struct Sandboxed {
    /// The scope that it is mounted in. Releasing that ends it.
    pub scope: Scope,
    /// Phrases that programs print when the sandbox refuses them.
    pub denials: Vec<String>,
    /// What the sandbox does not enforce.
    pub gaps: Vec<Gap>,
}

/// See [`Context::enclose`]. Its calls go to the enclosed row, and dropping it ends that.
pub struct Enclosure(Context);

impl Context {
    /// Mounts a row under a policy. With none, it only gets a process.
    pub async fn mount_sandboxed(
        &self,
        mount: &Mount,
        policy: Option<&Policy>,
    ) -> Result<Sandboxed> {
        let Some(policy) = policy else {
            let launch = mount.launch.clone().unwrap_or_default();
            return self
                .start_confined(mount, Confined { launch, gaps: Vec::new(), denials: Vec::new() })
                .await;
        };
        let (best, trials) = self.compare(mount, policy, false).await?;
        let Some(best) = best else {
            let cause = |it: &Trial| {
                format!("{}: {}", it.sandbox, it.failure.as_deref().unwrap_or_default())
            };
            let causes: Vec<_> = trials.iter().map(cause).collect();
            let causes =
                if causes.is_empty() { "no row provides one".into() } else { causes.join("; ") };
            bail!(UNAVAILABLE =>
                "the sandbox could not start, so nothing ran ({causes}). See `dsh-host doctor`, or work without \
                 one with --sandbox danger-full-access"
            );
        };
        Ok(best)
    }

    /// Tells how each sandbox does with a row.
    pub async fn try_sandboxes(&self, mount: &Mount, policy: &Policy) -> Result<Vec<Trial>> {
        let (best, trials) = self.compare(mount, policy, true).await?;
        self.end(best).await.map(|()| trials)
    }

    /// For a tool that handles untrusted code or data: starts this row's library again with `config`,
    /// where it has no variables, homes or network, cannot write, and can use only these names. A
    /// crash there harms nothing.
    pub async fn enclose(&self, config: serde_json::Value, names: &str) -> Result<Enclosure> {
        let homes = std::env::home_dir().into_iter().chain([self.home().into()]);
        let mut hidden: Vec<_> = homes.filter_map(|home| home.canonicalize().ok()).collect();
        let program = std::env::current_exe()?;
        hidden.retain(|home| home.parent().is_some());
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        let policy = Policy {
            hidden,
            readable: vec![self.library().canonicalize()?, program],
            ..Policy::default()
        };
        let launch = Some(Launch { env: Some(Default::default()), ..Launch::default() });
        let mount = Mount {
            id: "enclosed".into(),
            config,
            launch,
            confine: Some(vec![names.into()]),
            ..Mount::default()
        };
        let confined = Grant::of(self)?.mode != SandboxMode::DangerFullAccess;
        let started = self.mount_sandboxed(&mount, confined.then_some(&policy)).await?;
        Ok(Enclosure(self.in_scope(started.scope)))
    }

    /// Keeps the row with the fewest gaps. Unless `thorough`, it stops at one that has none.
    async fn compare(
        &self,
        mount: &Mount,
        policy: &Policy,
        thorough: bool,
    ) -> Result<(Option<Sandboxed>, Vec<Trial>)> {
        let mut sandboxes = self.members::<Confine>().await?;
        sandboxes.sort_by_key(|sandbox| sandbox.about.get().parse().unwrap_or(i64::MAX));
        let request =
            Confine { policy: policy.clone(), launch: mount.launch.clone().unwrap_or_default() };
        let offers: Vec<_> = sandboxes
            .into_iter()
            .map(|it| (self.call_member(&it.name, &request), it.name))
            .collect();
        let mut best = None::<Sandboxed>;
        let mut trials = Vec::<Trial>::new();
        for (offer, sandbox) in offers {
            if !thorough && best.as_ref().is_some_and(|best| best.gaps.is_empty()) {
                break;
            }
            let mut trial = Trial { sandbox, failure: None, gaps: Vec::new(), chosen: false };
            match async { self.start_confined(mount, offer.await?).await }.await {
                Ok(started) => {
                    trial.gaps = started.gaps.clone();
                    trial.chosen =
                        best.as_ref().is_none_or(|best| started.gaps.len() < best.gaps.len());
                    trials.iter_mut().for_each(|earlier| earlier.chosen &= !trial.chosen);
                    self.end(if trial.chosen { best.replace(started) } else { Some(started) })
                        .await?;
                }
                Err(error) => {
                    trial.failure = Some(
                        error.message.trim_start_matches(&format!("row `{}`: ", mount.id)).into(),
                    )
                }
            }
            trials.push(trial);
        }
        Ok((best, trials))
    }

    async fn start_confined(
        &self,
        mount: &Mount,
        Confined { launch, mut gaps, denials }: Confined,
    ) -> Result<Sandboxed> {
        let scope = self
            .call(&OpenScope { label: format!("of row {}", mount.id), kept: mount.kept })
            .await?;
        let mounted =
            self.in_scope(scope).call(&Mount { launch: Some(launch), ..mount.clone() }).await;
        if mounted.is_err() {
            self.call(&Release { effect: scope.into() }).await?;
        }
        let reports = mounted?.reports.into_iter();
        gaps.extend(
            reports
                .flat_map(|report| serde_json::from_value::<Vec<Gap>>(report).unwrap_or_default()),
        );
        Ok(Sandboxed { scope, denials, gaps })
    }

    async fn end(&self, row: Option<Sandboxed>) -> Result<()> {
        match row {
            Some(row) => self.call(&Release { effect: row.scope.into() }).await,
            None => Ok(()),
        }
    }
}

impl std::ops::Deref for Enclosure {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.0
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        self.0.root().detach(Release { effect: self.0.scope().into() });
    }
}
