//! Where a path really leads.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// Like `canonicalize`, also for a path that does not exist or ends in a dangling link.
pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| Route::to(path).end)
}

/// The way to a file.
pub struct Route {
    /// The links that are passed, each by its own real path.
    pub links: Vec<PathBuf>,
    pub end: PathBuf,
}

impl Route {
    pub fn to(path: &Path) -> Self {
        let mut route = Self { links: Vec::new(), end: PathBuf::new() };
        route.follow(path);
        route
    }

    /// Whether one of its links, or its end, lies in one of these folders.
    pub fn passes_through(&self, folders: &[PathBuf]) -> bool {
        let mut steps = self.links.iter().chain([&self.end]);
        steps.any(|step| folders.iter().any(|folder| step.starts_with(folder)))
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.end.pop();
                }
                part => self.end.push(part),
            }
            if self.links.len() < MAX_LINKS
                && matches!(part, Component::Normal(_))
                && let Ok(target) = self.end.read_link()
            {
                self.links.push(self.end.clone());
                self.end.pop();
                self.follow(&target);
            }
        }
    }
}

/// The content of a regular file of up to `limit` bytes. The agent may have put anything there, such
/// as a named pipe, and the host must not wait for it.
pub fn read_small(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path).ok()?;
    let about = file.metadata().ok()?;
    if !about.is_file() || about.len() > limit {
        return None;
    }
    let mut bytes = Vec::with_capacity(about.len() as usize);
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// What a folder holds. One that cannot be listed is empty.
pub fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}
