//! A host's life: boot, `main` or a signal, and shutdown.

use super::RunOptions;
use crate::bundle::Bundle;
use crate::output;
use crate::supervisor::{self, Host};
use crate::{control, home, layers, os};
use anyhow::{anyhow, bail};
use dsh_abi::Service;
use dsh_abi::host::Main;
use dsh_abi::wire::Message;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tokio::signal::unix::{SignalKind, signal};

const INTERRUPTED: u8 = 130;

pub fn run(options: RunOptions, bundle: &'static Bundle) -> anyhow::Result<u8> {
    let home = home::locate()?;
    if options.dump_config {
        let rows = layers::compose(&options.sources, bundle, &home, &mut layers::read_file)
            .map_err(|error| anyhow!("{error}"))?;
        output::print(&layers::dump(&rows)?)?;
        return Ok(0);
    }
    let cwd = std::env::current_dir()
        .map_err(|error| anyhow!("the current folder cannot be used: {error}"))?;
    let (stdin, stdout) = os::take_standard_streams()?;
    os::restore_terminal_after_a_crash(&stdin);
    let main = Main { args: options.args, cwd, stdin: stdin.into(), stdout: stdout.into() };
    let runtime = crate::os::runtime()?;
    let life = runtime.spawn_local(async move {
        let mut signals = Signals::listen()?;
        let host = Host::new(options.sources, bundle, home)?;
        host.is_attended.set(true);
        let outcome = live(&host, main, &mut signals).await;
        host.shut_down().await;
        outcome
    });
    let outcome = runtime.block_on(life)?;
    // Every row has been unwound, and the system frees the rest faster than we could.
    std::mem::forget(runtime);
    outcome
}

async fn live(host: &Rc<Host>, main: Main, signals: &mut Signals) -> anyhow::Result<u8> {
    host.boot().await.map_err(|error| anyhow!("{error}"))?;
    if let Some(first) = main.args.first()
        && !host.has_main()
    {
        bail!(
            "no row of this profile provides `main`, so nothing takes `{first}`; to run a task, extend `headless`"
        );
    }
    tokio::task::spawn_local(control::serve(host.clone())?);
    tokio::task::spawn_local(supervisor::watch(host.clone()));
    if !host.has_main() && std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        output::complain(
            &"running; give it work with `dsh-host ctl send TASK`, and follow it with `ctl tail`",
        );
    }
    // The call is not dropped on a signal, so that the interface can report how the work ended.
    let mut finished = tokio::task::spawn_local(run_main(host.clone(), main));
    tokio::select! {
        code = &mut finished => Ok(code?),
        number = signals.next() => Ok(if number == SIGINT || host.has_main() { INTERRUPTED } else { 0 }),
    }
}

async fn run_main(host: Rc<Host>, main: Main) -> u8 {
    while !host.has_main() {
        host.reloaded.notified().await;
    }
    let call =
        async { host.kernel.call(Main::NAME, Message::encode(&main)?).result().await?.decode() };
    call.await.unwrap_or_else(|error| {
        if !os::exiting() {
            output::complain(&error);
        }
        output::exit_code(&error)
    })
}

struct Signals([(i32, tokio::signal::unix::Signal); 3]);

impl Signals {
    /// The second signal ends the process from its handler, even if a row has stalled the thread.
    fn listen() -> std::io::Result<Self> {
        let signalled = Arc::new(AtomicBool::new(false));
        let listen = |number| {
            signal_hook::flag::register_conditional_shutdown(
                number,
                INTERRUPTED.into(),
                signalled.clone(),
            )?;
            signal_hook::flag::register(number, signalled.clone())?;
            signal(SignalKind::from_raw(number)).map(|stream| (number, stream))
        };
        Ok(Self([listen(SIGINT)?, listen(SIGTERM)?, listen(SIGHUP)?]))
    }

    async fn next(&mut self) -> i32 {
        let waits = self.0.iter_mut().map(|(number, stream)| {
            Box::pin(async { stream.recv().await.map_or(0, |()| *number) })
        });
        futures_util::future::select_all(waits).await.0
    }
}
