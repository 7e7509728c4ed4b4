//! Does one task. The answer goes to standard output, and progress to standard error.

mod arguments;
mod output;
mod report;

use arguments::Arguments;
use dsh_abi::agents::{Advance, Background, Cancel, Open, Outstanding, SendMessage, Status};
use dsh_abi::host::{Main, Reloaded};
use dsh_abi::images::{self, Prepare};
use dsh_abi::log::Queue;
use dsh_abi::message::{Block, Image, Message};
use dsh_abi::{
    Bytes, Call, Context, Descriptor, Error, Handover, Notify, Result, ResultExt, bail, code,
};
use futures_util::future::select;
use output::Output;
use report::Run;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::io::{IsTerminal, Read, Write};
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

const MAX_TASK_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Headless {
    saved: RefCell<Saved>,
    changes: Notify,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    /// What has come from standard input so far.
    input: Vec<Bytes>,
    /// Set once the work has begun, so that a successor reattaches and does not begin it again.
    run: Option<Run>,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Open>();
    ctx.needs::<Advance>();
    let headless = ctx.stateful(Headless::default());
    headless.listen(async |this, appended, _| this.update(|run| run.show(appended)));
    headless.listen(async |this, status, _| this.update(|run| run.finish(status)));
    headless.listen(Headless::check_agent);
    let this = Rc::clone(&headless);
    ctx.reattaching().provide(async move |main, call| this.main(main, call).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

/// The names of the work that may never end.
fn endless_jobs(work: impl IntoIterator<Item = Background>) -> String {
    let names: Vec<_> = work.into_iter().filter(|it| !it.ends).map(|it| it.name).collect();
    names.join(", ")
}

async fn read_image(path: &Path, ctx: &Context) -> Result<Image> {
    let file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    file.take(images::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ctx.call(&Prepare { file: bytes.into() }).await
}

fn is_pipe(file: &Descriptor) -> bool {
    file.metadata().is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_fifo(&it.file_type()))
}

impl Headless {
    async fn main(&self, main: Main, call: Call<Main>) -> Result<u8> {
        if self.saved.borrow().run.is_none() {
            let Some(mut arguments) = Arguments::parse(&main.args)? else {
                (&*main.stdout).write_all(arguments::help().as_bytes())?;
                return Ok(0);
            };
            if arguments.reads_input {
                if !arguments.task.is_empty() {
                    arguments.task += "\n\n";
                }
                arguments.task += &self.read_task(&main.stdin, &call).await?;
            } else if is_pipe(&main.stdin) {
                // Reading it unasked would hang under a parent that leaves it open.
                eprintln!(
                    "dsh-host: standard input is not read; to add it to the task, end with `-`"
                );
            }
            let _hold = call.hold_state().await;
            self.begin(arguments, main, &call).await?;
        }
        // Once nobody reads the output, the agent is stopped.
        let unread = |run: &Run| if run.output.closed { run.agent.clone() } else { None };
        let ended =
            select(pin!(self.wait(unread, &call)), pin!(self.linger(&call))).await.factor_first().0;
        if let Some(agent) = ended? {
            call.call(&Cancel::by_user(agent)).await?;
            self.update(|run| run.give_up())?;
            self.wait(|_| None::<()>, &call).await?;
        }
        Ok(self.inspect(Run::exit_code).unwrap_or(1))
    }

    /// A turn that completes is the last only if no background work will start another.
    async fn linger(&self, ctx: &Context) -> Result<Option<String>> {
        let answered = |run: &Run| {
            if !run.answered {
                return None;
            }
            Some((run.agent.clone()?, Duration::from_millis(run.linger_ms)))
        };
        loop {
            let (agent, timeout) = self.changes.until(|| self.inspect(answered)).await;
            let ctx = ctx.in_scope(ctx.of_agent(&agent).await?.scope());
            let work = ctx.parallel(&Outstanding { agent: agent.clone() }).await?;
            let jobs = endless_jobs(work.into_iter().flatten());
            if !jobs.is_empty() && !timeout.is_zero() {
                let line = format!("* waiting up to {timeout:?} for {jobs}; --linger changes that");
                self.update(|run| run.say(line))?;
            }
            let left = endless_jobs(ctx.until_quiet(&agent, timeout).await?);
            let _hold = ctx.hold_state().await;
            self.update(|run| run.conclude(&left))?;
        }
    }

    /// Keeps the output flowing until `found` gives something, or else the run is over.
    async fn wait<T>(&self, found: impl Fn(&Run) -> Option<T>, ctx: &Context) -> Result<Option<T>> {
        loop {
            let blocked_on = || self.inspect(|run| run.output.blocked_on());
            let due = || {
                blocked_on().is_some()
                    || self.inspect(&found).is_some()
                    || self.inspect(Run::exit_code).is_some()
            };
            self.changes.until(|| due().then_some(())).await;
            let Some(stream) = blocked_on() else { return Ok(self.inspect(&found)) };
            ctx.writable(&stream).await?;
            let _hold = ctx.hold_state().await;
            self.update(|_| Ok(()))?;
        }
    }

    async fn begin(&self, arguments: Arguments, main: Main, ctx: &Context) -> Result<()> {
        let Arguments { mut task, json, options, images, linger_ms, .. } = arguments;
        if task.trim().is_empty() {
            if !options.continues() {
                bail!(code::USAGE => "there is no task; give it as an argument, or on standard input");
            }
            task = "Continue.".into();
        }
        let mut message = Message::user(task);
        for path in &images {
            let image = read_image(&main.cwd.join(path), ctx)
                .await
                .context(|| path.display())
                .map_err(|error| Error::new(code::USAGE, error))?;
            message.content.push(Block::Image(image));
        }
        let run = Run::new(Output::new(main.stdout)?, json, linger_ms);
        self.saved.replace(Saved { input: Vec::new(), run: Some(run) });
        let agent = options.open(&main.cwd, None, ctx).await?;
        self.update(|run| run.follow(&agent.id))?;
        let ctx = ctx.in_scope(agent.scope);
        if !images.is_empty() {
            ctx.check_takes_images(&agent.id).await?;
        }
        ctx.call(&SendMessage { agent: agent.id, message, queue: Queue::NextTurn, wake: true })
            .await
    }

    async fn read_task(&self, stdin: &Descriptor, ctx: &Context) -> Result<String> {
        let mut piece = vec![0; 64 << 10];
        let mut size: usize = self.saved.borrow().input.iter().map(|piece| piece.len()).sum();
        while !stdin.is_terminal() {
            ctx.readable(stdin).await?;
            let _hold = ctx.hold_state().await;
            let count = (&**stdin).read(&mut piece)?;
            if count == 0 {
                break;
            }
            self.saved.borrow_mut().input.push(piece[..count].to_vec().into());
            size += count;
            if size > MAX_TASK_BYTES {
                bail!(code::USAGE => "the task has over {} MiB; put it in a file, and name that", MAX_TASK_BYTES >> 20);
            }
        }
        let bytes = self.saved.borrow().input.concat();
        let Some(text) = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')) else {
            bail!(code::USAGE => "the task on standard input is not UTF-8 text; convert it with iconv");
        };
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_end().into())
    }

    /// An agent that was lost with the process of its row will never report.
    async fn check_agent(self: Rc<Self>, _: Reloaded, ctx: Context) -> Result<()> {
        let Some(agent) = self.inspect(|run| run.agent.clone()) else { return Ok(()) };
        if ctx.live_agent(&agent).await?.is_some() {
            return Ok(());
        }
        let fault = Some(Error::msg("the row that ran the agent has lost it"));
        self.update(|run| run.finish(Status { agent, running: false, fault }))
    }

    fn inspect<T>(&self, look: impl FnOnce(&Run) -> Option<T>) -> Option<T> {
        self.saved.borrow().run.as_ref().and_then(look)
    }

    fn update(&self, change: impl FnOnce(&mut Run) -> Result<()>) -> Result<()> {
        let Some(run) = &mut self.saved.borrow_mut().run else { return Ok(()) };
        let changed = change(run);
        run.output.write();
        self.changes.changed();
        changed
    }
}

impl Handover for Headless {
    type Saved = Saved;

    async fn save(&self, _: &Context) -> Result<Saved> {
        Ok(self.saved.borrow().clone())
    }

    fn restore(&self, saved: Saved) -> Result<()> {
        self.saved.replace(saved);
        Ok(())
    }
}
