//! Runs one command, until its first process exits.

use super::shell::{SEARCHED_BYTES, Shell};
use super::spill::Spilling;
use crate::protocol::{Ended, Exec, Signs};
use dsh_abi::world::{self, Exit, Printed};
use dsh_abi::{Bytes, Call, Context, Descriptor, Result, ResultExt, bail};
use futures_util::FutureExt;
use futures_util::future::{Either, select, select_all};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const TERM_TO_KILL: Duration = Duration::from_secs(3);
const READ_BYTES: usize = 64 << 10;
/// A pipe holds no more, so what comes after that is from a process in the background.
const BYTES_AFTER_EXIT: usize = 1 << 20;

pub async fn run(request: world::Exec, shell: &Shell, call: &Call<Exec>) -> Result<Ended> {
    let refused_before = shell.refusals.count();
    let (mut group, mut pipes) = spawn(&request, shell, call)?;
    for pipe in &mut pipes {
        pipe.spill = Spilling::over(request.spill_over);
    }
    let mut exited = shell.children.expect(group.leader);
    let after = |wait: Duration| Instant::now().checked_add(wait);
    let mut deadline = request.timeout_ms.and_then(|limit| after(Duration::from_millis(limit)));
    let mut timed_out = false;
    let status = loop {
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            if timed_out {
                let _ = killpg(group.leader, Signal::SIGKILL);
                deadline = None;
            } else {
                let _ = killpg(group.leader, Signal::SIGTERM);
                deadline = after(TERM_TO_KILL);
                timed_out = true;
            }
        }
        let mut waits = Vec::new();
        for source in pipes.iter().filter_map(|pipe| pipe.source.as_ref()) {
            waits.push(call.readable(source));
        }
        if let Some(deadline) = deadline {
            waits.push(call.sleep(deadline.saturating_duration_since(Instant::now())));
        }
        let output_or_deadline = if waits.is_empty() {
            std::future::pending().left_future()
        } else {
            select_all(waits).right_future()
        };
        if let Either::Left((status, _)) = select(&mut exited, output_or_deadline).await {
            break status.ok();
        }
        pass_on(&mut pipes, call).await?;
    };
    group.kill_on_drop = timed_out;
    drop(group);
    drain(&mut pipes, call).await?;

    let spills = pipes.each_ref().map(|pipe| pipe.spill.path());
    let exit = Exit { timed_out, spills, ..exit_of(status) };
    let busy = shell.children.reap();
    let signs = signs_of_refusal(&request, &exit, &pipes, shell, refused_before);
    Ok(Ended { exit, busy, signs })
}

/// Passes on what the command has left in its pipes at its exit.
async fn drain(pipes: &mut [Pipe], call: &Call<Exec>) -> Result<()> {
    let mut drained = 0;
    loop {
        let count = pass_on(pipes, call).await?;
        if count == 0 || drained >= BYTES_AFTER_EXIT {
            return Ok(());
        }
        drained += count;
    }
}

fn signs_of_refusal(
    request: &world::Exec,
    exit: &Exit,
    [stdout, stderr]: &[Pipe; 2],
    shell: &Shell,
    refused_before: u64,
) -> Signs {
    let mut lines = shell.refusal_lines(&stderr.last);
    let failed = exit.code != Some(0) || !lines.is_empty();
    // A program that succeeded may well have printed such words from a file. But in a pipe or a
    // list, only the last one gives the exit code.
    if exit.code != Some(0) || request.argv.iter().any(|word| word.contains(['|', ';', '\n'])) {
        lines.extend(shell.refusal_lines(&stdout.last));
    }
    Signs { lines, failed, refused: shell.refusals.since(refused_before) }
}

pub fn exit_of(status: Option<WaitStatus>) -> Exit {
    match status {
        Some(WaitStatus::Exited(_, code)) => Exit { code: Some(code), ..Exit::default() },
        Some(WaitStatus::Signaled(_, signal, _)) => {
            Exit { signal: Some(signal.to_string()), ..Exit::default() }
        }
        _ => Exit { signal: Some("SIGRT".into()), ..Exit::default() },
    }
}

pub fn launch(command: &mut Command) -> Result<Child> {
    match command.spawn() {
        Err(error) if error.kind() == ErrorKind::ArgumentListTooLong => {
            bail!("the command is too long for the system; write it to a file, and run that")
        }
        child => child.context(|| format!("cannot run `{}`", command.get_program().display())),
    }
}

fn spawn(request: &world::Exec, shell: &Shell, ctx: &Context) -> Result<(Group, [Pipe; 2])> {
    let mut command = shell.command(&request.argv, request.cwd.as_deref())?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    if let Some(input) = &request.input {
        // A file, so that a program which never reads it holds nothing up.
        let file = tempfile::tempfile()?;
        file.write_all_at(input, 0)?;
        command.stdin(file);
    }
    let mut child = launch(&mut command)?;
    let group = Group { leader: Pid::from_raw(child.id() as i32), kill_on_drop: true };
    let stdout = Pipe::new(child.stdout.take().map(Into::into), Printed::Stdout, ctx)?;
    let stderr = Pipe::new(child.stderr.take().map(Into::into), Printed::Stderr, ctx)?;
    Ok((group, [stdout, stderr]))
}

/// A call that is cancelled or times out takes its whole process group with it.
struct Group {
    leader: Pid,
    kill_on_drop: bool,
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.kill_on_drop {
            let _ = killpg(self.leader, Signal::SIGKILL);
        }
    }
}

async fn pass_on(pipes: &mut [Pipe], call: &Call<Exec>) -> Result<usize> {
    let mut count = 0;
    for pipe in pipes {
        let bytes = read_some(&mut pipe.source);
        if !bytes.is_empty() {
            count += bytes.len();
            pipe.spill.add(&bytes);
            pipe.last.extend_from_slice(&bytes[bytes.len().saturating_sub(SEARCHED_BYTES)..]);
            pipe.last.drain(..pipe.last.len().saturating_sub(SEARCHED_BYTES));
            call.send(&(pipe.printed)(bytes.into())).await?;
        }
    }
    Ok(count)
}

struct Pipe {
    /// `None` once every writer has closed it.
    source: Option<Descriptor>,
    /// Marks bytes as those of this stream.
    printed: fn(Bytes) -> Printed,
    /// The end of the stream so far, to be searched for a refusal.
    last: Vec<u8>,
    spill: Spilling,
    ctx: Context,
}

impl Pipe {
    fn new(
        source: Option<Descriptor>,
        printed: fn(Bytes) -> Printed,
        ctx: &Context,
    ) -> Result<Self> {
        let source = source.map(Descriptor::nonblocking).transpose()?;
        Ok(Self { source, printed, last: Vec::new(), spill: Spilling::default(), ctx: ctx.root() })
    }
}

/// A server in the background would die of a closed pipe with its next line of output.
impl Drop for Pipe {
    fn drop(&mut self) {
        let mut source = self.source.take();
        let ctx = self.ctx.clone();
        if source.is_some() {
            self.ctx.spawn("discard background output", async move {
                while let Some(open) = &source {
                    ctx.readable(open).await?;
                    read_some(&mut source);
                }
                Ok(())
            });
        }
    }
}

fn read_some(source: &mut Option<Descriptor>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let Some(open) = source else { return bytes };
    match (&**open).take(READ_BYTES as u64).read_to_end(&mut bytes) {
        Ok(READ_BYTES) => {}
        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
        _ => *source = None,
    }
    bytes
}
