//! The commit that a workspace is at. Git itself is not run, since it would obey the workspace's config.

use std::path::Path;

pub fn of(workspace: &Path) -> Option<String> {
    let mut git =
        workspace.ancestors().map(|folder| folder.join(".git")).find(|git| git.exists())?;
    if let Some(pointer) = read(&git) {
        git = git.parent()?.join(pointer.strip_prefix("gitdir:")?.trim());
    }
    let head = read(&git.join("HEAD"))?;
    let common = git.join(read(&git.join("commondir")).unwrap_or_default());
    let commit = match head
        .strip_prefix("ref: ")
        .filter(|name| name.starts_with("refs/") && !name.contains(".."))
    {
        None => head,
        Some(name) => read(&common.join(name)).or_else(|| {
            let packed = read(&common.join("packed-refs"))?;
            packed.lines().find_map(|line| Some(line.strip_suffix(name)?.strip_suffix(' ')?.into()))
        })?,
    };
    Some(commit).filter(|commit| {
        [40, 64].contains(&commit.len()) && commit.chars().all(|c| c.is_ascii_hexdigit())
    })
}

fn read(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(|about| about.is_file() && about.len() < 64 << 20)?;
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}
