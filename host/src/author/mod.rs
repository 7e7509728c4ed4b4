//! `dsh-host plugin`: from a template to an installed library.

mod archive;
mod build;
mod check;
mod dev;
mod examine;
mod install;
mod new;
mod settings;

use crate::bundle::Bundle;
use crate::{home, logging};
use dsh_abi::Result;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a plugin from a template, with a copy of the SDK
    New {
        dir: PathBuf,
        #[arg(long, value_enum, default_value_t)]
        lang: new::Language,
        #[arg(long, value_enum, default_value_t)]
        kind: new::Kind,
    },
    /// Rebuild on every save, and swap the result into the running agents
    ///
    /// If no host is running, this runs the folder's profile.yml.
    Dev {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Describe a library, and try starting, reloading and stopping it
    Check {
        /// A library, a source folder, or the name of a bundled plugin
        file: String,
        /// A value of its config; may be repeated
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<String>,
        #[arg(long)]
        json: bool,
    },
    /// Build a release, and make a bundle to ship
    Pack {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// The same plugin, built for another platform; may be repeated
        #[arg(long, value_name = "FILE")]
        library: Vec<PathBuf>,
        /// The default is NAME-VERSION.tar.gz
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Install or upgrade a plugin, and enable it
    Add {
        /// A library, a bundle, a source folder, or the URL of a bundle or a git repository
        #[arg(value_name = "FILE|DIR|URL")]
        source: String,
        /// Only for this profile; may be repeated. The default is all that extend `base`
        #[arg(long)]
        profile: Vec<String>,
        /// A value of its config; may be repeated. Earlier values are kept
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<String>,
    },
    /// Go back to the version before the last `add`
    Rollback { name: String },
    /// Disable a plugin, and delete its files
    Remove { name: String },
    /// Show the installed plugins
    List {
        /// One object a line
        #[arg(long)]
        json: bool,
    },
}

/// The outer error is a fault of the command line, and the inner one a failure of the work.
pub fn run(command: Command, bundle: &'static Bundle) -> anyhow::Result<Result<u8>> {
    logging::install(0);
    let home = home::locate()?;
    let done = |result: Result<()>| result.map(|()| 0);
    let runtime = crate::os::runtime()?;
    Ok(match command {
        Command::New { dir, lang, kind } => done(new::create(&dir, lang, kind, bundle)),
        Command::Dev { dir } => dev::run(&dir, &home),
        Command::Check { file, set, json } => {
            runtime.block_on(check::run(&file, &set, json, bundle))
        }
        Command::Pack { dir, library, output } => {
            done(runtime.block_on(archive::pack(&dir, library, output)))
        }
        Command::Add { source, profile, set } => {
            done(runtime.block_on(install::add(&source, &profile, &set, bundle, &home)))
        }
        Command::Rollback { name } => done(install::roll_back(&name, bundle, &home)),
        Command::Remove { name } => done(install::remove(&name, bundle, &home)),
        Command::List { json } => done(install::list(json, &home)),
    })
}

fn print(text: impl AsRef<str>) -> Result<()> {
    let text = dsh_abi::plain(text.as_ref().trim_end());
    crate::output::print(&(text + "\n")).map_err(dsh_abi::Error::msg)
}
