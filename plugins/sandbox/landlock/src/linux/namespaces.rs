//! Moves the work into mount, PID, network and IPC namespaces of its own.

use super::{mounts, system};
use dsh_abi::Result;
use dsh_abi::sandbox::Policy;
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Gid, Uid};
use std::fs;
use std::io::{Read, Write};

/// Returns true in a child that has the namespaces, while this process only waits for it. Returns
/// false, with nothing changed, if the system does not allow them. Some systems grant a namespace
/// and then refuse its use, which only a child can find out without being stuck in it.
pub fn enter(policy: &Policy) -> Result<bool> {
    let user = Uid::effective();
    let group = Gid::effective();
    let mut flags = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    flags.set(CloneFlags::CLONE_NEWNET, !policy.network);
    // In a user namespace, root could not write in a workspace that belongs to somebody else.
    flags.set(CloneFlags::CLONE_NEWUSER, !user.is_root());
    let (mut from_child, mut to_parent) = std::io::pipe()?;
    match system::fork_into(flags) {
        Err(_) => Ok(false),
        Ok(ForkResult::Child) => {
            drop(from_child);
            // Writing also fails if the parent died before its death could be tied to ours.
            if set_up(policy, user, group).is_err() || to_parent.write_all(b"!").is_err() {
                system::exit_now(1);
            }
            Ok(true)
        }
        Ok(ForkResult::Parent { child }) => {
            drop(to_parent);
            let is_set_up = from_child.read_exact(&mut [0]).is_ok();
            let status = waitpid(child, None);
            if !is_set_up {
                return Ok(false);
            }
            match status {
                Ok(WaitStatus::Exited(_, code)) => system::exit_now(code),
                Ok(WaitStatus::Signaled(_, signal, _)) => system::exit_now(128 + signal as i32),
                _ => system::exit_now(1),
            }
        }
    }
}

fn set_up(policy: &Policy, user: Uid, group: Gid) -> Result<()> {
    if !user.is_root() {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    if !policy.network {
        system::raise_loopback()?;
    }
    mounts::arrange(policy)
}
