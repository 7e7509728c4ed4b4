//! The system calls that no library wraps safely.

#![allow(unsafe_code)]

use dsh_abi::Result;
use nix::errno::Errno;
use nix::libc;
use nix::sched::CloneFlags;
use nix::unistd::{ForkResult, Pid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use std::os::fd::{AsRawFd, BorrowedFd};

/// The kernel's Landlock version, or less than 1.
pub fn landlock_abi() -> i32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) as i32 }
}

/// What the host's own parent left open must not reach a command.
pub fn close_descriptors_on_exec() {
    // SAFETY: it only sets flags on descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

/// Like `fork`, with the child in new namespaces. The process must have one thread.
pub fn fork_into(namespaces: CloneFlags) -> nix::Result<ForkResult> {
    let flags = (namespaces.bits() | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: with no new stack the child goes on in a copy of this one. A prelude runs before any
    // other thread exists, so no lock is held in the copy.
    let result = unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) };
    match Errno::result(result)? {
        0 => Ok(ForkResult::Child),
        child => Ok(ForkResult::Parent { child: Pid::from_raw(child as i32) }),
    }
}

pub fn exit_now(code: i32) -> ! {
    // SAFETY: ending the process is always safe.
    unsafe { libc::_exit(code) }
}

/// Sets `MOUNT_ATTR_` flags on a mount, and if `recursive` on all below it.
pub fn restrict_mounts(mount: BorrowedFd, flags: u64, recursive: bool) -> Result<()> {
    let attributes =
        libc::mount_attr { attr_set: flags, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let reach = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path is a C string, and the attributes have the size that is given.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            reach,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    Errno::result(result)?;
    Ok(())
}

pub fn raise_loopback() -> Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeros are a valid `ifreq`, and the call only reads it.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    Errno::result(result)?;
    Ok(())
}

/// Root keeps only its power over files, within the rules. With `no_new_privs`, which Landlock
/// sets, no program gets the rest back.
pub fn drop_capabilities() -> Result<()> {
    let over_files = CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::CHOWN
        | CapabilitySet::FSETID;
    let kept = if Uid::effective().is_root() {
        capabilities(None)?.permitted & over_files
    } else {
        CapabilitySet::empty()
    };
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    set_capabilities(None, sets)?;
    Ok(())
}
