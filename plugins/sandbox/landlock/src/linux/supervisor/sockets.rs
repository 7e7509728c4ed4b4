//! Getting hold of a command's socket.
//!
//! The kernel lends it, unless a container's own filter forbids that, as Docker's does. Then the
//! supervisor makes each socket for the command, and keeps a copy until it connects or listens.

use super::notify::{Listener, Request};
use nix::libc;
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone)]
pub enum Sockets {
    Borrowed,
    /// By inode.
    Made(Arc<Mutex<HashMap<u64, Made>>>),
}

pub struct Made {
    socket: OwnedFd,
    /// Where the command had it at first.
    place: String,
}

impl Sockets {
    pub fn new() -> Self {
        let lent = pidfd_open(rustix::process::getpid(), PidfdFlags::empty())
            .and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()));
        if lent.is_ok() { Self::Borrowed } else { Self::Made(Arc::default()) }
    }

    /// The further system call that must come to the supervisor.
    pub fn call_to_stop(&self) -> Option<i64> {
        matches!(self, Self::Made(_)).then_some(libc::SYS_socket)
    }

    fn made(&self) -> Option<MutexGuard<'_, HashMap<u64, Made>>> {
        match self {
            Self::Borrowed => None,
            Self::Made(made) => Some(made.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    /// The socket in the request's first argument, unless it has been released.
    pub fn of(&self, request: Request, listener: &Listener) -> Result<Option<OwnedFd>, Errno> {
        let socket = match self.made() {
            None => {
                let process = pidfd_open(process_of(request)?, PidfdFlags::empty())?;
                Some(pidfd_getfd(process, request.arguments[0] as i32, PidfdGetfdFlags::empty())?)
            }
            Some(made) => match made.get(&inode_of(request)?) {
                Some(kept) => Some(rustix::io::fcntl_dupfd_cloexec(&kept.socket, 0)?),
                None => None,
            },
        };
        // Otherwise the thread's number may by now be another's.
        listener.check_waiting(request)?;
        Ok(socket)
    }

    /// Serves a call of `socket`.
    pub fn make(&self, request: Request, listener: &Listener) -> Result<(), Errno> {
        let mut made = self.made().ok_or(Errno::NOSYS)?;
        // A copy of one that the command has closed would keep its port.
        made.retain(|inode, it| rustix::fs::stat(&it.place).is_ok_and(|it| it.st_ino == *inode));
        let [family, kind, protocol] = request.arguments.map(|it| it as u32);
        let flags = SocketFlags::from_bits_retain(kind & !0xf);
        let socket = rustix::net::socket_with(
            AddressFamily::from_raw(family as u16),
            SocketType::from_raw(kind & 0xf),
            flags | SocketFlags::CLOEXEC,
            protocol.try_into().ok().map(Protocol::from_raw),
        )?;
        let process = process_of(request)?.as_raw_nonzero();
        let number = listener.give(request, &socket, flags.contains(SocketFlags::CLOEXEC))?;
        let place = format!("/proc/{process}/fd/{number}");
        made.insert(rustix::fs::fstat(&socket)?.st_ino, Made { socket, place });
        Ok(())
    }

    /// The socket connects or listens now. A datagram socket may connect again.
    pub fn release(&self, socket: &OwnedFd) {
        if let Some(mut made) = self.made()
            && sockopt::socket_type(socket) != Ok(SocketType::DGRAM)
            && let Ok(about) = rustix::fs::fstat(socket)
        {
            made.remove(&about.st_ino);
        }
    }
}

/// Of the socket in the request's first argument.
pub fn inode_of(request: Request) -> Result<u64, Errno> {
    let place = format!("/proc/{}/fd/{}", request.thread, request.arguments[0] as i32);
    let about = rustix::fs::stat(place).map_err(|_| Errno::BADF)?;
    let is_socket = rustix::fs::FileType::from_raw_mode(about.st_mode).is_socket();
    if is_socket { Ok(about.st_ino) } else { Err(Errno::NOTSOCK) }
}

fn process_of(request: Request) -> Result<Pid, Errno> {
    let status = std::fs::read(format!("/proc/{}/status", request.thread)).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let number = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    number.and_then(Pid::from_raw).ok_or(Errno::SRCH)
}
