//! Runs one command, until its first process exits.

use super::shell::{Shell, TELLING_BYTES};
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
    pipes.iter_mut().for_each(|pipe| pipe.spill = Spilling::over(request.spill_over));
    let mut exit = shell.children.expect(group.leader);
    let after = |wait: Duration| Instant::now().checked_add(wait);
    let mut deadline = request.timeout_ms.and_then(|limit| after(Duration::from_millis(limit)));
    let mut timed_out = false;
    let status = loop {
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            let _ = killpg(group.leader, if timed_out { Signal::SIGKILL } else { Signal::SIGTERM });
            deadline = after(TERM_TO_KILL).filter(|_| !timed_out);
            timed_out = true;
        }
        let readable = pipes.iter().filter_map(|pipe| Some(call.readable(pipe.source.as_ref()?)));
        let timer =
            deadline.map(|deadline| call.sleep(deadline.saturating_duration_since(Instant::now())));
        let waits: Vec<_> = readable.chain(timer).collect();
        let other = if waits.is_empty() {
            std::future::pending().left_future()
        } else {
            select_all(waits).right_future()
        };
        if let Either::Left((status, _)) = select(&mut exit, other).await {
            break status.ok();
        }
        pass_on(&mut pipes, call).await?;
    };
    group.doomed = timed_out;
    drop(group);
    let mut drained = 0;
    while let count @ 1.. = pass_on(&mut pipes, call).await?
        && drained < BYTES_AFTER_EXIT
    {
        drained += count;
    }
    let exit = exit_of(status);
    let [stdout, stderr] = &pipes;
    let mut lines = shell.telling_lines(&stderr.last);
    let failed = exit.code != Some(0) || !lines.is_empty();
    // A program that succeeded may well have printed such words from a file. But in a pipe or a
    // list, only the last one gives the exit code.
    if exit.code != Some(0) || request.argv.iter().any(|word| word.contains(['|', ';', '\n'])) {
        lines.extend(shell.telling_lines(&stdout.last));
    }
    Ok(Ended {
        exit: Exit { timed_out, spills: pipes.each_ref().map(|pipe| pipe.spill.path()), ..exit },
        busy: shell.children.reap(),
        signs: Signs { lines, failed, refused: shell.refusals.since(refused_before) },
    })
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
    let group = Group { leader: Pid::from_raw(child.id() as i32), doomed: true };
    let stdout = Pipe::new(child.stdout.take().map(Into::into), Printed::Stdout, ctx)?;
    Ok((group, [stdout, Pipe::new(child.stderr.take().map(Into::into), Printed::Stderr, ctx)?]))
}

/// A call that is cancelled or times out takes its whole process group with it.
struct Group {
    leader: Pid,
    doomed: bool,
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.doomed {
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
            pipe.last.extend_from_slice(&bytes[bytes.len().saturating_sub(TELLING_BYTES)..]);
            pipe.last.drain(..pipe.last.len().saturating_sub(TELLING_BYTES));
            call.send(&(pipe.printed)(bytes.into())).await?;
        }
    }
    Ok(count)
}

struct Pipe {
    /// `None` once every writer has closed it.
    source: Option<Descriptor>,
    printed: fn(Bytes) -> Printed,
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
