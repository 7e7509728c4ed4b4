//! A policy as mounts over a read-only view of the machine.

use crate::sandbox::Policy;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// What a confined process finds at a path, and below it.
#[derive(Clone, Debug, PartialEq)]
pub enum Cover {
    /// A folder with nothing but the covers below it.
    Empty,
    /// A file that cannot be opened.
    Blocked,
    /// A link that leads here.
    Link(PathBuf),
    /// This file or folder, to read.
    ReadOnly(PathBuf),
    /// This file or folder, to read and write.
    Writable(PathBuf),
}

/// Each takes a mount.
const MAX_NEIGHBOURS: usize = 500;

impl Policy {
    /// The policy as mounts over a read-only view of the machine, outermost first.
    pub fn covers(&self) -> BTreeMap<PathBuf, Cover> {
        let tmp = Path::new("/tmp");
        let mut covers: BTreeMap<PathBuf, Cover> = BTreeMap::new();
        for (path, cover) in self.wanted_covers() {
            let outer = path.ancestors().find_map(|above| covers.get_key_value(above));
            let in_tmp = self.tmp.is_some() && outer.is_some_and(|(above, _)| above == tmp);
            let concealed = in_tmp || outer.is_some_and(|(_, outer)| *outer == Cover::Empty);
            let cover = match cover {
                Cover::Empty | Cover::Blocked if concealed => continue,
                Cover::Empty | Cover::Blocked if path.is_dir() => Cover::Empty,
                Cover::ReadOnly(source) if source == path && !concealed => continue,
                Cover::ReadOnly(source) if source.is_symlink() => match source.read_link() {
                    Ok(target) => Cover::Link(target),
                    Err(_) => continue,
                },
                Cover::ReadOnly(source) | Cover::Writable(source) if !source.exists() => continue,
                Cover::Empty | Cover::Blocked if !path.exists() => continue,
                cover => cover,
            };
            // The process can rearrange its own `/tmp`, so the way to a cover must not lie in that.
            if in_tmp && let Some(first) = path.ancestors().find(|it| it.parent() == Some(tmp)) {
                covers.insert(first.into(), Cover::Empty);
            }
            covers.insert(path, cover);
        }
        // A mount point cannot be renamed.
        for folder in self.pinned() {
            covers.entry(folder.into()).or_insert(Cover::Writable(folder.into()));
        }
        for path in self.protected.iter().filter(|path| self.can_read(path) && path.exists()) {
            covers.insert(path.clone(), Cover::ReadOnly(path.clone()));
        }
        covers
    }

    fn wanted_covers(&self) -> BTreeMap<PathBuf, Cover> {
        let mut wanted = BTreeMap::new();
        wanted.extend(self.private.iter().map(|it| (it.clone(), Cover::Empty)));
        wanted.extend(self.hidden.iter().map(|it| (it.clone(), Cover::Blocked)));
        for (path, copy) in &self.stand_ins {
            wanted.insert(path.clone(), Cover::ReadOnly(copy.clone()));
        }
        wanted.extend(self.readable.iter().map(|it| (it.clone(), Cover::ReadOnly(it.clone()))));
        wanted.extend(self.writable.iter().map(|it| (it.clone(), Cover::Writable(it.clone()))));
        wanted.extend(self.tmp.iter().map(|it| ("/tmp".into(), Cover::Writable(it.clone()))));

        // A mount goes when the person replaces what it covers. So where it can be done, the folder
        // around is covered, and its other entries are put back.
        let mut room = MAX_NEIGHBOURS;
        for folder in self.around_hidden() {
            let is_systems = ["/etc", "/run", "/dev"].iter().any(|it| folder.starts_with(it));
            if is_systems || folder.parent().is_none() {
                continue;
            }
            let Ok(entries) = folder.read_dir() else { continue };
            let neighbours: Vec<_> = entries.flatten().take(room + 1).map(|it| it.path()).collect();
            let Some(left) = room.checked_sub(neighbours.len()) else { continue };
            room = left;
            wanted.insert(folder.into(), Cover::Empty);
            for path in neighbours {
                wanted.entry(path.clone()).or_insert(Cover::ReadOnly(path));
            }
        }
        wanted
    }

    /// The folders that can be read and not written, and in which something hidden is or would be.
    pub fn around_hidden(&self) -> BTreeSet<&Path> {
        let parents = self.hidden.iter().filter_map(|path| path.parent());
        let open = parents.filter(|it| self.can_read(it) && !self.can_write(it));
        let existing = open.filter_map(|parent| parent.ancestors().find(|it| it.is_dir()));
        existing.filter(|it| self.can_read(it)).collect()
    }

    /// The folders between a writable one and what is guarded in it, outermost first. A sandbox
    /// must keep them from being renamed, or the guard could be moved aside with them.
    pub fn pinned(&self) -> BTreeSet<&Path> {
        let within = |path: &&Path| {
            self.writable.iter().any(|folder| path.starts_with(folder) && path != folder)
        };
        let guarded = self.protected.iter().chain(&self.hidden);
        let guarded = guarded.filter(|path| within(&path.as_path()) && path.exists());
        let above = guarded.flat_map(|path| path.ancestors().skip(1));
        above.filter(|folder| within(folder) && self.can_write(folder)).collect()
    }
}
