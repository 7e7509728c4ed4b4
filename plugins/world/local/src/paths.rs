//! Where a path really leads.

use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// Like `canonicalize`, also for a path that does not exist or ends in a dangling link.
pub fn real(path: &Path) -> PathBuf {
    resolve(path, MAX_LINKS)
}

fn resolve(path: &Path, links: usize) -> PathBuf {
    let (parent, last) =
        match (path.canonicalize(), path.parent().zip(path.components().next_back())) {
            (Ok(real), _) => return real,
            (Err(_), None) => return path.into(),
            (Err(_), Some((parent, last))) => (resolve(parent, links), last),
        };
    match (last, parent.join(last).read_link()) {
        (Component::ParentDir, _) => parent.parent().unwrap_or(&parent).into(),
        (_, Ok(target)) if links > 0 => resolve(&parent.join(target), links - 1),
        _ => parent.join(last),
    }
}
