//! Finds what has changed in a workspace. A folder whose stamp is the same is not read again, so a
//! look costs one `stat` for each file. No path can lead out of the workspace.

use crate::vault::{Change, Vault};
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use dsh_abi::{Result, bail};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

const MAX_FILES: usize = 300_000;
const MAX_FILE_BYTES: u64 = 16 << 20;
const RULES: &str = ".gitignore";
/// File times are coarse, so what is this fresh may change again without its times showing it.
const TICK_MS: i64 = 20;

/// What a file or a link is. For one that is too large, the hash is of its stamp.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub is_link: bool,
    pub mode: u32,
    pub hash: [u8; 16],
}

type Stamp = Option<[i64; 4]>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Entry {
    /// With its inode.
    File(Stamp, Version, u64),
    Folder,
    /// Ignored or unreadable. It is listed, so that it is not taken for new when that ends.
    Passed,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    stamp: Stamp,
    entries: BTreeMap<OsString, Entry>,
}

pub struct Workspace {
    pub root: Dir,
    pub vault: Vault,
    path: PathBuf,
    listings: HashMap<PathBuf, Listing>,
    scanned: bool,
    looked: SystemTime,
    too_large: bool,
}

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
    gone: Vec<(PathBuf, bool)>,
    below: Vec<Visit>,
    /// The inodes that have lost a name, and the new names of files that are older than the last look.
    left: HashSet<u64>,
    arrived: HashMap<PathBuf, u64>,
}

fn times(about: &Metadata) -> [i64; 4] {
    [about.ino() as i64, about.len() as i64, about.ctime(), about.ctime_nsec()]
}

fn digest(bytes: &[u8]) -> [u8; 16] {
    std::array::from_fn({
        let whole = Sha256::digest(bytes);
        move |at| whole[at]
    })
}

/// With its content, unless that is too large. Nothing for what is neither a file nor a link.
pub fn version_of(
    folder: &Dir,
    name: &Path,
) -> std::io::Result<Option<(Version, Option<Vec<u8>>)>> {
    let about = folder.symlink_metadata(name)?;
    let content = match () {
        () if about.is_symlink() => {
            Some(folder.read_link_contents(name)?.into_os_string().into_vec())
        }
        () if !about.is_file() => return Ok(None),
        () if about.len() > MAX_FILE_BYTES => None,
        () => {
            let (file, mut bytes) = (
                folder.open_with(
                    name,
                    OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK),
                )?,
                Vec::new(),
            );
            Some(file.take(2 * MAX_FILE_BYTES).read_to_end(&mut bytes).map(|_| bytes)?)
        }
    };
    let hash = content
        .as_deref()
        .map_or_else(|| digest(&times(&about).map(i64::to_le_bytes).concat()), digest);
    Ok(Some((Version { is_link: about.is_symlink(), mode: about.mode() & 0o777, hash }, content)))
}

impl Workspace {
    pub fn open(path: &Path, home: &Path, max_bytes: u64) -> Result<Self> {
        let path = path.canonicalize()?;
        if std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home.starts_with(&path))
        {
            bail!("the workspace holds your home folder");
        }
        let vault = Vault::open(
            &home.join("undo"),
            &hex::encode(digest(path.as_os_str().as_encoded_bytes())),
            max_bytes,
        )?;
        let root = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
        Ok(Self {
            root,
            listings: vault.listings()?,
            vault,
            path,
            scanned: false,
            looked: SystemTime::UNIX_EPOCH,
            too_large: false,
        })
    }

    /// The first look, which may have to store every file.
    pub fn prepare(&mut self, stop: &AtomicBool) -> Result<()> {
        if self.scanned { Ok(()) } else { self.scan(&[], stop) }
    }

    pub fn scan(&mut self, turns: &[(String, u32)], stop: &AtomicBool) -> Result<()> {
        if !self.too_large {
            let threads = rayon::ThreadPoolBuilder::new();
            let walked = self.vault.begin().and_then(|()| {
                threads.build_scoped(
                    |thread| thread.run(),
                    |pool| pool.install(|| self.walk(turns, stop)),
                )?
            });
            if let Err(error) = self.vault.finish(walked, &self.listings) {
                self.listings = self.vault.listings()?;
                return Err(error);
            }
        }
        self.scanned = true;
        if self.too_large {
            bail!("the workspace has over {MAX_FILES} files that no {RULES} leaves out")
        } else {
            Ok(())
        }
    }

    fn walk(&mut self, turns: &[(String, u32)], stop: &AtomicBool) -> Result<()> {
        let top = Visit {
            path: PathBuf::new(),
            parent: None,
            rules: OnceLock::new(),
            forced: false,
            silent: self.listings.is_empty(),
        };
        let (mut all, count, began) = (
            Found { below: vec![top], ..Found::default() },
            AtomicUsize::new(0),
            SystemTime::now(),
        );
        while !all.below.is_empty() {
            let visit = |visit| match stop.load(Relaxed) || count.load(Relaxed) > MAX_FILES {
                true => Ok(Found::default()),
                false => self.visit(Arc::new(visit), &count),
            };
            for found in std::mem::take(&mut all.below)
                .into_par_iter()
                .map(visit)
                .collect::<Result<Vec<_>>>()?
            {
                self.record(found, &mut all)?;
            }
        }
        self.too_large = count.into_inner() > MAX_FILES;
        if stop.load(Relaxed) || self.too_large {
            bail!("the workspace was not read to its end");
        }
        // What was moved here from where we do not look may be the only copy, so it is not taken for new.
        all.changes.retain(|change| {
            all.arrived.get(&change.path).is_none_or(|inode| all.left.contains(inode))
        });
        self.looked = began - Duration::from_millis(TICK_MS as u64);
        turns.iter().try_for_each(|(session, turn)| {
            all.changes.iter().try_for_each(|change| self.vault.add(session, *turn, change))
        })
    }

    fn record(&mut self, mut found: Found, all: &mut Found) -> Result<()> {
        while let Some((folder, deleted)) = found.gone.pop() {
            self.vault.set_listing(&folder, None)?;
            for (name, entry) in self.listings.remove(&folder).unwrap_or_default().entries {
                match entry {
                    Entry::File(_, old, inode) if deleted => {
                        all.changes.push(Change {
                            path: folder.join(name),
                            before: Some(old),
                            after: None,
                        });
                        all.left.insert(inode);
                    }
                    Entry::Folder => found.gone.push((folder.join(name), deleted)),
                    _ => {}
                }
            }
        }
        if let Some((path, listing)) = found.listing {
            self.vault.set_listing(&path, Some(&listing))?;
            self.listings.insert(path, listing);
        }
        all.below.extend(found.below);
        all.changes.extend(found.changes);
        all.left.extend(found.left);
        all.arrived.extend(found.arrived);
        Ok(())
    }

    fn visit(&self, visit: Arc<Visit>, count: &AtomicUsize) -> Result<Found> {
        let settled = dsh_abi::session::now() as i64 - TICK_MS;
        let stamp = |about: std::io::Result<Metadata>| {
            about
                .ok()
                .filter(|it| it.ctime() * 1000 + it.ctime_nsec() / 1_000_000 < settled)
                .map(|it| times(&it))
        };
        let (empty, mut found) = (Listing::default(), Found::default());
        let old = self.listings.get(&visit.path).unwrap_or(&empty);
        let Ok(folder) = self.root.open_dir(Path::new(".").join(&visit.path)) else {
            return Ok(found);
        };
        let is_same = |name: &OsString, then: &Stamp| {
            then.is_some() && *then == stamp(folder.symlink_metadata(name))
        };
        let own = stamp(folder.dir_metadata());
        let files_same = || {
            old.entries.iter().all(
                |(name, entry)| !matches!(entry, Entry::File(then, ..) if !is_same(name, then)),
            )
        };
        let mut new = None;
        if visit.forced || own.is_none() || own != old.stamp || !files_same() {
            let Ok(names) = folder.entries() else { return Ok(found) };
            let new = new.insert(Listing { stamp: own, entries: BTreeMap::new() });
            for item in names.flatten() {
                let (name, is_folder) =
                    (item.file_name(), item.file_type().is_ok_and(|kind| kind.is_dir()));
                let entry = match old.entries.get(&name) {
                    _ if name != RULES && self.ignores(&visit, &name, is_folder) => Entry::Passed,
                    _ if is_folder => Entry::Folder,
                    Some(known @ Entry::File(then, ..)) if is_same(&name, then) => known.clone(),
                    _ => match (item.metadata(), version_of(&folder, name.as_ref())) {
                        (Ok(about), Ok(Some((version, content)))) => {
                            let inode = about.ino();
                            if old.version(&name).is_none()
                                && about.created().is_ok_and(|born| born.into_std() < self.looked)
                            {
                                found.arrived.insert(visit.path.join(&name), inode);
                            }
                            content.map_or(Ok(()), |content| {
                                self.vault.store(&version.hash, &content, !self.scanned)
                            })?;
                            Entry::File(stamp(Ok(about)), version, inode)
                        }
                        _ => Entry::Passed,
                    },
                };
                new.entries.insert(name, entry);
            }
            compare(&visit, old, new, &mut found);
        }
        let now = new.as_ref().unwrap_or(old);
        count.fetch_add(now.entries.len(), Relaxed);
        let forced = visit.forced || now.version(RULES.as_ref()) != old.version(RULES.as_ref());
        for (name, _) in now.entries.iter().filter(|(_, entry)| **entry == Entry::Folder) {
            let silent = visit.silent || old.entries.get(name) == Some(&Entry::Passed);
            found.below.push(Visit {
                path: visit.path.join(name),
                parent: Some(visit.clone()),
                rules: OnceLock::new(),
                forced,
                silent,
            });
        }
        found.listing = new.map(|listing| (visit.path.clone(), listing));
        Ok(found)
    }

    fn ignores(&self, visit: &Visit, name: &OsString, is_folder: bool) -> bool {
        let path = self.path.join(&visit.path).join(name);
        let above = std::iter::successors(Some(visit), |it| it.parent.as_deref());
        let mut verdicts =
            above.map(|it| it.rules.get_or_init(|| self.rules(&it.path)).matched(&path, is_folder));
        name == ".git"
            || name == "node_modules"
            || self.vault.lies_in(&path)
            || verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore())
    }

    fn rules(&self, folder: &Path) -> Gitignore {
        let text = version_of(&self.root, &folder.join(RULES))
            .ok()
            .flatten()
            .and_then(|(_, content)| content)
            .unwrap_or_default();
        let mut rules = GitignoreBuilder::new(self.path.join(folder));
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            // Git passes over a line that is no pattern, too.
            let _ = rules.add_line(None, line);
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }
}

impl Listing {
    fn version(&self, name: &std::ffi::OsStr) -> Option<Version> {
        if let Entry::File(_, version, _) = self.entries.get(name)? { Some(*version) } else { None }
    }

    pub fn versions(&self) -> impl Iterator<Item = Version> {
        self.entries.keys().filter_map(|name| self.version(name))
    }
}

fn compare(visit: &Visit, old: &Listing, new: &Listing, found: &mut Found) {
    for name in
        old.entries.keys().chain(new.entries.keys().filter(|name| !old.entries.contains_key(*name)))
    {
        let (was, is) = (old.entries.get(name), new.entries.get(name));
        let counts = !visit.silent && ![was, is].contains(&Some(&Entry::Passed));
        if was == Some(&Entry::Folder) && is != was {
            found.gone.push((visit.path.join(name), counts));
        }
        if let Some(Entry::File(.., inode)) = was
            && was != is
        {
            found.left.insert(*inode);
        }
        let (before, after) = (old.version(name), new.version(name));
        found.changes.extend((counts && before != after).then(|| Change {
            path: visit.path.join(name),
            before,
            after,
        }));
    }
}
