//! Processes that outlive their call, each with the latest of its output.

use super::shell::Shell;
use super::{exec, terminal};
use crate::protocol::{self, Signs};
use dsh_abi::processes::{self, Io, KEPT_BYTES, Output, Spawn, UNKNOWN};
use dsh_abi::world::Exit;
use dsh_abi::{Context, Descriptor, Error, Notify, Result, ResultExt, bail};
use futures_util::FutureExt;
use futures_util::lock::Mutex;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

const KEPT_ENDED: usize = 20;
const ERROR_BYTES: usize = 2048;
/// A pipe holds no more reads than these, so the rest is from a process in the background.
const READS_AFTER_EXIT: usize = 16;

pub struct Table {
    shell: Rc<Shell>,
    all: RefCell<Vec<Rc<Process>>>,
}

struct Process {
    id: String,
    request: Spawn,
    leader: Pid,
    streams: Streams,
    writing: Mutex<()>,
    kept: RefCell<Kept>,
    changes: Notify,
    refusals_told: Cell<u64>,
}

/// Our ends.
struct Streams {
    input: Option<Descriptor>,
    output: Descriptor,
    errors: Option<Descriptor>,
}

#[derive(Default)]
struct Kept {
    bytes: VecDeque<u8>,
    /// The place of the first of them.
    start: u64,
    /// Where the last read ended.
    cursor: u64,
    errors: VecDeque<u8>,
    exit: Option<Exit>,
}

pub fn provide(shell: Rc<Shell>, ctx: &Context) {
    let table = Rc::new(Table { shell, all: RefCell::default() });
    let this = table.clone();
    ctx.provide(async move |protocol::Spawn(id, request), call| {
        this.spawn(id, request, &call.root())
    });
    let this = table.clone();
    ctx.provide(async move |protocol::List(processes::List { kind }), _| {
        let all = this.all.borrow();
        let describe = |it: &Rc<Process>| processes::Process {
            id: it.id.clone(),
            label: it.request.label.clone(),
            exit: it.exit(),
        };
        Ok(all.iter().filter(|it| it.request.kind == kind).map(describe).collect())
    });
    let this = table.clone();
    ctx.provide(async move |protocol::ReadOutput(read), call| {
        let process = this.find(&read.id)?;
        let output = process.read(&read, &call).await;
        let mut signs = Signs::default();
        if process.request.io != Io::Server {
            let refusals = &this.shell.refusals;
            signs.lines = this.shell.telling_lines(&output.bytes);
            signs.failed = output.exit.as_ref().is_some_and(|exit| exit.code != Some(0));
            signs.refused = refusals.since(process.refusals_told.replace(refusals.count()));
        }
        Ok((output, signs))
    });
    let this = table.clone();
    ctx.provide(async move |protocol::WriteInput(write), call| {
        this.find(&write.id)?.write(&write.bytes, &call).await
    });
    let this = table.clone();
    ctx.provide(async move |protocol::Signal(processes::Signal { id, signal }), _| {
        let process = this.find(&id)?;
        let number = signal.parse().context(|| format!("`{signal}` is no signal"))?;
        process.check_running()?;
        Ok(nix::sys::signal::killpg(
            terminal::foreground(&process.streams.output).unwrap_or(process.leader),
            Some::<Signal>(number),
        )?)
    });
    ctx.provide(async move |protocol::Wait(processes::Wait { id, stop }), call| {
        let process = table.find(&id)?;
        if stop {
            // In a task, so that a cancelled call does not spare it.
            let table = table.clone();
            let process = process.clone();
            let ctx = call.root();
            call.root().spawn("stop a process", async move { table.stop(&process, &ctx).await });
        }
        Ok(process.ended().await)
    });
}

impl Table {
    fn find(&self, id: &str) -> Result<Rc<Process>> {
        self.all
            .borrow()
            .iter()
            .find(|it| it.id == id)
            .cloned()
            .ok_or_else(|| Error::new(UNKNOWN, id))
    }

    fn spawn(&self, id: String, request: Spawn, ctx: &Context) -> Result<()> {
        let (leader, streams) = start(&request, &self.shell)?;
        let process = Rc::new(Process {
            id,
            request,
            leader,
            streams,
            writing: Mutex::default(),
            kept: RefCell::default(),
            changes: Notify::default(),
            refusals_told: self.shell.refusals.count().into(),
        });
        let mut all = self.all.borrow_mut();
        let mut surplus =
            all.iter().filter(|it| it.exit().is_some()).count().saturating_sub(KEPT_ENDED);
        all.retain(|it| {
            it.exit().is_none() || surplus.checked_sub(1).map(|left| surplus = left).is_none()
        });
        all.push(process.clone());

        ctx.spawn("keep output", process.clone().keep(false, ctx.clone()));
        ctx.spawn("keep errors", process.clone().keep(true, ctx.clone()));
        let exit = self.shell.children.expect(leader);
        let root = ctx.clone();
        ctx.spawn("await a process", async move {
            let exit = exec::exit_of(exit.await.ok());
            for errors in [false, true] {
                (0..READS_AFTER_EXIT)
                    .take_while(|_| process.take_in(errors, &root) == Some(true))
                    .for_each(drop);
            }
            process.kept.borrow_mut().exit = Some(exit);
            process.changes.changed();
            Ok(())
        });
        Ok(())
    }

    async fn stop(&self, process: &Process, ctx: &Context) -> Result<()> {
        // A shell gives each of its jobs a group of its own, and ignores SIGTERM.
        let in_terminal =
            matches!(process.request.io, Io::Terminal(..)) && process.exit().is_none();
        let signal = |signal| match in_terminal {
            true => terminal::signal_session(process.leader, signal),
            false => self.shell.children.signal_group(process.leader, signal),
        };
        signal(if in_terminal { Signal::SIGHUP } else { Signal::SIGTERM });
        ctx.timeout(exec::TERM_TO_KILL, process.ended()).await;
        signal(Signal::SIGKILL);
        Ok(())
    }
}

fn start(request: &Spawn, shell: &Shell) -> Result<(Pid, Streams)> {
    let mut command = shell.command(&request.argv, request.cwd.as_deref())?;
    command.envs(&request.env);
    let ours = |end: std::os::fd::OwnedFd| dsh_abi::Descriptor::nonblocking(end.into());
    let streams = match request.io {
        Io::Terminal(rows, columns) => {
            let master = ours(terminal::attach(&mut command, rows, columns)?)?;
            Streams { input: Some(master.clone()), output: master, errors: None }
        }
        Io::Job => {
            let (output, theirs) = std::io::pipe()?;
            command
                .process_group(0)
                .stdin(Stdio::null())
                .stderr(theirs.try_clone()?)
                .stdout(theirs);
            Streams { input: None, output: ours(output.into())?, errors: None }
        }
        Io::Server => {
            let input = std::io::pipe()?;
            let output = std::io::pipe()?;
            let errors = std::io::pipe()?;
            command.process_group(0).stdin(input.0).stdout(output.1).stderr(errors.1);
            Streams {
                input: Some(ours(input.1.into())?),
                output: ours(output.0.into())?,
                errors: Some(ours(errors.0.into())?),
            }
        }
    };
    Ok((Pid::from_raw(exec::launch(&mut command)?.id() as i32), streams))
}

impl Process {
    fn exit(&self) -> Option<Exit> {
        self.kept.borrow().exit.clone()
    }

    async fn ended(&self) -> Exit {
        self.changes.until(|| self.exit()).await
    }

    fn check_running(&self) -> Result<()> {
        match self.exit() {
            Some(exit) => bail!("{} has ended ({exit})", self.id),
            None => Ok(()),
        }
    }

    fn source(&self, errors: bool) -> Option<&Descriptor> {
        if errors { self.streams.errors.as_ref() } else { Some(&self.streams.output) }
    }

    async fn keep(self: Rc<Self>, errors: bool, ctx: Context) -> Result<()> {
        let is_protocol = self.request.io == Io::Server && !errors;
        while let Some(source) = self.source(errors) {
            self.changes
                .until(|| {
                    (!is_protocol || self.kept.borrow().bytes.len() < KEPT_BYTES).then_some(())
                })
                .await;
            ctx.readable(source).await?;
            if self.take_in(errors, &ctx).is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Gives whether there was anything, or nothing at the end of the stream.
    fn take_in(&self, errors: bool, ctx: &Context) -> Option<bool> {
        let Some(read) = ctx.read_some(self.source(errors)?).now_or_never() else {
            return Some(false);
        };
        let more = read.ok().filter(|bytes| !bytes.is_empty())?;
        let kept = &mut *self.kept.borrow_mut();
        if errors {
            kept.errors.extend(more);
            kept.errors.drain(..kept.errors.len().saturating_sub(ERROR_BYTES));
        } else {
            kept.bytes.extend(more);
            if self.request.io != Io::Server {
                kept.drop_before(kept.end().saturating_sub(KEPT_BYTES as u64));
            }
            self.changes.changed();
        }
        Some(true)
    }

    async fn read(&self, read: &processes::Read, ctx: &Context) -> Output {
        let from = read.from.unwrap_or(self.kept.borrow().cursor);
        if self.request.io == Io::Server {
            self.kept.borrow_mut().drop_before(from);
            self.changes.changed();
        }
        let news = || (self.kept.borrow().end() > from || self.exit().is_some()).then_some(());
        ctx.timeout(Duration::from_millis(read.wait_ms), self.changes.until(news)).await;
        let kept = &mut *self.kept.borrow_mut();
        let first = from.clamp(kept.start, kept.end());
        kept.cursor = if read.from.is_none() { kept.end() } else { kept.cursor };
        Output {
            bytes: kept
                .bytes
                .range((first - kept.start) as usize..)
                .copied()
                .collect::<Vec<_>>()
                .into(),
            lost: first.saturating_sub(from),
            end: kept.end(),
            exit: kept.exit.clone(),
            errors: String::from_utf8_lossy(kept.errors.make_contiguous()).into(),
            takes_keys: terminal::takes_keys(&self.streams.output),
            denial: None,
        }
    }

    async fn write(&self, bytes: &[u8], ctx: &Context) -> Result<()> {
        self.check_running()?;
        let Some(input) = &self.streams.input else { bail!("{} takes no input", self.id) };
        let _writing = self.writing.lock().await;
        ctx.write_all(input, bytes).await.context(|| format!("cannot write to {}", self.id))
    }
}

impl Kept {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn drop_before(&mut self, place: u64) {
        let count = place.clamp(self.start, self.end()) - self.start;
        self.bytes.drain(..count as usize);
        self.start += count;
    }
}
