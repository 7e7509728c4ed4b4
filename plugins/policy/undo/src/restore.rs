//! Carries out a plan. One that fails or is killed half-way can be tried again, since what is already
//! right is passed over.

use crate::listing::{Kind, Version};
use crate::plan::{Fate, Item, Plan, Way, blocker, is_folder};
use crate::window::Window;
use crate::workspace::Workspace;
use cap_std::fs::{Permissions, PermissionsExt};
use dsh_abi::{Result, ResultExt};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The name of a file until it is whole. Any look removes one that it finds.
pub const UNFINISHED: &str = ".undo-dsh-host-unfinished";

impl Workspace {
    /// With `copies`, the other versions of a file are written beside it. Gives those files.
    pub fn carry_out(
        &mut self,
        plan: &Plan,
        way: Way,
        copies: bool,
        open: &[Window],
    ) -> Result<Vec<PathBuf>> {
        self.take_steps(plan)?;
        let mut written: BTreeSet<_> =
            plan.with(Fate::Step).map(|(path, _)| path.clone()).collect();
        let mut copied = Vec::new();
        let mut done = Vec::new();
        self.vault.mark_passed(&plan.buried)?;
        for (path, item) in &plan.items {
            if copies {
                copied.extend(self.write_other_versions(path, item)?);
            }
            match item.fate {
                Fate::Step | Fate::Nothing => done.extend(&item.rows),
                Fate::Kept => self.vault.forget(&item.rows)?,
                Fate::Conflict if copies => self.vault.forget(&item.rows)?,
                Fate::Conflict | Fate::TooLarge => self.vault.mark_passed(&item.rows)?,
            }
        }
        match way {
            Way::Back(_) => self.vault.mark_undone(&done)?,
            Way::Forward => self.vault.mark_redone(&done)?,
        }
        written.extend(copied.iter().cloned());
        self.look_past(&written, open)?;
        Ok(copied)
    }

    /// Gives the files that it has written.
    fn write_other_versions(&self, path: &Path, item: &Item) -> Result<Vec<PathBuf>> {
        let mut written = Vec::new();
        for version in item.others() {
            if self.vault.has(&version)? {
                let beside = self.free_name(path);
                self.put(&beside, &version).context(|| beside.display())?;
                written.push(beside);
            }
        }
        Ok(written)
    }

    fn take_steps(&self, plan: &Plan) -> Result<()> {
        for (path, item) in plan.with(Fate::Step).rev() {
            let removed = match (is_folder(item.now), is_folder(item.wanted)) {
                (true, false) => self.root.remove_dir(path),
                (false, true) if item.now.is_some() => self.root.remove_file(path),
                (false, false) if item.wanted.is_none() => self.root.remove_file(path),
                _ => Ok(()),
            };
            removed.context(|| path.display())?;
        }
        let coming = || plan.with(Fate::Step).filter_map(|(path, item)| Some((path, item.wanted?)));
        for (path, version) in coming() {
            self.put(path, &version).context(|| path.display())?;
        }
        // A folder may be one that cannot be written to.
        for (path, version) in coming().rev().filter(|(_, version)| version.kind == Kind::Folder) {
            let mode = Permissions::from_mode(version.mode);
            self.root.set_permissions(path, mode).context(|| path.display())?;
        }
        Ok(())
    }

    fn put(&self, path: &Path, version: &Version) -> Result<()> {
        let root = &self.root;
        if version.kind == Kind::Folder {
            root.create_dir_all(path)?;
            return Ok(root.set_permissions(path, Permissions::from_mode(version.mode | 0o700))?);
        }
        let content = self.vault.content(version)?;
        let fresh = path.with_file_name(UNFINISHED);
        root.create_dir_all(Path::new(".").join(path).parent().unwrap_or(path))?;
        let write = || {
            if version.kind == Kind::Link {
                root.symlink_contents(OsStr::from_bytes(&content), &fresh)?;
            } else {
                let mut file = root.open_with(
                    &fresh,
                    cap_std::fs::OpenOptions::new().write(true).create_new(true),
                )?;
                file.set_permissions(Permissions::from_mode(version.mode))?;
                file.write_all(&content)?;
            }
            root.rename(&fresh, root, path)
        };
        let written = write();
        if written.is_err() {
            let _ = root.remove_file(&fresh);
        }
        Ok(written?)
    }

    /// Beside the path, or beside the file that is where its folder was.
    fn free_name(&self, path: &Path) -> PathBuf {
        let name = Path::new(path.file_name().unwrap_or_default());
        let place = blocker(self, path).unwrap_or(path);
        let numbered = (2..).map(|number| format!("{number}.other"));
        let endings = ["other".to_owned()].into_iter().chain(numbered);
        let mut paths = endings.map(|it| place.with_file_name(name.with_added_extension(it)));
        paths.find(|it| self.root.symlink_metadata(it).is_err()).unwrap_or_default()
    }
}
