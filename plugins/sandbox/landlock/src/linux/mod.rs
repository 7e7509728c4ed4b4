//! The steps of confinement, and an account of what they leave open.

mod mounts;
mod namespaces;
mod rules;
mod supervisor;
mod syscalls;
mod system;

use crate::Config;
use dsh_abi::sandbox::{Gap, Policy};
use dsh_abi::{Result, ResultExt, bail};
use std::path::PathBuf;
use syscalls::Reach;

/// The Landlock versions that brought each of these.
const REFER: i32 = 2;
const TRUNCATE: i32 = 3;
const SCOPES: i32 = 6;
const UNIX_SOCKETS: i32 = 9;

const NEWER_KERNEL: &str = "use Linux 6.12 or later";
const NAMESPACES: &str = "allow user namespaces (in a container, run it with the right to create them), or install bubblewrap";

fn abi(config: Config) -> i32 {
    system::landlock_abi().min(config.max_abi.unwrap_or(i32::MAX))
}

pub fn enter(policy: &Policy, config: Config) -> Result<Vec<Gap>> {
    let abi = abi(config);
    if abi < 1 {
        bail!(
            "this kernel has no Landlock; it needs Linux 5.13 or later, with `landlock` in its `lsm=` list"
        );
    }
    let isolated = config.namespaces && namespaces::enter(policy)?;
    harden()?;
    rules::restrict(policy, abi, isolated).context(|| "Landlock")?;
    let mut gaps = gaps(policy, abi, isolated);
    gaps.extend(restrict_sockets(policy, isolated, abi >= UNIX_SOCKETS, config)?);
    Ok(gaps)
}

/// Inside bubblewrap, whose read-only mounts do not stop a connection.
pub fn filter_sockets(policy: &Policy, config: Config) -> Result<Vec<Gap>> {
    harden()?;
    nix::sys::prctl::set_no_new_privs()?;
    let by_path = abi(config) >= UNIX_SOCKETS && rules::restrict_sockets(policy).is_ok();
    Ok(restrict_sockets(policy, true, by_path, config)?.into_iter().collect())
}

/// What neither a namespace nor Landlock keeps apart is supervised, or else refused.
fn restrict_sockets(
    policy: &Policy,
    isolated: bool,
    by_path: bool,
    config: Config,
) -> Result<Option<Gap>> {
    let guards_ports = !isolated && !policy.network;
    let rules = supervisor::Rules {
        guards_ports,
        open_ports: policy.open_ports.clone(),
        folders: socket_folders(policy, isolated),
        owns_names: abi(config) >= SCOPES || (isolated && !policy.network),
    };
    let failure = if guards_ports || !by_path { supervisor::start(rules).err() } else { None };
    let guarded = if failure.is_some() { Reach::Refused } else { Reach::Supervised };
    let ip = if guards_ports { guarded } else { Reach::Free };
    let unix = if by_path { Reach::Free } else { guarded };
    syscalls::restrict(ip, unix).context(|| "seccomp")?;
    Ok(failure.map(|cause| {
        let what = format!("commands cannot use even their own sockets, since {cause}");
        Gap::new(what, "allow user namespaces, on Linux 7.1 or later")
    }))
}

/// Where the named sockets lie that count as the sandbox's own.
fn socket_folders(policy: &Policy, isolated: bool) -> Vec<PathBuf> {
    let mut folders: Vec<_> = policy.writable.iter().filter(|it| it.is_dir()).cloned().collect();
    if isolated {
        folders.push("/dev/shm".into());
        if policy.tmp.is_some() {
            folders.push("/tmp".into());
        }
    }
    folders
}

fn harden() -> Result<()> {
    system::close_descriptors_on_exec();
    nix::sys::prctl::set_dumpable(false)?;
    system::drop_capabilities().context(|| "cannot drop capabilities")
}

fn gaps(policy: &Policy, abi: i32, isolated: bool) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if abi < REFER {
        gaps.push(Gap::new("files cannot be moved to another folder", NEWER_KERNEL));
    }
    if isolated {
        return gaps;
    }
    let in_writable = |path: &&PathBuf| policy.writable.iter().any(|open| path.starts_with(open));
    for path in policy.hidden.iter().filter(in_writable).filter(|path| path.exists()) {
        gaps.push(Gap::new(format!("{} is not hidden", path.display()), NAMESPACES));
    }
    if !policy.protected.is_empty() {
        let what = "a change to git's hooks or config is not stopped, but taken back";
        gaps.push(Gap::new(what, NAMESPACES));
    }
    let open = "commands can list hidden folders, change the mode and times of your files, and open your other terminals";
    gaps.push(Gap::new(open, NAMESPACES));
    if !policy.network {
        let what = "commands have no /tmp or UDP, and their servers are on this machine's loopback";
        gaps.push(Gap::new(what, NAMESPACES));
    }
    if abi < TRUNCATE {
        gaps.push(Gap::new("commands can empty your files", NEWER_KERNEL));
    }
    if abi < SCOPES {
        gaps.push(Gap::new("commands can signal your other processes", NEWER_KERNEL));
    }
    gaps
}
