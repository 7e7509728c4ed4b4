//! The write-intent gate: an agent changes only a file that it has seen as it is now.

use dsh_abi::agents::Closed;
use dsh_abi::tools::ToolContext;
use dsh_abi::world::{self, Located, Stat};
use dsh_abi::{Bytes, Context, Result, bail, service};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const NOT_OBSERVED: &str = "FS_NOT_OBSERVED";

/// For each agent, the version of each file that it has last read or written.
type Versions = BTreeMap<String, BTreeMap<PathBuf, String>>;

/// Gives the version on record, and records a new one if it is given.
#[derive(Serialize, Deserialize)]
struct Observe {
    agent: String,
    path: PathBuf,
    version: Option<String>,
}
service!(Observe = "tool-files/observe" -> Option<String>);

pub fn register(ctx: &Context) {
    let observed = ctx.stateful(RefCell::<Versions>::default());
    observed.listen(async |observed, Closed { agent, .. }, _| {
        observed.borrow_mut().remove(&agent);
        Ok(())
    });
    observed.provide(async |observed, Observe { agent, path, version }, _| {
        let mut agents = observed.borrow_mut();
        let files = agents.entry(agent).or_default();
        Ok(match version {
            Some(version) => files.insert(path, version),
            None => files.get(&path).cloned(),
        })
    });
}

pub async fn record(
    Located { path, version }: Located,
    call: &ToolContext,
) -> Result<Option<String>> {
    call.call(&Observe { agent: call.agent.clone(), path, version }).await
}

/// Fails if the path leads to a file that the agent has not seen in its present state.
pub async fn check(path: &Path, call: &ToolContext) -> Result<Located> {
    let file = call.call(&Stat { path: path.into() }).await?;
    let seen = record(Located { path: file.path.clone(), version: None }, call).await?;
    match (&file.version, seen) {
        (Some(_), None) => {
            bail!(NOT_OBSERVED => "{} exists, and you have not read it; read it first", path.display())
        }
        (Some(now), Some(then)) if *now != then => {
            bail!(world::STALE => "{} has changed since you read it; read it again", path.display())
        }
        _ => Ok(file),
    }
}

/// Writes, unless the file has changed since `check`.
pub async fn replace(
    path: &Path,
    checked: Located,
    content: Bytes,
    call: &ToolContext,
) -> Result<()> {
    let expect = Some(checked.version.unwrap_or_default());
    let version = call.call(&world::Write { path: path.into(), content, expect }).await?;
    record(Located { path: checked.path, version: Some(version) }, call).await?;
    Ok(())
}
