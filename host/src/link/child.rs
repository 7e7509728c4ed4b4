//! The host's end of an instance that runs in a process of its own.

use super::socket::{self, Reader, Writer};
use super::worker::{self, Hello, Setup};
use super::{DEADLINE, Id, Input, Link, post};
use crate::loader::{Library, Manifest};
use dsh_abi::host::Launch;
use dsh_abi::wire::Frame;
use dsh_abi::{Error, Result, ResultExt, bail, code};
use futures_util::future::LocalBoxFuture;
use nix::sys::signal::Signal;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::rc::Rc;
use std::time::Duration;
use tokio::process::Command;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// How long a process may live on after its socket has closed.
const GRACE: Duration = Duration::from_secs(2);

pub struct Child {
    pub hello: Hello,
    pub pid: Option<u32>,
    writer: Writer,
    kill: Rc<Notify>,
    reaped: JoinHandle<()>,
}

impl Child {
    /// Starts a process, and waits until it has loaded the library.
    pub async fn spawn(id: Id, library: &Library, launch: &Launch) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut process =
            command(library, launch, theirs)?.spawn().context(|| match launch.wrapper.first() {
                Some(program) => format!("cannot run `{program}`"),
                None => "cannot start a process for it".into(),
            })?;
        let (mut reader, writer) = socket::split(ours)?;
        let hello = match timeout(DEADLINE, reader.next()).await {
            Ok(Ok(Some(frame))) => frame.into_result().and_then(|message| message.decode()),
            Ok(_) => {
                let cause = reap(&mut process, GRACE).await;
                bail!(code::CRASHED => "the process that was loading it {cause}")
            }
            Err(_) => Err(Error::msg(format_args!("loading it took over {DEADLINE:?}"))),
        };
        if hello.is_err() {
            reap(&mut process, Duration::ZERO).await;
        }
        let hello = hello?;
        let pid = process.id();
        let kill = Rc::new(Notify::new());
        let reaped = tokio::task::spawn_local(attend(id, process, reader, kill.clone()));
        Ok(Self { hello, pid, writer, kill, reaped })
    }

    /// Loads a library in a process that is then ended.
    pub async fn try_loading(library: &Library) -> Result<Manifest> {
        let child = Self::spawn(0, library, &Launch::default()).await?;
        let manifest = child.hello.manifest.clone();
        child.end().await;
        Ok(manifest)
    }

    pub fn kill(&self) {
        self.kill.notify_one();
    }

    async fn end(self) {
        let Self { writer, kill, mut reaped, .. } = self;
        drop(writer);
        if timeout(GRACE, &mut reaped).await.is_err() {
            kill.notify_one();
            let _ = reaped.await;
        }
    }
}

impl Link for Child {
    fn deliver(&mut self, frame: &Frame) {
        self.writer.send(frame);
    }

    fn manifest(&self) -> &Manifest {
        &self.hello.manifest
    }

    fn process(&self) -> Option<&Child> {
        Some(self)
    }

    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.end())
    }
}

fn command(library: &Library, launch: &Launch, socket: UnixStream) -> Result<Command> {
    let mut command = match launch.wrapper.split_first() {
        Some((program, arguments)) => {
            let mut command = Command::new(program);
            command.args(arguments).arg(std::env::current_exe()?);
            command
        }
        None => {
            let mut command = Command::new(crate::os::own_executable()?);
            command.arg0("dsh-host");
            command
        }
    };
    let setup = Setup {
        library: library.path.canonicalize()?,
        member: library.member.clone(),
        preludes: launch.preludes.clone(),
    };
    command.arg(worker::COMMAND).arg(serde_json::to_string(&setup)?);
    if let Some(env) = &launch.env {
        command.env_clear().envs(env);
    }
    command.stdout(OwnedFd::from(socket.try_clone()?)).stdin(OwnedFd::from(socket));
    command.kill_on_drop(true);
    Ok(command)
}

async fn attend(id: Id, mut process: tokio::process::Child, mut reader: Reader, kill: Rc<Notify>) {
    let relay = async {
        while let Some(frame) = reader.next().await? {
            post(Input::Frame(id, frame));
        }
        std::io::Result::Ok(())
    };
    let cause = tokio::select! {
        ended = relay => match ended {
            Ok(()) => reap(&mut process, GRACE).await,
            Err(error) => format!("{error}, and {}", reap(&mut process, Duration::ZERO).await),
        },
        () = kill.notified() => reap(&mut process, Duration::ZERO).await,
    };
    post(Input::Lost(id, cause));
}

/// Waits for the process, kills it after `patience`, and says how it ended.
async fn reap(process: &mut tokio::process::Child, patience: Duration) -> String {
    if timeout(patience, process.wait()).await.is_err() {
        let _ = process.start_kill();
    }
    match process.wait().await {
        Ok(status) => match status.signal().and_then(|number| Signal::try_from(number).ok()) {
            Some(signal) => format!("was killed by {signal}"),
            None => format!("ended with {status}"),
        },
        Err(error) => format!("was lost: {error}"),
    }
}
