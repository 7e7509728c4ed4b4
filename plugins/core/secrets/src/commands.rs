//! Secrets that a command of the person's prints, such as that of a password manager.

use dsh_abi::{Context, Result, ResultExt, bail};
use futures_util::lock::Mutex;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Such a key may expire, so the command is run again after this long.
const KEPT_FOR: Duration = Duration::from_secs(300);
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Commands {
    by_name: BTreeMap<String, String>,
    printed: RefCell<BTreeMap<String, (Instant, String)>>,
    /// Many agents that ask at once should not make a password manager ask many times.
    running: Mutex<()>,
}

impl Commands {
    pub fn new(by_name: BTreeMap<String, String>) -> Self {
        Self { by_name, printed: RefCell::default(), running: Mutex::new(()) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The values that have been given out.
    pub fn values(&self) -> Vec<String> {
        self.printed.borrow().values().map(|(_, value)| value.clone()).collect()
    }

    pub async fn get(&self, name: &str, ctx: &Context) -> Result<Option<String>> {
        let Some(command) = self.by_name.get(name) else { return Ok(None) };
        let _running = self.running.lock().await;
        if let Some((at, value)) = self.printed.borrow().get(name)
            && at.elapsed() < KEPT_FOR
        {
            return Ok(Some(value.clone()));
        }
        let failed = || {
            format!("the command for {name}, under `commands` of row `{}`, gave no key", ctx.row())
        };
        let value = run(command, ctx).await.context(failed)?;
        self.printed.borrow_mut().insert(name.into(), (Instant::now(), value.clone()));
        Ok(Some(value))
    }
}

/// Ends a command that is no longer waited for, with all that it has started.
struct Running(Option<Pid>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}

/// It runs in the home, so that no file of a workspace can stand in for a program or a setting.
async fn run(command: &str, ctx: &Context) -> Result<String> {
    let child = Command::new("sh")
        .args(["-c", command])
        .current_dir(ctx.home())
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut running = Running(Some(Pid::from_raw(child.id() as i32)));
    let waiting = ctx.blocking(|| Ok(child.wait_with_output()?));
    let Some(output) = ctx.timeout(TIME_LIMIT, waiting).await else {
        bail!("it took over {TIME_LIMIT:?}")
    };
    running.0 = None;
    let output = output?;
    if !output.status.success() {
        bail!(
            "it ended with {}: {:.300}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    // Password managers put notes on the lines after it.
    match String::from_utf8_lossy(&output.stdout).trim().lines().next() {
        Some(value) => Ok(value.trim().into()),
        None => bail!("it printed nothing"),
    }
}
