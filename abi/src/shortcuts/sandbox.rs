//! Starting a row in a sandboxed process of its own.

use crate::host::{Launch, Mount, OpenScope, Release};
use crate::sandbox::{Enforcement, Gap, Policy, StartSandboxed, TrySandboxes};
use crate::world::{Grant, SandboxMode, Trial};
use crate::{Context, Result, Scope, Service};

/// The bundled plugin that chooses among sandboxes. It comes from the running host, so a plugin
/// that is already built gains from a newer one.
const CHOOSER: &str = "core-sandboxes";

/// A row that runs in a sandbox.
pub struct Sandboxed {
    /// The scope that it is mounted in. Releasing that ends it.
    pub scope: Scope,
    /// Phrases that programs print when the sandbox refuses them.
    pub denials: Vec<String>,
    /// What the sandbox does not enforce.
    pub gaps: Vec<Gap>,
}

/// See [`Context::enclose`]. Its calls go to the sandboxed row, and dropping it ends that.
pub struct SandboxedRow(Context);

impl Context {
    /// Mounts a row under a policy. With none, it only gets a process.
    pub async fn mount_sandboxed(
        &self,
        mount: &Mount,
        policy: Option<&Policy>,
    ) -> Result<Sandboxed> {
        let request = StartSandboxed { mount: self.with_library(mount), policy: policy.cloned() };
        let (scope, Enforcement { denials, gaps }) = self.ask_chooser(&request, mount).await?;
        Ok(Sandboxed { scope, denials, gaps })
    }

    /// Tells how each sandbox does with a row.
    pub async fn try_sandboxes(&self, mount: &Mount, policy: &Policy) -> Result<Vec<Trial>> {
        let request = TrySandboxes { mount: self.with_library(mount), policy: policy.clone() };
        let (scope, trials) = self.ask_chooser(&request, mount).await?;
        self.call(&Release { effect: scope.into() }).await?;
        Ok(trials)
    }

    /// For a tool that handles untrusted code or data: starts this row's library again with `config`,
    /// where it has no variables, homes or network, cannot write, and can use only these names. A
    /// crash there harms nothing.
    pub async fn enclose(&self, config: serde_json::Value, names: &str) -> Result<SandboxedRow> {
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
        Ok(SandboxedRow(self.in_scope(started.scope)))
    }

    /// To the chooser, a mount without a name would mean its own library.
    fn with_library(&self, mount: &Mount) -> Mount {
        let mut mount = mount.clone();
        if mount.name.is_none() {
            mount.name = Some(format!("{}#{}", self.library().display(), self.plugin()));
            mount.in_place = true;
        }
        mount
    }

    /// Starts the chooser in a new scope of this row's, so that what it mounts ends with that.
    async fn ask_chooser<S: Service>(
        &self,
        request: &S,
        mount: &Mount,
    ) -> Result<(Scope, S::Reply)> {
        let label = format!("of row {}", mount.id);
        let scope = self.call(&OpenScope { label, kept: mount.kept }).await?;
        let inside = self.in_scope(scope);
        let chooser = Mount {
            id: "sandbox".into(),
            name: Some(CHOOSER.into()),
            kept: mount.kept,
            ..Mount::default()
        };
        let reply = async {
            inside.call(&chooser).await?;
            inside.call(request).await
        };
        match reply.await {
            Ok(reply) => Ok((scope, reply)),
            Err(error) => {
                self.call(&Release { effect: scope.into() }).await?;
                Err(error)
            }
        }
    }
}

impl std::ops::Deref for SandboxedRow {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.0
    }
}

impl Drop for SandboxedRow {
    fn drop(&mut self) {
        self.0.root().detach(Release { effect: self.0.scope().into() });
    }
}
