//! The way that the system takes to a file.

use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// Every name that the system visits on its way to `path`, links included, and last the file.
pub fn way_to(path: &Path) -> Vec<PathBuf> {
    let mut way = Vec::new();
    let mut here = PathBuf::new();
    let mut ahead = path.to_owned();
    let mut links = 0;
    loop {
        let mut components = ahead.components();
        let Some(step) = components.next() else { return way };
        let mut rest = components.as_path().to_owned();
        match step {
            Component::ParentDir => _ = here.pop(),
            Component::CurDir => {}
            step => {
                here.push(step);
                way.push(here.clone());
                if links < MAX_LINKS
                    && let Ok(target) = here.read_link()
                {
                    here.pop();
                    rest = target.join(rest);
                    links += 1;
                }
            }
        }
        ahead = rest;
    }
}
