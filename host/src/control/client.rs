//! Finds the running host of this home, and asks it.

use super::{Command, Ctl, Request, Response};
use crate::files::Markers;
use crate::home::{self, RunFolder};
use crate::output;
use anyhow::bail;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

pub fn ask(Ctl { mut pid, mut command }: Ctl) -> anyhow::Result<u8> {
    if let Command::Other(words) = &mut command
        && let Some(at) =
            words.iter().take_while(|word| *word != "--").position(|word| word == "--pid")
    {
        pid = words.get(at + 1).and_then(|number| number.parse().ok()).or(pid);
        words.drain(at..words.len().min(at + 2));
    }
    let home = home::locate()?;
    if let Err(error) = home.read_dir()
        && error.kind() == ErrorKind::PermissionDenied
    {
        bail!("cannot look for hosts in {}: {error}", home.display());
    }
    let mut hosts = running(&home);
    let pids =
        hosts.iter().map(|(_, folder)| folder.pid().to_string()).collect::<Vec<_>>().join(", ");
    hosts.retain(|(_, folder)| pid.is_none_or(|pid| folder.pid() == pid.to_string()));
    if hosts.len() > 1 {
        bail!("several hosts are running; pick one with --pid: {pids}");
    }
    if let Some((socket, _)) = hosts.pop() {
        return converse(
            socket,
            &Request { command, cwd: std::env::current_dir()? },
            &mut std::io::stdout(),
        );
    }
    if matches!(command, Command::Reload) && pid.is_none() {
        let accepted = Markers::new(&home, "").accept_reported();
        for path in &accepted {
            output::print(&format!("accepted {}\n", path.display()))?;
        }
        if !accepted.is_empty() {
            return Ok(0);
        }
    }
    let which = pid.map(|pid| format!(" with the process id {pid}")).unwrap_or_default();
    let home = home.display();
    let way_out = match pids.is_empty() {
        true => "start one with `dsh-host run PROFILE`".into(),
        false => format!("those that are have {pids}"),
    };
    output::complain(&format_args!("no host{which} is running in {home}; {way_out}"));
    Ok(1)
}

fn running(home: &Path) -> Vec<(UnixStream, RunFolder)> {
    RunFolder::all(home)
        .filter_map(|folder| Some((UnixStream::connect(folder.socket()).ok()?, folder)))
        .collect()
}

/// Offers a new build to every running host, and counts them. Our `own` reports by itself.
pub fn swap_everywhere(home: &Path, library: &Path, own: Option<u32>) -> usize {
    let request = Request { command: Command::Swap { library: library.into() }, cwd: home.into() };
    running(home)
        .into_iter()
        .map(|(socket, folder)| match folder.pid().parse().ok() == own {
            true => converse(socket, &request, &mut std::io::sink()),
            false => converse(socket, &request, &mut std::io::stdout()),
        })
        .filter(Result::is_ok)
        .count()
}

fn converse(mut socket: UnixStream, request: &Request, out: &mut impl Write) -> anyhow::Result<u8> {
    socket.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
    for line in BufReader::new(socket).lines().map_while(Result::ok) {
        match serde_json::from_str(&line)? {
            Response::Line(text) => match writeln!(out, "{text}") {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(0),
                printed => printed?,
            },
            Response::Exit { code, complaint } => {
                complaint.inspect(|complaint| output::complain(complaint));
                return Ok(code);
            }
        }
    }
    output::complain(&"the host has ended");
    Ok(1)
}
