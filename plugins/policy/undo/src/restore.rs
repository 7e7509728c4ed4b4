//! Taking changes back: all of them, or at a conflict none.

use crate::scan::{Version, Workspace, version_of};
use crate::vault::Change;
use cap_std::fs::{Dir, Permissions, PermissionsExt};
use dsh_abi::{Result, ResultExt, bail};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_LISTED: usize = 40;

#[derive(Default)]
pub struct Plan {
    /// Each file, with what it is to become, and whether it is there now.
    steps: Vec<(PathBuf, Option<Version>, bool)>,
    pub conflicts: Vec<PathBuf>,
    /// Their content was too large to keep.
    lost: Vec<PathBuf>,
}

impl Plan {
    /// The changes are in the order in which they were made.
    pub fn to_reverse(changes: Vec<Change>, workspace: &Workspace) -> Result<Self> {
        let (mut merged, mut plan) = (BTreeMap::new(), Self::default());
        for Change { path, before, after } in changes {
            let (_, last, unbroken) = merged.entry(path).or_insert((before, before, true));
            (*unbroken, *last) = (*unbroken && *last == before, after);
        }
        for (path, (first, last, unbroken)) in merged {
            // A file or a link may have taken the place of one of its folders.
            let above: Vec<_> = path.ancestors().skip(1).collect();
            let blocker = above
                .into_iter()
                .rev()
                .find(|it| workspace.root.symlink_metadata(it).is_ok_and(|it| !it.is_dir()));
            let now = match version_of(&workspace.root, &path) {
                _ if blocker.is_some() => None,
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                now => now.context(|| path.display())?.map(|(version, _)| version),
            };
            let is_blocked = || {
                blocker.is_some_and(|blocker| {
                    !plan
                        .steps
                        .iter()
                        .any(|(other, version, _)| other == blocker && version.is_none())
                })
            };
            match first {
                _ if now == first || (unbroken && first == last) => {}
                _ if now != last || !unbroken || is_blocked() => plan.conflicts.push(path),
                // Nothing is destroyed that could not be brought back.
                _ if ![first, now]
                    .iter()
                    .flatten()
                    .try_fold(true, |all, it| workspace.vault.has(it).map(|has| all && has))? =>
                {
                    plan.lost.push(path)
                }
                _ => plan.steps.push((path, first, now.is_some())),
            }
        }
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn count(&self) -> usize {
        self.steps.len()
    }

    pub fn describe(&self) -> String {
        let conflicts =
            self.conflicts.iter().map(|path| ("conflict: you have changed it too", path));
        let lost = self.lost.iter().map(|path| ("stays: it was too large to keep", path));
        let steps = self.steps.iter().map(|(path, version, exists)| match (version, exists) {
            (None, _) => ("delete", path),
            (_, true) => ("restore", path),
            _ => ("bring back", path),
        });
        let mut lines: Vec<_> = conflicts
            .chain(lost)
            .chain(steps)
            .map(|(what, path)| format!("{} ({what})", path.display()))
            .collect();
        if lines.len() > MAX_LISTED {
            let more = lines.drain(MAX_LISTED..).len();
            lines.push(format!("and {more} more"));
        }
        if lines.is_empty() { "No file would change.".into() } else { lines.join("\n") }
    }

    /// One that fails half-way can be tried again, since what is already right is passed over.
    pub fn carry_out(&self, Workspace { root, vault, .. }: &Workspace) -> Result<()> {
        if !self.conflicts.is_empty() {
            bail!("nothing was changed, because of a conflict:\n{}", self.describe());
        }
        for (path, ..) in self.steps.iter().filter(|(_, version, _)| version.is_none()) {
            root.remove_file(path).context(|| path.display())?;
            let _ = path.ancestors().skip(1).try_for_each(|folder| root.remove_dir(folder));
        }
        for (path, version) in
            self.steps.iter().filter_map(|(path, version, _)| Some((path, version.as_ref()?)))
        {
            let write = || {
                let (content, fresh) = (
                    vault.content(version)?,
                    path.with_file_name(format!(".undo-{}", dsh_abi::message::new_id())),
                );
                root.create_dir_all(Path::new(".").join(path).parent().unwrap_or(path))?;
                remove_empty_folders(root, path)?;
                if version.is_link {
                    root.symlink_contents(OsStr::from_bytes(&content), &fresh)?;
                } else {
                    let mut file = root.create(&fresh)?;
                    file.set_permissions(Permissions::from_mode(version.mode))?;
                    file.write_all(&content)?;
                }
                Result::<_>::Ok(
                    root.rename(&fresh, root, path)
                        .inspect_err(|_| _ = root.remove_file(&fresh))?,
                )
            };
            write().context(|| path.display())?;
        }
        Ok(())
    }
}

/// Folders are not recorded, so empty ones may be where a file was. Fails if they are not empty.
fn remove_empty_folders(root: &Dir, path: &Path) -> std::io::Result<()> {
    if !root.symlink_metadata(path).is_ok_and(|it| it.is_dir()) {
        return Ok(());
    }
    root.read_dir(path)?
        .try_for_each(|entry| remove_empty_folders(root, &path.join(entry?.file_name())))?;
    root.remove_dir(path)
}
