//! Libraries by content, so that the same content is never loaded twice.

use super::{Loaded, Plugin, inspect};
use crate::bundle::Bundle;
use crate::files::Snapshot;
use dsh_abi::{Result, bail};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Each library can take one of the process's 1,024 pthread keys for good, and the standard
/// library aborts when it finds none.
const MAX_LOADED: usize = 800;
const SPARE_KEYS: usize = 64;

/// A plugin in a file that nobody else writes to.
#[derive(Clone)]
pub struct Library {
    pub hash: Rc<str>,
    pub path: PathBuf,
    /// Which of the file's plugins. One that is alone in its file needs no name.
    pub member: Option<String>,
    /// The private copy, for a library that is not bundled.
    copy: Option<Rc<Snapshot>>,
}

/// Splits `libtools.so#greet` into the file and the plugin. A `#` in a folder's name, or before an
/// ending, is a part of the path.
pub fn split_member(name: &str) -> (&str, Option<&str>) {
    match name.rsplit_once('#') {
        Some((file, member)) if dsh_abi::tools::is_name(member) => (file, Some(member)),
        _ => (name, None),
    }
}

impl Library {
    /// Nothing if no plugin of that name is bundled.
    pub fn bundled(name: &str, bundle: &Bundle, home: &Path) -> Result<Option<Self>> {
        let Some(library) = bundle.plugin(name) else { return Ok(None) };
        Ok(Some(Self {
            hash: library.hash.into(),
            path: bundle.unpack(library, home)?,
            member: Some(name.into()),
            copy: None,
        }))
    }

    pub fn copied(snapshot: Rc<Snapshot>) -> Self {
        Self {
            hash: snapshot.hash.clone(),
            path: snapshot.path().into(),
            member: None,
            copy: Some(snapshot),
        }
    }

    pub fn in_place(name: &str) -> Result<Self> {
        let (path, member) = split_member(name);
        inspect::check_file(path.as_ref())?;
        Ok(Self {
            hash: path.into(),
            path: path.into(),
            member: member.map(Into::into),
            copy: None,
        })
    }

    pub fn with_member(&self, member: Option<&str>) -> Self {
        Self { member: member.map(Into::into), ..self.clone() }
    }

    /// The one that is named, or else every plugin of the file.
    pub fn members(&self) -> Result<Vec<Self>> {
        let names = inspect::shared_plugins(&self.path)?;
        if self.member.is_some() || names.is_empty() {
            return Ok(vec![self.clone()]);
        }
        Ok(names.iter().map(|name| self.with_member(Some(name))).collect())
    }

    pub fn is_same_plugin(&self, other: &Self) -> bool {
        self.hash == other.hash && self.member == other.member
    }

    pub fn is_bundled(&self) -> bool {
        self.copy.is_none()
    }

    pub fn check_file(&self) -> Result<()> {
        if self.is_bundled() { Ok(()) } else { inspect::check_file(&self.path) }
    }
}

#[derive(Default)]
pub struct Libraries(RefCell<FxHashMap<Rc<str>, Rc<Loaded>>>);

impl Libraries {
    /// Nothing if its file is not loaded.
    pub fn get(&self, library: &Library) -> Option<Result<Plugin>> {
        let loaded = self.0.borrow().get(&library.hash).cloned()?;
        Some(loaded.plugin(library.member.as_deref(), &library.path))
    }

    pub fn has(&self, library: &Library) -> bool {
        self.0.borrow().contains_key(&library.hash)
    }

    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn load(&self, library: &Library) -> Result<Plugin> {
        if let Some(plugin) = self.get(library) {
            return plugin;
        }
        let count = self.count();
        if !library.is_bundled()
            && (count >= MAX_LOADED || !crate::os::has_pthread_keys(SPARE_KEYS))
        {
            bail!(
                "this process has loaded {count} libraries, and can take no more; \
                 restart the host, or give the row `isolate: process`"
            );
        }
        let loaded = Loaded::open(&library.path)?;
        self.0.borrow_mut().insert(library.hash.clone(), loaded.clone());
        loaded.plugin(library.member.as_deref(), &library.path)
    }
}
