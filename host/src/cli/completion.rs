//! Shell completions. They are read from the `--help` of the command so far, so they also know the
//! options of a profile's `main`, which the host does not.

use crate::bundle::Bundle;
use std::collections::BTreeSet;
use std::process::{Command, Stdio};

pub const COMMAND: &str = "__complete";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn script(shell: Shell) -> &'static str {
    match shell {
        Shell::Bash => {
            "_dsh_host() { mapfile -t COMPREPLY < <(dsh-host __complete \"${COMP_WORDS[@]:1:COMP_CWORD}\"); }\ncomplete -o default -F _dsh_host dsh-host\n"
        }
        Shell::Zsh => {
            "_dsh_host() { local -a found=(${(f)\"$(dsh-host __complete \"${(@)words[2,CURRENT]}\")\"}); (( $#found )) && compadd -a found || _files; }\ncompdef _dsh_host dsh-host\n"
        }
        Shell::Fish => {
            "complete -c dsh-host -a '(dsh-host __complete (commandline -opc)[2..] (commandline -ct | string collect -a))'\n"
        }
    }
}

/// The ways to end the last word, a line each.
pub fn candidates(words: &[String], bundle: &Bundle) -> anyhow::Result<String> {
    let Some((last, before)) = words.split_last() else { return Ok(String::new()) };
    let mut found = BTreeSet::new();
    let profiles = bundle.profiles.iter().map(|it| it.name.to_owned());
    let typed = match before {
        [run] if run == "run" => return Ok(lines(profiles, last)),
        [run, rest @ ..] if run == "run" => rest,
        _ => before,
    };
    let path: Vec<_> = typed.iter().take_while(|word| !word.starts_with('-')).collect();
    // Only what is known to answer `--help` is run: not a file, and not what `ctl` would pass on.
    let mut help = help_of(&[])?;
    let mut commands: Vec<_> = subcommands(&help).into_iter().chain(profiles).collect();
    let mut reached = Vec::new();
    for word in path.iter().take_while(|word| **word != "help") {
        if !commands.contains(word) {
            commands.clear();
            break;
        }
        reached.push(word.as_str());
        help = help_of(&reached)?;
        commands = subcommands(&help);
        if reached == ["ctl"] && path.len() > 1 {
            commands.retain(|name| ["status", "reload", "set", "rollback"].contains(&&**name));
        }
    }
    if last.starts_with('-') {
        if path.is_empty() {
            help = help_of(&["chat"])?;
        }
        found.extend(long_options(&help));
        if matches!(reached[..], [profile] if bundle.profile(profile).is_some()) {
            found.extend(["--patch", "--dump-config", "--safe"].map(String::from));
        }
    } else if before.last().is_some_and(|option| option == "--sandbox") {
        found.extend(dsh_abi::world::SandboxMode::ALL.map(|mode| mode.to_string()));
    } else if path.len() == before.len() {
        found.extend(commands);
    }
    Ok(lines(found, last))
}

fn lines(words: impl IntoIterator<Item = String>, start: &str) -> String {
    words.into_iter().filter(|word| word.starts_with(start)).map(|word| word + "\n").collect()
}

fn help_of(path: &[&str]) -> anyhow::Result<String> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args(path).arg("--help").stdin(Stdio::null()).output()?;
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn long_options(help: &str) -> impl Iterator<Item = String> {
    let lines = help.lines().filter(|line| line.trim_start().starts_with('-'));
    let words = lines.flat_map(|line| line.split_whitespace().take(2));
    words.filter(|word| word.starts_with("--")).map(String::from)
}

/// The first words of the lines under a heading that speaks of commands.
fn subcommands(help: &str) -> Vec<String> {
    let mut names = Vec::new();
    for section in help.split("\n\n") {
        let mut lines = section.lines();
        let heading = lines.next().unwrap_or_default();
        if !heading.to_lowercase().contains("commands") || !heading.ends_with(':') {
            continue;
        }
        for line in lines.filter(|line| !line.starts_with("   ")) {
            if let Some(name) = line.split_whitespace().next() {
                names.push(name.to_owned());
            }
        }
    }
    names
}
