//! The commit that a workspace is at. Git itself is not run, since it would obey the workspace's config.

use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 64 << 20;

pub fn of(workspace: &Path) -> Option<String> {
    let git = git_folder(workspace)?;
    let head = read(&git.join("HEAD"))?;
    let commit = match head.strip_prefix("ref: ") {
        Some(reference) => resolve(reference, &git)?,
        None => head,
    };
    is_hash(&commit).then_some(commit)
}

fn git_folder(workspace: &Path) -> Option<PathBuf> {
    let dot_git =
        workspace.ancestors().map(|folder| folder.join(".git")).find(|git| git.exists())?;
    // In a linked worktree or a submodule, `.git` is a file that names the folder.
    let Some(text) = read(&dot_git) else { return Some(dot_git) };
    Some(dot_git.parent()?.join(text.strip_prefix("gitdir:")?.trim()))
}

fn resolve(reference: &str, git: &Path) -> Option<String> {
    if !reference.starts_with("refs/") || reference.contains("..") {
        return None;
    }
    let common = git.join(read(&git.join("commondir")).unwrap_or_default());
    if let Some(commit) = read(&common.join(reference)) {
        return Some(commit);
    }
    for line in read(&common.join("packed-refs"))?.lines() {
        if let Some((commit, name)) = line.split_once(' ')
            && name == reference
        {
            return Some(commit.into());
        }
    }
    None
}

fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn read(path: &Path) -> Option<String> {
    let metadata = path.symlink_metadata().ok()?;
    if !metadata.is_file() || metadata.len() >= MAX_FILE_BYTES {
        return None;
    }
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}
