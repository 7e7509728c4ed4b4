//! What Landlock cannot do, since it only allows: protect and hide paths inside writable folders,
//! show one file in the place of another, and stop changes to modes, owners and times.

use super::system;
use dsh_abi::Result;
use dsh_abi::sandbox::{Cover, Policy};
use nix::libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use nix::mount::{MsFlags, mount};
use rustix::fs::{CWD, FileType};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE);

pub fn arrange(policy: &Policy) -> Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    let covers = policy.covers();
    // Taken first, since their paths are about to be covered.
    let copies: Vec<_> = covers.values().map(copy_source).collect::<Result<_>>()?;
    system::restrict_mounts(fs::File::open("/")?.as_fd(), MOUNT_ATTR_RDONLY, true)?;

    mount_new("proc", Path::new("/proc"), MsFlags::MS_NODEV, "")?;
    let terminals = "newinstance,ptmxmode=0666,mode=0620";
    mount_new("devpts", Path::new("/dev/pts"), MsFlags::empty(), terminals)?;
    mount_new("tmpfs", Path::new("/dev/shm"), MsFlags::MS_NODEV, "")?;

    let mut empty_folders = Vec::new();
    for ((path, cover), copy) in covers.iter().zip(copies) {
        if let Some(copy) = copy {
            let kind = FileType::from_raw_mode(rustix::fs::fstat(&copy)?.st_mode);
            make_mount_point(path, kind.is_dir())?;
            move_mount(copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        } else if let Cover::Link(target) = cover {
            make_mount_point(path.parent().unwrap_or(path), true)?;
            std::os::unix::fs::symlink(target, path)?;
        } else if *cover == Cover::Empty {
            make_mount_point(path, true)?;
            mount_new("tmpfs", path, MsFlags::MS_NODEV, "mode=755")?;
            empty_folders.push(fs::File::open(path)?);
        }
    }
    for folder in empty_folders {
        system::restrict_mounts(folder.as_fd(), MOUNT_ATTR_RDONLY, false)?;
    }
    Ok(std::env::set_current_dir("/")?)
}

fn copy_source(cover: &Cover) -> Result<Option<OwnedFd>> {
    let (source, restrictions) = match cover {
        Cover::Empty | Cover::Link(_) => return Ok(None),
        Cover::Blocked => (Path::new("/dev/null"), MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV),
        Cover::ReadOnly(source) => (&**source, MOUNT_ATTR_RDONLY),
        Cover::Writable(source) => (&**source, 0),
    };
    let copy = match open_tree(CWD, source, COPY) {
        // The person has removed it since it was listed.
        Err(rustix::io::Errno::NOENT) => return Ok(None),
        copy => copy?,
    };
    system::restrict_mounts(copy.as_fd(), restrictions, true)?;
    Ok(Some(copy))
}

fn make_mount_point(path: &Path, is_folder: bool) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    if is_folder {
        return Ok(fs::create_dir_all(path)?);
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::File::create_new(path)?;
    Ok(())
}

fn mount_new(kind: &str, at: &Path, flags: MsFlags, options: &str) -> Result<()> {
    Ok(mount(Some(kind), at, Some(kind), flags | MsFlags::MS_NOSUID, Some(options))?)
}
