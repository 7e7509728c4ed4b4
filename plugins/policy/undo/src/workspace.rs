//! One workspace as this host knows it, and the looks at it. Each holds the store's lock, so that hosts
//! take turns.

use crate::listing::{Change, Entry, Listing, Version, digest, folder_mode, version_of};
use crate::scan::{MAX_FILES, Scope};
use crate::vault::Vault;
use crate::window::{Owner, Window, Windows, Writes};
use cap_std::fs::Dir;
use dsh_abi::{Result, bail};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

pub struct Workspace {
    pub root: Dir,
    pub vault: Vault,
    pub path: PathBuf,
    pub listings: HashMap<PathBuf, Listing>,
    /// The files whose content is not stored, with their lengths.
    pub unkept: BTreeMap<PathBuf, u64>,
    /// Whether this host has looked at all of it.
    pub scanned: bool,
    /// It has over `MAX_FILES` files, so it is not looked at again.
    pub too_large: bool,
}

/// The stop flag of a look that must run to its end.
static NEVER: AtomicBool = AtomicBool::new(false);

impl Workspace {
    /// The workspace is whatever its path leads to now.
    pub fn at(path: &Path, known: Option<Self>, home: &Path, max_bytes: u64) -> Result<Self> {
        let path = path.canonicalize()?;
        let root = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
        if let Some(known) = known.filter(|known| known.path == path) {
            return Ok(Self { root, ..known });
        }
        let person = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        if person.is_some_and(|home| home.starts_with(&path)) {
            bail!("the workspace holds your home folder");
        }
        let name = hex::encode(digest(path.as_os_str().as_encoded_bytes()));
        Ok(Self {
            root,
            vault: Vault::open(&home.join("undo"), &name, max_bytes)?,
            path,
            listings: HashMap::new(),
            unkept: BTreeMap::new(),
            scanned: false,
            too_large: false,
        })
    }

    pub fn windows_folder(&self) -> PathBuf {
        self.vault.folder.join("windows")
    }

    /// The first look, which may have to store every file.
    pub fn prepare(&mut self, stop: &AtomicBool) -> Result<()> {
        if self.scanned {
            return Ok(());
        }
        let windows = self.locked(|this| this.look(&[], None, stop))?;
        windows.clear(&self.windows_folder(), |_| false);
        Ok(())
    }

    /// What has changed until now is not the new window's.
    pub fn open_window(&mut self, mut window: Window, others: &[Window]) -> Result<Window> {
        let mut file = None;
        if let Writes::File(path) = &mut window.writes {
            *path = self.inside(path);
            file = Some(path.clone());
        }
        let folder = self.windows_folder();
        let windows = self.locked(|this| {
            let windows = this.look(others, file.as_deref(), &NEVER)?;
            if let Some(file) = file.as_deref().filter(|file| this.is_unlisted(file)) {
                window.unlisted = this.keep_unlisted(file)?;
            }
            window.began = dsh_abi::session::now();
            window.save(&folder)?;
            Ok(windows)
        })?;
        windows.clear(&folder, |_| false);
        Ok(window)
    }

    pub fn close_windows(&mut self, ids: &BTreeSet<String>, open: Vec<Window>) -> Result<()> {
        let file = open.iter().find_map(|window| match &window.writes {
            Writes::File(path) if ids.contains(&window.id) => Some(&**path),
            _ => None,
        });
        let windows = self.locked(|this| {
            let windows = this.look(&open, file, &NEVER)?;
            for window in open.iter().filter(|window| ids.contains(&window.id)) {
                this.record_unlisted(window)?;
            }
            Ok(windows)
        })?;
        windows.clear(&self.windows_folder(), |window| ids.contains(&window.id));
        Ok(())
    }

    /// Brings the store up to date for a session that rests. A killed host may have left it windows.
    pub fn catch_up(&mut self, session: &str, open: &[Window]) -> Result<()> {
        // With no window, all that is new is the person's, and a plan reads its files itself.
        if self.scanned && Windows::read(&self.windows_folder(), open)?.is_empty() {
            return Ok(());
        }
        let windows = self.locked(|this| this.look(open, None, &NEVER))?;
        windows.clear(&self.windows_folder(), |window| window.session == session);
        Ok(())
    }

    /// Runs `work` in one transaction, with the listings as the store has them.
    pub fn locked<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.too_large {
            bail!("the workspace has over {MAX_FILES} files that no .gitignore leaves out");
        }
        let is_stale = self.vault.begin()?;
        let loaded = if is_stale { self.load() } else { Ok(()) };
        let result = loaded.and_then(|()| work(self));
        self.vault.finish(result, &self.listings)
    }

    fn load(&mut self) -> Result<()> {
        self.listings = self.vault.listings()?;
        for (path, listing) in &mut self.listings {
            for (name, entry) in &mut listing.entries {
                if *entry == Entry::FolderWithoutMode {
                    let about = self.root.symlink_metadata(path.join(name));
                    *entry = Entry::Folder(about.map_or(0o755, |about| folder_mode(&about)));
                }
            }
        }
        Ok(())
    }

    /// Records what has changed for the turns that could have done it. If `file` is all that any agent
    /// can have written, only the way to it is read.
    fn look(&mut self, own: &[Window], file: Option<&Path>, stop: &AtomicBool) -> Result<Windows> {
        let windows = Windows::read(&self.windows_folder(), own)?;
        let only = file.filter(|file| self.scanned && windows.only_write(file));
        let changes = self.scan(&Scope { only, last_look: windows.last_look(), stop })?;
        self.record(&changes, &windows)?;
        Ok(windows)
    }

    /// After an undo: what it wrote is no agent's.
    pub fn look_past(&mut self, written: &BTreeSet<PathBuf>, own: &[Window]) -> Result<()> {
        let windows = Windows::read(&self.windows_folder(), own)?;
        let scope = Scope { only: None, last_look: windows.last_look(), stop: &NEVER };
        let mut changes = self.scan(&scope)?;
        changes.retain(|change| !written.contains(&change.path));
        self.record(&changes, &windows)
    }

    fn record(&self, changes: &[Change], windows: &Windows) -> Result<()> {
        if windows.is_empty() {
            return Ok(());
        }
        for (change, owner) in windows.assign(changes) {
            self.vault.add(change, &owner)?;
        }
        Ok(())
    }

    fn is_unlisted(&self, file: &Path) -> bool {
        let listing = file.parent().and_then(|folder| self.listings.get(folder));
        let is_listed =
            listing.zip(file.file_name()).is_some_and(|(it, name)| it.version(name).is_some());
        !is_listed && file.is_relative() && file.iter().all(|part| part != ".git")
    }

    fn keep_unlisted(&self, file: &Path) -> Result<Option<Version>> {
        let Ok(Some((version, content))) = version_of(&self.root, file) else { return Ok(None) };
        if let Some(content) = content {
            self.vault.store(&version, &content, self.vault.max_bytes)?;
        }
        Ok(Some(version))
    }

    /// No look reads an ignored file, but a file tool says which one it writes.
    fn record_unlisted(&self, window: &Window) -> Result<()> {
        let Writes::File(path) = &window.writes else { return Ok(()) };
        if !self.is_unlisted(path) {
            return Ok(());
        }
        let after = self.keep_unlisted(path)?;
        if after == window.unlisted {
            return Ok(());
        }
        let change = Change { path: path.clone(), before: window.unlisted, after, at: None };
        let owner = Owner { session: &window.session, turn: window.turn, doubtful: false };
        self.vault.add(&change, &owner)
    }

    /// A tool's path as the listings have it. One outside stays absolute, and so matches nothing.
    fn inside(&self, path: &Path) -> PathBuf {
        let real = path.ancestors().find_map(|above| {
            let mut real = above.canonicalize().ok()?;
            real.extend(path.strip_prefix(above).ok()?);
            Some(real)
        });
        let real = real.unwrap_or_else(|| path.into());
        match real.strip_prefix(&self.path) {
            Ok(relative) => relative.into(),
            Err(_) => real,
        }
    }
}
