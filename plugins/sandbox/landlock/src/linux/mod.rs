//! The steps of confinement, and an account of what they leave open.

mod mounts;
mod namespaces;
mod rules;
mod syscalls;
mod system;

use crate::Config;
use dsh_abi::sandbox::{Gap, Policy};
use dsh_abi::{Result, ResultExt, bail};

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
    // Opened now, since their paths are about to be hidden.
    let readable = rules::open_each(&policy.readable).collect();
    let isolated = config.namespaces && namespaces::enter(policy)?;
    harden()?;
    rules::restrict(policy, readable, abi, isolated).context(|| "Landlock")?;
    syscalls::restrict(isolated || policy.network, abi >= UNIX_SOCKETS).context(|| "seccomp")?;
    Ok(gaps(policy, abi, isolated))
}

/// Inside bubblewrap, whose read-only mounts do not stop a connection.
pub fn filter_sockets(policy: &Policy, config: Config) -> Result<Vec<Gap>> {
    harden()?;
    let by_path = abi(config) >= UNIX_SOCKETS && rules::restrict_sockets(policy).is_ok();
    syscalls::restrict(true, by_path).context(|| "seccomp").map(|()| Vec::new())
}

fn harden() -> Result<()> {
    system::close_descriptors_on_exec();
    nix::sys::prctl::set_dumpable(false)?;
    system::drop_capabilities().context(|| "cannot drop capabilities")
}

fn gaps(policy: &Policy, abi: i32, isolated: bool) -> Vec<Gap> {
    let mut gaps = Vec::new();
    gaps.extend(
        (abi < REFER).then(|| Gap::new("files cannot be moved to another folder", NEWER_KERNEL)),
    );
    if isolated {
        return gaps;
    }
    let in_writable =
        |path: &&std::path::PathBuf| policy.writable.iter().any(|folder| path.starts_with(folder));
    let exposed = policy
        .hidden
        .iter()
        .filter(in_writable)
        .chain(&policy.protected)
        .filter(|path| path.exists());
    gaps.extend(
        exposed.map(|path| Gap::new(format!("{} is not protected", path.display()), NAMESPACES)),
    );
    let open = "commands can list hidden folders, change the mode and times of your files, and open your other terminals";
    gaps.push(Gap::new(open, NAMESPACES));
    gaps.extend(
        (!policy.network)
            .then(|| Gap::new("commands cannot use even their own loopback ports", NAMESPACES)),
    );
    gaps.extend((abi < TRUNCATE).then(|| Gap::new("commands can empty your files", NEWER_KERNEL)));
    gaps.extend(
        (abi < SCOPES).then(|| Gap::new("commands can signal your other processes", NEWER_KERNEL)),
    );
    gaps
}
