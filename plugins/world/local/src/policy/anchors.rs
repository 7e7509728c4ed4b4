//! A sandbox is tied to files, and the policy to paths. These notice when the two have parted.

use crate::stamps::Stamp;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

#[derive(Default, Serialize, Deserialize)]
pub struct Anchors(Vec<Anchor>);

#[derive(Serialize, Deserialize)]
struct Anchor {
    path: PathBuf,
    /// What was at the path when the plan was made.
    stamp: Option<Stamp>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    Followed,
    FollowedContent,
    Held,
    HeldContent,
    Hidden,
}

pub enum Drift {
    None,
    /// The next call needs a new worker, but this one allows nothing that it should not.
    Outdated,
    /// What runs in this worker could do more than the policy allows, for this reason.
    Unsafe(String),
}

impl Anchors {
    fn add(&mut self, path: &Path, kind: Kind) {
        let is_same =
            |it: &&mut Anchor| it.path == path && matches!(it.kind, Kind::Followed | Kind::Held);
        match self.0.iter_mut().find(is_same) {
            Some(_) if kind == Kind::Followed => {}
            Some(anchor) if kind == Kind::Held => anchor.kind = kind,
            _ => self.0.push(Anchor { path: path.into(), stamp: Stamp::of(path), kind }),
        }
    }

    /// A new worker is needed if it comes, goes or is replaced.
    pub fn follow(&mut self, path: &Path) {
        self.add(path, Kind::Followed);
    }

    /// The same, also if it is changed.
    pub fn follow_content(&mut self, path: &Path) {
        self.add(path, Kind::FollowedContent);
    }

    /// It is open to the worker, and a folder would stay so wherever it was moved.
    pub fn hold(&mut self, path: &Path) {
        self.add(path, if path.is_dir() { Kind::Held } else { Kind::Followed });
    }

    /// A sandbox without mounts may have opened it for having no credentials.
    pub fn hold_content(&mut self, path: &Path) {
        self.add(path, Kind::HeldContent);
    }

    /// A mount hides it, and would not hide another in its place.
    pub fn keep_hidden(&mut self, path: &Path) {
        self.add(path, Kind::Hidden);
    }

    pub fn drift(&self, has_mounts: bool) -> Drift {
        let mut drift = Drift::None;
        for Anchor { path, stamp, kind } in &self.0 {
            if *kind == Kind::HeldContent && has_mounts {
                continue;
            }
            let now = Stamp::of(path);
            let is_replaced = now.map(|it| it.identity) != stamp.map(|it| it.identity);
            let cause = match kind {
                Kind::Held if is_replaced => "has been moved or replaced",
                Kind::Hidden if is_replaced && now.is_some() => "is hidden, and has been made anew",
                Kind::HeldContent if now != *stamp && !is_replaced => "may hold credentials now",
                Kind::FollowedContent if now != *stamp => {
                    drift = Drift::Outdated;
                    continue;
                }
                _ if is_replaced => {
                    drift = Drift::Outdated;
                    continue;
                }
                _ => continue,
            };
            return Drift::Unsafe(format!("{} {cause}", path.display()));
        }
        drift
    }
}
