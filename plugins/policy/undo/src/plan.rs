//! What an undo or a redo would do to each path.

use crate::ledger::Edit;
use crate::listing::{Kind, Version, digest, version_of};
use crate::vault::key;
use crate::workspace::Workspace;
use dsh_abi::{Result, ResultExt};
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// To before this turn.
    Back(u32),
    Forward,
}

/// What the person wants left as it is.
#[derive(Clone, Default)]
pub struct Spared {
    pub doubtful: bool,
    /// Each is a path, a folder above one, or a path's [`label`].
    pub named: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// It is restored, brought back or deleted.
    Step,
    /// It is as it should be, or it is a folder that has other things in it.
    Nothing,
    /// The person has asked to leave it.
    Kept,
    /// It has changed since.
    Conflict,
    /// Its content was too large to store, and nothing is destroyed that could not be brought back.
    TooLarge,
}

pub struct Item {
    /// Its edits in the ledger.
    pub rows: Vec<i64>,
    /// What it is to become.
    pub wanted: Option<Version>,
    /// What the agent, or the undo, left it as.
    left: Option<Version>,
    /// What it was on the way there, after changes that are in doubt.
    between: Vec<Version>,
    pub now: Option<Version>,
    pub doubtful: bool,
    /// Someone else changed it between two of the changes, so it goes back only to their version.
    is_partial: bool,
    pub fate: Fate,
}

pub struct Plan {
    pub items: BTreeMap<PathBuf, Item>,
    /// Changes that someone else's have come after. Only the latest unbroken run of a path is taken back.
    pub buried: Vec<i64>,
}

/// A word for a path, which may have spaces.
pub fn label(path: &Path) -> String {
    format!("@{}", hex::encode(&digest(key(path))[..5]))
}

pub fn is_folder(version: Option<Version>) -> bool {
    version.is_some_and(|version| version.kind == Kind::Folder)
}

impl Spared {
    pub fn names(word: &str, path: &Path) -> bool {
        path.starts_with(word.trim_start_matches("./"))
            || (word.starts_with('@') && word == label(path))
    }
}

impl Plan {
    pub fn new(session: &str, way: Way, spared: &Spared, workspace: &Workspace) -> Result<Self> {
        let edits = match way {
            Way::Back(turn) => workspace.vault.since(session, turn)?,
            Way::Forward => {
                let undone = workspace.vault.last_undone(session)?.into_iter().rev();
                undone.map(|edit| Edit { before: edit.after, after: edit.before, ..edit }).collect()
            }
        };
        let mut plan = Self::merged(edits, way);
        for (path, item) in &mut plan.items {
            item.now = current(workspace, path).context(|| path.display())?;
            let is_spared = (spared.doubtful && item.doubtful)
                || spared.named.iter().any(|word| Spared::names(word, path));
            item.fate = item.fate_alone(is_spared, workspace)?;
        }
        plan.spare_full_folders(workspace)?;
        plan.refuse_blocked(workspace);
        Ok(plan)
    }

    fn merged(edits: Vec<Edit>, way: Way) -> Self {
        let mut plan = Self { items: BTreeMap::new(), buried: Vec::new() };
        for edit in edits {
            let mut item = Item {
                rows: Vec::new(),
                wanted: edit.before,
                left: edit.after,
                between: Vec::new(),
                now: None,
                doubtful: edit.doubtful,
                is_partial: false,
                fate: Fate::Nothing,
            };
            match plan.items.remove(&edit.path) {
                Some(earlier) if earlier.left == edit.before => {
                    let doubtful = earlier.doubtful || edit.doubtful;
                    // A redo has the edits in reverse, so there this one made that version.
                    let in_doubt =
                        if way == Way::Forward { edit.doubtful } else { earlier.doubtful };
                    item = Item { left: edit.after, doubtful, ..earlier };
                    if in_doubt && let Some(version) = edit.before {
                        item.between.push(version);
                    }
                }
                Some(earlier) => {
                    item.is_partial = true;
                    plan.buried.extend(earlier.rows);
                }
                None => {}
            }
            item.rows.push(edit.row);
            plan.items.insert(edit.path, item);
        }
        plan
    }

    /// A folder goes only if everything in it does.
    fn spare_full_folders(&mut self, workspace: &Workspace) -> Result<()> {
        let mut going = BTreeSet::new();
        for (path, item) in self.items.iter_mut().rev().filter(|(_, it)| it.fate == Fate::Step) {
            if is_folder(item.now) && !is_folder(item.wanted) {
                let mut inside =
                    workspace.root.read_dir(path).context(|| path.display())?.flatten();
                if !inside.all(|entry| going.contains(&path.join(entry.file_name()))) {
                    item.fate = if item.wanted.is_some() { Fate::Conflict } else { Fate::Nothing };
                    continue;
                }
            }
            if item.wanted.is_none() {
                going.insert(path.clone());
            }
        }
        Ok(())
    }

    /// Nothing can come back below a file or a link that stays.
    fn refuse_blocked(&mut self, workspace: &Workspace) {
        let steps = self.items.iter().filter(|(_, item)| item.fate == Fate::Step);
        let replaced: BTreeSet<_> = steps.map(|(path, _)| path.clone()).collect();
        for (path, item) in &mut self.items {
            if item.fate == Fate::Step
                && blocker(workspace, path).is_some_and(|blocker| !replaced.contains(blocker))
            {
                item.fate = Fate::Conflict;
            }
        }
    }

    pub fn with(&self, fate: Fate) -> impl DoubleEndedIterator<Item = (&PathBuf, &Item)> {
        self.items.iter().filter(move |(_, item)| item.fate == fate)
    }

    /// The steps that the person is shown. A folder goes without saying if something in it is listed.
    pub fn listed_steps(&self) -> impl Iterator<Item = (&PathBuf, &Item)> {
        let above: BTreeSet<_> =
            self.with(Fate::Step).filter_map(|(path, _)| path.parent()).collect();
        self.with(Fate::Step).filter(move |(path, item)| {
            let comes_or_goes = item.wanted.is_none() || item.now.is_none();
            !(comes_or_goes
                && is_folder(item.wanted.or(item.now))
                && above.contains(path.as_path()))
        })
    }

    /// It is another whenever a preview would show something else, whatever is spared.
    pub fn fingerprint(&self) -> Result<String> {
        let all: Vec<_> =
            self.items.iter().map(|(path, item)| (key(path), item.wanted, item.now)).collect();
        Ok(hex::encode(&digest(&postcard::to_stdvec(&all)?)[..4]))
    }

    pub fn describe(&self) -> String {
        let mut lines = self.left_alone();
        for (path, item) in self.listed_steps() {
            let what = match (item.wanted, item.now) {
                (None, _) => "delete",
                (_, None) => "bring back",
                _ => "restore",
            };
            let doubt = if item.doubtful { "; in doubt" } else { "" };
            lines.push(format!("{} ({what}{doubt})", item.name(path)));
        }
        if lines.is_empty() { "No file would change.".into() } else { lines.join("\n") }
    }

    pub fn left_alone(&self) -> Vec<String> {
        let reasons = [
            (Fate::Conflict, "conflict: it has changed since, and stays"),
            (Fate::TooLarge, "stays: it was too large to keep"),
            (Fate::Kept, "kept"),
        ];
        let mut lines = Vec::new();
        for (fate, reason) in reasons {
            for (path, item) in self.with(fate) {
                lines.push(format!("{} ({reason})", item.name(path)));
            }
        }
        for (path, item) in self.with(Fate::Step).filter(|(_, item)| item.is_partial) {
            let reason =
                "only in part: it goes back to your own edit, and keeps the agent's before that";
            lines.push(format!("{} ({reason})", item.name(path)));
        }
        lines
    }
}

impl Item {
    fn fate_alone(&self, is_spared: bool, workspace: &Workspace) -> Result<Fate> {
        let is_stored =
            |version: Option<Version>| version.map_or(Ok(true), |it| workspace.vault.has(&it));
        let is_other_folder = is_folder(self.now) && self.now != self.left;
        Ok(if self.now == self.wanted || self.wanted == self.left {
            Fate::Nothing
        } else if is_spared {
            Fate::Kept
        } else if is_other_folder && (self.wanted.is_none() || is_folder(self.wanted)) {
            Fate::Nothing
        } else if self.now != self.left {
            Fate::Conflict
        } else if !is_stored(self.wanted)? || !is_stored(self.now)? {
            Fate::TooLarge
        } else {
            Fate::Step
        })
    }

    /// The versions that neither an undo nor a redo would show, and that can be written beside it.
    pub fn others(&self) -> impl Iterator<Item = Version> {
        let refused = if self.fate == Fate::Conflict { self.wanted } else { None };
        let all = self.between.iter().copied().chain(refused);
        all.filter(|version| self.fate != Fate::Kept && version.kind != Kind::Folder)
    }

    /// On one line, whatever it is called.
    pub fn name(&self, path: &Path) -> String {
        let slash = if is_folder(self.wanted.or(self.now)) { "/" } else { "" };
        format!("{}{slash}", path.to_string_lossy().replace(char::is_control, "?"))
    }
}

/// A file or a link that has taken the place of one of a path's folders.
pub fn blocker<'a>(workspace: &Workspace, path: &'a Path) -> Option<&'a Path> {
    let above: Vec<_> = path.ancestors().skip(1).collect();
    let is_in_the_way =
        |it: &&Path| workspace.root.symlink_metadata(it).is_ok_and(|it| !it.is_dir());
    above.into_iter().rev().find(is_in_the_way)
}

fn current(workspace: &Workspace, path: &Path) -> std::io::Result<Option<Version>> {
    if blocker(workspace, path).is_some() {
        return Ok(None);
    }
    match version_of(&workspace.root, path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(found?.map(|(version, _)| version)),
    }
}
