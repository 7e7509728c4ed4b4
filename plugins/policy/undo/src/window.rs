//! A stretch of time in which an agent can write, and whose a change is. Windows are files beside the
//! store, so that another host sees them, and so does the next one if this one is killed.

use crate::listing::{Change, Kind, Version};
use dsh_abi::Result;
use dsh_abi::session::now;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

/// How often an open window's file is touched.
pub const RENEWAL: Duration = Duration::from_millis(500);
/// How long a window lasts beyond that, if its host has died.
const GRACE_MS: u64 = 3000;
/// While a command runs for longer, the person is likely to work on, also in the files that it names.
const BRIEF_MS: u64 = 5000;
const WRITERS: [&str; 9] = ["chmod", "cp", "ln", "mkdir", "mv", "rm", "rmdir", "tee", "touch"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    pub id: String,
    pub session: String,
    pub turn: u32,
    pub began: u64,
    pub writes: Writes,
    /// What its one file was, if that is ignored.
    pub unlisted: Option<Version>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Writes {
    /// One file, and the folders above it.
    File(PathBuf),
    /// Anything. These are the words in the names of what the call says that it writes.
    Anything(HashSet<String>),
}

impl Writes {
    /// A command that only reads a file, as a test does, is likely to name the one that the person edits.
    pub fn of_command(command: &str) -> Self {
        let mut written = HashSet::new();
        for part in command.split([';', '&', '|', '\n']) {
            let program =
                part.split_whitespace().find(|word| !["do", "then", "git"].contains(word));
            let is_writer = program.is_some_and(|program| WRITERS.contains(&program))
                || (program == Some("sed") && part.contains(" -i"));
            let target = part.split_once('>').map_or("", |(_, target)| target);
            written.extend(words(if is_writer { part } else { target }).map(Into::into));
        }
        Self::Anything(written)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).filter(|it| !it.is_empty())
}

/// The windows that may have been open since the last look.
#[derive(Default)]
pub struct Windows(Vec<Lease>);

struct Lease {
    window: Window,
    /// When it runs out, in milliseconds since the epoch.
    ends: u64,
}

impl Lease {
    fn read(file: &std::fs::DirEntry) -> Result<Self> {
        let touched = file.metadata()?.modified()?.duration_since(UNIX_EPOCH)?;
        let window = postcard::from_bytes(&std::fs::read(file.path())?)?;
        Ok(Self { window, ends: touched.as_millis() as u64 + GRACE_MS })
    }
}

/// The turn that a change counts for.
pub struct Owner<'a> {
    pub session: &'a str,
    pub turn: u32,
    /// The change may also have been the person's, or another session's.
    pub doubtful: bool,
}

impl Window {
    pub fn save(&self, folder: &Path) -> Result<()> {
        Ok(std::fs::write(folder.join(&self.id), postcard::to_stdvec(self)?)?)
    }

    pub fn renew(&self, folder: &Path) -> Result<()> {
        match std::fs::File::options().write(true).open(folder.join(&self.id)) {
            Ok(file) => Ok(file.set_modified(std::time::SystemTime::now())?),
            // This host was suspended, and another has taken it for dead.
            Err(_) => self.save(folder),
        }
    }

    fn could_write(&self, path: &Path) -> bool {
        match &self.writes {
            Writes::File(file) => file.starts_with(path),
            Writes::Anything(_) => true,
        }
    }

    /// A command also names what is in a folder that it names, if that came or went.
    fn names(&self, path: &Path, folders: &HashSet<&Path>) -> bool {
        let Writes::Anything(said) = &self.writes else { return true };
        let is_said = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            words(&name).next().is_some() && words(&name).all(|word| said.contains(word))
        };
        is_said(path) || path.ancestors().any(|above| folders.contains(above) && is_said(above))
    }
}

impl Windows {
    /// `own` are those that this host knows to be open.
    pub fn read(folder: &Path, own: &[Window]) -> Result<Self> {
        let mut all: Vec<_> =
            own.iter().map(|window| Lease { window: window.clone(), ends: u64::MAX }).collect();
        for entry in folder.read_dir()?.flatten() {
            if own.iter().any(|window| *window.id == entry.file_name()) {
                continue;
            }
            // It may have been closed just now.
            if let Ok(lease) = Lease::read(&entry) {
                all.push(lease);
            }
        }
        Ok(Self(all))
    }

    /// After a look: removes those that have run out, and those that are known to be over.
    pub fn clear(&self, folder: &Path, is_over: impl Fn(&Window) -> bool) {
        for Lease { window, ends } in &self.0 {
            if *ends < now() || is_over(window) {
                let _ = std::fs::remove_file(folder.join(&window.id));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether nothing but this file can have been written by an agent.
    pub fn only_write(&self, file: &Path) -> bool {
        self.0.iter().all(|lease| matches!(&lease.window.writes, Writes::File(it) if it == file))
    }

    /// Every window began with a look.
    pub fn last_look(&self) -> u64 {
        self.0.iter().map(|lease| lease.window.began).max().unwrap_or(0)
    }

    pub fn assign<'a>(
        &'a self,
        changes: &'a [Change],
    ) -> impl Iterator<Item = (&'a Change, Owner<'a>)> {
        let is_folder = |change: &&Change| {
            let kinds = [change.before, change.after].map(|it| it.map(|version| version.kind));
            kinds[0] != kinds[1] && kinds.contains(&Some(Kind::Folder))
        };
        let folders = changes.iter().filter(is_folder).map(|change| &*change.path).collect();
        changes.iter().flat_map(move |change| {
            self.owners(change, &folders).into_iter().map(move |owner| (change, owner))
        })
    }

    fn owners(&self, change: &Change, folders: &HashSet<&Path>) -> Vec<Owner<'_>> {
        // Nothing tells when a file was deleted.
        let was_open = |ends: u64| change.at.is_none_or(|at| at <= ends);
        let open = self.0.iter().filter(|lease| was_open(lease.ends)).map(|lease| &lease.window);
        let mut candidates: Vec<_> = open.filter(|it| it.could_write(&change.path)).collect();
        let is_named = candidates.iter().any(|window| window.names(&change.path, folders));
        if is_named {
            candidates.retain(|window| window.names(&change.path, folders));
        }
        let at = change.at.unwrap_or_else(now);
        let is_brief = candidates.iter().any(|window| at < window.began + BRIEF_MS);
        let mut turns = BTreeMap::new();
        for window in candidates {
            let turn = turns.entry(&*window.session).or_default();
            *turn = window.turn.max(*turn);
        }
        let doubtful = !is_named || !is_brief || turns.len() > 1;
        turns.into_iter().map(|(session, turn)| Owner { session, turn, doubtful }).collect()
    }
}
