//! What a workspace holds that the policy cares about, kept up to date: repositories and `.env` files.

mod folders;
mod watch;

use crate::git::audit::{Audit, Finding};
use crate::git::config::Setting;
use crate::git::controls::{self, Controls, Indexes, Place};
use crate::paths::{read_small, real};
use crate::stamps::Sources;
use dsh_abi::secrets::{MASK, Mask, masks_of_dotenv, without_credentials};
use folders::Folders;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const MAX_DOTENV_BYTES: u64 = 1 << 20;
const MAX_MASKS: usize = 10_000;
const MIN_TOKEN_BYTES: usize = 12;

pub struct Survey {
    workspace: PathBuf,
    folders: Folders,
    indexes: Indexes,
    controls: Controls,
    /// A repository may have come or gone since the last review.
    has_new_places: bool,
    /// The `.env` files as they were last read. `None` when they must be read anew.
    dotenvs: Option<Sources>,
    /// Earlier values stay, since a job's output may still hold them.
    masks: BTreeSet<Mask>,
}

impl Survey {
    /// Goes through the folders, which takes a while in a large workspace.
    pub fn of(workspace: &Path) -> Self {
        let mut roots = vec![(workspace.to_owned(), usize::MAX)];
        let root = crate::git::root_of(workspace).unwrap_or(workspace);
        roots.push((root.into(), usize::MAX));
        // Outside the home, the projects next door can be read, and so can their `.env` files.
        if let Some(parent) = root.parent()
            && parent.parent().is_some()
            && !crate::policy::is_private(parent)
        {
            roots.push((parent.to_owned(), 1));
        }
        Self {
            workspace: workspace.into(),
            folders: Folders::below(roots),
            indexes: Indexes::default(),
            controls: Controls::default(),
            has_new_places: true,
            dotenvs: None,
            masks: BTreeSet::new(),
        }
    }

    /// What to protect until there is a survey: that of the workspace's own repository.
    pub fn first_controls(workspace: &Path) -> Vec<PathBuf> {
        let own = crate::git::root_of(&real(workspace)).map(|root| Place::Tree(root.into()));
        controls::find(own.as_slice(), &mut Indexes::default()).protected
    }

    fn refresh_folders(&mut self) {
        if self.folders.refresh() {
            self.has_new_places = true;
            self.dotenvs = None;
        }
    }

    /// Brings the controls up to date, and takes back what the agent has done to them.
    pub fn review(
        &mut self,
        audit: &mut Audit,
        is_doubtful: impl Fn(&Path) -> bool,
    ) -> Vec<Finding> {
        self.refresh_folders();
        if !std::mem::take(&mut self.has_new_places) && !self.controls.sources.may_have_changed() {
            return Vec::new();
        }
        let own = crate::git::root_of(&self.workspace).map(|root| Place::Tree(root.into()));
        let mut places: Vec<_> = own.into_iter().collect();
        places.extend(self.folders.repositories(&self.workspace));
        let find = || controls::find(&places, &mut self.indexes);
        let (mut controls, findings) = audit.review(&self.workspace, find, is_doubtful);
        for setting in std::mem::take(&mut controls.secrets) {
            self.mask_credentials(setting);
        }
        self.controls = controls;
        findings
    }

    fn mask_credentials(&mut self, setting: Setting) {
        let shown = match setting.key() {
            "extraheader" => MASK.into(),
            _ => without_credentials(&setting.value).replacen("://", &format!("://{MASK}@"), 1),
        };
        // What is shorter than a token is only a user's name.
        if setting.value.len() >= shown.len() + MIN_TOKEN_BYTES {
            self.add_masks([Mask { text: setting.value, shown }]);
        }
    }

    /// What to make read-only, as of the last review.
    pub fn protected(&self) -> &[PathBuf] {
        &self.controls.protected
    }

    pub fn masks(&mut self) -> Vec<Mask> {
        self.refresh_folders();
        if self.dotenvs.as_ref().is_none_or(Sources::may_have_changed) {
            let mut sources = Sources::default();
            for file in self.folders.dotenvs() {
                sources.note(&file);
                if file.is_symlink() {
                    sources.note(&real(&file));
                }
                let bytes = read_small(&file, MAX_DOTENV_BYTES).unwrap_or_default();
                self.add_masks(masks_of_dotenv(&String::from_utf8_lossy(&bytes)));
            }
            self.dotenvs = Some(sources);
        }
        self.masks.iter().cloned().collect()
    }

    fn add_masks(&mut self, masks: impl IntoIterator<Item = Mask>) {
        let room = MAX_MASKS.saturating_sub(self.masks.len());
        self.masks.extend(masks.into_iter().take(room));
    }
}
