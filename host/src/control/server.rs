//! Answers `ctl`, for the user who owns the host and nobody else.

use super::{Command, Request, Response};
use crate::supervisor::{Change, Host, status};
use dsh_abi::host::Control;
use dsh_abi::plain;
use dsh_abi::wire::Message;
use dsh_abi::wire::raw::DSH_ITEM;
use dsh_abi::{Error, Result, Service, bail, code};
use std::os::unix::fs::PermissionsExt;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};

const MAX_REQUEST_BYTES: u64 = 16 << 20;
/// A client that is this many lines behind, and stuck, is dropped before it can fill the memory.
const MAX_BACKLOG: usize = 20_000;

pub fn serve(host: Rc<Host>) -> anyhow::Result<impl Future<Output = ()>> {
    let path = host.run_folder.socket();
    let listener = UnixListener::bind(&path)?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
    Ok(async move {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => _ = tokio::task::spawn_local(attend(host.clone(), socket)),
                // Out of descriptors, most likely, and the connection stays in the queue.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    })
}

async fn attend(host: Rc<Host>, socket: UnixStream) -> Result<()> {
    if socket.peer_cred()?.uid() != nix::unistd::geteuid().as_raw() {
        return Ok(());
    }
    let (input, mut output) = socket.into_split();
    let mut input = BufReader::new(input.take(MAX_REQUEST_BYTES));
    let mut line = String::new();
    input.read_line(&mut line).await?;
    let request = serde_json::from_str(&line)?;
    let result = tokio::select! {
        result = answer(&host, request, &mut output) => result,
        _hung_up = input.read_u8() => return Ok(()),
    };
    let exit = match result {
        Ok(code) => Response::Exit { code, complaint: None },
        Err(error) => {
            let code = crate::output::exit_code(&error);
            Response::Exit { code, complaint: Some(error.message) }
        }
    };
    send(&mut output, &exit).await
}

async fn send(output: &mut OwnedWriteHalf, response: &Response) -> Result<()> {
    Ok(output.write_all(format!("{}\n", serde_json::to_string(response)?).as_bytes()).await?)
}

async fn answer(
    host: &Host,
    Request { command, cwd }: Request,
    output: &mut OwnedWriteHalf,
) -> Result<u8> {
    let text = match command {
        Command::Status { json: true } => serde_json::to_string(&status::of(host))?,
        Command::Status { json: false } => plain(status::of(host).to_string().trim_end()),
        Command::Reload => plain(&host.change(Change::Accept).await?),
        Command::Set { row, name } => plain(&host.change(Change::Set { row, name, cwd }).await?),
        Command::Rollback { row } => {
            plain(&host.change(Change::Rollback { row, twice: true }).await?)
        }
        Command::Swap { library } => plain(&host.change(Change::Swap(library)).await?),
        Command::Other(mut words) => {
            let name = if words.is_empty() { String::new() } else { words.remove(0) };
            let request = Control { id: dsh_abi::message::new_id(), args: words, cwd };
            return relay(host, &name, &request, output).await;
        }
    };
    send(output, &Response::Line(text)).await?;
    Ok(0)
}

async fn relay(
    host: &Host,
    name: &str,
    request: &Control,
    output: &mut OwnedWriteHalf,
) -> Result<u8> {
    let service = format!("{}{name}", Control::NAME);
    if host.kernel.state().provider(crate::kernel::ROOT, service.as_bytes()).is_none() {
        bail!(code::USAGE => "no row of this host provides `ctl {name}`; see `dsh-host ctl --help`");
    }
    let mut call = host.kernel.call(service, Message::encode(request)?);
    loop {
        let frame = call.next().await;
        if frame.kind != DSH_ITEM {
            return frame.into_result()?.decode();
        }
        let line = Response::Line(frame.message.decode()?);
        let mut sending = std::pin::pin!(send(output, &line));
        loop {
            match tokio::time::timeout(Duration::from_secs(1), &mut sending).await {
                Ok(sent) => break sent?,
                Err(_) if call.backlog() > MAX_BACKLOG => {
                    return Err(Error::msg("the reader fell too far behind"));
                }
                Err(_) => {}
            }
        }
        host.kernel.state().credit(call.id, 1);
    }
}
