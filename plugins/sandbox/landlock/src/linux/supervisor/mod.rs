//! Lets commands reach their own sockets and no others, where the kernel cannot tell them apart.
//!
//! Seccomp stops each `connect` and `listen`, and a thread of the confined process makes the call on
//! the command's socket. The command is never let go on with its own call, since another of its
//! threads could change the address after the check.

mod notify;
mod sockets;

use dsh_abi::{Result, bail, listeners};
use nix::libc;
use notify::{Listener, Request};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, sockopt};
use sockets::Sockets;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// When so many sockets are on record, those that have closed are forgotten.
const MAX_REMEMBERED: usize = 10_000;

pub struct Rules {
    /// The process shares this machine's network, and must stay with its own ports.
    pub guards_ports: bool,
    /// A file that lists the further ports that it may connect to.
    pub open_ports: Option<PathBuf>,
    /// Where its own named sockets lie.
    pub folders: Vec<PathBuf>,
    /// The kernel keeps it from the abstract sockets of others.
    pub owns_names: bool,
}

/// Supervises the calling thread, and all that it starts.
pub fn start(rules: Rules) -> Result<()> {
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if ["2", "3"].contains(&yama.trim()) {
        bail!("kernel.yama.ptrace_scope is above 1");
    }
    let sockets = Sockets::new();
    let mut calls = vec![libc::SYS_connect, libc::SYS_listen];
    calls.extend(sockets.call_to_stop());
    // Started first, so that the filter does not stop its own calls.
    let (hand_over, handed) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        if let Ok(listener) = handed.recv() {
            let listener = Arc::new(listener);
            Supervisor { rules, listener, sockets, listening: HashSet::new() }.run();
        }
    })?;
    match Listener::install(&calls) {
        Ok(listener) => Ok(hand_over.send(listener)?),
        Err(Errno::BUSY) => bail!("another program already supervises this one's system calls"),
        Err(error) => bail!("this kernel cannot supervise system calls ({error})"),
    }
}

struct Supervisor {
    rules: Rules,
    listener: Arc<Listener>,
    sockets: Sockets,
    /// The inodes of the sockets that commands have listened on.
    listening: HashSet<u64>,
}

impl Supervisor {
    fn run(mut self) {
        while let Some(request) = self.listener.next() {
            let served = match request.call {
                libc::SYS_connect => self.connect(request),
                libc::SYS_listen => self.listen(request),
                _ => self.sockets.make(request, &self.listener),
            };
            if let Err(error) = served {
                self.listener.answer(request, Err(error));
            }
        }
    }

    fn listen(&mut self, request: Request) -> Result<(), Errno> {
        let Some(socket) = self.sockets.of(request, &self.listener)? else {
            let again = self.listening.contains(&sockets::inode_of(request)?);
            self.listener.answer(request, if again { Ok(()) } else { Err(Errno::INVAL) });
            return Ok(());
        };
        if self.rules.guards_ports && sockopt::socket_domain(&socket)? != AddressFamily::UNIX {
            notify::keep_to_loopback(&socket)?;
        }
        rustix::net::listen(&socket, request.arguments[1] as i32)?;
        if self.listening.len() >= MAX_REMEMBERED {
            self.forget_closed();
        }
        self.listening.insert(rustix::fs::fstat(&socket)?.st_ino);
        self.sockets.release(&socket);
        self.listener.answer(request, Ok(()));
        Ok(())
    }

    fn forget_closed(&mut self) {
        let mut open: HashSet<_> = listeners::all().iter().map(|it| it.inode).collect();
        open.extend(abstract_sockets().iter().map(|it| it.inode));
        self.listening.retain(|inode| open.contains(inode));
    }

    fn connect(&mut self, request: Request) -> Result<(), Errno> {
        let mut address = request.address()?;
        let socket = self.sockets.of(request, &self.listener)?.ok_or(Errno::ISCONN)?;
        let mut file = None;
        match sockopt::socket_domain(&socket)? {
            AddressFamily::UNIX => match address.get(2..).ok_or(Errno::INVAL)? {
                [] => return Err(Errno::INVAL),
                [0, name @ ..] => self.check_name(name)?,
                path => {
                    let opened = self.open_named(path, request)?;
                    address.truncate(2);
                    address.extend(format!("/proc/self/fd/{}", opened.as_raw_fd()).bytes());
                    file = Some(opened);
                }
            },
            AddressFamily::INET | AddressFamily::INET6 if self.rules.guards_ports => {
                self.check_port(&address)?;
                notify::keep_to_loopback(&socket)?;
            }
            _ => {}
        }
        let waits = !rustix::fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
        let listener = self.listener.clone();
        let sockets = self.sockets.clone();
        let connect = move || {
            let result = notify::connect(&socket, &address);
            if matches!(result, Ok(()) | Err(Errno::INPROGRESS)) {
                sockets.release(&socket);
            }
            // A copy that is still open here would outlive the command's `close`.
            drop((socket, file));
            listener.answer(request, result);
        };
        if waits {
            std::thread::Builder::new().spawn(connect).map_err(|_| Errno::AGAIN)?;
        } else {
            connect();
        }
        Ok(())
    }

    /// The socket is opened before it is judged, so no link can be swapped in between.
    fn open_named(&self, path: &[u8], request: Request) -> Result<OwnedFd, Errno> {
        let path = path.split(|byte| *byte == 0).next().unwrap_or_default();
        let path = Path::new(OsStr::from_bytes(path));
        let process = PathBuf::from(format!("/proc/{}", request.thread));
        let path = match path.strip_prefix("/proc/self") {
            Ok(rest) => process.join(rest),
            Err(_) => process.join("cwd").join(path),
        };
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let real = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let is_own = |real: PathBuf| self.rules.folders.iter().any(|it| real.starts_with(it));
        if real.is_ok_and(is_own) { Ok(file) } else { Err(Errno::ACCESS) }
    }

    fn check_name(&self, name: &[u8]) -> Result<(), Errno> {
        if self.rules.owns_names {
            return Ok(());
        }
        // The table has a line for each socket, and `@` for each zero.
        let shown = String::from_utf8_lossy(name).replace('\0', "@");
        let named = abstract_sockets().into_iter().filter(|it| it.name == shown);
        let is_plain = !shown.contains(['\n', '\r']);
        if is_plain && self.are_own(named.map(|it| it.inode)) {
            return Ok(());
        }
        Err(Errno::CONNREFUSED)
    }

    fn check_port(&self, address: &[u8]) -> Result<(), Errno> {
        let (ip, port) = internet_address(address).ok_or(Errno::AFNOSUPPORT)?;
        if !ip.is_loopback() && !ip.is_unspecified() {
            return Err(Errno::NETUNREACH);
        }
        let there = listeners::all().into_iter().filter(|it| it.port == port);
        if self.are_own(there.map(|it| it.inode)) {
            return Ok(());
        }
        let open = self.rules.open_ports.as_ref().and_then(|it| std::fs::read_to_string(it).ok());
        let is_open = open.unwrap_or_default().split_whitespace().any(|it| it.parse() == Ok(port));
        if is_open { Ok(()) } else { Err(Errno::CONNREFUSED) }
    }

    /// Whether there are any such sockets, and commands have listened on all of them.
    fn are_own(&self, inodes: impl Iterator<Item = u64>) -> bool {
        let mut inodes = inodes.peekable();
        inodes.peek().is_some() && inodes.all(|inode| self.listening.contains(&inode))
    }
}

fn internet_address(address: &[u8]) -> Option<(IpAddr, u16)> {
    let port = u16::from_be_bytes(address.get(2..4)?.try_into().ok()?);
    let ip: IpAddr = match u16::from_ne_bytes(address[..2].try_into().ok()?).into() {
        libc::AF_INET => Ipv4Addr::from_octets(address.get(4..8)?.try_into().ok()?).into(),
        libc::AF_INET6 => Ipv6Addr::from_octets(address.get(8..24)?.try_into().ok()?).into(),
        _ => return None,
    };
    Some((ip.to_canonical(), port))
}

struct AbstractSocket {
    name: String,
    inode: u64,
}

/// Those that listen.
fn abstract_sockets() -> Vec<AbstractSocket> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let listening = |line: &str| {
        let (fields, name) = line.split_once(" @")?;
        let fields: Vec<_> = fields.split_whitespace().collect();
        let [_, _, _, "00010000", _, _, inode] = fields[..] else { return None };
        Some(AbstractSocket { name: name.to_owned(), inode: inode.parse().ok()? })
    };
    String::from_utf8_lossy(&table).lines().filter_map(listening).collect()
}
