//! Reaps every process below the worker, and kills them all when the worker ends.

use dsh_abi::{Context, Descriptor, Result};
use futures_channel::oneshot;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

#[derive(Default)]
pub struct Children {
    awaited: RefCell<HashMap<Pid, oneshot::Sender<WaitStatus>>>,
    /// The process groups that may still have members.
    groups: RefCell<Vec<Pid>>,
}

impl Children {
    pub fn adopt(ctx: &Context) -> Result<Rc<Self>> {
        // The first process of a namespace takes all others with it. Anywhere else the worker must
        // inherit orphans, and outlive its host for long enough to kill them.
        #[cfg(target_os = "linux")]
        if std::process::id() != 1 {
            nix::sys::prctl::set_child_subreaper(true)?;
            nix::sys::prctl::set_pdeathsig(None)?;
        }
        let (signalled, signal) = UnixStream::pair()?;
        signalled.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(signal_hook::consts::SIGCHLD, signal)?;
        let children = Rc::new(Self::default());
        let this = children.clone();
        let root = ctx.clone();
        let signalled = Descriptor::from(signalled);
        ctx.spawn("reap processes", async move {
            loop {
                root.readable(&signalled).await?;
                let _ = (&*signalled).read(&mut [0; 256]);
                this.reap();
            }
        });
        Ok(children)
    }

    pub fn expect(&self, leader: Pid) -> oneshot::Receiver<WaitStatus> {
        let (exited, exit) = oneshot::channel();
        self.awaited.borrow_mut().insert(leader, exited);
        self.groups.borrow_mut().push(leader);
        exit
    }

    pub fn signal_group(&self, leader: Pid, signal: Signal) {
        if self.groups.borrow().contains(&leader) {
            let _ = killpg(leader, signal);
        }
    }

    /// Collects the processes that have ended, and tells whether any still runs.
    pub fn reap(&self) -> bool {
        let busy = loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => break true,
                Ok(status) => self.report_exit(status),
                // Reaped, but killed by a real-time signal, which `nix` has no name for.
                Err(Errno::EINTR | Errno::EINVAL) => {
                    self.awaited.borrow_mut().retain(|pid, _| kill(*pid, None).is_ok())
                }
                Err(_) => break false,
            }
        };
        // The number of an empty group may be given to a stranger.
        self.groups.borrow_mut().retain(|group| busy && killpg(*group, None).is_ok());
        busy
    }

    fn report_exit(&self, status: WaitStatus) {
        let Some(pid) = status.pid() else { return };
        let awaited = self.awaited.borrow_mut().remove(&pid);
        if let Some(exited) = awaited {
            let _ = exited.send(status);
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        for group in self.groups.take() {
            let _ = killpg(group, Signal::SIGKILL);
        }
        // Those that left their group come to us as their parents die.
        while let Some(children) = own_children()
            && !children.is_empty()
        {
            for child in children {
                if kill(child, Signal::SIGKILL).is_err() {
                    return;
                }
                let _ = waitpid(child, None);
            }
        }
    }
}

fn own_children() -> Option<Vec<Pid>> {
    let listed = std::fs::read_to_string("/proc/thread-self/children").ok()?;
    Some(listed.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect())
}
