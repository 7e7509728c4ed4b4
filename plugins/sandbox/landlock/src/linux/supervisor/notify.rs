//! The system calls of seccomp_unotify(2), and those that the supervisor makes for a command.

#![allow(unsafe_code)]

use nix::libc;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::io::Errno;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// The size of a `sockaddr_storage`.
const MAX_ADDRESS_BYTES: usize = 128;

/// A system call that waits for its answer.
#[derive(Clone, Copy)]
pub struct Request {
    id: u64,
    pub thread: i32,
    pub call: i64,
    pub arguments: [u64; 3],
}

impl Request {
    /// A copy of the address that `connect` was given.
    pub fn address(&self) -> Result<Vec<u8>, Errno> {
        let length = self.arguments[2] as u32 as usize;
        if length > MAX_ADDRESS_BYTES {
            return Err(Errno::INVAL);
        }
        let mut address = vec![0; length];
        let theirs = [RemoteIoVec { base: self.arguments[1] as usize, len: length }];
        let thread = Pid::from_raw(self.thread);
        match process_vm_readv(thread, &mut [IoSliceMut::new(&mut address)], &theirs) {
            Ok(count) if count == length => Ok(address),
            Ok(_) => Err(Errno::FAULT),
            Err(error) => Err(Errno::from_raw_os_error(error as i32)),
        }
    }
}

fn checked(result: impl Into<i64>) -> Result<i64, Errno> {
    match result.into() {
        -1 => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
        value => Ok(value),
    }
}

pub struct Listener(OwnedFd);

impl Listener {
    /// Stops these calls of this thread, and of all that it starts. The other filter refuses
    /// foreign architectures, whose numbers differ.
    pub fn install(calls: &[i64]) -> Result<Self, Errno> {
        let step = |code: u32, jt: usize, k: u32| libc::sock_filter {
            code: code as u16,
            jt: jt as u8,
            jf: 0,
            k,
        };
        let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
        for (at, call) in calls.iter().enumerate() {
            steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, calls.len() - at, *call as u32));
        }
        steps.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
        steps.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF));
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            // SAFETY: the program lives through the call, which gives a new descriptor.
            unsafe {
                let mode = libc::SECCOMP_SET_MODE_FILTER;
                let made =
                    checked(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program))?;
                Ok(Self(OwnedFd::from_raw_fd(made as i32)))
            }
        };
        // From Linux 5.19, a signal need not interrupt a call that is already being served.
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_: Errno| install(0))
    }

    /// # Safety
    /// `data` must be of the type that the operation takes.
    unsafe fn control<T>(&self, operation: libc::Ioctl, data: &mut T) -> Result<i64, Errno> {
        // SAFETY: the caller vouches for the type.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), operation, std::ptr::from_mut(data)) })
    }

    pub fn next(&self) -> Option<Request> {
        loop {
            // SAFETY: the kernel wants all zeros, which are valid, and the operation takes this type.
            let (result, got) = unsafe {
                let mut got: libc::seccomp_notif = std::mem::zeroed();
                (self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut got), got)
            };
            match result {
                Err(Errno::INTR | Errno::NOENT) => continue,
                Err(_) => return None,
                Ok(_) => {}
            }
            let [first, second, third, ..] = got.data.args;
            return Some(Request {
                id: got.id,
                thread: got.pid as i32,
                call: got.data.nr.into(),
                arguments: [first, second, third],
            });
        }
    }

    pub fn check_waiting(&self, mut request: Request) -> Result<(), Errno> {
        // SAFETY: the operation takes an id.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut request.id) }.map(drop)
    }

    /// If the thread has ended meanwhile, nothing happens.
    pub fn answer(&self, request: Request, result: Result<(), Errno>) {
        let error = match result {
            Ok(()) => 0,
            Err(error) => -error.raw_os_error(),
        };
        let mut answer = libc::seccomp_notif_resp { id: request.id, val: 0, error, flags: 0 };
        // SAFETY: the operation takes this type.
        let _ = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }

    /// Answers with a copy of a descriptor, and gives the number that it has there.
    pub fn give(&self, request: Request, file: &OwnedFd, cloexec: bool) -> Result<i64, Errno> {
        let mut addition = libc::seccomp_notif_addfd {
            id: request.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if cloexec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the operation takes this type.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) }
    }
}

pub fn connect(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel reads no more than `length` bytes, and checks what they say.
    rustix::io::retry_on_intr(|| unsafe {
        checked(libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length)).map(drop)
    })
}

/// Ties a socket to the loopback interface, which only root can undo. So a server that listens on
/// every address is out of other machines' reach.
pub fn keep_to_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    const LOOPBACK: libc::c_int = 1;
    let socket = socket.as_raw_fd();
    let level = libc::SOL_SOCKET;
    let option = libc::SO_BINDTOIFINDEX;
    let mut interface: libc::c_int = 0;
    let mut size = size_of_val(&interface) as libc::socklen_t;
    // SAFETY: the option is an integer, of the size that is given.
    unsafe {
        checked(libc::getsockopt(socket, level, option, (&raw mut interface).cast(), &mut size))?;
        if interface != LOOPBACK {
            interface = LOOPBACK;
            checked(libc::setsockopt(socket, level, option, (&raw const interface).cast(), size))?;
        }
    }
    Ok(())
}
