//! The Landlock ruleset.

use dsh_abi::sandbox::Policy;
use dsh_abi::{Result, bail};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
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

/// Passes over the paths that cannot be opened. It opens one at a time, since a folder can have more
/// entries than a process may have descriptors.
fn allow(
    mut ruleset: RulesetCreated,
    paths: impl IntoIterator<Item: AsRef<Path>>,
    access: BitFlags<AccessFs>,
) -> Result<RulesetCreated> {
    for path in paths {
        if let Ok(opened) = PathFd::new(path) {
            ruleset = ruleset.add_rule(PathBeneath::new(opened, access))?;
        }
    }
    Ok(ruleset)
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
    let readable = readable(policy, isolated);
    let mut ruleset = ruleset.create()?;
    ruleset = allow(ruleset, ["/"], AccessFs::ReadDir.into())?;
    ruleset = allow(ruleset, readable, read)?;
    ruleset = allow(ruleset, DEVICES, devices)?;
    ruleset = allow(ruleset, policy.writable.iter().chain(&policy.tmp), write)?;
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
    let mut open = Vec::new();
    all_but(Path::new("/"), &closed, &mut open);
    if isolated {
        return open;
    }
    for path in &policy.readable {
        if !path.is_symlink() {
            all_but(path, &closed, &mut open);
        }
    }
    // Nothing can be shown in a file's place, but one that equals its copy may as well be read.
    for (path, copy) in &policy.stand_ins {
        if std::fs::read(path).ok() == std::fs::read(copy).ok() {
            open.push(path.clone());
        }
    }
    open
}

/// Leaves only the named sockets in writable folders. Moving files must be allowed by name, since
/// any ruleset forbids it.
pub fn restrict_sockets(policy: &Policy) -> Result<()> {
    let access = AccessFs::ResolveUnix | AccessFs::Refer;
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = ruleset.handle_access(access)?.scope(Scope::AbstractUnixSocket)?.create()?;
    allow(ruleset, super::socket_folders(policy, true), access)?.restrict_self()?;
    Ok(())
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
