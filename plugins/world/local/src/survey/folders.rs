//! The nearest folders below some roots. Only those that have changed are listed again.

use super::watch::{Change, Watch, Watcher};
use crate::git::controls::Place;
use crate::paths::entries;
use crate::stamps::Stamp;
use dsh_abi::secrets::is_dotenv;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::{Path, PathBuf};

const MAX_FOLDERS: usize = 10_000;
const MAX_ENTRIES_PER_FOLDER: usize = 10_000;
const MAX_ENTRIES_PER_REFRESH: usize = 500_000;
/// Of the neighbours of a workspace.
const MAX_SHALLOW_FOLDERS: usize = 200;
/// Up to so many are cheaper to `stat` than a watcher is to close.
const MAX_UNWATCHED: usize = 24;
const NOT_ENTERED: [&str; 6] =
    [".git", "node_modules", "target", "site-packages", "__pycache__", ".cache"];
const MARKS_OF_GIT: [&str; 5] = [".git", "HEAD", "objects", "refs", "commondir"];

pub struct Folders {
    roots: Vec<PathBuf>,
    known: BTreeMap<PathBuf, Folder>,
    /// Those with no watch, and the roots, which may be replaced whole.
    polled: BTreeSet<PathBuf>,
    watcher: Watcher,
}

#[derive(Default)]
struct Folder {
    /// How many levels below it are entered.
    levels: usize,
    stamp: Option<Stamp>,
    /// Whether any later change will show in the stamp.
    is_settled: bool,
    watch: Option<Watch>,
    children: BTreeSet<PathBuf>,
    found: Found,
}

#[derive(Default, PartialEq)]
struct Found {
    repository: Option<Place>,
    dotenvs: BTreeSet<PathBuf>,
}

fn matters(name: &OsStr) -> bool {
    MARKS_OF_GIT.iter().any(|mark| name == *mark) || is_dotenv(name.as_ref())
}

impl Folders {
    /// Each root comes with its number of levels. The first is gone through first.
    pub fn below(roots: Vec<(PathBuf, usize)>) -> Self {
        let mut folders = Self {
            roots: roots.iter().map(|(root, _)| root.clone()).collect(),
            known: BTreeMap::new(),
            polled: BTreeSet::new(),
            watcher: Watcher::default(),
        };
        for (root, levels) in roots {
            if !folders.known.contains_key(&root) {
                folders.known.insert(root.clone(), Folder { levels, ..Folder::default() });
                folders.list([root].into());
            }
        }
        folders
    }

    /// Gives whether a repository or a `.env` file has come or gone.
    pub fn refresh(&mut self) -> bool {
        let mut changed = BTreeSet::new();
        for path in &self.polled {
            let before = &self.known[path];
            let now = Stamp::of(path);
            if now.map(|it| it.identity) != before.stamp.map(|it| it.identity) {
                // The watches below it belong to folders that are elsewhere now.
                changed.extend(self.subtree(path).cloned());
            } else if now != before.stamp || !before.is_settled {
                changed.insert(path.clone());
            }
        }
        match self.watcher.changes(matters) {
            Some(changes) => {
                for Change { folder, child } in changes {
                    if let Some(child) = child {
                        changed.extend(self.subtree(&child).cloned());
                    }
                    changed.insert(folder);
                }
            }
            None => changed.extend(self.known.keys().cloned()),
        }
        self.list(changed.into_iter().collect())
    }

    fn subtree<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let from = self.known.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        from.map(|(path, _)| path).take_while(move |path| path.starts_with(top))
    }

    /// Lists these folders and the new ones below them. Gives whether anything found has changed.
    fn list(&mut self, mut waiting: VecDeque<PathBuf>) -> bool {
        let mut has_news = false;
        let mut entries_left = MAX_ENTRIES_PER_REFRESH;
        while let Some(path) = waiting.pop_front() {
            let Some(before) = self.known.remove(&path) else { continue };
            let mut now = Folder { levels: before.levels, ..Folder::default() };
            // Before it is read, so that no change falls in between.
            if self.known.len() >= MAX_UNWATCHED {
                now.watch = self.watcher.add(&path);
            }
            if before.watch != now.watch {
                self.watcher.remove(before.watch, &path);
            }
            now.stamp = Stamp::of(&path);
            now.is_settled = now.stamp.is_some_and(|stamp| !stamp.is_recent());
            now.read(&path, &mut entries_left);
            for gone in before.children.difference(&now.children) {
                has_news |= self.forget(gone);
            }
            for child in &now.children {
                if self.known.len() < MAX_FOLDERS && !self.known.contains_key(child) {
                    let folder = Folder { levels: now.levels - 1, ..Folder::default() };
                    self.known.insert(child.clone(), folder);
                    waiting.push_back(child.clone());
                }
            }
            has_news |= before.found != now.found;
            if now.watch.is_none() || self.roots.contains(&path) {
                self.polled.insert(path.clone());
            } else {
                self.polled.remove(&path);
            }
            self.known.insert(path, now);
        }
        has_news
    }

    /// Gives whether anything had been found in or below `top`.
    fn forget(&mut self, top: &Path) -> bool {
        let mut had_any = false;
        let mut paths: Vec<_> = self.subtree(top).cloned().collect();
        // A workspace may come back.
        paths.retain(|path| !self.roots.contains(path));
        for path in paths {
            let Some(folder) = self.known.remove(&path) else { continue };
            self.watcher.remove(folder.watch, &path);
            self.polled.remove(&path);
            had_any |= folder.found != Found::default();
        }
        had_any
    }

    pub fn repositories(&self, top: &Path) -> Vec<Place> {
        self.subtree(top).filter_map(|path| self.known[path].found.repository.clone()).collect()
    }

    pub fn dotenvs(&self) -> Vec<PathBuf> {
        self.known.values().flat_map(|folder| folder.found.dotenvs.iter().cloned()).collect()
    }
}

impl Folder {
    fn read(&mut self, path: &Path, entries_left: &mut usize) {
        let mut marks = Vec::new();
        let mut count = 0;
        let most = MAX_ENTRIES_PER_FOLDER.min(*entries_left);
        for entry in entries(path).take(most) {
            count += 1;
            let name = entry.file_name();
            if let Some(mark) = MARKS_OF_GIT.iter().find(|mark| name == **mark) {
                marks.push(*mark);
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let is_full = self.levels == 1 && self.children.len() >= MAX_SHALLOW_FOLDERS;
                if self.levels > 0 && !is_full && !NOT_ENTERED.iter().any(|it| name == *it) {
                    self.children.insert(entry.path());
                }
            } else if is_dotenv(name.as_ref()) {
                self.found.dotenvs.insert(entry.path());
            }
        }
        *entries_left -= count;
        // It may be too full to list, or closed to listing.
        let is_whole = 0 < count && count < most;
        let has = |mark| if is_whole { marks.contains(&mark) } else { path.join(mark).exists() };
        if has(".git") {
            self.found.repository = Some(Place::Tree(path.into()));
        } else if has("HEAD") && (has("commondir") || (has("objects") && has("refs"))) {
            self.found.repository = Some(Place::Bare(path.into()));
            self.children.clear();
        }
    }
}
