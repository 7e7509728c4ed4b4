//! The child process that runs one instance, and passes its frames over standard input.

use super::{Input, Link, Local, open_inbox, socket};
use crate::loader::{self, Manifest};
use dsh_abi::host::Prelude;
use dsh_abi::wire::raw::{DSH_FAIL, DSH_REPLY, DSH_START};
use dsh_abi::wire::{Frame, Message, Start};
use dsh_abi::{Result, ResultExt, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use tokio::sync::mpsc::UnboundedReceiver;

pub const COMMAND: &str = "__worker";
const ROW: u64 = u64::MAX;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub library: PathBuf,
    pub member: Option<String>,
    pub preludes: Vec<Prelude>,
}

/// The first frame from a worker.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub manifest: Manifest,
    pub reports: Vec<Value>,
}

pub fn run(setup: &str) -> anyhow::Result<u8> {
    let setup: Setup = serde_json::from_str(setup)?;
    crate::os::detach_from_terminal_and_follow_parent();
    let (input, _) = crate::os::take_standard_streams()?;
    let mut socket = UnixStream::from(input);
    let mut inbox = open_inbox();
    let loaded = load(&setup, &mut inbox);
    let hello = loaded.as_ref().map_err(Clone::clone).and_then(|(_, hello)| Message::encode(hello));
    let mut bytes = Vec::new();
    socket::encode(&Frame::answer(0, hello), &mut bytes);
    socket.write_all(&bytes)?;
    let Ok((plugin, _)) = loaded else { return Ok(1) };
    crate::os::runtime()?.block_on(serve(Local::open(plugin, ROW), socket, inbox))?;
    Ok(0)
}

fn load(setup: &Setup, inbox: &mut UnboundedReceiver<Input>) -> Result<(loader::Plugin, Hello)> {
    // Opened first, since a prelude may hide its folder.
    let library = File::open(&setup.library).context(|| setup.library.display())?;
    let enter = |(prelude, id)| enter(prelude, id, inbox);
    let reports = setup.preludes.iter().zip(1..).map(enter).collect::<Result<_>>()?;
    let plugin =
        loader::open(&crate::os::path_of(&library, &setup.library), setup.member.as_deref())?;
    let hello = Hello { manifest: plugin.manifest.clone(), reports };
    Ok((plugin, hello))
}

/// Starts a prelude while the process has one thread and no event loop.
fn enter(prelude: &Prelude, id: u64, inbox: &mut UnboundedReceiver<Input>) -> Result<Value> {
    let name = prelude.library.to_string_lossy();
    let (file, member) = loader::split_member(&name);
    let mut instance = Local::open(loader::open(file.as_ref(), member)?, id);
    let start = Start { prelude: Some(prelude.input.clone()), ..Start::default() };
    instance.deliver(&Frame { message: Message::encode(&start)?, ..Frame::new(DSH_START, 1) });
    while let Ok(input) = inbox.try_recv() {
        if let Input::Frame(from, frame) = input
            && from == id
            && matches!(frame.kind, DSH_REPLY | DSH_FAIL)
        {
            return frame.into_result()?.decode();
        }
    }
    bail!("the prelude `{}` did not finish at once", instance.manifest().name)
}

async fn serve(
    mut instance: Local,
    socket: UnixStream,
    mut inbox: UnboundedReceiver<Input>,
) -> std::io::Result<()> {
    let (mut reader, writer) = socket::split(socket)?;
    // A task rather than the main future, which the scheduler would wake with a system call.
    let relay = tokio::task::spawn_local(async move {
        loop {
            tokio::select! {
                biased;
                Some(Input::Frame(from, frame)) = inbox.recv() => {
                    if from == ROW && let Some(frame) = instance.serve_locally(frame) {
                        writer.send(&frame);
                    }
                }
                frame = reader.next() => match frame? {
                    Some(frame) => instance.deliver(&frame),
                    None => return Ok(()),
                },
            }
        }
    });
    relay.await?
}
