//! The Landlock ruleset.

use dsh_abi::sandbox::Policy;
use dsh_abi::{Result, bail};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
};
use std::path::{Path, PathBuf};

/// The rest of `/dev` stays closed: a disk's device holds every hidden file.
const DEVICES: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];

/// One at a time: a folder can have more entries than a process may have descriptors.
fn open_each(paths: impl IntoIterator<Item: AsRef<Path>>) -> impl Iterator<Item = PathFd> {
    paths.into_iter().filter_map(|path| PathFd::new(path).ok())
}

pub fn restrict(policy: &Policy, abi: i32, isolated: bool) -> Result<()> {
    let scoped = abi >= super::SCOPES;
    let abi = ABI::from(abi);
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if scoped {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let read = AccessFs::ReadFile | AccessFs::Execute;
    let write = AccessFs::from_all(abi) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    // The rest of the shared memory folder belongs to other processes, sockets included.
    let devices = if isolated { write } else { write & !BitFlags::from(AccessFs::ResolveUnix) };
    let writable = policy.writable.iter().chain(&policy.tmp);
    let grants = (open_each(["/"]).map(|path| (path, AccessFs::ReadDir.into())))
        .chain(open_each(readable(policy, isolated)).map(|path| (path, read)))
        .chain(open_each(DEVICES).map(|path| (path, devices)))
        .chain(open_each(writable).map(|path| (path, write)));
    let mut ruleset = ruleset.create()?;
    for (path, access) in grants {
        ruleset = ruleset.add_rule(PathBeneath::new(path, access))?;
    }
    if ruleset.restrict_self()?.ruleset == RulesetStatus::NotEnforced {
        bail!("the kernel enforces none of the rules");
    }
    Ok(())
}

fn readable(policy: &Policy, isolated: bool) -> Vec<PathBuf> {
    let mut closed = vec![Path::new("/dev")];
    if !isolated {
        closed.extend(policy.hidden.iter().chain(&policy.private).map(PathBuf::as_path));
    }
    let exceptions = policy.readable.iter().filter(|path| !isolated && !path.is_symlink());
    let mut open = Vec::new();
    for root in [Path::new("/")].into_iter().chain(exceptions.map(PathBuf::as_path)) {
        all_but(root, &closed, &mut open);
    }
    if !isolated {
        // Nothing can be shown in a file's place, but one that equals its copy may as well be read.
        let is_same = |path, copy| std::fs::read(path).ok() == std::fs::read(copy).ok();
        let unchanged = policy.stand_ins.iter().filter(|(path, copy)| is_same(*path, *copy));
        open.extend(unchanged.map(|(path, _)| path.clone()));
    }
    open
}

/// Leaves only the named sockets in writable folders. Moving files must be allowed by name, since
/// any ruleset forbids it.
pub fn restrict_sockets(policy: &Policy) -> Result<()> {
    let access = AccessFs::ResolveUnix | AccessFs::Refer;
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(access)?.scope(Scope::AbstractUnixSocket)?.create()?;
    for folder in open_each(super::socket_folders(policy, true)) {
        ruleset = ruleset.add_rule(PathBeneath::new(folder, access))?;
    }
    Ok(ruleset.restrict_self().map(drop)?)
}

/// Landlock can only allow, so a path is closed by allowing each of its neighbours. Links are left
/// out: a rule on one would open what it leads to.
fn all_but(path: &Path, closed: &[&Path], open: &mut Vec<PathBuf>) {
    if !closed.iter().any(|inner| inner.starts_with(path) && *inner != path) {
        open.push(path.into());
        return;
    }
    for entry in path.read_dir().into_iter().flatten().flatten() {
        let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
        if !is_link && !closed.contains(&&*entry.path()) {
            all_but(&entry.path(), closed, open);
        }
    }
}
