//! Lets the agent commit, without letting it leave code for the person's own git to run.

use crate::paths::real;
use dsh_abi::world::{Grant, SandboxMode};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What decides the programs that git runs. `commondir` would send it to another config.
const CONTROLS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
/// Settings with these in their names hold a program, or lead to more settings.
const RUNS_CODE: [&str; 16] = [
    "hookspath",
    "fsmonitor",
    "command",
    "[include",
    "[alias",
    "[filter",
    "pager",
    "editor",
    "program",
    "helper",
    "textconv",
    "external",
    "driver",
    "askpass",
    "uploadpack",
    "receivepack",
];

const MAX_SEARCHED_FOLDERS: usize = 1000;
const NOT_SEARCHED: [&str; 3] = [".git", "node_modules", "target"];

pub fn exists(workspace: &Path) -> bool {
    workspace.join(".git").exists()
}

pub fn depth(workspace: &Path) -> usize {
    // In a linked worktree `.git` is a file.
    let is_root = |folder: &Path| [".git/HEAD", ".git"].iter().any(|it| folder.join(it).is_file());
    workspace.ancestors().position(is_root).unwrap_or(0)
}

#[derive(Default)]
pub struct Repository {
    /// Outside the workspace.
    pub writable: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
}

impl Repository {
    pub fn of(workspace: &Path) -> Self {
        let mut own = Self::at(workspace);
        own.protected
            .extend(nested(workspace).iter().flat_map(|folder| Self::at(folder).protected));
        own
    }

    fn at(workspace: &Path) -> Self {
        let git = workspace.join(".git");
        if git.is_dir() {
            // Only what exists can be protected.
            let _ = fs::create_dir(git.join("hooks"));
            return Self { writable: Vec::new(), protected: controls(&git, 0) };
        }
        let linked = Self::linked(&git).unwrap_or_default();
        Self {
            protected: git.exists().then_some(git).into_iter().chain(linked.protected).collect(),
            ..linked
        }
    }

    /// A worktree commits into parts of its main repository, which must agree that it is one.
    fn linked(git: &Path) -> Option<Self> {
        let pointer = |file: &Path, prefix: &str| {
            let text = fs::read_to_string(Some(file).filter(|file| file.is_file())?).ok()?;
            Some(real(&file.parent()?.join(text.strip_prefix(prefix)?.trim())))
        };
        let own = pointer(git, "gitdir:")?;
        let common = pointer(&own.join("commondir"), "")?;
        if pointer(&own.join("gitdir"), "")? != git || own.parent()? != common.join("worktrees") {
            return None;
        }
        let protected = [controls(&own, 0), vec![own.join("gitdir")]].concat();
        let shared = ["objects", "refs", "logs", "reftable"].map(|name| common.join(name));
        Some(Self {
            writable: shared
                .into_iter()
                .chain([own])
                .filter(|path| path.is_dir() && !path.is_symlink())
                .collect(),
            protected,
        })
    }
}

/// The repositories below a workspace, as far as the nearest folders show them.
fn nested(workspace: &Path) -> Vec<PathBuf> {
    let (mut folders, mut next) = (vec![workspace.to_owned()], 0);
    while next < folders.len() && folders.len() < MAX_SEARCHED_FOLDERS {
        let entries =
            folders[next].read_dir().into_iter().flatten().flatten().take(MAX_SEARCHED_FOLDERS);
        let below = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(
            below
                .filter(|it| !NOT_SEARCHED.iter().any(|name| it.file_name() == *name))
                .map(|it| it.path()),
        );
        next += 1;
    }
    folders
        .into_iter()
        .skip(1)
        .filter(|folder| exists(folder) && !folder.join(".git").is_symlink())
        .collect()
}

/// Those of a repository, of its submodules and of its worktrees.
fn controls(git: &Path, depth: usize) -> Vec<PathBuf> {
    let mut found: Vec<_> =
        CONTROLS.iter().map(|name| git.join(name)).filter(|path| path.exists()).collect();
    let below = if git.join("HEAD").exists() {
        vec![git.join("modules"), git.join("worktrees")]
    } else {
        vec![git.into()]
    };
    for entry in below
        .iter()
        .filter(|_| depth < 8)
        .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten())
    {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(controls(&entry.path(), depth + 1));
        }
    }
    found
}

/// Looks at what a worker has done to the controls that no mount protects: those that did not exist,
/// and all of them where there are no mounts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Audit {
    git: PathBuf,
    unprotected: Vec<PathBuf>,
    before: BTreeMap<PathBuf, (u64, i64, i64)>,
    config: String,
}

impl Audit {
    pub fn begin(grant: &Grant, protected: &[PathBuf]) -> Option<Self> {
        let git = grant.workspace.join(".git");
        let approved = |path: &PathBuf| grant.writable.iter().any(|open| path.starts_with(open));
        let mut unprotected = CONTROLS.map(|name| git.join(name)).to_vec();
        unprotected.retain(|path| !protected.contains(path) && !approved(path));
        (grant.mode == SandboxMode::WorkspaceWrite).then(|| {
            let mut audit =
                Self { git, unprotected, before: BTreeMap::new(), config: String::new() };
            (audit.before, audit.config) = (audit.files(), audit.config());
            audit
        })
    }

    fn files(&self) -> BTreeMap<PathBuf, (u64, i64, i64)> {
        if !self.git.symlink_metadata().is_ok_and(|about| about.is_dir()) {
            return BTreeMap::new();
        }
        let listed = self.unprotected.iter().flat_map(|path| {
            match path.read_dir().ok().filter(|_| !path.is_symlink()) {
                Some(entries) => entries.flatten().map(|entry| entry.path()).collect(),
                None => vec![path.clone()],
            }
        });
        let live = listed.filter(|path| {
            path.extension().is_none_or(|ending| ending != "sample" && ending != "blocked")
        });
        live.filter_map(|path| {
            path.symlink_metadata().ok().map(|it| (path, (it.ino(), it.ctime(), it.ctime_nsec())))
        })
        .collect()
    }

    fn config(&self) -> String {
        let path = self.git.join("config");
        let small = self.unprotected.contains(&path)
            && path.metadata().is_ok_and(|it| it.is_file() && it.len() < 1 << 20);
        small
            .then(|| fs::read(path).ok())
            .flatten()
            .map(|bytes| String::from_utf8_lossy(&bytes).into())
            .unwrap_or_default()
    }

    /// Deals with each change since the last look.
    pub fn check(&mut self) {
        let now = self.files();
        if now == self.before {
            return;
        }
        for (path, _) in now.iter().filter(|(path, now)| self.before.get(*path) != Some(now)) {
            if path.ends_with("config") { self.check_config(path) } else { set_aside(path) }
        }
        (self.before, self.config) = (self.files(), self.config());
    }

    fn check_config(&self, path: &Path) {
        let (config, existed) = (self.config(), self.before.contains_key(path));
        let is_new = |line: &&str| !self.config.lines().any(|old| old == *line);
        let added: Vec<_> = config.lines().filter(is_new).collect();
        let is_unread = config.is_empty() && path.metadata().is_ok_and(|it| it.len() > 0);
        if is_unread || added.iter().copied().any(runs_code) {
            set_aside(path);
            let harmless =
                || config.split_inclusive('\n').take_while(|line| !runs_code(line)).collect();
            let restored: String = if existed { self.config.clone() } else { harmless() };
            let _ =
                fs::File::create_new(path).and_then(|mut file| file.write_all(restored.as_bytes()));
        } else if existed && !added.is_empty() {
            tracing::warn!(
                "{} changed during the agent's call. It gained:\n{}",
                path.display(),
                added.join("\n")
            );
        }
    }
}

/// Names and values do not count, so that a branch can be called `editor`.
fn runs_code(line: &str) -> bool {
    let line = line.to_lowercase().replace("[ ", "[");
    let unquoted: String = line.split('"').step_by(2).collect();
    let key = unquoted.split('=').next().filter(|_| !line.contains('\\')).unwrap_or(&line);
    RUNS_CODE.iter().any(|word| key.contains(word))
}

fn set_aside(path: &Path) {
    let aside = path.with_added_extension("blocked");
    let moved = fs::rename(path, &aside).map_or_else(
        |error| format!("cannot be set aside ({error})"),
        |()| format!("is now {}", aside.display()),
    );
    tracing::warn!(
        "{} changed during the agent's call. Your git would obey it, so it {moved}",
        path.display()
    );
}
