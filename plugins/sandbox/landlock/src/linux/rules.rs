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
pub fn open_each(paths: impl IntoIterator<Item: AsRef<Path>>) -> impl Iterator<Item = PathFd> {
    paths.into_iter().filter_map(|path| PathFd::new(path).ok())
}

pub fn restrict(policy: &Policy, exceptions: Vec<PathFd>, abi: i32, isolated: bool) -> Result<()> {
    let scoped = abi >= super::SCOPES;
    let abi = ABI::from(abi);
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if scoped {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut closed = vec![Path::new("/dev")];
    if !isolated {
        closed.extend(policy.hidden.iter().map(PathBuf::as_path).filter(|path| path.exists()));
    }
    let mut readable = Vec::new();
    all_but(Path::new("/"), &closed, &mut readable);

    let read = AccessFs::ReadFile | AccessFs::Execute;
    let write = AccessFs::from_all(abi) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    // The rest of the shared memory folder belongs to other processes, sockets included.
    let devices = if isolated { write } else { write & !BitFlags::from(AccessFs::ResolveUnix) };
    let grants = (open_each(["/"]).map(|path| (path, AccessFs::ReadDir.into())))
        .chain(open_each(readable).chain(exceptions).map(|path| (path, read)))
        .chain(open_each(DEVICES).map(|path| (path, devices)))
        .chain(open_each(&policy.writable).map(|path| (path, write)));
    let mut ruleset = ruleset.create()?;
    for (path, access) in grants {
        ruleset = ruleset.add_rule(PathBeneath::new(path, access))?;
    }
    if ruleset.restrict_self()?.ruleset == RulesetStatus::NotEnforced {
        bail!("the kernel enforces none of the rules");
    }
    Ok(())
}

/// Leaves only the named sockets in writable folders. Moving files must be allowed by name, since
/// any ruleset forbids it.
pub fn restrict_sockets(policy: &Policy) -> Result<()> {
    let access = AccessFs::ResolveUnix | AccessFs::Refer;
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(access)?.scope(Scope::AbstractUnixSocket)?.create()?;
    for folder in open_each(policy.writable.iter().filter(|path| path.is_dir())) {
        ruleset = ruleset.add_rule(PathBeneath::new(folder, access))?;
    }
    Ok(ruleset.restrict_self().map(drop)?)
}

/// Landlock can only allow, so a path is closed by allowing each of its neighbours. Links are left
/// out: a rule on one would open what it leads to.
fn all_but(folder: &Path, closed: &[&Path], open: &mut Vec<PathBuf>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) || closed.contains(&&*path) {
            continue;
        }
        match closed.iter().any(|inner| inner.starts_with(&path)) {
            true => all_but(&path, closed, open),
            false => open.push(path),
        }
    }
}
