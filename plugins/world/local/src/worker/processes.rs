//! Processes that outlive their call, each with the latest of its output.

use super::shell::Shell;
use super::{exec, terminal};
use crate::protocol::{self, Signs};
use dsh_abi::processes::{self, Io, KEPT_BYTES, Output, Spawn, UNKNOWN};
use dsh_abi::world::Exit;
use dsh_abi::{Context, Descriptor, Error, Notify, Result, ResultExt, bail};
use futures_util::FutureExt;
use futures_util::lock::Mutex;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::os::fd::OwnedFd;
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
    /// Held during a write, so that the bytes of two calls do not mix.
    writing: Mutex<()>,
    kept: RefCell<Kept>,
    changes: Notify,
    /// The number of the last refusal that a read has reported.
    refusals_told: Cell<u64>,
}

/// Our ends of the pipes, or of the terminal.
struct Streams {
    input: Option<Descriptor>,
    output: Descriptor,
    /// Only a server keeps its errors apart from its output.
    errors: Option<Descriptor>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Output,
    Errors,
}

/// What a read that does not wait has found.
#[derive(PartialEq)]
enum Received {
    Bytes,
    NothingYet,
    End,
}

#[derive(Default)]
struct Kept {
    /// The latest output.
    bytes: VecDeque<u8>,
    /// The offset of the first of these bytes in the whole output.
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
    ctx.provide(async move |protocol::List(request), _| Ok(this.list(&request.kind)));
    let this = table.clone();
    ctx.provide(async move |protocol::ReadOutput(read), call| {
        let process = this.find(&read.id)?;
        let output = process.read(&read, &call).await;
        let signs = this.signs_of_refusal(&process, &output);
        Ok((output, signs))
    });
    let this = table.clone();
    ctx.provide(async move |protocol::WriteInput(write), call| {
        this.find(&write.id)?.write(&write.bytes, &call).await
    });
    let this = table.clone();
    ctx.provide(async move |protocol::Signal(processes::Signal { id, signal }), _| {
        this.find(&id)?.signal(&signal)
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
        match self.all.borrow().iter().find(|process| process.id == id) {
            Some(process) => Ok(process.clone()),
            None => Err(Error::new(UNKNOWN, id)),
        }
    }

    fn list(&self, kind: &str) -> Vec<processes::Process> {
        let all = self.all.borrow();
        all.iter().filter(|it| it.request.kind == kind).map(|it| it.describe()).collect()
    }

    fn signs_of_refusal(&self, process: &Process, output: &Output) -> Signs {
        if process.request.io == Io::Server {
            return Signs::default();
        }
        let refusals = &self.shell.refusals;
        let already_told = process.refusals_told.replace(refusals.count());
        Signs {
            lines: self.shell.refusal_lines(&output.bytes),
            failed: output.exit.as_ref().is_some_and(|exit| exit.code != Some(0)),
            refused: refusals.since(already_told),
        }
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
        self.forget_oldest_ended();
        self.all.borrow_mut().push(process.clone());

        ctx.spawn("keep output", process.clone().keep(Stream::Output, ctx.clone()));
        ctx.spawn("keep errors", process.clone().keep(Stream::Errors, ctx.clone()));
        let exit = self.shell.children.expect(leader);
        let root = ctx.clone();
        ctx.spawn("await a process", async move {
            let exit = exec::exit_of(exit.await.ok());
            process.drain(Stream::Output, &root);
            process.drain(Stream::Errors, &root);
            process.kept.borrow_mut().exit = Some(exit);
            process.changes.changed();
            Ok(())
        });
        Ok(())
    }

    fn forget_oldest_ended(&self) {
        let mut all = self.all.borrow_mut();
        let ended = all.iter().filter(|process| process.exit().is_some()).count();
        let mut surplus = ended.saturating_sub(KEPT_ENDED);
        all.retain(|process| {
            if surplus > 0 && process.exit().is_some() {
                surplus -= 1;
                return false;
            }
            true
        });
    }

    async fn stop(&self, process: &Process, ctx: &Context) -> Result<()> {
        // A shell gives each of its jobs a group of its own, and ignores SIGTERM.
        let in_terminal =
            matches!(process.request.io, Io::Terminal(..)) && process.exit().is_none();
        let signal = |signal| {
            if in_terminal {
                terminal::signal_session(process.leader, signal);
            } else {
                self.shell.children.signal_group(process.leader, signal);
            }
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
    let ours = |end: OwnedFd| Descriptor::nonblocking(end.into());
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
            let (their_input, input) = std::io::pipe()?;
            let (output, their_output) = std::io::pipe()?;
            let (errors, their_errors) = std::io::pipe()?;
            command.process_group(0).stdin(their_input).stdout(their_output).stderr(their_errors);
            Streams {
                input: Some(ours(input.into())?),
                output: ours(output.into())?,
                errors: Some(ours(errors.into())?),
            }
        }
    };
    let leader = Pid::from_raw(exec::launch(&mut command)?.id() as i32);
    Ok((leader, streams))
}

impl Process {
    fn describe(&self) -> processes::Process {
        processes::Process {
            id: self.id.clone(),
            label: self.request.label.clone(),
            exit: self.exit(),
        }
    }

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

    fn signal(&self, name: &str) -> Result<()> {
        let signal: Signal = name.parse().context(|| format!("`{name}` is no signal"))?;
        self.check_running()?;
        let group = terminal::foreground(&self.streams.output).unwrap_or(self.leader);
        killpg(group, signal)?;
        Ok(())
    }

    fn source(&self, stream: Stream) -> Option<&Descriptor> {
        match stream {
            Stream::Output => Some(&self.streams.output),
            Stream::Errors => self.streams.errors.as_ref(),
        }
    }

    async fn keep(self: Rc<Self>, stream: Stream, ctx: Context) -> Result<()> {
        let Some(source) = self.source(stream) else { return Ok(()) };
        // No byte of a server's protocol may be lost, so the server waits while the buffer is full.
        let is_protocol = self.request.io == Io::Server && stream == Stream::Output;
        let may_read = || !is_protocol || self.kept.borrow().bytes.len() < KEPT_BYTES;
        loop {
            self.changes.until(|| may_read().then_some(())).await;
            ctx.readable(source).await?;
            if self.receive(stream, &ctx) == Received::End {
                return Ok(());
            }
        }
    }

    /// Keeps what the process has left in a stream at its exit.
    fn drain(&self, stream: Stream, ctx: &Context) {
        for _ in 0..READS_AFTER_EXIT {
            if self.receive(stream, ctx) != Received::Bytes {
                break;
            }
        }
    }

    /// Reads once without waiting, and keeps what it gets.
    fn receive(&self, stream: Stream, ctx: &Context) -> Received {
        let Some(source) = self.source(stream) else { return Received::End };
        let more = match ctx.read_some(source).now_or_never() {
            None => return Received::NothingYet,
            Some(Ok(bytes)) if !bytes.is_empty() => bytes,
            Some(_) => return Received::End,
        };
        let kept = &mut *self.kept.borrow_mut();
        match stream {
            Stream::Errors => {
                kept.errors.extend(more);
                kept.errors.drain(..kept.errors.len().saturating_sub(ERROR_BYTES));
            }
            Stream::Output => {
                kept.bytes.extend(more);
                if self.request.io != Io::Server {
                    kept.drop_before(kept.end().saturating_sub(KEPT_BYTES as u64));
                }
                self.changes.changed();
            }
        }
        Received::Bytes
    }

    async fn read(&self, read: &processes::Read, ctx: &Context) -> Output {
        let from = read.from.unwrap_or(self.kept.borrow().cursor);
        if self.request.io == Io::Server {
            self.kept.borrow_mut().drop_before(from);
            self.changes.changed();
        }
        let has_news = || self.kept.borrow().end() > from || self.exit().is_some();
        let news = self.changes.until(|| has_news().then_some(()));
        ctx.timeout(Duration::from_millis(read.wait_ms), news).await;
        let kept = &mut *self.kept.borrow_mut();
        let first = from.clamp(kept.start, kept.end());
        if read.from.is_none() {
            kept.cursor = kept.end();
        }
        let skipped = (first - kept.start) as usize;
        let bytes: Vec<u8> = kept.bytes.range(skipped..).copied().collect();
        Output {
            bytes: bytes.into(),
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

    fn drop_before(&mut self, offset: u64) {
        let count = offset.clamp(self.start, self.end()) - self.start;
        self.bytes.drain(..count as usize);
        self.start += count;
    }
}
