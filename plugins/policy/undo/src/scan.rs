//! Finds what has changed in a workspace. A folder whose stamp is the same is not read again, so a
//! look costs one `stat` for each file. No path can lead out of the workspace.

use crate::keep::{self, Waiting};
use crate::listing::{Change, Entry, Listing, Stamp, changed_at, folder_mode, times, version_of};
use crate::restore::UNFINISHED;
use crate::workspace::Workspace;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use dsh_abi::{Result, bail};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rayon::prelude::*;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

pub const MAX_FILES: usize = 300_000;
const RULES: &str = ".gitignore";
/// File times are coarse, so what is this fresh may change again without its times showing it.
const TICK_MS: u64 = 20;

pub struct Scope<'a> {
    /// Only the folders above this file are read.
    pub only: Option<&'a Path>,
    /// In milliseconds since the epoch.
    pub last_look: u64,
    pub stop: &'a AtomicBool,
}

/// A folder that is to be looked at.
#[derive(Default)]
struct Visit {
    path: PathBuf,
    parent: Option<Arc<Visit>>,
    rules: OnceLock<Gitignore>,
    /// The rules above it have changed.
    forced: bool,
    /// It was ignored until now.
    silent: bool,
}

#[derive(Default)]
struct Found {
    listing: Option<(PathBuf, Listing)>,
    changes: Vec<Change>,
    gone: Vec<Gone>,
    /// The folders to visit next.
    below: Vec<Visit>,
    waiting: Vec<Waiting>,
    /// The inodes that have lost a name.
    left: HashSet<u64>,
    /// The new names of files that are older than the last look, with their inodes.
    arrived: HashMap<PathBuf, u64>,
}

/// A folder that is no longer listed.
struct Gone {
    folder: PathBuf,
    /// What was in it counts as deleted. Otherwise it is only ignored from now on.
    deleted: bool,
}

fn stamp(about: std::io::Result<Metadata>, settled: u64) -> Stamp {
    about.ok().filter(|about| changed_at(about) < settled).map(|about| times(&about))
}

fn is_same(folder: &Dir, name: &OsString, entry: &Entry) -> bool {
    match entry {
        Entry::File(then, ..) => {
            then.is_some() && *then == folder.symlink_metadata(name).ok().map(|it| times(&it))
        }
        Entry::Folder(mode) => {
            folder.symlink_metadata(name).is_ok_and(|it| folder_mode(&it) == *mode)
        }
        Entry::FolderWithoutMode | Entry::Passed => true,
    }
}

impl Workspace {
    pub fn scan(&mut self, scope: &Scope) -> Result<Vec<Change>> {
        // With 0, rayon chooses the number.
        let count = if scope.only.is_some() { 1 } else { 0 };
        let threads = rayon::ThreadPoolBuilder::new().num_threads(count);
        let mut all = threads
            .build_scoped(|thread| thread.run(), |pool| pool.install(|| self.walk(scope)))??;
        // What was moved here from where we do not look may be the only copy, so it is not taken for new.
        all.changes.retain(|change| {
            all.arrived.get(&change.path).is_none_or(|inode| all.left.contains(inode))
        });
        self.store_rest(all.waiting, scope.stop)?;
        self.scanned = true;
        Ok(all.changes)
    }

    fn walk(&mut self, scope: &Scope) -> Result<Found> {
        let top = Visit { silent: self.listings.is_empty(), ..Visit::default() };
        let mut all = Found { below: vec![top], ..Found::default() };
        let count = AtomicUsize::new(0);
        while !all.below.is_empty() {
            let visit = |visit| {
                if scope.stop.load(Relaxed) || count.load(Relaxed) > MAX_FILES {
                    return Ok(Found::default());
                }
                self.visit(Arc::new(visit), scope, &count)
            };
            let level = std::mem::take(&mut all.below).into_par_iter().map(visit);
            for found in level.collect::<Result<Vec<_>>>()? {
                self.merge(found, &mut all)?;
            }
        }
        self.too_large = count.into_inner() > MAX_FILES;
        if self.too_large {
            bail!("the workspace has over {MAX_FILES} files that no {RULES} leaves out");
        }
        if scope.stop.load(Relaxed) {
            bail!("the workspace was not read to its end");
        }
        Ok(all)
    }

    fn merge(&mut self, mut found: Found, all: &mut Found) -> Result<()> {
        while let Some(Gone { folder, deleted }) = found.gone.pop() {
            self.vault.set_listing(&folder, None)?;
            for (name, entry) in self.listings.remove(&folder).unwrap_or_default().entries {
                let path = folder.join(name);
                self.unkept.remove(&path);
                match entry {
                    Entry::File(.., inode) if deleted => _ = all.left.insert(inode),
                    Entry::Folder(_) => found.gone.push(Gone { folder: path.clone(), deleted }),
                    _ => {}
                }
                if deleted && let before @ Some(_) = entry.version() {
                    all.changes.push(Change { path, before, after: None, at: None });
                }
            }
        }
        if let Some((path, listing)) = found.listing {
            self.vault.set_listing(&path, Some(&listing))?;
            self.listings.insert(path, listing);
        }
        for change in &found.changes {
            self.unkept.remove(&change.path);
        }
        all.below.extend(found.below);
        all.changes.extend(found.changes);
        all.waiting.extend(found.waiting);
        all.left.extend(found.left);
        all.arrived.extend(found.arrived);
        Ok(())
    }

    fn visit(&self, visit: Arc<Visit>, scope: &Scope, count: &AtomicUsize) -> Result<Found> {
        let settled = dsh_abi::session::now() - TICK_MS;
        let empty = Listing::default();
        let mut found = Found::default();
        let old = self.listings.get(&visit.path).unwrap_or(&empty);
        let Ok(folder) = self.root.open_dir(Path::new(".").join(&visit.path)) else {
            return Ok(found);
        };
        let own = stamp(folder.dir_metadata(), settled);
        let is_unchanged = !visit.forced
            && own.is_some()
            && own == old.stamp
            && old.entries.iter().all(|(name, entry)| is_same(&folder, name, entry));
        let mut new = None;
        if !is_unchanged {
            let Some(entries) = self.list(&visit, &folder, old, scope, settled, &mut found)? else {
                return Ok(found);
            };
            let new = new.insert(Listing { stamp: own, entries });
            compare(&visit, &folder, old, new, &mut found);
        }
        let now = new.as_ref().unwrap_or(old);
        count.fetch_add(now.entries.len(), Relaxed);
        let forced = visit.forced || now.version(RULES.as_ref()) != old.version(RULES.as_ref());
        for (name, _) in now.entries.iter().filter(|(_, entry)| entry.is_folder()) {
            let path = visit.path.join(name);
            let silent = visit.silent || old.entries.get(name) == Some(&Entry::Passed);
            if forced || silent || scope.only.is_none_or(|file| file.starts_with(&path)) {
                let parent = Some(visit.clone());
                found.below.push(Visit { path, parent, rules: OnceLock::new(), forced, silent });
            }
        }
        found.listing = new.map(|listing| (visit.path.clone(), listing));
        Ok(found)
    }

    /// A folder's entries as they are now, or nothing if it cannot be read.
    fn list(
        &self,
        visit: &Visit,
        folder: &Dir,
        old: &Listing,
        scope: &Scope,
        settled: u64,
        found: &mut Found,
    ) -> Result<Option<BTreeMap<OsString, Entry>>> {
        let Ok(items) = folder.entries() else { return Ok(None) };
        let mut entries = BTreeMap::new();
        for item in items.flatten() {
            let name = item.file_name();
            // Whoever wrote it held the lock that we hold now.
            if name == UNFINISHED && folder.remove_file(&name).is_ok() {
                continue;
            }
            let is_folder = item.file_type().is_ok_and(|kind| kind.is_dir());
            let entry = match old.entries.get(&name) {
                _ if name != RULES && self.ignores(visit, &name, is_folder) => Entry::Passed,
                Some(known @ Entry::File(..)) if is_same(folder, &name, known) => known.clone(),
                known => {
                    let path = visit.path.join(&name);
                    let is_new = known.and_then(Entry::version).is_none();
                    if is_new && let Some(inode) = older_inode(folder, &name, scope) {
                        found.arrived.insert(path.clone(), inode);
                    }
                    self.read(folder, path, settled, found)?
                }
            };
            entries.insert(name, entry);
        }
        Ok(Some(entries))
    }

    fn read(&self, folder: &Dir, path: PathBuf, settled: u64, found: &mut Found) -> Result<Entry> {
        let name = Path::new(path.file_name().unwrap_or_default());
        let Ok(about) = folder.symlink_metadata(name) else { return Ok(Entry::Passed) };
        if about.is_dir() {
            return Ok(Entry::Folder(folder_mode(&about)));
        }
        let Ok(Some((version, content))) = version_of(folder, name) else {
            return Ok(Entry::Passed);
        };
        let is_stored = match &content {
            Some(content) => keep::store_early(&self.vault, &version, content)?,
            None => false,
        };
        if !is_stored {
            let is_bulk = content.is_none_or(|content| keep::is_bulk(&content));
            found.waiting.push(Waiting { is_bulk, length: about.len(), path, version });
        }
        let inode = about.ino();
        Ok(Entry::File(stamp(Ok(about), settled), version, inode))
    }

    fn ignores(&self, visit: &Visit, name: &OsString, is_folder: bool) -> bool {
        let path = self.path.join(&visit.path).join(name);
        if name == ".git" || name == "node_modules" || self.vault.lies_in(&path) {
            return true;
        }
        // The nearest rule that fits decides.
        for above in std::iter::successors(Some(visit), |it| it.parent.as_deref()) {
            let rules = above.rules.get_or_init(|| self.rules(&above.path));
            let verdict = rules.matched(&path, is_folder);
            if !verdict.is_none() {
                return verdict.is_ignore();
            }
        }
        false
    }

    fn rules(&self, folder: &Path) -> Gitignore {
        let text = match version_of(&self.root, &folder.join(RULES)) {
            Ok(Some((_, Some(content)))) => content,
            _ => Vec::new(),
        };
        let mut rules = GitignoreBuilder::new(self.path.join(folder));
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            // Git passes over a line that is no pattern, too.
            let _ = rules.add_line(None, line);
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }
}

/// The inode of a file that was made before the last look.
fn older_inode(folder: &Dir, name: &OsString, scope: &Scope) -> Option<u64> {
    let looked = UNIX_EPOCH + Duration::from_millis(scope.last_look.checked_sub(TICK_MS)?);
    let about = folder.symlink_metadata(name).ok()?;
    if about.is_dir() {
        return None;
    }
    let created = about.created().ok()?.into_std();
    if created < looked { Some(about.ino()) } else { None }
}

fn compare(visit: &Visit, folder: &Dir, old: &Listing, new: &Listing, found: &mut Found) {
    let added = new.entries.keys().filter(|name| !old.entries.contains_key(*name));
    for name in old.entries.keys().chain(added) {
        let was = old.entries.get(name);
        let is = new.entries.get(name);
        let path = || visit.path.join(name);
        let counts = !visit.silent && ![was, is].contains(&Some(&Entry::Passed));
        if was.is_some_and(Entry::is_folder) && !is.is_some_and(Entry::is_folder) {
            found.gone.push(Gone { folder: path(), deleted: counts });
        }
        if let Some(Entry::File(.., inode)) = was
            && was != is
        {
            found.left.insert(*inode);
        }
        let before = old.version(name);
        let after = new.version(name);
        if counts && before != after {
            // A folder's time is that of the last change in it, and not of its making.
            let about = folder.symlink_metadata(name).ok().filter(|about| !about.is_dir());
            let at = about.map(|about| changed_at(&about));
            found.changes.push(Change { path: path(), before, after, at });
        }
    }
}
