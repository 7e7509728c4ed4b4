//! Lets the agent commit, without letting it leave code for the person's own git to run.

pub mod audit;
pub mod config;
pub mod controls;
mod index;

use crate::paths::{read_small, real};
use std::path::{Path, PathBuf};

const MAX_POINTER_BYTES: u64 = 8 << 10;

/// The root of the repository that a folder lies in. Some people keep their home folder in git,
/// which must not open it to an agent that works somewhere below.
pub fn root_of(workspace: &Path) -> Option<&Path> {
    // In a linked worktree `.git` is a file.
    let is_root = |folder: &&Path| [".git/HEAD", ".git"].iter().any(|it| folder.join(it).is_file());
    let root = workspace.ancestors().find(is_root)?;
    let is_too_wide = root == Path::new("/tmp") || crate::policy::holds_home(root);
    if is_too_wide && root != workspace { None } else { Some(root) }
}

/// Where a file such as `.git` or `commondir` sends git.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = String::from_utf8(read_small(file, MAX_POINTER_BYTES)?).ok()?;
    Some(real(&file.parent()?.join(text.strip_prefix(prefix)?.trim())))
}

/// The main repository's folder, if `git` is that of one of its linked worktrees.
fn common_folder(git: &Path) -> Option<PathBuf> {
    let common = pointer(&git.join("commondir"), "")?;
    (git.parent()? == common.join("worktrees")).then_some(common)
}

/// What git needs in order to commit.
#[derive(Default)]
pub struct Needs {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

impl Needs {
    pub fn of(root: &Path) -> Self {
        let dot_git = root.join(".git");
        if dot_git.is_dir() && !dot_git.is_symlink() {
            return Self { readable: vec![root.into()], writable: vec![dot_git] };
        }
        let mut needs = Self::elsewhere(root).unwrap_or_default();
        needs.readable.push(root.into());
        needs
    }

    /// The agent may have written `.git`, so the folder that it names must agree.
    fn elsewhere(root: &Path) -> Option<Self> {
        let dot_git = root.join(".git");
        let own = pointer(&dot_git, "gitdir:")?;
        let Some(common) = common_folder(&own) else {
            let settings = config::read(&own.join("config"))?;
            let tree = settings.iter().rfind(|it| it.name == "core.worktree")?;
            let is_submodule = real(&own.join(&tree.value)) == root;
            if !is_submodule {
                return None;
            }
            return Some(Self { readable: vec![own.clone()], writable: vec![own] });
        };
        if pointer(&own.join("gitdir"), "")? != dot_git {
            return None;
        }
        let shared = ["objects", "refs", "logs", "reftable"].map(|name| common.join(name));
        let writable = shared.into_iter().chain([own]);
        let writable = writable.filter(|path| path.is_dir() && !path.is_symlink()).collect();
        Some(Self { readable: vec![common], writable })
    }
}
