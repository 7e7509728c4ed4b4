//! Puts questions to the person, logs them with their answers, and remembers what was granted.

use dsh_abi::approval::{Answer, Asked, Decided, Granted, Outcome, Question, REFUSED, parts};
use dsh_abi::log::Record;
use dsh_abi::message::new_id;
use dsh_abi::{Context, Result, ResultExt, bail, session};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

const SAVED: &str = "grants.json";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// Permissions that are always given, as `--allow` takes them.
    allow: BTreeSet<String>,
}

/// The permissions that were saved for each workspace.
type Saved = BTreeMap<PathBuf, BTreeSet<String>>;

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<session::Append>();
    ctx.provide(async move |question, call| require(question, &config, &call).await);
    Ok(())
}

dsh_abi::plugin!(apply);

async fn require(question: Question, config: &Config, ctx: &Context) -> Result<()> {
    let (log, permission) = (ctx.log(&question.agent), question.permission.clone());
    let (state, asked) = (log.state().await?, Asked { id: new_id(), question });
    log.write(vec![Record::new(&asked)?], true).await?;

    let (answer, workspace) = (|outcome| Answer { outcome, reason: None }, state.cwd);
    let standing = &saved(ctx.home())?.remove(&workspace).unwrap_or_default() | &config.allow;
    let covered = |by: &BTreeSet<String>| {
        parts(&permission).next().is_some() && parts(&permission).all(|part| by.contains(part))
    };
    let Answer { outcome, reason } = if covered(&state.granted) {
        answer(Outcome::AllowedForSession)
    } else if covered(&(&standing | &state.granted)) {
        answer(Outcome::AllowedForWorkspace)
    } else {
        let given = ctx.serial(&asked).await?.unwrap_or(answer(Outcome::Unavailable));
        match given.outcome {
            Outcome::AllowedForSession => Granted::extend(&log, [permission.clone()]).await?,
            Outcome::AllowedForWorkspace => save(ctx.home(), workspace, &permission)?,
            _ => {}
        }
        given
    };
    let decided = Decided { id: asked.id, permission, outcome, reason };
    log.write(vec![Record::new(&decided)?], true).await?;
    match (outcome, decided.reason) {
        (Outcome::AllowedOnce | Outcome::AllowedForSession | Outcome::AllowedForWorkspace, _) => {
            Ok(())
        }
        (Outcome::Unavailable, _) => {
            bail!(REFUSED => "this needs the person's approval, and nobody is there to give it; do what you can without it, and say so")
        }
        (Outcome::Rejected, Some(reason)) => bail!(REFUSED => "the person refused: {reason}"),
        (Outcome::Rejected, None) => bail!(REFUSED => "the person refused"),
    }
}

fn saved(home: &Path) -> Result<Saved> {
    let path = home.join(SAVED);
    match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Saved::new()),
        bytes => serde_json::from_slice(&bytes?)
            .context(|| format!("{} is damaged; mend or delete it", path.display())),
    }
}

fn save(home: &Path, workspace: PathBuf, permission: &str) -> Result<()> {
    let mut saved = saved(home)?;
    saved.entry(workspace).or_default().extend(parts(permission).map(String::from));
    dsh_abi::save_privately(&home.join(SAVED), &serde_json::to_vec_pretty(&saved)?)
}
