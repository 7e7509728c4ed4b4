//! Libraries by content, so that the same content is never loaded twice.

use super::{Embedded, Plugin, inspect};
use crate::supervisor::Snapshot;
use dsh_abi::{Result, bail};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Each library can take one of the process's 1,024 pthread keys for good, and the standard
/// library aborts when it finds none.
const MAX_LOADED: usize = 800;
const SPARE_KEYS: usize = 64;

/// A file that nobody else writes to.
#[derive(Clone)]
pub struct Library {
    pub hash: Rc<str>,
    pub path: PathBuf,
    /// The private copy, for a library that is not bundled.
    copy: Option<Rc<Snapshot>>,
}

impl Library {
    pub fn bundled(plugin: &Embedded, home: &Path) -> Result<Self> {
        Ok(Self { hash: plugin.hash.into(), path: plugin.unpack(home)?, copy: None })
    }

    pub fn copied(snapshot: Rc<Snapshot>) -> Self {
        Self { hash: snapshot.hash.clone(), path: snapshot.path().into(), copy: Some(snapshot) }
    }

    pub fn in_place(path: &str) -> Result<Self> {
        inspect::check_file(path.as_ref()).map(|()| Self {
            hash: path.into(),
            path: path.into(),
            copy: None,
        })
    }

    pub fn is_bundled(&self) -> bool {
        self.copy.is_none()
    }

    pub fn check_file(&self) -> Result<()> {
        if self.is_bundled() { Ok(()) } else { inspect::check_file(&self.path) }
    }
}

#[derive(Default)]
pub struct Libraries(RefCell<FxHashMap<Rc<str>, Rc<Plugin>>>);

impl Libraries {
    pub fn get(&self, library: &Library) -> Option<Rc<Plugin>> {
        self.0.borrow().get(&library.hash).cloned()
    }

    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn load(&self, library: &Library) -> Result<Rc<Plugin>> {
        if let Some(plugin) = self.get(library) {
            return Ok(plugin);
        }
        let loaded = self.count();
        if !library.is_bundled()
            && (loaded >= MAX_LOADED || !crate::os::has_pthread_keys(SPARE_KEYS))
        {
            bail!(
                "this process has loaded {loaded} libraries, and can take no more; \
                 restart the host, or give the row `isolate: process`"
            );
        }
        let plugin = super::open(&library.path)?;
        self.0.borrow_mut().insert(library.hash.clone(), plugin.clone());
        Ok(plugin)
    }
}
