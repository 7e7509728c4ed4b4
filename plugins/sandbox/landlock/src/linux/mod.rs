//! The steps of confinement, and an account of what they leave open.

mod mounts;
mod namespaces;
mod rules;
mod syscalls;
mod system;

use crate::Config;
use dsh_abi::sandbox::{Enforcement, Policy};
use dsh_abi::{Result, ResultExt, bail};

/// The Landlock versions that brought each of these.
const REFER: i32 = 2;
const TRUNCATE: i32 = 3;
const SCOPES: i32 = 6;
const UNIX_SOCKETS: i32 = 9;

pub fn enter(policy: &Policy, config: Config) -> Result<Enforcement> {
    let abi = system::landlock_abi().min(config.max_abi.unwrap_or(i32::MAX));
    if abi < 1 {
        bail!(
            "this kernel has no Landlock; it needs Linux 5.13 or later, with `landlock` in its `lsm=` list"
        );
    }
    system::close_descriptors_on_exec();
    // Opened now, since their paths are about to be hidden.
    let libraries = rules::open_all(&policy.libraries);
    let isolated = config.namespaces && namespaces::enter(policy)?;
    nix::sys::prctl::set_dumpable(false)?;
    system::drop_capabilities().context(|| "cannot drop capabilities")?;
    rules::restrict(policy, libraries, abi, isolated).context(|| "Landlock")?;
    syscalls::restrict(isolated, abi >= UNIX_SOCKETS).context(|| "seccomp")?;
    Ok(Enforcement { gaps: gaps(policy, abi, isolated) })
}

fn gaps(policy: &Policy, abi: i32, isolated: bool) -> Vec<String> {
    let mut gaps = Vec::new();
    if abi < REFER {
        gaps.push("this Landlock refuses to move a file to another folder".into());
    }
    if isolated {
        return gaps;
    }
    let in_writable =
        |path: &&std::path::PathBuf| policy.writable.iter().any(|folder| path.starts_with(folder));
    let exposed = policy.hidden.iter().filter(in_writable).chain(&policy.protected);
    gaps.extend(exposed.map(|path| format!("{} is not protected", path.display())));
    gaps.push(
        "without namespaces, commands can list hidden folders, change the mode and times of your files \
         and open your other terminals, and cannot use even the loopback network"
            .into(),
    );
    gaps.extend((abi < TRUNCATE).then(|| "commands can empty your files".into()));
    gaps.extend((abi < SCOPES).then(|| "commands can signal your other processes".into()));
    gaps
}
