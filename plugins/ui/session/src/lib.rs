//! `dsh-host session`. Only `fork`, `import`, `repair` and `delete` write.

mod import;
mod out;
mod overview;
mod rebuild;
mod repair;
mod replay;
mod show;

use clap::Parser;
use dsh_abi::host::Main;
use dsh_abi::{Call, Context, Error, Result, code, session, store};
use out::Out;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  dsh-host session list --here
  dsh-host session export 3f2a --format markdown > notes.md
  dsh-host --resume $(dsh-host session fork 3f2a --turn 2)";

/// Work with stored sessions. The start of an ID will do.
#[derive(Parser)]
#[command(name = "dsh-host session", no_binary_name = true, bin_name = "dsh-host session", after_help = EXAMPLES)]
enum Command {
    /// Show each session's title, age, workspace, tokens and cost
    List {
        /// One object a line
        #[arg(long)]
        json: bool,
        /// Only those of the current folder
        #[arg(long)]
        here: bool,
    },
    /// Print the whole conversation, compacted parts included
    Show {
        id: String,
        /// Print what the model was sent in this step, counted from 1 through the session
        #[arg(long, value_name = "N")]
        step: Option<usize>,
    },
    /// Print the log as plain JSON lines, or the conversation as Markdown
    Export {
        id: String,
        #[arg(long, default_value = "jsonl", value_parser = ["jsonl", "markdown"])]
        format: String,
    },
    /// Add a log from `export`, or from DeepSeek Harness, and print its id
    Import {
        /// A log, compressed or not, its folder, or `-`
        file: PathBuf,
        /// Its workspace from now on
        #[arg(long, value_name = "DIR")]
        cwd: Option<PathBuf>,
    },
    /// Copy a session up to the end of a turn, and print the copy's id
    Fork {
        id: String,
        /// The default is the last one that has ended
        #[arg(long, value_name = "N")]
        turn: Option<u32>,
    },
    /// Run a session again, with its log as the model, and stop at the first difference
    Replay(replay::Options),
    /// Show tokens, the cache's hit rate, cost, and time by tool
    Stats {
        /// The default is all sessions
        id: Option<String>,
        #[arg(long)]
        json: bool,
    },
    /// Find text in the messages of all sessions, in upper or lower case
    Search { text: String },
    /// Save all that can be read of a damaged log, and keep the original
    Repair { id: String },
    /// Delete a session for good
    Delete { id: String },
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<session::Restore>();
    ctx.provide(main);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn main(main: Main, call: Call<Main>) -> Result<u8> {
    let mut out = Out::new(main.stdout.clone());
    let ended = parse_and_run(&main, &mut out, &call).await;
    out.finish(ended)
}

async fn parse_and_run(main: &Main, out: &mut Out, ctx: &Context) -> Result<u8> {
    match Command::try_parse_from(&main.args) {
        Ok(command) => run(command, main, out, ctx).await,
        Err(error) if error.use_stderr() => {
            let text = error.to_string();
            Err(Error::new(code::USAGE, text.trim_start_matches("error: ").trim_end()))
        }
        Err(help) => {
            out.text(help.to_string().trim_end())?;
            Ok(0)
        }
    }
}

async fn run(command: Command, main: &Main, out: &mut Out, ctx: &Context) -> Result<u8> {
    let read = async |id: &str| ctx.read_log(&ctx.find_session(id).await?).await;
    match command {
        Command::List { json, here } => {
            overview::list(here.then(|| main.cwd.clone()), json, out, ctx).await?
        }
        Command::Stats { id, json } => overview::stats(id, json, out, ctx).await?,
        Command::Search { text } => return overview::search(&text, out, ctx).await,
        Command::Show { id, step: None } => show::conversation(&read(&id).await?, false, out)?,
        Command::Show { id, step: Some(step) } => show::request(&read(&id).await?.1, step, out)?,
        Command::Export { id, format } if format == "markdown" => {
            show::conversation(&read(&id).await?, true, out)?
        }
        Command::Export { id, .. } => {
            let request =
                store::Read { session: ctx.find_session(&id).await?, salvage: false, tail: None };
            ctx.read_lines(&request, |line| out.json(line)).await?;
        }
        Command::Import { file, cwd } => out.text(&import::import(&file, cwd, main, ctx).await?)?,
        Command::Fork { id, turn } => {
            let session = ctx.find_session(&id).await?;
            let copy = ctx.call(&session::Fork { session, turn }).await?;
            out.text(&copy)?;
        }
        Command::Repair { id } => {
            let session = ctx.find_session(&id).await?;
            out.text(&repair::repair(&session, main, ctx).await?)?;
        }
        Command::Replay(options) => return replay::run(options, main, ctx).await,
        Command::Delete { id } => {
            let session = ctx.find_session(&id).await?;
            ctx.call(&store::Delete { session: session.clone() }).await?;
            out.text(&format!("Deleted {session}."))?;
        }
    }
    Ok(0)
}
