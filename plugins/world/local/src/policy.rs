//! What a grant means on this machine.

use crate::Config;
use dsh_abi::sandbox::Policy;
use dsh_abi::secrets::{has_password, looks_secret};
use dsh_abi::world::{Grant, SandboxMode};
use dsh_abi::{Context, Error, Result, ResultExt, code};
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Where credentials are kept. People export keys in their shell's start-up files, and type them.
const HIDDEN: &str = "\
    ~/.ssh ~/.gnupg ~/.aws ~/.azure ~/.config/gcloud ~/.config/gh ~/.config/glab-cli ~/.config/hub \
    ~/.config/rclone ~/.config/op ~/.config/doctl ~/.oci ~/.kube ~/.docker ~/.terraform.d \
    ~/.vault-token ~/.netrc ~/.git-credentials ~/.config/git/credentials ~/.npmrc ~/.pypirc \
    ~/.cargo/credentials ~/.cargo/credentials.toml ~/.gem/credentials ~/.pgpass ~/.my.cnf ~/.s3cfg \
    ~/.cache/huggingface/token ~/.password-store ~/.local/share/keyrings ~/Library/Keychains \
    ~/.mozilla ~/.config/google-chrome ~/.config/chromium ~/.dsh ~/.dsh-host ~/.codex ~/.claude \
    ~/.claude.json ~/.gemini ~/.pi ~/.env ~/.bashrc ~/.bash_profile ~/.profile ~/.zshrc ~/.zshenv \
    ~/.zprofile ~/.config/fish ~/.bash_history ~/.zsh_history /etc/shadow /etc/shadow- /etc/gshadow \
    /etc/ssl/private /run/secrets";

/// Nothing may wait for a terminal. An editor that changes nothing keeps a prepared commit message,
/// and makes git give up on an empty one.
const QUIET: [(&str, &str); 9] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DSH_SHELL", "1"),
];

pub fn check(config: &Config) -> Result<()> {
    for (key, paths) in [("writable", &config.writable), ("hidden", &config.hidden)] {
        if let Some(at) =
            paths.iter().position(|path| !path.is_absolute() && !path.starts_with("~"))
        {
            let error = Error::new(code::BAD_CONFIG, "the path must start with `/` or `~/`");
            return Err(error.with("path", vec![key.to_owned(), at.to_string()]));
        }
    }
    Ok(())
}

/// The user's home by `HOME` and by the password file, which programs such as ssh go by.
fn user_homes() -> Vec<PathBuf> {
    let listed =
        nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.dir);
    let mut homes: Vec<_> =
        std::env::home_dir().into_iter().chain(listed).map(|home| real(&home)).collect();
    homes.dedup();
    homes
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn expand(path: &Path, homes: &[PathBuf]) -> Vec<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => homes.iter().map(|home| real(&home.join(rest))).collect(),
        Err(_) => vec![real(path)],
    }
}

fn holds_home(workspace: &Path) -> bool {
    std::env::home_dir().is_some_and(|home| real(&home).starts_with(real(workspace)))
}

/// The first writable folder is the temporary one.
pub fn resolve(grant: &Grant, temporary: &Path, config: &Config, ctx: &Context) -> Result<Policy> {
    let workspace = grant
        .workspace
        .canonicalize()
        .context(|| format!("the workspace {}", grant.workspace.display()))?;
    let (homes, mut writable) = (user_homes(), vec![temporary.to_owned()]);
    if grant.mode != SandboxMode::ReadOnly {
        writable.extend((!holds_home(&workspace)).then(|| workspace.clone()));
        writable.extend(
            config.writable.iter().flat_map(|path| expand(path, &homes[..homes.len().min(1)])),
        );
    }
    let hidden =
        HIDDEN.split_whitespace().map(Path::new).chain(config.hidden.iter().map(PathBuf::as_path));
    let mut hidden: Vec<_> =
        hidden.chain([ctx.home()]).flat_map(|path| expand(path, &homes)).collect();
    hidden.sort();
    hidden.dedup_by(|inner, outer| inner.starts_with(outer));
    if let Some(outer) = hidden.iter().find(|hidden| workspace.starts_with(hidden))
        && grant.mode != SandboxMode::DangerFullAccess
    {
        dsh_abi::bail!(
            "the workspace lies in {}, which the sandbox hides; work in another folder",
            outer.display()
        );
    }
    let git = workspace.join(".git");
    let protected = match git.is_dir() {
        true if writable.contains(&workspace) => {
            // Only what exists can be protected.
            let _ = std::fs::create_dir(git.join("hooks"));
            vec![git.join("hooks"), git.join("config")]
        }
        _ if git.is_file() && writable.contains(&workspace) => vec![git],
        _ => Vec::new(),
    };
    Ok(Policy { writable, protected, hidden, libraries: vec![ctx.library().into()] })
}

pub fn same_limits(a: &Policy, b: &Policy) -> bool {
    a.writable == b.writable && a.hidden == b.hidden
}

/// For the model, in the prompt and after a refusal.
pub fn describe(grant: &Grant) -> String {
    let writing = match grant.mode {
        SandboxMode::DangerFullAccess => return String::new(),
        SandboxMode::ReadOnly => "writing only in $TMPDIR, so the workspace is read-only",
        SandboxMode::WorkspaceWrite if holds_home(&grant.workspace) => {
            "writing only in $TMPDIR: the workspace holds the user's home folder, so it is read-only \
             until they start in a narrower one"
        }
        SandboxMode::WorkspaceWrite => {
            "writing only in the workspace and $TMPDIR, and not to git's hooks or config"
        }
    };
    format!("The sandbox allows {writing}. It hides credentials and has no network.")
}

pub fn new_temporary_folder() -> Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    let folder = builder.prefix("dsh-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
    Ok(real(&folder.context(|| "cannot make a temporary folder; check TMPDIR")?.keep()))
}

pub async fn environment(
    policy: &Policy,
    config: &Config,
    ctx: &Context,
) -> Result<BTreeMap<String, String>> {
    let declared = ctx.declared_secrets().await?;
    // Git refuses to run with only a part of its numbered settings, whose values can be tokens.
    let withheld =
        ["DSH_", "GIT_CONFIG_COUNT", "GIT_CONFIG_VALUE_", "GIT_CONFIG_PARAMETERS", "BASH_ENV"];
    let passes = |(name, value): &(String, String)| {
        let secret = looks_secret(name) || has_password(value) || declared.contains(name);
        config.pass_env.contains(name)
            || !(secret || withheld.iter().any(|start| name.starts_with(start)))
    };
    let ours = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let quiet = QUIET.map(|(name, value)| (name.into(), value.into()));
    let temporary = ("TMPDIR".into(), policy.writable[0].display().to_string());
    Ok(ours.filter(passes).chain(quiet).chain([temporary]).collect())
}
