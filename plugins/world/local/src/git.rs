//! Lets the agent commit, without letting it leave code for the person's own git to run.

use crate::paths::real;
use dsh_abi::world::{Grant, SandboxMode};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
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

pub fn exists(workspace: &Path) -> bool {
    workspace.join(".git").exists()
}

#[derive(Default)]
pub struct Repository {
    /// Outside the workspace.
    pub writable: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
}

impl Repository {
    pub fn of(workspace: &Path) -> Self {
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
        let (files, config) = (self.files(), self.config());
        for (path, _) in files.iter().filter(|(path, now)| self.before.get(*path) != Some(now)) {
            if !path.ends_with("config") {
                let aside = path.with_added_extension("blocked");
                let moved = fs::rename(path, &aside).map_or_else(
                    |error| format!("cannot be set aside ({error})"),
                    |()| format!("is now {}", aside.display()),
                );
                tracing::warn!(
                    "{} changed during the agent's call. Your git would obey it, so it {moved}",
                    path.display()
                );
                continue;
            }
            let added: Vec<_> = config
                .lines()
                .filter(|line| !self.config.lines().any(|old| old == *line))
                .collect();
            let runs_code = added.iter().any(|line| {
                RUNS_CODE.iter().any(|word| line.to_lowercase().replace("[ ", "[").contains(word))
            });
            if runs_code || (self.before.contains_key(path) && !added.is_empty()) {
                let warning = if runs_code { ", and may make your git run a program" } else { "" };
                tracing::warn!(
                    "{} changed during the agent's call{warning}. It gained:\n{}",
                    path.display(),
                    added.join("\n")
                );
            }
        }
        (self.before, self.config) = (files, config);
    }
}
