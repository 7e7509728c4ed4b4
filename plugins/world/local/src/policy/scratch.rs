//! The folders that a workspace's agents have to themselves.

use crate::paths::real;
use dsh_abi::{Context, Result, ResultExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Serialize, Deserialize)]
pub struct Scratch {
    /// No command can read or change this itself.
    pub root: PathBuf,
}

fn make_private(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.context(|| format!("cannot make {}", folder.display()))
}

impl Scratch {
    /// The earlier one, with whatever a cleaner has taken from it, or else a new one.
    pub fn prepare(earlier: Option<Self>) -> Result<Self> {
        let scratch = match earlier {
            Some(earlier) if earlier.is_ours() => earlier,
            _ => Self::create()?,
        };
        make_private(&scratch.temporary())?;
        make_private(&scratch.shared())?;
        fs::write(scratch.canary(), "")?;
        Ok(scratch)
    }

    fn create() -> Result<Self> {
        let advice = || "cannot make a temporary folder; check TMPDIR";
        fs::create_dir_all(std::env::temp_dir()).context(advice)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix("dsh-").permissions(PermissionsExt::from_mode(0o700));
        let root = builder.tempdir().context(advice)?.keep();
        Ok(Self { root: real(&root) })
    }

    /// Once the folder is gone, its name is free for another user.
    fn is_ours(&self) -> bool {
        let owner = nix::unistd::geteuid().as_raw();
        self.root.symlink_metadata().is_ok_and(|about| about.is_dir() && about.uid() == owner)
    }

    /// `$TMPDIR`, which has the same path in every sandbox, and outside.
    pub fn temporary(&self) -> PathBuf {
        self.root.join("t")
    }

    /// What a sandbox shows as `/tmp`.
    pub fn shared(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// A worker that can read this file is in a sandbox that keeps no folder private.
    pub fn canary(&self) -> PathBuf {
        self.root.join("private")
    }

    pub fn new_settings_folder(&self) -> Result<PathBuf> {
        Ok(tempfile::Builder::new().prefix("settings-").tempdir_in(&self.root)?.keep())
    }

    /// Each workspace has its own, so that one project's agent cannot plant code for another's.
    pub fn cache_of(workspace: &Path, ctx: &Context) -> PathBuf {
        let digest = Sha256::digest(workspace.as_os_str().as_bytes());
        real(ctx.home()).join("caches").join(hex::encode(&digest[..8]))
    }

    pub fn cache(&self, workspace: &Path, ctx: &Context) -> Result<PathBuf> {
        let cache = Self::cache_of(workspace, ctx);
        make_private(&cache)?;
        Ok(cache)
    }

    /// A sandbox mounts what lies in the real `/tmp` on names in this one, and would follow a link.
    pub fn clear_the_way(&self, paths: &[PathBuf]) {
        for path in paths.iter().chain([&self.root]) {
            let Ok(below) = path.strip_prefix("/tmp") else { continue };
            let Some(first) = below.iter().next() else { continue };
            let mount_point = self.shared().join(first);
            if mount_point.is_symlink() {
                let _ = fs::remove_file(mount_point);
            }
        }
    }

    pub fn remove(&self) -> Result<()> {
        if fs::remove_dir_all(&self.root).is_ok() || !self.root.exists() {
            return Ok(());
        }
        // Go and others leave folders that cannot be written.
        open_all(&self.root);
        fs::remove_dir_all(&self.root).context(|| format!("cannot remove {}", self.root.display()))
    }
}

fn open_all(folder: &Path) {
    crate::git::audit::open_to_owner(folder);
    for entry in crate::paths::entries(folder) {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            open_all(&entry.path());
        }
    }
}
