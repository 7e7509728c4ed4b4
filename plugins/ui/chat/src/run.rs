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
            writeln!(&*main.stdout, "{HELP}{}\nKeys:\n{}", options::HELP, keys::HELP)?;
            return Ok(0);
        };
        start(chat, &main, options, words.join(" "), ctx).await?;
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
    ended?;
    Ok(0)
}

/// Opens the session, sends the message from the command line, and takes over the terminal.
async fn start(
    chat: &Chat,
    main: &Main,
    options: Options,
    text: String,
    ctx: &Context,
) -> Result<()> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|it| it == "dumb");
    if !main.stdin.is_terminal() || !main.stdout.is_terminal() || is_dumb {
        bail!(code::USAGE => "the chat needs a terminal; in a pipe or a script, use `dsh-host headless`");
    }
    let _hold = ctx.hold_state().await;
    let opened = sessions::open(&options, &main.cwd, ctx).await?;
    let mut app = App::new(Terminal::open()?, options);
    app.enter(opened)?;
    if text.is_empty() || !app.menus.is_empty() {
        app.editor.set(text);
    } else {
        let send = Action::SendMessage { text, pictures: Vec::new(), queue: Queue::NextTurn };
        ctx.root().emit(&Perform(app.agent.clone(), send))?;
    }
    chat.app.borrow_mut().insert(app).terminal.take_over()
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
        chat.change(|app| act_on_input(app, ctx)).unwrap_or(Ok(()))?;
    }
    Ok(())
}

fn act_on_input(app: &mut App, ctx: &Context) -> Result<()> {
    let events = app.terminal.events();
    for action in app.input(events, ctx.home()) {
        ctx.root().emit(&Perform(app.agent.clone(), action))?;
    }
    Ok(())
}

/// A terminal that is behind gets no new frame, so it never holds the agent up.
async fn draw(chat: &Chat, device: &Descriptor, ctx: &Context) -> Result<()> {
    loop {
        let dirty = chat.changes.until(|| chat.dirty.get().then_some(()));
        let ticks = chat.look(|app| Some(app.working_since.is_some() || !app.requests.is_empty()));
        if ticks == Some(true) {
            ctx.timeout(TICK, dirty).await;
        } else {
            dirty.await;
        }
        write_frame(chat, device, ctx).await?;
        ctx.timeout(FRAME, chat.changes.until(|| chat.typed.take().then_some(()))).await;
    }
}

/// Draws one frame, and waits until the terminal has taken all of it.
async fn write_frame(chat: &Chat, device: &Descriptor, ctx: &Context) -> Result<()> {
    let mut drawn = false;
    loop {
        let hold = ctx.hold_state().await;
        let written = match &mut *chat.app.borrow_mut() {
            Some(app) if app.terminal.is_ours() => {
                if !drawn {
                    drawn = true;
                    chat.dirty.set(false);
                    app.draw();
                }
                app.terminal.write()
            }
            _ => true,
        };
        drop(hold);
        if written {
            return Ok(());
        }
        ctx.writable(device).await?;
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
    let stale_agent = |app: &App| app.stale.then(|| app.agent.clone());
    loop {
        let agent = chat.changes.until(|| chat.look(stale_agent)).await;
        chat.change(|app| app.stale = false);
        // It fails for a session that has just been left.
        let _ = update_overview(chat, &agent, ctx).await;
        ctx.sleep(TICK).await?;
    }
}

async fn update_overview(chat: &Chat, agent: &str, ctx: &Context) -> Result<()> {
    let overview = ctx.call(&Glance { agent: agent.into() }).await?;
    let commands = ctx.of_agent(agent).await?.commands().await?;
    chat.change(|app| {
        if app.agent == agent {
            app.overview = overview;
            app.commands = commands;
        }
    });
    Ok(())
}

async fn find_files(chat: &Chat, ctx: &Context) -> Result<()> {
    let mut searched = String::new();
    loop {
        let (agent, word) = next_word(chat, &searched).await;
        searched = word.clone();
        let Some(part) = word.strip_prefix('@') else { continue };
        let search = pin!(files_named(part, &agent, ctx));
        let typed_on = pin!(next_word(chat, &word));
        if let Either::Left((Ok(paths), _)) = select(search, typed_on).await {
            chat.change(|app| {
                if app.completion.word == word {
                    app.completion.found = paths.into_iter().map(file_completion).collect();
                }
            });
        }
    }
}

/// Waits until the word at the cursor is not `old`, and gives the agent and the new word.
async fn next_word(chat: &Chat, old: &str) -> (String, String) {
    let changed = |app: &App| {
        if app.completion.word == old {
            return None;
        }
        Some((app.agent.clone(), app.completion.word.clone()))
    };
    chat.changes.until(|| chat.look(changed)).await
}

async fn files_named(part: &str, agent: &str, ctx: &Context) -> Result<Vec<String>> {
    let part: String = part.chars().map(glob_in_either_case).collect();
    let pattern =
        if part.is_empty() { "*".into() } else { format!("{{**/*{part}*,**/*{part}*/**}}") };
    let world = ctx.as_agent(agent).await?;
    let glob = Glob { pattern, path: ".".into(), limit: MAX_FILES, obey_git: true };
    Ok(world.call(&glob).await?.results)
}

fn glob_in_either_case(c: char) -> String {
    if c.is_ascii_alphabetic() {
        format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase())
    } else if "*?[]{}\\".contains(c) {
        format!("\\{c}")
    } else {
        c.into()
    }
}

fn file_completion(path: String) -> (String, String) {
    let word = if path.contains(' ') { format!("@\"{path}\"") } else { format!("@{path}") };
    (word, String::new())
}
