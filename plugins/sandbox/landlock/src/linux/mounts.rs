//! What Landlock cannot do, since it only allows: protect and hide paths inside writable folders,
//! and stop changes to modes, owners and times.

use super::system;
use dsh_abi::Result;
use dsh_abi::sandbox::Policy;
use nix::libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use nix::mount::{MsFlags, mount};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use std::path::Path;

pub fn arrange(policy: &Policy) -> Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    let copy = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let mut writable: Vec<_> = policy.writable.iter().filter(|path| path.exists()).collect();
    writable.sort();
    let copies =
        writable.iter().map(|path| open_tree(CWD, *path, copy)).collect::<Result<Vec<_>, _>>()?;
    system::restrict_mounts(Path::new("/"), MOUNT_ATTR_RDONLY)?;

    fresh("proc", Path::new("/proc"), MsFlags::MS_NODEV, "")?;
    fresh(
        "devpts",
        Path::new("/dev/pts"),
        MsFlags::empty(),
        "newinstance,ptmxmode=0666,mode=0620",
    )?;
    if !writable.iter().any(|path| path.starts_with("/dev/shm")) {
        fresh("tmpfs", Path::new("/dev/shm"), MsFlags::MS_NODEV, "")?;
    }
    for (path, copy) in writable.iter().zip(copies) {
        move_mount(copy, "", CWD, *path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    let within =
        |path: &Path| writable.iter().any(|folder| path.starts_with(folder) && path != *folder);
    let (protected, hidden) = (
        policy.protected.iter().filter(|it| it.exists()),
        policy.hidden.iter().filter(|it| it.exists()),
    );
    // A mount point cannot be renamed, so the folders above a guarded path become mount points too.
    let above = protected
        .clone()
        .chain(hidden.clone())
        .flat_map(|path| path.ancestors().skip(1))
        .filter(|it| within(it));
    above
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .try_for_each(|folder| bind(folder, folder, 0))?;
    protected.into_iter().try_for_each(|path| bind(path, path, MOUNT_ATTR_RDONLY))?;
    hidden.into_iter().try_for_each(|path| match path.is_dir() {
        true => fresh("tmpfs", path, MsFlags::MS_RDONLY, "mode=000"),
        false => bind(Path::new("/dev/null"), path, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV),
    })?;
    Ok(std::env::set_current_dir("/")?)
}

fn fresh(kind: &str, at: &Path, flags: MsFlags, options: &str) -> Result<()> {
    Ok(mount(Some(kind), at, Some(kind), flags | MsFlags::MS_NOSUID, Some(options))?)
}

fn bind(source: &Path, at: &Path, restrictions: u64) -> Result<()> {
    mount(Some(source), at, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)?;
    system::restrict_mounts(at, restrictions)
}
