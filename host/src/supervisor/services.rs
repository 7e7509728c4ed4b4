//! The services under `host/`.

use super::{Change, Host};
use crate::kernel::{HostCall, Id, Supervision, Undo};
use dsh_abi::host::*;
use dsh_abi::secrets::{has_password, looks_secret};
use dsh_abi::wire::Message;
use dsh_abi::{Error, Result, ResultExt, Service, bail, code};
use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use tokio::task::spawn_local;

impl Supervision for Host {
    fn serve(self: Rc<Self>, call: HostCall) -> LocalBoxFuture<'static, Result<Message>> {
        Box::pin(async move { self.answer(&call).await })
    }

    fn crashed(&self, instance: Id, error: &Error) {
        let host = self.shared();
        let error = error.clone();
        spawn_local(async move {
            if host.rows.borrow().iter().any(|slot| slot.instance() == Some(instance)) {
                tracing::warn!("{error}; restarting it");
                host.restart(instance).await;
            }
        });
    }

    fn service_changed(&self, name: &[u8]) {
        let host = self.shared();
        let name = name.to_vec();
        spawn_local(async move {
            if host.is_needed(&name) {
                let _ = host.change(Change::Needs).await;
            }
        });
    }
}

impl Host {
    async fn answer(&self, call: &HostCall) -> Result<Message> {
        let kernel = &self.kernel;
        let request = &call.message;
        match &*call.name.text() {
            List::NAME => {
                kernel.state().list(call.id, &request.decode::<List>()?.prefix).map(Message::json)
            }
            CountCalls::NAME => Message::encode(
                &kernel.state().count_calls(call.id, &request.decode::<CountCalls>()?.except),
            ),
            Describe::NAME => Message::encode(&self.composition()),
            OpenScope::NAME => {
                let OpenScope { label, kept } = request.decode()?;
                let scope = kernel.state().add_scope(call.caller, call.scope, &label, kept)?;
                Message::encode(&scope)
            }
            OpenFolder::NAME => {
                let OpenFolder { path, kept } = request.decode()?;
                let label = format!("opens {} to the agent", path.display());
                let undo = Undo::Drop(Box::new(OpenedFolder::new(self, &path)?));
                Message::encode(&kernel.state().add_effect(
                    call.caller,
                    call.scope,
                    label,
                    kept,
                    undo,
                )?)
            }
            // Boxed, so that the frequent calls do not pay for the size of this future.
            Mount::NAME => Message::encode(&Box::pin(self.mount(call, request.decode()?)).await?),
            MountLayer::NAME => Box::pin(self.mount_layer(call, request.decode()?))
                .await
                .map(|()| Message::default()),
            Release::NAME => {
                let Release { effect: EffectId(effect) } = request.decode()?;
                if !kernel.state().may_release(call.caller, effect) {
                    bail!(code::REFUSED => "that effect belongs to another row");
                }
                Box::pin(kernel.undo(effect)).await;
                Ok(Message::default())
            }
            Unload::NAME => {
                // Not awaited: the unloading waits for the call that asks for it.
                drop(self.change(Change::Unload(call.caller)));
                Ok(Message::default())
            }
            Rollback::NAME => {
                let Rollback { row } = request.decode()?;
                if self.rows.borrow().iter().any(|slot| slot.id() == row && slot.previous.is_none())
                {
                    bail!("row `{row}` has no earlier version");
                }
                self.change(Change::Rollback { row, twice: false })
                    .await
                    .map(|_| Message::default())
            }
            Set::NAME => {
                let Set { row, name } = request.decode()?;
                let cwd = std::env::current_dir()?;
                Message::encode(&self.change(Change::Set { row, name, cwd }).await?)
            }
            Reload::NAME => Message::encode(&self.change(Change::Accept).await?),
            Inspect::NAME => Message::encode(&super::status::of(self)),
            Configuration::NAME => {
                Message::encode(&self.configuration(&request.decode::<Configuration>()?.row)?)
            }
            AddLayer::NAME => {
                let path = std::path::absolute(request.decode::<AddLayer>()?.path)?;
                self.change(Change::AddLayer(path)).await.map(|_| Message::default())
            }
            other => bail!(code::NO_SERVICE => "this host has no `{other}`; a newer one may"),
        }
    }

    fn configuration(&self, id: &str) -> Result<Configured> {
        let rows = self.rows.borrow();
        let Some(target) = rows.iter().find(|slot| slot.id() == id).map(|slot| &slot.target) else {
            bail!("no row has the id `{id}`")
        };
        Ok(Configured {
            config: target.row.config.clone().map(|config| config.value).unwrap_or_default(),
            file: target.row.config_file.clone().map(|file| file.value),
            schema: target
                .plan()
                .and_then(|plan| self.libraries.get(&plan.library)?.ok())
                .map(|plugin| plugin.schema())
                .unwrap_or_default(),
        })
    }

    fn composition(&self) -> Composition {
        let rows = self.rows.borrow();
        let described = rows.iter().filter(|slot| slot.instance().is_some()).filter_map(|slot| {
            let row = &slot.target.row;
            let config =
                row.config.as_ref().map(|config| masked(&config.value, false)).unwrap_or_default();
            let library = slot.target.plan()?.library.hash.to_string();
            Some(Row { id: row.id.value.clone(), name: row.plugin(), library, config })
        });
        Composition { rows: described.collect() }
    }
}

/// Keeps a folder open to an untrusted writer.
struct OpenedFolder {
    host: Weak<Host>,
    path: PathBuf,
}

impl OpenedFolder {
    fn new(host: &Host, path: &Path) -> Result<Self> {
        let path = path.canonicalize().context(|| path.display())?;
        let opened = Self { host: host.this.clone(), path };
        let marked = host.files.borrow_mut().open(opened.path.clone());
        marked.context(|| "cannot guard the watched files in the workspace")?;
        Ok(opened)
    }
}

impl Drop for OpenedFolder {
    fn drop(&mut self) {
        if let Some(host) = self.host.upgrade() {
            host.files.borrow_mut().close(&self.path);
        }
    }
}

fn masked(value: &Value, secret: bool) -> Value {
    // A key that ends in `Env` names a variable, and every header may be a credential.
    let hides =
        |key: &str| secret || key == "headers" || (looks_secret(key) && !key.ends_with("Env"));
    match value {
        Value::String(text) if secret || has_password(text) => "***".into(),
        Value::Array(items) => items.iter().map(|item| masked(item, secret)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), masked(value, hides(key)))).collect()
        }
        other => other.clone(),
    }
}
