//! Finds the files that decide which programs git runs by itself: the controls.

use super::config::{self, Setting};
use super::{common_folder, index, pointer};
use crate::paths::{entries, real};
use crate::stamps::{Sources, Stamp};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// Git stops here too.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_NESTING: usize = 16;
/// One that ends in a dash is the start of several names.
const HOOKS: &str = "applypatch-msg commit-msg fsmonitor-watchman p4- prepare-commit-msg proc-receive \
    push-to-checkout reference-transaction sendemail-validate update pre- post-";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Config,
    Hook,
    /// Any other file among hooks, which one of them may run.
    Helper,
    /// A `commondir` that sends git to the config of another folder.
    Detour,
}

/// Where a repository is.
#[derive(Clone, PartialEq)]
pub enum Place {
    /// A folder with a `.git` in it.
    Tree(PathBuf),
    Bare(PathBuf),
}

#[derive(Default)]
pub struct Controls {
    /// What leads to another comes before it.
    pub files: Vec<(PathBuf, Kind)>,
    /// The files and folders to make read-only.
    pub protected: Vec<PathBuf>,
    /// The values that hold credentials, as a remote's address may.
    pub secrets: Vec<Setting>,
    /// The files that all this was worked out from.
    pub sources: Sources,
}

/// The submodules in each index, which is read again only when it has changed.
#[derive(Default)]
pub struct Indexes(HashMap<PathBuf, Index>);

#[derive(Default)]
struct Index {
    /// `None` also if the file was so new that a further change might not show.
    stamp: Option<Stamp>,
    submodules: Vec<PathBuf>,
}

struct Search<'a> {
    found: Controls,
    indexes: &'a mut Indexes,
    /// What the person's own config says of where controls are.
    personal: Vec<Setting>,
    /// Each git folder, with the working tree that it was reached from.
    visited: HashSet<(PathBuf, Option<PathBuf>)>,
    configs: HashMap<PathBuf, Vec<Setting>>,
    hook_folders: HashSet<PathBuf>,
}

pub fn find(places: &[Place], indexes: &mut Indexes) -> Controls {
    let mut search = Search {
        found: Controls::default(),
        indexes,
        personal: Vec::new(),
        visited: HashSet::new(),
        configs: HashMap::new(),
        hook_folders: HashSet::new(),
    };
    if !places.is_empty() {
        let files = config::personal_files();
        search.personal = files.iter().flat_map(|file| search.config(file, 0)).collect();
    }
    for place in places {
        match place {
            Place::Tree(root) => search.tree(root, 0),
            Place::Bare(git) => search.repository(git, None, 0),
        }
    }
    search.found
}

fn is_hook(name: &str) -> bool {
    HOOKS.split_whitespace().any(|hook| match name.strip_prefix(hook) {
        Some(rest) => hook.ends_with('-') || rest.is_empty() || rest.starts_with('.'),
        None => false,
    })
}

impl Search<'_> {
    fn protect(&mut self, path: &Path) {
        if path.exists() && !self.found.protected.iter().any(|outer| path.starts_with(outer)) {
            self.found.protected.push(path.into());
        }
    }

    /// Notes both the path and where it leads, since either may change.
    fn follow(&mut self, path: &Path) -> PathBuf {
        self.found.sources.note(path);
        let target = real(path);
        if target != path {
            self.found.sources.note(&target);
        }
        target
    }

    fn tree(&mut self, root: &Path, depth: usize) {
        let dot_git = root.join(".git");
        let target = self.follow(&dot_git);
        if target.is_dir() {
            self.repository(&target, Some(root), depth);
        } else if let Some(git) = pointer(&dot_git, "gitdir:") {
            self.protect(&target);
            // Otherwise any folder's `config` could be taken for git's.
            if self.found.sources.note(&git.join("HEAD")).is_some() {
                self.repository(&git, Some(root), depth);
            }
        }
    }

    fn repository(&mut self, git: &Path, tree: Option<&Path>, depth: usize) {
        if depth > MAX_NESTING || !self.visited.insert((git.into(), tree.map(Into::into))) {
            return;
        }
        self.found.sources.note(git);
        let mut common = git.to_owned();
        let detour = git.join("commondir");
        if self.found.sources.note(&detour).is_some() {
            if common_folder(git).is_none() {
                self.found.files.push((detour.clone(), Kind::Detour));
            }
            common = pointer(&detour, "").unwrap_or(common);
            self.protect(&detour);
            self.protect(&git.join("gitdir"));
        }
        let mut settings = self.personal.clone();
        settings.extend(self.config(&common.join("config"), 0));
        settings.extend(self.config(&git.join("config.worktree"), 0));
        self.hooks(&common.join("hooks"));
        for setting in settings.iter().filter(|it| it.name == "core.hookspath") {
            self.hooks(&tree.unwrap_or(git).join(dsh_abi::in_home(&setting.value)));
        }
        self.below(&git.join("modules"), depth + 1);
        self.below(&git.join("worktrees"), depth + 1);
        let Some(tree) = tree else { return };
        let is_sha256 = |it: &Setting| it.name == "extensions.objectformat" && it.value == "sha256";
        let hash_bytes = if settings.iter().any(is_sha256) { 32 } else { 20 };
        for submodule in self.submodules(git, hash_bytes) {
            self.tree(&tree.join(submodule), depth + 1);
        }
    }

    fn submodules(&mut self, git: &Path, hash_bytes: usize) -> Vec<PathBuf> {
        let stamp = self.found.sources.note(&git.join("index"));
        let known = self.indexes.0.entry(git.into()).or_default();
        if stamp != known.stamp {
            known.submodules = index::submodules(git, hash_bytes);
            known.stamp = stamp.filter(|stamp| !stamp.is_recent());
        }
        known.submodules.clone()
    }

    /// The repositories that git keeps for submodules and worktrees.
    fn below(&mut self, folder: &Path, depth: usize) {
        if depth > MAX_NESTING || !folder.is_dir() {
            return;
        }
        self.found.sources.note(folder);
        for entry in entries(folder).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
            if entry.path().join("HEAD").exists() {
                self.repository(&entry.path(), None, depth);
            } else {
                self.below(&entry.path(), depth + 1);
            }
        }
    }

    /// Gives those of its settings that say where the other controls are, also from what it includes.
    fn config(&mut self, path: &Path, depth: usize) -> Vec<Setting> {
        if let Some(known) = self.configs.get(path) {
            return known.clone();
        }
        self.configs.insert(path.into(), Vec::new());
        let file = self.follow(path);
        if file.symlink_metadata().is_err() {
            return Vec::new();
        }
        self.found.files.push((file.clone(), Kind::Config));
        self.protect(&file);
        let mut all = Vec::new();
        for setting in config::read(&file).unwrap_or_default() {
            if depth < MAX_INCLUDE_DEPTH
                && let Some(included) = setting.included(path)
            {
                // A file that is included many times over must not multiply.
                let mut more = self.config(&included, depth + 1);
                more.retain(|it| !all.contains(it));
                all.extend(more);
            }
            if setting.key() == "extraheader" || setting.value.contains("://") {
                self.found.secrets.push(setting.clone());
            }
            if setting.is_among("core.hookspath extensions.objectformat") {
                all.push(setting);
            }
        }
        self.configs.insert(path.into(), all.clone());
        all
    }

    fn hooks(&mut self, path: &Path) {
        let folder = self.follow(path);
        if !folder.is_dir() || !self.hook_folders.insert(folder.clone()) {
            return;
        }
        // A repository's root may serve as its folder of hooks, and must stay writable.
        let holds_only_hooks = !folder.join(".git").exists() && !folder.join("HEAD").exists();
        if holds_only_hooks {
            self.protect(&folder);
        }
        // Git can run a hook in a folder that cannot be listed.
        if folder.read_dir().is_err() {
            super::audit::open_to_owner(&folder);
        }
        for entry in entries(&folder) {
            let file = entry.path();
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_idle = name.ends_with(".sample") || name.ends_with(".blocked");
            if is_idle || !(holds_only_hooks || is_hook(&name)) {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if is_hook(&name) {
                    self.hooks(&file);
                }
                continue;
            }
            let kind = if is_hook(&name) { Kind::Hook } else { Kind::Helper };
            let target = self.follow(&file);
            self.found.files.push((file.clone(), kind));
            if kind == Kind::Hook && target.is_file() {
                self.protect(&target);
                if target != file {
                    self.found.files.push((target, kind));
                }
            }
        }
    }
}
