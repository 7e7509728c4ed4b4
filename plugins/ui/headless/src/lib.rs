//! Does one task. The answer goes to standard output, and progress to standard error.

mod arguments;
mod report;

use arguments::{Arguments, Session};
use dsh_abi::agents::{Open, Send};
use dsh_abi::host::Main;
use dsh_abi::log::{Notice, Queue};
use dsh_abi::message::Message;
use dsh_abi::{Call, Context, Descriptor, Error, Handover, Result, bail, code, session, store};
use futures_channel::oneshot;
use report::Run;
use std::cell::{Cell, RefCell};
use std::io::{IsTerminal, Read, Write};
use std::rc::Rc;

const MAX_TASK_BYTES: u64 = 32 << 20;

#[derive(Default)]
struct Headless {
    /// Set once the work has begun, so that a successor reattaches and does not begin it again.
    run: RefCell<Option<Run>>,
    finished: Cell<Option<oneshot::Sender<u8>>>,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Open>();
    ctx.needs::<dsh_abi::agents::Advance>();
    let headless = ctx.stateful(Headless::default());
    headless.listen(async |this, appended, ctx| this.update(|run| run.show(appended, &ctx)));
    headless.listen(async |this, status, _| this.update(|run| run.finish(status)));
    let this = Rc::clone(&headless);
    ctx.reattaching().provide(async move |main, call| this.main(main, call).await);
    Ok(())
}

dsh_abi::plugin!(apply);

impl Headless {
    async fn main(&self, main: Main, call: Call<Main>) -> Result<u8> {
        let (finished, exit_code) = oneshot::channel();
        self.finished.set(Some(finished));
        if self.run.borrow().is_none() {
            let Some(arguments) = Arguments::parse(&main.args)? else {
                return Ok((&*main.stdout).write_all(arguments::HELP.as_bytes()).map(|()| 0)?);
            };
            let _hold = call.hold_state().await;
            self.begin(arguments, main, &call).await?;
        }
        self.update(|_| Ok(()))?;
        Ok(exit_code.await?)
    }

    async fn begin(&self, arguments: Arguments, main: Main, ctx: &Context) -> Result<()> {
        let Arguments { json, session, model, sandbox, task } = arguments;
        let task = match task {
            Some(task) => task,
            None => read_task(main.stdin, ctx).await?,
        };
        let task = match (task.trim().is_empty(), &session) {
            (true, Session::New) => {
                bail!(code::USAGE => "there is no task; give it as an argument, or on standard input")
            }
            (true, _) => "Continue.".into(),
            (false, _) => task,
        };
        let resume = match session {
            Session::New => None,
            Session::Named(id) => Some(id),
            Session::Latest => {
                let latest = ctx
                    .call(&store::List { cwd: Some(main.cwd.clone()) })
                    .await?
                    .into_iter()
                    .next();
                let none = format!(
                    "there is no session to continue in {}; leave out --continue",
                    main.cwd.display()
                );
                Some(latest.ok_or_else(|| Error::new(code::USAGE, none))?)
            }
        };
        self.run.replace(Some(Run::new(main.stdout, json)));
        let agent = ctx
            .call(&Open { cwd: main.cwd.clone(), resume, model, sandbox })
            .await
            .map_err(|error| {
                if error.is(session::NOT_FOUND) { Error::new(code::USAGE, error) } else { error }
            })?;
        self.update(|run| run.follow(&agent.id, ctx))?;
        let (log, ctx) = (ctx.log(&agent.id), ctx.in_scope(agent.scope));
        let workspace = log.state().await?.cwd;
        if workspace != main.cwd {
            log.append(&Notice { text: format!("this session works in {}", workspace.display()) })
                .await?;
        }
        ctx.call(&Send {
            agent: agent.id,
            message: Message::user(task),
            queue: Queue::NextTurn,
            wake: true,
        })
        .await
    }

    fn update(&self, change: impl FnOnce(&mut Run) -> Result<()>) -> Result<()> {
        let Some(run) = &mut *self.run.borrow_mut() else { return Ok(()) };
        let changed = change(run);
        if let Some(code) = run.exit_code
            && let Some(finished) = self.finished.take()
        {
            let _ = finished.send(code);
        }
        changed
    }
}

async fn read_task(stdin: Descriptor, ctx: &Context) -> Result<String> {
    let (mut bytes, mut piece) = (Vec::new(), vec![0; 64 << 10]);
    while !stdin.is_terminal() {
        ctx.readable(&stdin).await?;
        match (&*stdin).read(&mut piece)? {
            0 => break,
            count => bytes.extend_from_slice(&piece[..count]),
        }
        if bytes.len() as u64 > MAX_TASK_BYTES {
            bail!(code::USAGE => "the task has over {} MiB; put it in a file, and name that", MAX_TASK_BYTES >> 20);
        }
    }
    let Some(text) = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')) else {
        bail!(code::USAGE => "the task on standard input is not UTF-8 text; convert it with iconv");
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_end().into())
}

impl Handover for Headless {
    type Saved = Option<Run>;

    async fn save(&self, _: &Context) -> Result<Option<Run>> {
        Ok(self.run.borrow().clone())
    }

    fn restore(&self, saved: Option<Run>) -> Result<()> {
        self.run.replace(saved);
        Ok(())
    }
}
