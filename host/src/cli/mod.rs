//! The command line.

mod completion;
mod run;

use crate::bundle::Bundle;
use crate::control::{self, Ctl};
use crate::layers::Sources;
use crate::link::worker;
use crate::output::{USAGE_ERROR, complain, exit_code, print};
use crate::{author, logging, suggest};
use anyhow::{Context, bail};
use clap::{CommandFactory, Parser, Subcommand};
use std::io::IsTerminal;

/// A coding agent whose every part is a shared library that can be replaced while it runs.
#[derive(Parser)]
#[command(name = "dsh-host", version, arg_required_else_help = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a profile: a YAML file, or a bundled name
    #[command(override_usage = "dsh-host run PROFILE [OPTIONS] [ARGS]...", after_help = RUN_OPTIONS)]
    Run {
        profile: String,
        /// For the row that provides `main`
        args: Vec<String>,
    },
    /// Inspect or change a host that is running
    Ctl(Ctl),
    /// Write, check, ship and install plugins
    #[command(subcommand, after_help = PLUGIN_EXAMPLES)]
    Plugin(author::Command),
    /// Print a script that completes these commands in a shell
    #[command(
        after_help = "Examples:\n  source <(dsh-host completions bash)\n  dsh-host completions fish | source"
    )]
    Completions { shell: completion::Shell },
}

const EXAMPLES: &str = "\
Bundled profiles, which are commands too:
  chat      Work with the agent in this terminal; the default
  headless  Do one task, and print the answer
  web       Work with agents and watch the plugins, in a browser
  sdk       Serve JSON-RPC to a program
  acp       Serve an editor
  batch     Run many tasks at once, and compare patches
  learn     Propose lessons from stored sessions
  models    List the models that you can use
  session   Work with stored sessions
  secret    Store keys
  doctor    Check this machine
  demo      Show a loop swap and a rollback

Examples:
  dsh-host --continue                   Chat on in this folder's latest session
  dsh-host demo                         Watch a loop swap and a rollback; needs no key
  dsh-host headless 'Fix the tests'     Do one task in this folder
  dsh-host run my.yml --dump-config     Show the rows that a profile gives
  dsh-host secret set DEEPSEEK_API_KEY  Store a key, in place of exporting it
  dsh-host session list                 Find a session to resume, fork or replay
  dsh-host plugin new greet             Start a plugin of your own
  dsh-host ctl set loop loop-plan       Swap the loop of the running host";

const RUN_OPTIONS: &str = "\
Host options, which come before ARGS:
      --patch FILE   Apply one more layer; may be repeated
      --dump-config  Print the composed rows, and start nothing
      --safe         Use bundled plugins only
  -v                 Log more; may be repeated. RUST_LOG works too

Examples:
  dsh-host run my.yml
  dsh-host run headless --patch strict.yml 'Fix the tests'";

const PLUGIN_EXAMPLES: &str = "\
Examples:
  dsh-host plugin new greet && cd greet && dsh-host plugin dev
  dsh-host plugin add greet-0.1.0.tar.gz";

pub struct RunOptions {
    pub sources: Sources,
    pub dump_config: bool,
    pub verbosity: usize,
    pub args: Vec<String>,
}

pub fn main(bundle: &'static Bundle) -> u8 {
    dispatch(bundle).unwrap_or_else(|error| {
        complain(&format_args!("{error:#}"));
        USAGE_ERROR
    })
}

fn dispatch(bundle: &'static Bundle) -> anyhow::Result<u8> {
    let mut words = Vec::new();
    for word in std::env::args_os().skip(1) {
        match word.into_string() {
            Ok(word) => words.push(word),
            Err(word) => bail!("the argument {word:?} is not UTF-8"),
        }
    }
    if let [command, setup] = &words[..]
        && command == worker::COMMAND
    {
        return worker::run(setup);
    }
    if let [command, typed @ ..] = &words[..]
        && command == completion::COMMAND
    {
        print(&completion::candidates(typed, bundle)?)?;
        return Ok(0);
    }
    if let Some(options) = run_options(&words, bundle)? {
        logging::install(options.verbosity);
        return run::run(options, bundle);
    }
    match Cli::parse().command {
        Command::Run { .. } => bail!("name a profile first: dsh-host run PROFILE [OPTIONS] [ARGS]"),
        Command::Completions { shell } => {
            print(completion::script(shell))?;
            Ok(0)
        }
        Command::Ctl(ctl) => control::ask(ctl),
        Command::Plugin(command) => match author::run(command, bundle)? {
            Ok(code) => Ok(code),
            Err(error) => {
                complain(&error);
                Ok(exit_code(&error))
            }
        },
    }
}

/// Reads the ways to run a profile. The host's options end at the first word that it does not
/// know, and the rest, `--help` included, is for the profile's `main`.
fn run_options(words: &[String], bundle: &Bundle) -> anyhow::Result<Option<RunOptions>> {
    let mut sources = Sources::default();
    let mut dump_config = false;
    let mut verbosity = 0;
    let mut profile = None;
    let mut after_run = false;
    let mut rest = words;
    while let Some((word, mut after)) = rest.split_first() {
        let (option, joined) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word.as_str(), None),
        };
        let mut value = || {
            let value = joined.or_else(|| after.split_off_first().map(String::as_str));
            value.map(str::to_owned).with_context(|| format!("`{option}` needs a value"))
        };
        match option {
            "--patch" => sources.patches.push(std::path::absolute(value()?)?),
            "--profile" if profile.is_none() => profile = Some(value()?),
            "--dump-config" => dump_config = true,
            "--safe" => sources.safe = true,
            "-v" | "-vv" | "-vvv" => verbosity += option.len() - 1,
            "--verbose" => verbosity += 1,
            _ if profile.is_some() => break,
            "-h" | "--help" | "-V" | "--version" => return Ok(None),
            _ if word.starts_with('-') => break,
            "run" if !after_run => after_run = true,
            _ if after_run || bundle.profile(word).is_some() => profile = Some(word.clone()),
            _ => {
                check_command(word, bundle)?;
                return Ok(None);
            }
        }
        rest = after;
    }
    let chats = !after_run && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    sources.profile = match profile {
        Some(profile) => profile,
        None if chats => "chat".into(),
        None => return Ok(None),
    };
    Ok(Some(RunOptions { sources, dump_config, verbosity, args: rest.to_vec() }))
}

fn check_command(word: &str, bundle: &Bundle) -> anyhow::Result<()> {
    let cli = Cli::command();
    let commands = cli.get_subcommands().map(|command| command.get_name()).chain(["help"]);
    let known: Vec<_> =
        commands.chain(bundle.profiles.iter().map(|profile| profile.name)).collect();
    if known.contains(&word) {
        return Ok(());
    }
    if crate::layers::is_layer_path(word) {
        bail!("to run that profile, use: dsh-host run {word}");
    }
    let hint = suggest::instead_of(word, known);
    bail!("there is no command `{word}` (a task goes after `chat` or `headless`); {hint}")
}
