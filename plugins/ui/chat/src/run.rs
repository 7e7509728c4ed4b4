//! The chat's `main`: a few loops that each wait for one thing, and none of which waits for a turn.

use crate::actions::{Action, Perform};
use crate::app::App;
use crate::terminal::Terminal;
use crate::{Chat, keys, sessions};
use dsh_abi::commands::Glance;
use dsh_abi::host::Main;
use dsh_abi::log::Queue;
use dsh_abi::options::{self, Options};
use dsh_abi::world::Glob;
use dsh_abi::{Context, Descriptor, Result, bail, code};
use futures_util::FutureExt;
use futures_util::future::{Either, select, select_all};
use std::io::{IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::time::Duration;

const HELP: &str = "\
Work with the agent in this folder. A bare `dsh-host` does the same.

Usage: dsh-host chat [OPTIONS] [MESSAGE]

Examples:
  dsh-host chat --continue
  dsh-host chat --model ollama/qwen3 --sandbox read-only 'Explain this project'

Options:
";
const FRAME: Duration = Duration::from_millis(16);
const TICK: Duration = Duration::from_millis(100);
const MAX_FILES: usize = 50;

pub async fn main(chat: &Chat, main: Main, ctx: &Context) -> Result<u8> {
    let _restoring = OnPanic(chat);
    if chat.app.borrow().is_none() {
        let Some((options, words)) = Options::parse("chat", &main.args, |_, _| Ok(false))? else {
            return Ok(writeln!(&*main.stdout, "{HELP}{}\nKeys:\n{}", options::HELP, keys::HELP)
                .map(|()| 0)?);
        };
        if !(main.stdin.is_terminal() && main.stdout.is_terminal())
            || std::env::var_os("TERM").is_some_and(|it| it == "dumb")
        {
            bail!(code::USAGE => "the chat needs a terminal; in a pipe or a script, use `dsh-host headless`");
        }
        let _hold = ctx.hold_state().await;
        let opened = sessions::open(&options, &main.cwd, ctx).await?;
        let mut app = App::new(Terminal::open()?, options);
        app.enter(opened)?;
        match words.join(" ") {
            message if message.is_empty() || !app.menus.is_empty() => _ = app.editor.set(message),
            text => {
                let send = Action::Send { text, pictures: Vec::new(), queue: Queue::NextTurn };
                ctx.root().emit(&Perform(app.agent.clone(), send))?;
            }
        }
        chat.app.borrow_mut().insert(app).terminal.take_over()?;
    }
    let Some(device) = chat.change(|app| app.terminal.device.clone()) else { return Ok(1) };
    let loops = [
        read(chat, &device, ctx).boxed_local(),
        draw(chat, &device, ctx).boxed_local(),
        follow_size(chat, ctx).boxed_local(),
        refresh(chat, ctx).boxed_local(),
        find_files(chat, ctx).boxed_local(),
    ];
    let ended = select_all(loops).await.0;
    let _hold = ctx.hold_state().await;
    chat.restore_terminal();
    let agent = chat.look(|app| Some(app.agent.clone())).unwrap_or_default();
    if sessions::leave(&agent, ctx).await? {
        let _ = writeln!(&*main.stdout, "\nTo go on: dsh-host chat --resume {agent}");
    }
    ended.map(|()| 0)
}

/// The host prints the panic's message before it unloads this row.
struct OnPanic<'a>(&'a Chat);

impl Drop for OnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.restore_terminal();
        }
    }
}

async fn read(chat: &Chat, device: &Descriptor, ctx: &Context) -> Result<()> {
    while chat.look(|app| Some(app.leaving)) == Some(false) {
        ctx.readable(device).await?;
        let _hold = ctx.hold_state().await;
        let take_in = || chat.change(|app| app.leaving |= !app.terminal.read());
        take_in();
        if chat.look(|app| Some(app.terminal.ends_in_escape())) == Some(true) {
            ctx.timeout(FRAME, ctx.readable(device)).await;
            take_in();
        }
        chat.typed.set(true);
        let performed = chat.change(|app| {
            let events = app.terminal.events();
            app.input(events, ctx.home())
                .into_iter()
                .try_for_each(|action| ctx.root().emit(&Perform(app.agent.clone(), action)))
        });
        performed.transpose()?;
    }
    Ok(())
}

/// A terminal that is behind gets no new frame, so it never holds the agent up.
async fn draw(chat: &Chat, device: &Descriptor, ctx: &Context) -> Result<()> {
    loop {
        let dirty = chat.changes.until(|| chat.dirty.get().then_some(()));
        match chat
            .look(|app| (app.working_since.is_some() || !app.requests.is_empty()).then_some(()))
        {
            Some(()) => _ = ctx.timeout(TICK, dirty).await,
            None => dirty.await,
        }
        let mut drawn = false;
        loop {
            let hold = ctx.hold_state().await;
            let written =
                chat.app.borrow_mut().as_mut().filter(|app| app.terminal.is_ours()).is_none_or(
                    |app| {
                        if !std::mem::replace(&mut drawn, true) {
                            chat.dirty.set(false);
                            app.draw();
                        }
                        app.terminal.write()
                    },
                );
            drop(hold);
            if written {
                break;
            }
            ctx.writable(device).await?;
        }
        ctx.timeout(FRAME, chat.changes.until(|| chat.typed.take().then_some(()))).await;
    }
}

async fn follow_size(chat: &Chat, ctx: &Context) -> Result<()> {
    struct Registered(signal_hook::SigId);
    impl Drop for Registered {
        fn drop(&mut self) {
            signal_hook::low_level::unregister(self.0);
        }
    }
    let (signalled, signal) = UnixStream::pair()?;
    let signalled = Descriptor::from(signalled);
    let _registered =
        Registered(signal_hook::low_level::pipe::register(signal_hook::consts::SIGWINCH, signal)?);
    signalled.set_blocking(false)?;
    loop {
        ctx.read_some(&signalled).await?;
        chat.change(|app| app.transcript.columns = app.terminal.size().0 - 1);
    }
}

async fn refresh(chat: &Chat, ctx: &Context) -> Result<()> {
    loop {
        let agent =
            chat.changes.until(|| chat.look(|app| app.stale.then(|| app.agent.clone()))).await;
        chat.change(|app| app.stale = false);
        let asked = async {
            Result::<_>::Ok((
                ctx.call(&Glance { agent: agent.clone() }).await?,
                ctx.of_agent(&agent).await?.commands().await?,
            ))
        };
        // It fails for a session that has just been left.
        if let Ok(fresh) = asked.await {
            chat.change(|app| (app.agent == agent).then(|| (app.overview, app.commands) = fresh));
        }
        ctx.sleep(TICK).await?;
    }
}

async fn find_files(chat: &Chat, ctx: &Context) -> Result<()> {
    let mut searched = String::new();
    loop {
        let other_than = |word: &str| {
            chat.look(|app| {
                (app.completion.word != word)
                    .then(|| (app.agent.clone(), app.completion.word.clone()))
            })
        };
        let (agent, word) = chat.changes.until(|| other_than(&searched)).await;
        searched = word.clone();
        let Some(part) = word.strip_prefix('@') else { continue };
        let search = async {
            let either_case = |c: char| {
                if c.is_ascii_alphabetic() {
                    format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase())
                } else if "*?[]{}\\".contains(c) {
                    format!("\\{c}")
                } else {
                    c.into()
                }
            };
            let part: String = part.chars().map(either_case).collect();
            let pattern = if part.is_empty() {
                "*".into()
            } else {
                format!("{{**/*{part}*,**/*{part}*/**}}")
            };
            let world = ctx.as_agent(&agent).await?;
            world.call(&Glob { pattern, path: ".".into(), limit: MAX_FILES, obey_git: true }).await
        };
        if let Either::Left((Ok(found), _)) =
            select(pin!(search), pin!(chat.changes.until(|| other_than(&word)))).await
        {
            let named = |path: String| {
                (
                    if path.contains(' ') { format!("@\"{path}\"") } else { format!("@{path}") },
                    String::new(),
                )
            };
            chat.change(|app| {
                (app.completion.word == word)
                    .then(|| app.completion.found = found.results.into_iter().map(named).collect())
            });
        }
    }
}
