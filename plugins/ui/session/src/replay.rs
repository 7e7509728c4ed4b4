//! Sets up a scratch workspace, and runs `ui-replay` in a host of its own, under any profile.

use dsh_abi::host::Main;
use dsh_abi::session::SessionHeader;
use dsh_abi::{Context, Result, ResultExt, bail, code, store};
use serde_json::json;
use std::fs::File;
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
    let log = read_log(&options.id, main, ctx).await?;
    let header = SessionHeader::parse(log.lines().next().unwrap_or_default())?;
    let stdout = main.stdout.try_clone()?;
    ctx.blocking(move || replay(&options, &header, log, stdout)).await
}

/// The id may also be a file's path.
async fn read_log(id: &str, main: &Main, ctx: &Context) -> Result<String> {
    if Path::new(id).is_file() {
        let text = crate::import::read(id.as_ref(), main).context(|| id)?;
        return Ok(text.trim_start_matches('\u{feff}').into());
    }
    let read = store::Read { session: ctx.find_session(id).await?, salvage: false, tail: None };
    let mut log = String::new();
    let keep = |line: &str| {
        log.extend([line, "\n"]);
        Ok(())
    };
    ctx.read_lines(&read, keep).await?;
    Ok(log)
}

fn replay(options: &Options, header: &SessionHeader, log: String, stdout: File) -> Result<u8> {
    let scratch = tempfile::Builder::new().prefix("dsh-replay-").tempdir()?;
    let recording = scratch.path().join("recording.jsonl");
    std::fs::write(&recording, log)?;
    let copy = scratch.path().canonicalize()?.join("workspace");
    let workspace = starting_tree(options, header, &copy)?;
    let layer = scratch.path().join("replay.yml");
    std::fs::write(&layer, layer_text(options, &recording, &workspace)?)?;
    let status = host(options)?.arg("--patch").arg(layer).stdout(stdout).status()?;
    Ok(status.code().map_or(1, |code| code as u8))
}

/// The layer that puts `ui-replay` in the place of the profile's interface.
fn layer_text(options: &Options, recording: &Path, workspace: &Path) -> Result<String> {
    let has_ui = output(host(options)?.arg("--dump-config"))?.contains("- id: ui ");
    let run_tools = options.run_tools || options.from.is_some();
    let config = json!({"recording": recording, "workspace": workspace, "runTools": run_tools});
    let row = json!({"id": "session-replay", "name": "ui-replay", "config": config});
    let mut entries = vec![json!({"insert": [row]})];
    if has_ui {
        entries.push(json!({"id": "ui", "disabled": true}));
    }
    Ok(json!(entries).to_string().replace('$', "$$"))
}

fn host(options: &Options) -> Result<Command> {
    let mut host = Command::new(std::env::current_exe()?);
    host.args(["run", &options.profile]);
    for patch in &options.patch {
        host.arg("--patch").arg(patch);
    }
    Ok(host)
}

fn starting_tree(options: &Options, header: &SessionHeader, scratch: &Path) -> Result<PathBuf> {
    if let Some(folder) = &options.from {
        let folder = folder.canonicalize().context(|| folder.display())?;
        output(Command::new("cp").arg("-Rp").arg(folder).arg(scratch))?;
        return Ok(scratch.into());
    }
    if options.run_tools {
        return check_out(header, scratch);
    }
    std::fs::create_dir(scratch)?;
    Ok(scratch.into())
}

/// Clones the commit that the session started at, and gives the workspace's place in the clone.
fn check_out(header: &SessionHeader, scratch: &Path) -> Result<PathBuf> {
    let is_hash = |commit: &&String| commit.chars().all(|c| c.is_ascii_hexdigit());
    let Some(commit) = header.git_commit.as_ref().filter(is_hash) else {
        bail!(code::USAGE => "the session did not start at a git commit; name its starting tree with --from DIR");
    };
    let Some(top) = header.cwd.ancestors().find(|folder| folder.join(".git").exists()) else {
        bail!(code::USAGE => "{} is no longer in a git repository; name the starting tree with --from DIR", header.cwd.display());
    };
    let clone = ["clone", "--quiet", "--shared", "--no-checkout", "--"];
    output(Command::new("git").args(clone).args([top, scratch]))?;
    let checkout = ["checkout", "--quiet", "--detach", commit];
    output(Command::new("git").current_dir(scratch).args(checkout))?;
    let workspace: PathBuf = scratch.join(header.cwd.strip_prefix(top)?).components().collect();
    std::fs::create_dir_all(&workspace)?;
    Ok(workspace)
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
