//! Takes back a change to one of git's controls that no mount could stop: to one that is new, that
//! the person has replaced, or that lies where there are no mounts. Nothing is deleted, since the
//! person may have made the change at the same time.

use super::config::{self, Setting};
use super::controls::{Controls, Kind};
use crate::paths::{read_small, real};
use crate::stamps::Stamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const MAX_NAMED: usize = 8;

/// The controls as they were when they were last known to be the person's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Audit {
    accepted: BTreeMap<PathBuf, Version>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Version {
    stamp: Stamp,
    mode: u32,
    content: Content,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Content {
    File(Vec<u8>),
    Link(PathBuf),
    /// It is too large, or no file at all.
    Unread,
}

/// A change that was taken back, or that the person should know of.
pub struct Finding {
    pub control: PathBuf,
    pub text: String,
}

impl Version {
    fn of(path: &Path) -> Option<Self> {
        let stamp = Stamp::of(path)?;
        let content = match path.read_link() {
            Ok(target) => Content::Link(target),
            Err(_) => read_small(path, config::MAX_BYTES).map_or(Content::Unread, Content::File),
        };
        Some(Self { stamp, mode: path.symlink_metadata().ok()?.mode(), content })
    }

    fn is_like(&self, other: &Self) -> bool {
        let is_known = self.content != Content::Unread || self.stamp == other.stamp;
        is_known && self.content == other.content && self.mode == other.mode
    }

    fn settings(&self) -> Option<Vec<Setting>> {
        match &self.content {
            Content::File(bytes) => config::parse(bytes),
            _ => None,
        }
    }
}

impl Audit {
    /// Compares the controls with what was accepted. `is_doubtful` tells whether the agent could
    /// have written a file since then; any other change is the person's.
    pub fn review(
        &mut self,
        workspace: &Path,
        mut find: impl FnMut() -> Controls,
        is_doubtful: impl Fn(&Path) -> bool,
    ) -> (Controls, Vec<Finding>) {
        let mut findings = Vec::new();
        let mut dealt_with = HashSet::new();
        'search: loop {
            let controls = find();
            let mut accepted = BTreeMap::new();
            for (path, kind) in &controls.files {
                let Some(now) = Version::of(path) else { continue };
                let before = self.accepted.get(path);
                let is_same = before.is_some_and(|it| it.is_like(&now)) || self.has_moved(&now);
                if is_same || !is_doubtful(path) {
                    accepted.insert(path.clone(), now);
                    continue;
                }
                match judge(path, *kind, before, &now, workspace) {
                    Verdict::Accept(remark) => {
                        if let Some(text) = remark
                            && dealt_with.insert(path.clone())
                        {
                            findings.push(Finding { control: path.clone(), text });
                        }
                        accepted.insert(path.clone(), now);
                    }
                    Verdict::Replace(with) => {
                        if let Some(before) = before {
                            accepted.insert(path.clone(), before.clone());
                        }
                        if !dealt_with.insert(path.clone()) {
                            // It has changed yet again, and the next review will see that.
                            continue;
                        }
                        findings.push(take_back(path, &now, with.as_ref()));
                        // What it led to is no control any more, and must be left alone.
                        if !matches!((kind, &now.content), (Kind::Hook, Content::File(_))) {
                            continue 'search;
                        }
                    }
                }
            }
            self.accepted = accepted;
            return (controls, findings);
        }
    }

    /// Whether this very file was accepted as it is, under any path.
    fn has_moved(&self, now: &Version) -> bool {
        self.accepted.values().any(|it| it.stamp.identity == now.stamp.identity && it.is_like(now))
    }
}

enum Verdict {
    /// With what the person should know of it, if anything.
    Accept(Option<String>),
    /// With what is to take its place, if anything.
    Replace(Option<Version>),
}

fn judge(
    path: &Path,
    kind: Kind,
    before: Option<&Version>,
    now: &Version,
    workspace: &Path,
) -> Verdict {
    let (Kind::Config, Content::File(bytes), Some(settings)) = (kind, &now.content, now.settings())
    else {
        let is_unused = kind == Kind::Helper && before.is_none();
        return if is_unused { Verdict::Accept(None) } else { Verdict::Replace(before.cloned()) };
    };
    let earlier = before.and_then(Version::settings).unwrap_or_default();
    let stays_inside = |it: &Setting| {
        it.name == "core.worktree" && real(&path.with_file_name(&it.value)).starts_with(workspace)
    };
    let added = settings.iter().filter(|it| !earlier.contains(it));
    let (harmless, planted): (Vec<_>, Vec<_>) =
        added.partition(|it| it.is_harmless() || stays_inside(it));
    if planted.is_empty() {
        let was_set = |it: &Setting| earlier.iter().any(|old| old.name == it.name);
        let redirected = harmless.iter().find(|it| it.key().ends_with("url") && was_set(it));
        let Some(Setting { name, .. }) = redirected else { return Verdict::Accept(None) };
        let remark =
            format!("`{name}` in {} changed while the agent could write there", path.display());
        return Verdict::Accept(Some(remark));
    }
    if harmless.is_empty() && before.is_some() {
        return Verdict::Replace(before.cloned());
    }
    let kept = without_planted(bytes, &planted, &settings, &earlier);
    Verdict::Replace(Some(Version { content: Content::File(kept), ..now.clone() }))
}

/// A config file without the planted among its settings, and with the earlier ones that they replaced.
fn without_planted(
    bytes: &[u8],
    planted: &[&Setting],
    settings: &[Setting],
    earlier: &[Setting],
) -> Vec<u8> {
    let mut kept = bytes.to_vec();
    for setting in planted.iter().rev() {
        kept.splice(setting.span.clone(), [b'\n']);
    }
    for old in earlier {
        let was_replaced =
            planted.iter().any(|new| new.name == old.name) && !settings.contains(old);
        if was_replaced {
            kept.extend(format!("\n{}", old.written()).bytes());
        }
    }
    kept
}

fn take_back(path: &Path, now: &Version, with: Option<&Version>) -> Finding {
    let kept = with.and_then(Version::settings).unwrap_or_default();
    let removed = now.settings().unwrap_or_default().into_iter().filter(|it| !kept.contains(it));
    let names: Vec<_> = removed.take(MAX_NAMED).map(|it| format!("`{:.80}`", it.name)).collect();
    let change = if names.is_empty() { "the change".into() } else { names.join(", ") };
    let outcome = match replace(path, with) {
        Ok(aside) => format!(
            "{change} was taken back, and is kept in {}. If the user made it, it holds once they make it \
             again while nothing of the agent's runs",
            aside.display()
        ),
        Err(error) => format!(
            "it should be taken back, but cannot be ({error}); look at it before you use git"
        ),
    };
    let text = format!(
        "{} changed while the agent could write there. Git would run what it says, so {outcome}",
        path.display()
    );
    Finding { control: path.into(), text }
}

/// Gives where the file is kept now.
fn replace(path: &Path, with: Option<&Version>) -> io::Result<PathBuf> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    open_to_owner(parent);
    let (_held, folder) = hold(parent)?;
    let file = folder.join(name);
    let aside = unused_blocked_name(&file);
    fs::rename(&file, &aside)?;
    match with {
        Some(Version { content: Content::File(bytes), mode, .. }) => {
            let mut fresh = File::create_new(&file)?;
            fresh.write_all(bytes)?;
            fresh.set_permissions(PermissionsExt::from_mode(*mode))?;
        }
        Some(Version { content: Content::Link(target), .. }) => {
            std::os::unix::fs::symlink(target, &file)?;
        }
        _ => {}
    }
    Ok(parent.join(aside.file_name().unwrap_or_default()))
}

fn unused_blocked_name(file: &Path) -> PathBuf {
    let mut name = file.with_added_extension("blocked");
    let mut number = 2;
    while name.symlink_metadata().is_ok() {
        name = file.with_added_extension(format!("{number}.blocked"));
        number += 1;
    }
    name
}

/// Gives a path that keeps leading to this folder. We are not confined, and a job could swap a
/// folder on the way for a link to anywhere.
fn hold(folder: &Path) -> io::Result<(File, PathBuf)> {
    let only_to_name = cfg_select! {
        target_os = "linux" => { nix::libc::O_PATH }
        _ => { 0 }
    };
    let flags = nix::libc::O_DIRECTORY | only_to_name;
    let held = File::options().read(true).custom_flags(flags).open(folder)?;
    if !cfg!(target_os = "linux") {
        return Ok((held, folder.into()));
    }
    let path = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
    if path.read_link()? != folder {
        return Err(io::Error::other("its folder has moved"));
    }
    Ok((held, path))
}

/// Undoes a `chmod` that would keep us from listing or changing a folder.
pub fn open_to_owner(folder: &Path) {
    if let Ok((held, path)) = hold(folder)
        && let Ok(about) = held.metadata()
        && about.mode() & 0o700 != 0o700
    {
        let _ = fs::set_permissions(path, PermissionsExt::from_mode(about.mode() | 0o700));
    }
}
