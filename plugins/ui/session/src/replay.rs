//! Sets up a scratch workspace, and runs `ui-replay` in a host of its own, under any profile.

use dsh_abi::host::Main;
use dsh_abi::session::SessionHeader;
use dsh_abi::{Context, Result, ResultExt, bail, code};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(clap::Args)]
pub struct Options {
    /// A stored session, or a file from `export`
    id: String,
    /// The profile to run it under. Its row `ui` is left out
    #[arg(long, default_value = "headless")]
    profile: String,
    /// One more layer; may be repeated
    #[arg(long, value_name = "FILE")]
    patch: Vec<PathBuf>,
    /// Really run the tools, in a scratch copy of the commit that the log records
    #[arg(long)]
    run_tools: bool,
    /// Really run them, in a scratch copy of this folder
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
}

pub async fn run(options: Options, main: &Main, ctx: &Context) -> Result<u8> {
    let mut lines = String::new();
    if Path::new(&options.id).is_file() {
        lines = crate::import::read(options.id.as_ref(), main)
            .context(|| &options.id)?
            .trim_start_matches('\u{feff}')
            .into();
    } else {
        let read = dsh_abi::store::Read {
            session: ctx.find_session(&options.id).await?,
            salvage: false,
            tail: None,
        };
        let keep = |line: &str| {
            lines.extend([line, "\n"]);
            Ok(())
        };
        ctx.read_lines(&read, keep).await?;
    }
    let header = SessionHeader::parse(lines.lines().next().unwrap_or_default())?;
    let stdout = main.stdout.try_clone()?;
    ctx.blocking(move || {
        let scratch = tempfile::Builder::new().prefix("dsh-replay-").tempdir()?;
        let recording = scratch.path().join("recording.jsonl");
        let layer = scratch.path().join("replay.yml");
        std::fs::write(&recording, lines)?;
        let workspace = starting_tree(&options, &header, &scratch.path().canonicalize()?.join("workspace"))?;

        let host = || -> Result<Command> {
            let mut host = Command::new(std::env::current_exe()?);
            host.args(["run", &options.profile]).args(options.patch.iter().flat_map(|patch| [Path::new("--patch"), patch]));
            Ok(host)
        };
        let has_ui = output(host()?.arg("--dump-config"))?.contains("- id: ui ");
        let config = json!({"recording": recording, "workspace": workspace, "runTools": options.run_tools || options.from.is_some()});
        let mut entries = vec![json!({"insert": [{"id": "session-replay", "name": "ui-replay", "config": config}]})];
        entries.extend(has_ui.then(|| json!({"id": "ui", "disabled": true})));
        std::fs::write(&layer, json!(entries).to_string().replace('$', "$$"))?;
        Ok(host()?.arg("--patch").arg(layer).stdout(stdout).status()?.code().map_or(1, |code| code as u8))
    })
    .await
}

fn starting_tree(options: &Options, header: &SessionHeader, scratch: &Path) -> Result<PathBuf> {
    match (
        &options.from,
        header.git_commit.as_ref().filter(|commit| commit.chars().all(|c| c.is_ascii_hexdigit())),
    ) {
        (Some(folder), _) => {
            _ = output(
                Command::new("cp")
                    .arg("-Rp")
                    .arg(folder.canonicalize().context(|| folder.display())?)
                    .arg(scratch),
            )?
        }
        (None, _) if !options.run_tools => std::fs::create_dir(scratch)?,
        (None, None) => {
            bail!(code::USAGE => "the session did not start at a git commit; name its starting tree with --from DIR")
        }
        (None, Some(commit)) => {
            let Some(top) = header.cwd.ancestors().find(|folder| folder.join(".git").exists())
            else {
                bail!(code::USAGE => "{} is no longer in a git repository; name the starting tree with --from DIR", header.cwd.display());
            };
            output(
                Command::new("git")
                    .args(["clone", "--quiet", "--shared", "--no-checkout", "--"])
                    .args([top, scratch]),
            )?;
            output(
                Command::new("git")
                    .current_dir(scratch)
                    .args(["checkout", "--quiet", "--detach", commit]),
            )?;
            let workspace: PathBuf =
                scratch.join(header.cwd.strip_prefix(top)?).components().collect();
            return Ok(std::fs::create_dir_all(&workspace).map(|()| workspace)?);
        }
    }
    Ok(scratch.into())
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output =
        command.stderr(Stdio::inherit()).output().context(|| format!("cannot run `{program}`"))?;
    if !output.status.success() {
        bail!(code::USAGE => "the replay could not be set up, for the reason above");
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
