//! Rows that other rows start.

use super::Host;
use super::start::StartOptions;
use crate::kernel::{HostCall, Id, Undo};
use crate::layers::{self, Origin};
use crate::link::Link;
use crate::loader::Library;
use dsh_abi::host::{EffectId, Launch, Mount, MountLayer, Mounted};
use dsh_abi::{Error, Result, ResultExt, bail, code};
use std::path::Path;

impl Host {
    pub(super) async fn mount_layer(
        &self,
        call: &HostCall,
        MountLayer { path, kept }: MountLayer,
    ) -> Result<()> {
        for row in
            layers::compose_alone(&path, self.bundle, &mut |path: &Path| self.read_layer(path))?
        {
            let target = self.target(row);
            let Some(plan) = target.plan.clone().transpose()? else { continue };
            let id = target.row.id.value.clone();
            let launch = target.row.isolate.then(Launch::default);
            let mount = Mount { id, config: plan.config, launch, kept, ..Mount::default() };
            self.start_child(call, mount, plan.library)
                .await
                .map_err(|error| target.blame(error))?;
        }
        Ok(())
    }

    pub(super) async fn mount(&self, call: &HostCall, mount: Mount) -> Result<Mounted> {
        let kernel = &self.kernel;
        let own =
            || kernel.state().library_of(call.caller).ok_or_else(|| Error::msg("the row has gone"));
        let library = match &mount.name {
            Some(path) if mount.in_place && mount.launch.is_some() => Library::in_place(path)?,
            Some(name) => self.library(name, &Origin::command_line("/".into()))?,
            None => own()?,
        };
        let id = mount.id.clone();
        self.start_child(call, mount, library).await.context(|| format!("row `{id}`"))
    }

    async fn start_child(
        &self,
        call: &HostCall,
        mount: Mount,
        library: Library,
    ) -> Result<Mounted> {
        let kernel = &self.kernel;
        let row = format!("{}/{}", kernel.state().row_of(call.caller), mount.id);
        let place = (kernel.state().order_of(call.caller), true);
        let restriction = mount
            .confine
            .as_ref()
            .map(|_| kernel.state().restrictions_of(call.id))
            .unwrap_or_default();
        let Mount { config, launch, confine, kept, .. } = mount;
        let options = StartOptions {
            row,
            library: &library,
            config: &config,
            launch,
            scope: call.scope,
            place,
            confine,
            restriction,
        };
        let child = self.stage(&options).await?;
        let mounted = self.admit_child(call, child, kept);
        if mounted.is_err() {
            kernel.unload(child, false).await;
        }
        mounted
    }

    fn admit_child(&self, call: &HostCall, child: Id, kept: bool) -> Result<Mounted> {
        let mut kernel = self.kernel.state();
        if kernel.is_cancelled(call.id) {
            bail!(code::ABORTED => "cancelled");
        }
        let row = kernel.row_of(child);
        kernel.check_conflicts(child, |_, live| live)?;
        let mut needs = kernel.needs_of(child).iter().map(|need| &need.service);
        if let Some(lacking) = needs
            .find(|name| !name.starts_with(b"host/") && kernel.provider(call.scope, name).is_none())
        {
            bail!("row `{row}` needs `{}`, which no row provides", lacking.text());
        }
        let effect = kernel.add_effect(
            call.caller,
            call.scope,
            format!("child row {row}"),
            kept,
            Undo::Row(child),
        )?;
        kernel.commit(&[], &[child]);
        let reports = match kernel.link_of(child).and_then(Link::process) {
            Some(process) => process.hello.reports.clone(),
            _ => Vec::new(),
        };
        Ok(Mounted { effect: EffectId(effect), reports })
    }
}
