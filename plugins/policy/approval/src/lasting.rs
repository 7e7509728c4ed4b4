//! The permissions that outlast a session: those of the row's config, and those saved for a workspace.

use dsh_abi::approval::{Revoked, Standing};
use dsh_abi::world::Permission;
use dsh_abi::{Context, Result, ResultExt};
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub struct Lasting {
    pub configured: BTreeSet<String>,
    file: PathBuf,
}

impl Lasting {
    pub fn new(configured: BTreeSet<String>, home: &Path) -> Self {
        Self { configured, file: home.join("grants.json") }
    }

    fn read(&self) -> Result<BTreeMap<PathBuf, BTreeSet<String>>> {
        match std::fs::read_to_string(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            text => serde_json::from_str(text?.trim_start_matches('\u{feff}'))
                .context(|| format!("{} is damaged; mend or delete it", self.file.display())),
        }
    }

    pub fn saved(&self, workspace: &Path) -> Result<BTreeSet<String>> {
        Ok(self.read()?.remove(workspace).unwrap_or_default())
    }

    pub fn all(&self, workspace: &Path) -> Result<BTreeSet<String>> {
        Ok(&self.saved(workspace)? | &self.configured)
    }

    pub fn change(&self, workspace: &Path, edit: impl FnOnce(&mut BTreeSet<String>)) -> Result<()> {
        // Other hosts share the file.
        std::fs::create_dir_all(self.file.with_file_name(""))?;
        let lock = std::fs::File::create(self.file.with_extension("lock"))?;
        lock.lock()?;
        let mut saved = self.read()?;
        edit(saved.entry(workspace.into()).or_default());
        saved.retain(|_, permissions| !permissions.is_empty());
        dsh_abi::save_privately(&self.file, &serde_json::to_vec_pretty(&saved)?)
    }

    /// Logs those that apply without being asked for, if they have changed. A subagent has only
    /// what its parent gave it.
    pub async fn apply_to(&self, agent: &str, ctx: &Context) -> Result<()> {
        let log = ctx.log(agent);
        let state = log.state().await?;
        let mut permissions = self.all(&state.cwd).unwrap_or_else(|error| {
            tracing::warn!("{error}");
            self.configured.clone()
        });
        permissions.retain(|word| state.depth == 0 && Permission::parse(word).is_some());
        if permissions == state.standing {
            return Ok(());
        }
        let removed = &state.standing - &permissions;
        for permission in &removed - &state.granted {
            ctx.parallel(&Revoked { agent: agent.into(), permission }).await?;
        }
        log.append(&Standing { permissions }).await
    }
}
