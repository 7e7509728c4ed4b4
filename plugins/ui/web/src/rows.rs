//! The person's changes to rows, which are a layer like any other.

use dsh_abi::host::AddLayer;
use dsh_abi::{Context, Result, ResultExt, bail, save_privately};
use futures_util::lock::Mutex;
use serde_json::{Map, Value};
use std::io::ErrorKind;

const LAYER: &str = "web.yml";
const HEAD: &str =
    "# What was changed on the Plugins page of `dsh-host web`. Delete an entry to undo it.\n";

type Entry = Map<String, Value>;

/// A layer that no longer applies must not keep the person from the page.
pub async fn apply_saved(ctx: &Context) {
    let path = ctx.home().join(LAYER);
    if path.exists()
        && let Err(error) = ctx.call(&AddLayer { path }).await
    {
        tracing::warn!("{error}");
    }
}

/// `change` is an entry of a layer. One that is rolled back is not saved.
pub async fn change(change: Entry, changing: &Mutex<()>, ctx: &Context) -> Result<()> {
    if change.get("id").is_none_or(|id| id == ctx.row()) {
        bail!("this row serves the page; change it in a layer, or with `dsh-host ctl set`");
    }
    let (_changing, path) = (changing.lock().await, ctx.home().join(LAYER));
    let before = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => format!("{HEAD}[]\n"),
        text => text?,
    };
    let mut entries: Vec<Entry> =
        serde_yaml::from_str::<Option<_>>(before.trim_start_matches('\u{feff}'))
            .context(|| path.display())?
            .unwrap_or_default();
    match entries.iter_mut().rfind(|entry| entry.get("id") == change.get("id")) {
        Some(entry) => {
            // A config is its plugin's.
            entry.retain(|key, _| key != "config" || !change.contains_key("name"));
            entry.extend(change);
        }
        None => entries.push(change),
    }
    save_privately(&path, format!("{HEAD}{}", serde_yaml::to_string(&entries)?).as_bytes())?;
    let applied = ctx.call(&AddLayer { path: path.clone() }).await;
    applied.or_else(|error| save_privately(&path, before.as_bytes()).and(Err(error)))
}
