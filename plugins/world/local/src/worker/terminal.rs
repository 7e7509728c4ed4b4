//! The system calls of pseudo-terminals.

use dsh_abi::{Descriptor, Result, ResultExt};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{OpenptyResult, Winsize, openpty};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{Pid, getsid, setsid, tcgetpgrp};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Makes the command lead a session on a new terminal, and gives that terminal's other end.
#[allow(unsafe_code)]
pub fn attach(command: &mut Command, rows: u16, columns: u16) -> Result<OwnedFd> {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let OpenptyResult { master, slave } =
        openpty(&size, None).context(|| "cannot open a terminal")?;
    for end in [&master, &slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
    // SAFETY: both calls are safe between fork and exec, and `TIOCSCTTY` takes no pointer.
    unsafe {
        command.pre_exec(|| {
            setsid()?;
            Errno::result(nix::libc::ioctl(0, nix::libc::TIOCSCTTY as _, 0))?;
            Ok(())
        })
    };
    Ok(master)
}

pub fn foreground(master: &Descriptor) -> Option<Pid> {
    tcgetpgrp(&**master).ok().filter(|group| group.as_raw() > 1)
}

pub fn takes_keys(master: &Descriptor) -> bool {
    tcgetattr(&**master).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON))
}

pub fn signal_session(leader: Pid, signal: Signal) {
    let _ = killpg(leader, signal);
    for entry in crate::paths::entries("/proc".as_ref()) {
        let name = entry.file_name();
        let Some(number) = name.to_str().and_then(|name| name.parse().ok()) else { continue };
        let process = Pid::from_raw(number);
        if getsid(Some(process)) == Ok(leader) {
            let _ = kill(process, signal);
        }
    }
}
