//! A server that runs on this machine.

use crate::config::Spec;
use dsh_abi::{Result, ResultExt, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// A server gets no key that was not given to it.
const INHERITED: &str = "HOME LOGNAME PATH SHELL TERM USER LANG LC_ALL TMPDIR SSL_CERT_FILE SSL_CERT_DIR \
NODE_EXTRA_CA_CERTS HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";
const STDERR_TAIL_BYTES: usize = 2048;
const GRACE: Duration = Duration::from_millis(500);

pub struct Process {
    child: Child,
    watchdog: Child,
    /// Its process group, until that has been killed.
    group: Option<Pid>,
    stderr_tail: Arc<Mutex<VecDeque<u8>>>,
    /// The task that fills `stderr_tail`.
    draining: JoinHandle<()>,
}

impl Process {
    pub fn start(spec: &Spec) -> Result<(Self, ChildStdout, ChildStdin)> {
        let mut child = command(spec)?.spawn().context(|| {
            format!(
                "cannot run `{}` (`command` is one program on PATH, and `args` the rest)",
                spec.command
            )
        })?;
        let (Some(output), Some(input), Some(stderr)) =
            (child.stdout.take(), child.stdin.take(), child.stderr.take())
        else {
            bail!("it has no pipes");
        };
        let stderr_tail = Arc::new(Mutex::new(VecDeque::new()));
        let draining = tokio::spawn(keep_tail(stderr, stderr_tail.clone()));
        let group = child.id().map(|id| Pid::from_raw(id as i32));
        let watchdog = start_watchdog(group)?;
        Ok((Self { child, watchdog, group, stderr_tail, draining }, output, input))
    }

    /// Its input must have been closed. Gives the end of its standard error.
    pub async fn stop(mut self) -> String {
        if timeout(GRACE, self.child.wait()).await.is_err() {
            self.signal(Signal::SIGTERM);
            let _ = timeout(GRACE, self.child.wait()).await;
        }
        self.signal(Signal::SIGKILL);
        self.group = None;
        let _ = self.child.wait().await;
        let _ = self.watchdog.wait().await;
        let _ = timeout(GRACE, &mut self.draining).await;
        self.stderr_tail()
    }

    pub fn stderr_tail(&self) -> String {
        let mut tail = self.stderr_tail.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(tail.make_contiguous()).trim().into()
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            let _ = killpg(group, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

fn command(spec: &Spec) -> Result<Command> {
    let mut command = Command::new(&spec.command);
    command.args(&spec.args).current_dir(working_directory(spec)?).process_group(0);
    command.env_clear();
    for name in INHERITED.split(' ') {
        if let Some(value) = std::env::var_os(name) {
            command.env(name, value);
        }
    }
    command.envs(&spec.env);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

fn working_directory(spec: &Spec) -> Result<PathBuf> {
    if let Some(cwd) = &spec.cwd {
        let cwd = dsh_abi::in_home(cwd);
        if !cwd.is_dir() {
            bail!("its `cwd`, {}, is not a folder", cwd.display());
        }
        return Ok(cwd);
    }
    if spec.args.iter().any(|word| word == "." || word == "./") {
        bail!("its argument `.` would be your whole home; name the folder, or set `cwd`");
    }
    match std::env::home_dir() {
        Some(home) if home.is_dir() => Ok(home),
        _ => Ok("/".into()),
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: Arc<Mutex<VecDeque<u8>>>) {
    let mut piece = vec![0; 16 << 10];
    while let Ok(count @ 1..) = stderr.read(&mut piece).await {
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(&piece[..count]);
        let surplus = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..surplus);
    }
}

/// If the host is killed, the watchdog sees its input end, and takes the server's group with it.
fn start_watchdog(group: Option<Pid>) -> std::io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", "read _; kill -KILL 0"])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(group.map_or(0, Pid::as_raw))
        .spawn()
}
