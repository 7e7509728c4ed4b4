//! The home, and the folder in it that belongs to one running host.

use anyhow::Context;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A folder this young may be one whose host has yet to lock it.
const NEWBORN: Duration = Duration::from_secs(60);

pub fn locate() -> anyhow::Result<PathBuf> {
    let named = std::env::var_os("DSH_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = named.or_else(|| Some(std::env::home_dir()?.join(".dsh-host")));
    Ok(std::path::absolute(home.context("there is no home folder; set DSH_HOME")?)?)
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Holds a host's control socket and private copies. It is locked for as long as the host lives.
pub struct RunFolder {
    /// The process id, a dash and something random.
    pub name: String,
    pub path: PathBuf,
    open: File,
}

impl RunFolder {
    pub fn create(home: &Path) -> anyhow::Result<Self> {
        for stale in Self::all(home).filter(Self::is_abandoned) {
            let _ = fs::remove_dir_all(&stale.path);
        }
        let name = format!("{}-{}", std::process::id(), &dsh_abi::message::new_id()[..6]);
        let create = || {
            create_private_folder(&home.join("run").join(&name))?;
            let folder = Self::open(home, &name)?;
            folder.open.lock()?;
            io::Result::Ok(folder)
        };
        create().with_context(|| {
            format!("cannot write in {}; set DSH_HOME to a writable folder", home.display())
        })
    }

    pub fn open(home: &Path, name: &str) -> io::Result<Self> {
        let path = home.join("run").join(name);
        Ok(Self { name: name.into(), open: File::open(&path)?, path })
    }

    pub fn all(home: &Path) -> impl Iterator<Item = Self> {
        let entries = home.join("run").read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::open(home, entry.file_name().to_str()?).ok())
    }

    pub fn pid(&self) -> &str {
        self.name.split('-').next().unwrap_or_default()
    }

    pub fn is_in_use(&self) -> bool {
        self.open.try_lock_shared().is_err()
    }

    fn is_abandoned(&self) -> bool {
        let age =
            self.open.metadata().and_then(|about| about.modified()).map(|time| time.elapsed());
        matches!(age, Ok(Ok(age)) if age > NEWBORN) && !self.is_in_use()
    }

    /// A socket's path may have only about a hundred bytes, and a home's may have more.
    pub fn socket(&self) -> PathBuf {
        crate::os::path_of(&self.open, &self.path).join("ctl")
    }
}
