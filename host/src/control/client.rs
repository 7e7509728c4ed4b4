//! Finds the running host of this home, and asks it.

use super::{Command, Ctl, Request, Response};
use crate::cli;
use crate::home::{self, RunFolder};
use crate::supervisor::Markers;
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
    let mut hosts = running(&home);
    hosts.retain(|(_, folder)| pid.is_none_or(|pid| folder.pid() == pid.to_string()));
    if hosts.len() > 1 {
        let pids: Vec<_> = hosts.iter().map(|(_, folder)| folder.pid()).collect();
        bail!("several hosts are running; pick one with --pid: {}", pids.join(", "));
    }
    if let Some((socket, _)) = hosts.pop() {
        return converse(socket, &Request { command, cwd: std::env::current_dir()? });
    }
    if matches!(command, Command::Reload) && pid.is_none() {
        let accepted = Markers::new(&home, "").accept_reported();
        for path in &accepted {
            cli::print(&format!("accepted {}\n", path.display()))?;
        }
        if !accepted.is_empty() {
            return Ok(0);
        }
    }
    let which = pid.map(|pid| format!(" with the process id {pid}")).unwrap_or_default();
    let home = home.display();
    cli::complain(&format_args!(
        "no host{which} is running in {home}; start one with `dsh-host run PROFILE`"
    ));
    Ok(1)
}

fn running(home: &Path) -> Vec<(UnixStream, RunFolder)> {
    RunFolder::all(home)
        .filter_map(|folder| Some((UnixStream::connect(folder.socket()).ok()?, folder)))
        .collect()
}

/// Offers a new build to every running host, and counts them.
pub fn swap_everywhere(home: &Path, library: &Path) -> usize {
    let request = Request { command: Command::Swap { library: library.into() }, cwd: home.into() };
    running(home)
        .into_iter()
        .map(|(socket, _)| converse(socket, &request))
        .filter(Result::is_ok)
        .count()
}

fn converse(mut socket: UnixStream, request: &Request) -> anyhow::Result<u8> {
    socket.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
    for line in BufReader::new(socket).lines().map_while(Result::ok) {
        match serde_json::from_str(&line)? {
            Response::Line(text) => match writeln!(std::io::stdout(), "{text}") {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(0),
                printed => printed?,
            },
            Response::Exit { code, complaint } => {
                complaint.inspect(|complaint| cli::complain(complaint));
                return Ok(code);
            }
        }
    }
    cli::complain(&"the host has ended");
    Ok(1)
}
