//! The person's changes to rows, which are a layer like any other.

use dsh_abi::host::{AddLayer, Configuration, Inspect};
use dsh_abi::{Context, Error, Result, ResultExt, bail, save_privately};
use futures_util::lock::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::io::ErrorKind;
use std::path::Path;

const LAYER: &str = "web.yml";
const HEAD: &str =
    "# What was changed on the Plugins page of `dsh-host web`. Delete an entry to undo it.\n";
const SET_ASIDE: &str = "web-set-aside.yml";

type Entry = Map<String, Value>;

#[derive(Deserialize)]
pub struct Change {
    id: String,
    name: Option<String>,
    disabled: Option<bool>,
    /// The fields of the config that the person has touched. Null stands for the default.
    fields: Option<Entry>,
    /// Or all of it: as the page showed it, and as it should be.
    whole: Option<(Value, Value)>,
}

/// A layer that no longer applies must not keep the person from the page.
pub async fn apply_saved(ctx: &Context) {
    if ctx.home().join(LAYER).exists()
        && let Err(error) = apply(None, ctx).await
    {
        tracing::warn!("{error}");
    }
}

/// The saved choices that could not be applied, with the reasons.
pub fn set_aside(ctx: &Context) -> Result<Option<String>> {
    let path = ctx.home().join(SET_ASIDE);
    Ok(read(&path)?.map(|text| format!("{}\n\n{text}", path.display())))
}

/// One that is rolled back is not saved.
pub async fn change(change: Change, changing: &Mutex<()>, ctx: &Context) -> Result<()> {
    if change.id == ctx.row() {
        bail!("this row serves the page; change it in a layer, or with `dsh-host ctl set`");
    }
    let _changing = changing.lock().await;
    let id = change.id.clone();
    let change = entry_for(change, ctx).await?;
    if change.is_empty() {
        return Ok(());
    }
    let mut entries = saved(ctx)?;
    let found = last_entry_for(&id, &entries);
    let before = found.map(|at| entries[at].clone());
    let at = found.unwrap_or(entries.len());
    if found.is_none() {
        entries.push(Entry::from_iter([("id".into(), id.clone().into())]));
    }
    // A config is its plugin's.
    if change.contains_key("name") {
        entries[at].retain(|key, _| key != "config");
    }
    entries[at].extend(change);
    save(&entries, ctx)?;
    let applied = apply(Some(&id), ctx).await;
    // Others may have been set aside meanwhile.
    let mut entries = saved(ctx)?;
    if applied.is_err()
        && let Some(at) = last_entry_for(&id, &entries)
    {
        entries.splice(at..=at, before);
        save(&entries, ctx)?;
    }
    applied
}

fn is_for(id: &str, entry: &Entry) -> bool {
    entry.get("id").is_some_and(|it| it == id)
}

fn last_entry_for(id: &str, entries: &[Entry]) -> Option<usize> {
    entries.iter().rposition(|entry| is_for(id, entry))
}

/// What really differs from the row as it is now.
async fn entry_for(change: Change, ctx: &Context) -> Result<Entry> {
    let Change { id, name, disabled, fields, whole } = change;
    let mut config = ctx.call(&Configuration { row: id.clone() }).await?.config;
    let host = ctx.call(&Inspect {}).await?;
    let row = host["rows"].as_array().into_iter().flatten().find(|row| row["id"] == *id);
    let row = row.unwrap_or(&Value::Null);
    let mut entry = Entry::new();
    if let Some(name) = name.filter(|name| row["name"] != **name) {
        entry.insert("name".into(), name.into());
    }
    if let Some((shown, wanted)) = whole {
        if shown != config {
            bail!("the config of `{id}` has changed since the page showed it; reload the page");
        }
        entry.insert("config".into(), wanted);
    } else if let Some(fields) = fields.filter(|fields| !fields.is_empty()) {
        let mut config = config.as_object_mut().map(std::mem::take).unwrap_or_default();
        config.retain(|key, _| !fields.get(key).is_some_and(Value::is_null));
        config.extend(fields.into_iter().filter(|(_, value)| !value.is_null()));
        entry.insert("config".into(), config.into());
    }
    if !entry.is_empty() && disabled.unwrap_or(row["state"] == "disabled") {
        bail!("`{id}` is switched off, so nothing could check this; switch it on with the change");
    }
    if let Some(disabled) = disabled {
        entry.insert("disabled".into(), disabled.into());
    }
    Ok(entry)
}

/// Sets aside each entry that the host refuses, but for the one that is being changed.
async fn apply(changed: Option<&str>, ctx: &Context) -> Result<()> {
    loop {
        let Err(error) = ctx.call(&AddLayer { path: ctx.home().join(LAYER) }).await else {
            return Ok(());
        };
        let mut entries = saved(ctx)?;
        let text = read(&ctx.home().join(LAYER))?.unwrap_or_default();
        let Some(at) = blamed(&entries, &text, &error) else { return Err(error) };
        let entry = entries.remove(at);
        if changed.is_some_and(|id| is_for(id, &entry)) {
            return Err(error);
        }
        put_aside(entry, &error, ctx)?;
        save(&entries, ctx)?;
    }
}

fn put_aside(entry: Entry, error: &Error, ctx: &Context) -> Result<()> {
    let path = ctx.home().join(SET_ASIDE);
    tracing::warn!("{error}; that entry is now in {}", path.display());
    let mut text = read(&path)?.unwrap_or_default();
    text.extend(error.message.lines().map(|line| format!("# {line}\n")));
    text += &serde_yaml::to_string(&[entry])?;
    save_privately(&path, text.as_bytes())
}

/// An error about one of our entries has its line, or else names its row before any other.
fn blamed(entries: &[Entry], text: &str, error: &Error) -> Option<usize> {
    let (_, rest) = error.message.split_once(&format!("{LAYER}:"))?;
    let line = rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let entries_in = |lines| text.lines().take(lines).filter(|it| it.starts_with("- ")).count();
    if entries_in(usize::MAX) == entries.len() {
        return entries_in(line).checked_sub(1);
    }
    let mut mentions = Vec::new();
    for (at, entry) in entries.iter().enumerate() {
        if let Some(id) = entry.get("id").and_then(Value::as_str)
            && let Some(offset) = error.message.find(&format!("`{id}`"))
        {
            mentions.push((offset, at));
        }
    }
    let (_, at) = mentions.into_iter().min()?;
    Some(at)
}

fn read(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).context(|| path.display()),
    }
}

fn saved(ctx: &Context) -> Result<Vec<Entry>> {
    let path = ctx.home().join(LAYER);
    let text = read(&path)?.unwrap_or_default();
    let entries: Option<_> =
        serde_yaml::from_str(text.trim_start_matches('\u{feff}')).context(|| path.display())?;
    Ok(entries.unwrap_or_default())
}

fn save(entries: &[Entry], ctx: &Context) -> Result<()> {
    let text = format!("{HEAD}{}", serde_yaml::to_string(entries)?);
    save_privately(&ctx.home().join(LAYER), text.as_bytes())
}
