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
    if let Command::Other(words) = &mut command {
        pid = take_pid(words).or(pid);
    }
    let home = home::locate()?;
    if let Err(error) = home.read_dir()
        && error.kind() == ErrorKind::PermissionDenied
    {
        bail!("cannot look for hosts in {}: {error}", home.display());
    }
    let mut hosts = running(&home);
    let pids: Vec<_> = hosts.iter().map(|(_, folder)| folder.pid().to_string()).collect();
    let pids = pids.join(", ");
    if let Some(pid) = pid {
        hosts.retain(|(_, folder)| folder.pid() == pid.to_string());
    }
    if hosts.len() > 1 {
        bail!("several hosts are running; pick one with --pid: {pids}");
    }
    if let Some((socket, _)) = hosts.pop() {
        let request = Request { command, cwd: std::env::current_dir()? };
        return converse(socket, &request, &mut std::io::stdout());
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
    let way_out = if pids.is_empty() {
        "start one with `dsh-host run PROFILE`".into()
    } else {
        format!("those that are have {pids}")
    };
    output::complain(&format_args!("no host{which} is running in {home}; {way_out}"));
    Ok(1)
}

/// Removes `--pid N` from the words of a plugin's command, which clap does not read.
fn take_pid(words: &mut Vec<String>) -> Option<u32> {
    let at = words.iter().take_while(|word| *word != "--").position(|word| word == "--pid")?;
    let pid = words.get(at + 1).and_then(|number| number.parse().ok());
    words.drain(at..words.len().min(at + 2));
    pid
}

fn running(home: &Path) -> Vec<(UnixStream, RunFolder)> {
    let mut hosts = Vec::new();
    for folder in RunFolder::all(home) {
        if let Ok(socket) = UnixStream::connect(folder.socket()) {
            hosts.push((socket, folder));
        }
    }
    hosts
}

/// Offers a new build to every running host, and counts them. Our `own` reports by itself.
pub fn swap_everywhere(home: &Path, library: &Path, own: Option<u32>) -> usize {
    let request = Request { command: Command::Swap { library: library.into() }, cwd: home.into() };
    let mut count = 0;
    for (socket, folder) in running(home) {
        let answered = if folder.pid().parse().ok() == own {
            converse(socket, &request, &mut std::io::sink())
        } else {
            converse(socket, &request, &mut std::io::stdout())
        };
        if answered.is_ok() {
            count += 1;
        }
    }
    count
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
                if let Some(complaint) = complaint {
                    output::complain(&complaint);
                }
                return Ok(code);
            }
        }
    }
    output::complain(&"the host has ended");
    Ok(1)
}
