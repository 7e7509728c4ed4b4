//! The layers and libraries that the host reads, and which changes to them wait for a person.
//!
//! An agent that could write to one of these files could run code outside its sandbox. So while a
//! folder is open to such a writer, a change in it is held: the host goes on with the old content.

mod markers;
mod snapshot;
pub mod tree;
mod watched;
mod way;

pub use markers::Markers;
pub use snapshot::Snapshot;
pub use way::way_to;

use crate::home::RunFolder;
use dsh_abi::Result;
use snapshot::{Content, hash_of};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use watched::Watched;

pub struct Files {
    home: PathBuf,
    /// Where the private copies go.
    copies: PathBuf,
    markers: Markers,
    watched: BTreeMap<PathBuf, Watched>,
    /// The source folders of `plugin dev`, each of which counts as one file.
    trees: BTreeSet<PathBuf>,
    /// The folders that an untrusted writer can reach, once for each effect.
    open: Vec<PathBuf>,
    /// The files that this host has a marker for.
    marked: BTreeSet<PathBuf>,
    /// Each with whether that has been reported.
    held: BTreeMap<PathBuf, bool>,
}

impl Files {
    pub fn new(home: &Path, run_folder: &RunFolder) -> Self {
        Self {
            home: home.into(),
            copies: run_folder.path.clone(),
            markers: Markers::new(home, &run_folder.name),
            watched: BTreeMap::new(),
            trees: BTreeSet::new(),
            open: Vec::new(),
            marked: BTreeSet::new(),
            held: BTreeMap::new(),
        }
    }

    /// The files that a watcher should follow.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.watched.iter().filter(|(_, file)| !file.is_pipe).map(|(path, _)| path)
    }

    pub fn held(&self) -> impl Iterator<Item = &PathBuf> {
        self.held.keys()
    }

    pub fn begin_reading(&mut self) {
        for file in self.watched.values_mut() {
            file.is_used = false;
        }
    }

    /// Stops watching what the configuration no longer names.
    pub fn forget_unread(&mut self) {
        self.watched.retain(|_, file| file.is_used);
        self.held.retain(|path, _| self.watched.contains_key(path));
    }

    /// A source folder as one archive.
    pub fn read_tree(&mut self, folder: &Path) -> Result<Content> {
        self.trees.insert(folder.into());
        self.read(folder)
    }

    /// A file's content, or its last accepted content while a change to it is held.
    pub fn read(&mut self, path: &Path) -> Result<Content> {
        let accepted = self.markers.accepted(path, &self.copies)?;
        let may_be_pipe = !self.watched.contains_key(path) && accepted.is_none();
        let current = self.look(path, may_be_pipe);
        if let Some(file) = self.watched.get_mut(path) {
            file.is_used = true;
            file.note(&current);
        }
        if let Some(accepted) = accepted {
            let is_same = current.as_ref().is_ok_and(|now| hash_of(now) == hash_of(&accepted));
            if !is_same {
                self.markers.hold(path)?;
                self.held.entry(path.into()).or_default();
                return Ok(accepted);
            }
            self.markers.clear_abandoned(path);
        }
        self.held.remove(path);
        if self.is_exposed(path) {
            self.mark(path, &current.clone().unwrap_or_default())?;
        }
        current
    }

    /// Whether any file differs from what the last attempt to load it found.
    pub fn have_changed(&mut self) -> bool {
        let mut changed = false;
        for (path, file) in &mut self.watched {
            let now = file.look(path, false, &self.copies);
            changed |= file.note(&now);
        }
        changed
    }

    fn look(&mut self, path: &Path, may_be_pipe: bool) -> Result<Content> {
        if !self.trees.contains(path) {
            return self.watched.entry(path.into()).or_default().look(
                path,
                may_be_pipe,
                &self.copies,
            );
        }
        if !path.try_exists()? {
            return Ok(None);
        }
        Snapshot::take(&tree::pack(path)?[..], &self.copies).map(Some)
    }

    /// The watched files, and the folders that any `plugin dev` of this home builds.
    fn guarded(&mut self) -> Vec<PathBuf> {
        self.trees.extend(tree::under_development(&self.home));
        self.paths().chain(&self.trees).cloned().collect()
    }

    /// A file is exposed if the way to it, with or without its links, leads through an open folder.
    fn is_exposed(&self, path: &Path) -> bool {
        if self.open.is_empty() {
            return false;
        }
        let is_open = |step: &PathBuf| self.open.iter().any(|folder| step.starts_with(folder));
        if let Some(file) = self.watched.get(path) {
            return file.way(path).iter().any(is_open);
        }
        let holds_open_folder = self.open.iter().any(|folder| folder.starts_with(path));
        holds_open_folder || way_to(path).iter().any(is_open)
    }

    fn mark(&mut self, path: &Path, content: &Content) -> Result<()> {
        if !self.marked.contains(path) {
            self.markers.place(path, content)?;
            self.marked.insert(path.into());
        }
        Ok(())
    }

    /// Notes that an untrusted writer can reach a folder, and marks the files in it first.
    pub fn open(&mut self, folder: PathBuf) -> Result<()> {
        self.open.push(folder);
        for path in self.guarded() {
            if self.marked.contains(&path) || !self.is_exposed(&path) {
                continue;
            }
            let content = match self.markers.accepted(&path, &self.copies)? {
                Some(accepted) => accepted,
                None => self.look(&path, false).unwrap_or_default(),
            };
            self.mark(&path, &content)?;
        }
        Ok(())
    }

    pub fn close(&mut self, folder: &Path) {
        if let Some(at) = self.open.iter().position(|open| open == folder) {
            self.open.swap_remove(at);
        }
        self.unmark_unchanged();
    }

    /// A marker stays behind only for a file that has changed, and so outlives this host.
    fn unmark_unchanged(&mut self) {
        for path in self.marked.clone() {
            if !self.is_exposed(&path)
                && let Ok(now) = self.look(&path, false)
                && self.markers.remove_if_same(&path, &now)
            {
                self.marked.remove(&path);
            }
        }
    }

    /// Takes every watched file as it is now.
    pub fn accept(&mut self) -> Result<()> {
        for path in self.guarded() {
            let content = self.look(&path, false).unwrap_or_default();
            self.markers.accept(&path, &content)?;
        }
        self.unmark_unchanged();
        Ok(())
    }

    /// A sentence on the files that have come to be held since the last one.
    pub fn newly_held(&mut self) -> Option<String> {
        let mut files = Vec::new();
        for (path, is_reported) in &mut self.held {
            if !*is_reported {
                files.push(path.display().to_string());
                *is_reported = true;
            }
        }
        if files.is_empty() {
            return None;
        }
        Some(format!(
            "{} changed while the agent could write there; look at the change, and apply it with `dsh-host ctl reload`",
            files.join(", ")
        ))
    }
}
