//! What Landlock cannot do, since it only allows: protect and hide paths inside writable folders,
//! and stop changes to modes, owners and times.

use super::system;
use dsh_abi::Result;
use dsh_abi::sandbox::Policy;
use nix::libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use nix::mount::{MsFlags, mount};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use std::fs;
use std::path::{Path, PathBuf};

const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE);

pub fn arrange(policy: &Policy) -> Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    let mut writable: Vec<_> = policy.writable.iter().filter(|path| path.exists()).collect();
    writable.sort();
    let copies =
        writable.iter().map(|path| open_tree(CWD, *path, COPY)).collect::<Result<Vec<_>, _>>()?;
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
    // A mount point cannot be renamed.
    policy.pinned().into_iter().try_for_each(|folder| bind(folder, folder, 0))?;
    policy
        .protected
        .iter()
        .filter(|path| path.exists())
        .try_for_each(|path| bind(path, path, MOUNT_ATTR_RDONLY))?;
    for path in policy.hidden.iter().filter(|path| path.exists()) {
        match path.is_dir() {
            true => hide_folder(path, &policy.readable)?,
            false => bind(Path::new("/dev/null"), path, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV)?,
        }
    }
    Ok(std::env::set_current_dir("/")?)
}

/// Covers a folder with an empty one that cannot be listed, and puts back what is to be readable.
fn hide_folder(folder: &Path, readable: &[PathBuf]) -> Result<()> {
    let exceptions: Vec<_> =
        readable.iter().filter(|path| path.starts_with(folder) && path.exists()).collect();
    let copies = exceptions
        .iter()
        .map(|path| Ok((path.is_dir(), open_tree(CWD, *path, COPY)?)))
        .collect::<Result<Vec<_>>>()?;
    fresh(
        "tmpfs",
        folder,
        MsFlags::empty(),
        if exceptions.is_empty() { "mode=000" } else { "mode=111" },
    )?;
    for (path, (is_folder, copy)) in exceptions.into_iter().zip(copies) {
        fs::create_dir_all(if is_folder { path } else { path.parent().unwrap_or(folder) })?;
        if !is_folder {
            fs::File::create(path)?;
        }
        move_mount(copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    system::restrict_mounts(folder, MOUNT_ATTR_RDONLY)
}

fn fresh(kind: &str, at: &Path, flags: MsFlags, options: &str) -> Result<()> {
    Ok(mount(Some(kind), at, Some(kind), flags | MsFlags::MS_NOSUID, Some(options))?)
}

fn bind(source: &Path, at: &Path, restrictions: u64) -> Result<()> {
    mount(Some(source), at, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)?;
    system::restrict_mounts(at, restrictions)
}
