//! A server that runs on this machine.

use crate::config::Spec;
use dsh_abi::{Error, Result, ResultExt, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// A server gets no key that was not given to it.
const INHERITED: &str = "HOME LOGNAME PATH SHELL TERM USER LANG LC_ALL TMPDIR SSL_CERT_FILE SSL_CERT_DIR \
NODE_EXTRA_CA_CERTS HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";
const ERROR_BYTES: usize = 2048;
const GRACE: Duration = Duration::from_millis(500);

pub struct Process {
    child: Child,
    watchdog: Child,
    group: Option<Pid>,
    errors: Arc<Mutex<VecDeque<u8>>>,
    draining: JoinHandle<()>,
}

impl Process {
    pub fn start(spec: &Spec) -> Result<(Self, ChildStdout, ChildStdin)> {
        let inherited =
            INHERITED.split(' ').filter_map(|name| Some((name, std::env::var_os(name)?)));
        if spec.cwd.is_none() && spec.args.iter().any(|word| word == "." || word == "./") {
            bail!("its argument `.` would be your whole home; name the folder, or set `cwd`");
        }
        let cwd = spec
            .cwd
            .as_ref()
            .map(dsh_abi::in_home)
            .or(std::env::home_dir().filter(|home| home.is_dir()))
            .unwrap_or("/".into());
        if !cwd.is_dir() {
            return Err(Error::msg(format_args!("its `cwd`, {}, is not a folder", cwd.display())));
        }
        let mut command = Command::new(&spec.command);
        command
            .args(&spec.args)
            .env_clear()
            .envs(inherited)
            .envs(&spec.env)
            .current_dir(&cwd)
            .process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context(|| {
            format!(
                "cannot run `{}` (`command` is one program on PATH, and `args` the rest)",
                spec.command
            )
        })?;
        let (Some(output), Some(input), Some(mut stderr)) =
            (child.stdout.take(), child.stdin.take(), child.stderr.take())
        else {
            return Err(Error::msg("it has no pipes"));
        };
        let errors = Arc::new(Mutex::new(VecDeque::new()));
        let tail = errors.clone();
        let draining = tokio::spawn(async move {
            let mut piece = vec![0; 16 << 10];
            while let Ok(count @ 1..) = stderr.read(&mut piece).await {
                let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
                tail.extend(&piece[..count]);
                let surplus = tail.len().saturating_sub(ERROR_BYTES);
                tail.drain(..surplus);
            }
        });
        let group = child.id().map(|id| Pid::from_raw(id as i32));
        // If the host is killed, this sees its input end, and takes the server with it.
        let mut watchdog = Command::new("/bin/sh");
        watchdog
            .args(["-c", "read _; kill -KILL 0"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let watchdog = watchdog.process_group(group.map_or(0, Pid::as_raw)).spawn()?;
        Ok((Self { child, watchdog, group, errors, draining }, output, input))
    }

    /// Its input must have been closed. Gives the end of its standard error.
    pub async fn stop(mut self) -> String {
        if timeout(GRACE, self.child.wait()).await.is_err() {
            self.signal(Signal::SIGTERM);
            let _ = timeout(GRACE, self.child.wait()).await;
        }
        self.signal(Signal::SIGKILL);
        self.group = None;
        let _ = (self.child.wait().await, self.watchdog.wait().await);
        let _ = timeout(GRACE, &mut self.draining).await;
        self.last_words()
    }

    pub fn last_words(&self) -> String {
        String::from_utf8_lossy(
            self.errors.lock().unwrap_or_else(PoisonError::into_inner).make_contiguous(),
        )
        .trim()
        .into()
    }

    fn signal(&self, signal: Signal) {
        let _ = self.group.map(|group| killpg(group, signal));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}
