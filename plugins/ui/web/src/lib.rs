//! The web interface. The server has a thread of its own, and a page can work out all that it shows
//! from the logs, so a reload hands over little more than the port.

mod api;
mod auth;
mod feed;
mod inspector;
mod items;
mod markdown;
mod rows;
mod server;
mod sessions;

use auth::Keys;
use dsh_abi::agents::Open;
use dsh_abi::feed::{Attended, Update, Waiting};
use dsh_abi::host::Main;
use dsh_abi::options::{self, Options};
use dsh_abi::{Context, Descriptor, Result, bail, code};
use serde::{Deserialize, Serialize};
use server::Server;
use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::{broadcast, mpsc, watch};

const HELP: &str = "\
Work with agents and watch the plugins, in a browser on this machine.

Usage: dsh-host web [OPTIONS]

Examples:
  dsh-host web
  dsh-host web --port 0 --no-open --sandbox read-only

Options, of which the later ones are the defaults of each session:
      --port N                The default is 3080, and 0 takes a free one
      --no-open               Only print the address
";
const PORT: u16 = 3080;
/// A tab that is this many updates behind is cut off, and catches up from the log.
const BACKLOG: usize = 8192;
const LAST_REQUESTS: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
struct Site {
    listener: Descriptor,
    keys: Keys,
    options: Options,
    cwd: PathBuf,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Open>();
    ctx.needs::<Waiting>();
    let site = Rc::clone(&ctx.stateful(RefCell::<Option<Site>>::default()));
    // Effects are undone in reverse: first the server, then what answers it, and last the runtime.
    let runtime = ctx.use_tokio().await?;
    let (requests, asked) = mpsc::unbounded_channel();
    let feed = broadcast::Sender::new(BACKLOG);
    ctx.spawn("answer pages", api::answer_all(asked, site.clone(), ctx.clone()));
    let serving = Rc::new(Cell::new(None));
    let server = serving.clone();
    let root = ctx.clone();
    ctx.on_undo("finish requests", async move {
        if let Some(server) = server.take() {
            root.timeout(LAST_REQUESTS, server).await;
        }
        Ok(())
    });
    let pages = feed.clone();
    ctx.listen(async move |update: Update, _| feed::pass_on(update, &pages));
    ctx.listen(async |_: Attended, _| Ok(Some(true)));
    ctx.reattaching().provide(async move |main: Main, call| {
        let mut ticket = None;
        if site.borrow().is_none() {
            let hold = call.hold_state().await;
            let Some((new, opens_browser)) = begin(&main)? else { return Ok(0) };
            if opens_browser {
                ticket = Some(open_browser(&new)?);
            }
            site.replace(Some(new));
            drop(hold);
            rows::apply_saved(&call).await;
        }
        let Some(Site { listener, keys, .. }) = site.borrow().clone() else { return Ok(1) };
        // A reload cancels this call, which drops the sender and so stops the server.
        let (_running, stopped) = watch::channel(());
        let server = Server {
            keys,
            ticket: ticket.into(),
            requests: requests.clone(),
            feed: feed.clone(),
            stopped,
        };
        serving.set(Some(runtime.spawn(server.run(listener_of(&listener)?))));
        std::future::pending().await
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

/// Gives the site and whether to open the browser, or nothing after `--help`.
fn begin(main: &Main) -> Result<Option<(Site, bool)>> {
    let mut port = PORT;
    let mut opens_browser = true;
    let parsed = Options::parse("web", &main.args, |name, value| {
        match name {
            "--port" => port = value()?.parse()?,
            "--no-open" => opens_browser = false,
            "--continue" | "-c" | "--resume" => bail!("pick the session in the page"),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let Some((options, _)) = parsed else {
        write!(&*main.stdout, "{HELP}{}", options::SETTINGS_HELP)?;
        return Ok(None);
    };
    let listener = listen(port)?;
    let keys = Keys::new(listener.local_addr()?.port())?;
    writeln!(&*main.stdout, "{}", keys.address(&keys.token))?;
    let listener = Descriptor::from(listener).nonblocking()?;
    let site = Site { listener, keys, options, cwd: main.cwd.clone() };
    Ok(Some((site, opens_browser)))
}

fn listen(port: u16) -> Result<TcpListener> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
        Ok(listener) => Ok(listener),
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            bail!(code::USAGE => "port {port} is in use, perhaps by another `dsh-host web`; stop that, or add `--port 0` for a free one")
        }
        Err(error) => {
            bail!(code::USAGE => "cannot listen on port {port}: {error}; add `--port 0` for a free one")
        }
    }
}

/// Other users can read a browser's command line, so that gets a ticket which works once.
fn open_browser(site: &Site) -> Result<String> {
    let ticket = auth::secret()?;
    if let Err(error) = open::that_detached(site.keys.address(&ticket)) {
        tracing::warn!("no browser could be started ({error}); open the address yourself");
    }
    Ok(ticket)
}

fn listener_of(open: &Descriptor) -> Result<TcpListener> {
    Ok(std::os::fd::OwnedFd::from(open.try_clone()?).into())
}
