//! Installs plugins in the home. One index holds them all, so each change is one rename, and one
//! transaction in a running host.

use super::examine;
use super::{archive, build, print, settings};
use crate::bundle::Bundle;
use crate::files::Snapshot;
use crate::layers::installed::{self, Installed, Version};
use crate::layers::{self, Sources};
use crate::loader::Library;
use crate::supervisor::Host;
use crate::{home, suggest};
use dsh_abi::{Error, Result, ResultExt, bail};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

struct Index {
    path: PathBuf,
    plugins: Vec<Installed>,
    _lock: File,
}

impl Index {
    fn open(home: &Path) -> Result<Self> {
        home::create_private_folder(home)?;
        let path = installed::index_path(home);
        let lock = File::open(home)?;
        lock.lock()?;
        let plugins =
            layers::read_file(&path)?.map(|bytes| installed::parse(&path, &bytes)).transpose()?;
        Ok(Self { path, plugins: plugins.unwrap_or_default(), _lock: lock })
    }

    fn position(&self, name: &str) -> Result<usize> {
        let names = || self.plugins.iter().map(|plugin| &*plugin.name);
        let holds_it = |library: &&Installed| library.plugins().iter().any(|it| it == name);
        if !names().any(|other| other == name)
            && let Some(library) = self.plugins.iter().find(holds_it)
        {
            bail!(
                "`{name}` is installed as a part of `{}`; name that, or disable the row `{name}` in a layer",
                library.name
            );
        }
        names().position(|other| other == name).ok_or_else(|| {
            Error::msg(format_args!(
                "no plugin `{name}` is installed; {}",
                suggest::instead_of(name, names())
            ))
        })
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Refuses a change that leaves a layer naming a row that is no longer there.
    fn check(&self, index: &[u8], bundle: &Bundle) -> Result<()> {
        let home = self.folder().parent().unwrap_or(self.folder());
        for profile in bundle.profiles {
            let sources = Sources { profile: profile.name.into(), ..Sources::default() };
            let mut changed = |path: &Path| match path == self.path {
                true => Ok(Some(index.to_vec())),
                false => layers::read_file(path),
            };
            if let Err(error) = layers::compose(&sources, bundle, home, &mut changed)
                && layers::compose(&sources, bundle, home, &mut layers::read_file).is_ok()
            {
                let place = error.message.split("; ").next().unwrap_or_default();
                bail!(
                    "nothing was changed, since `{}` would no longer start: {place}. Remove that entry first",
                    profile.name
                );
            }
        }
        Ok(())
    }

    /// Also deletes the libraries that it no longer names.
    fn save(&self, bundle: &Bundle) -> Result<()> {
        let index = serde_json::to_vec_pretty(&self.plugins)?;
        self.check(&index, bundle)?;
        write_durably(&self.path, &index)?;
        let named = |file: &Path| {
            let mut versions = self
                .plugins
                .iter()
                .flat_map(|plugin| [&plugin.current].into_iter().chain(&plugin.previous));
            versions.any(|version| file.ends_with(&version.file))
        };
        let libraries = self.folder().read_dir()?.flatten().map(|entry| entry.path());
        let mut unused = libraries.filter(|file| {
            layers::is_library_path(&file.file_name().unwrap_or_default().to_string_lossy())
                && !named(file)
        });
        Ok(unused.try_for_each(fs::remove_file)?)
    }
}

fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    home::create_private_folder(path.parent().unwrap_or(path)).context(|| path.display())?;
    dsh_abi::save_privately(path, bytes)
}

pub fn check_name(name: &str) -> Result<()> {
    if !dsh_abi::tools::is_name(name) {
        bail!("`{name}` cannot name a plugin: use 1 to 64 letters, digits, `-` or `_`");
    }
    Ok(())
}

pub async fn add(
    source: &str,
    profiles: &[String],
    set: &[String],
    bundle: &'static Bundle,
    home: &Path,
) -> Result<()> {
    if let Some(profile) =
        profiles.iter().find(|it| bundle.profile(it).is_none() && !layers::is_layer_path(it))
    {
        let hint = suggest::instead_of(profile, bundle.profiles.iter().map(|it| it.name));
        bail!(
            "no profile `{profile}` is bundled ({hint}); name one of your own by its file, as `{profile}.yml`"
        );
    }
    let scratch = tempfile::tempdir()?;
    let Obtained { library, file, layer } = obtain(source, scratch.path())?;
    let plugins = examine::examine(&library).await.context(|| source)?;
    let name = examine::name_of(&plugins, &file);
    let members: Vec<_> = plugins.iter().map(|plugin| plugin.manifest.name.clone()).collect();
    let mut index = Index::open(home)?;
    check_name(&name)?;
    for member in &members {
        check_name(member)?;
        if bundle.plugin(member).is_some() {
            bail!("a bundled plugin is called `{member}`; rename this one, or give a row its path");
        }
        if let Some(other) =
            index.plugins.iter().find(|it| it.name != name && it.plugins().contains(member))
        {
            bail!("`{}` has installed a plugin `{member}`; remove that first", other.name);
        }
    }
    let earlier = index.position(&name).ok().map(|at| (at, index.plugins.remove(at)));
    let mut config =
        earlier.as_ref().map(|(_, old)| old.current.settings.clone()).unwrap_or_default();
    settings::apply(&mut config, set, &plugins)?;
    let layer = layer.unwrap_or_else(|| archive::default_layer(&plugins));
    let mut layer = layers::parse_value(archive::LAYER, &layer)?;
    for member in &members {
        let own = settings::for_plugin(&config, member, &plugins);
        for row in rows_of(&mut layer).filter(|row| row["name"] == **member && !own.is_empty()) {
            match &mut row["config"] {
                Value::Object(defaults) => settings::overlay(defaults, &own),
                other => *other = own.clone().into(),
            }
        }
    }
    let is_shared = plugins[0].library.member.is_some();
    let current = Version {
        version: plugins[0].manifest.version.clone(),
        file: library.path.clone(),
        plugins: if is_shared { members } else { Vec::new() },
        settings: config,
        layer,
    };
    let mut named = None;
    if !profiles.is_empty() {
        named = Some(profiles.iter().map(|profile| layers::profile_name(profile)).collect());
    }
    let mut plugin = Installed { name, profiles: named, current, previous: None };

    let replaced = rehearse(&mut plugin, profiles, &index, bundle, scratch.path()).await;
    let replaced = replaced.context(|| format!("`{}` was not added", plugin.name))?;
    plugin.current.file =
        format!("{}-{}{}", plugin.name, library.hash, std::env::consts::DLL_SUFFIX).into();
    write_durably(&index.folder().join(&plugin.current.file), &fs::read(&library.path)?)?;
    let at = earlier.as_ref().map_or(index.plugins.len(), |(at, _)| *at);
    if let Some((_, old)) = earlier {
        plugin.profiles = plugin.profiles.or(old.profiles);
        plugin.previous =
            if old.current == plugin.current { old.previous } else { Some(old.current) };
    }
    let place = replaced.map(|row| format!(", in the place of row `{row}`")).unwrap_or_default();
    let added = format!("Added {}{place}. Running hosts pick it up.", describe(&plugin));
    index.plugins.insert(at, plugin);
    index.save(bundle).and_then(|()| print(added))
}

/// The entries of a layer that set up a row: each inserted row, and each replacement.
fn rows_of(layer: &mut Value) -> impl Iterator<Item = &mut Value> {
    layer.as_array_mut().into_iter().flatten().filter(|entry| entry.is_object()).flat_map(|entry| {
        match entry["insert"].is_array() {
            true => entry["insert"].as_array_mut().into_iter().flatten().collect(),
            false => vec![entry],
        }
    })
}

struct Obtained {
    library: Library,
    /// What its author called the file.
    file: PathBuf,
    layer: Option<Vec<u8>>,
}

fn obtain(source: &str, scratch: &Path) -> Result<Obtained> {
    let mut path = PathBuf::from(source);
    if !path.exists() && (source.contains("://") || source.starts_with("git@")) {
        path = scratch.join("fetched");
        let (url, reference) =
            source.split_once('#').map_or((source, None), |(url, name)| (url, Some(name)));
        let file = url.split('?').next().unwrap_or(url);
        if [".gz", ".tgz", ".so", ".dylib"].iter().any(|ending| file.ends_with(ending)) {
            build::run(
                Command::new("curl")
                    .args(["-fsSL", "--proto-redir", "=https", "-o"])
                    .arg(&path)
                    .args(["--url", url]),
            )?;
        } else {
            let branch = reference.map(|name| format!("--branch={name}"));
            build::run(
                Command::new("git")
                    .args(["clone", "--quiet", "--depth=1"])
                    .args(branch)
                    .args(["--", url])
                    .arg(&path),
            )?;
        }
    }
    if path.is_dir() {
        let file = build::build(&path, true, false)?;
        let layer = layers::read_file(&path.join(archive::LAYER))?;
        return Ok(Obtained { library: examine::copy(&file, scratch)?, file, layer });
    }
    if archive::is_bundle(&path) {
        let archive::Unpacked { file, library, layer } = archive::open(&path).context(|| source)?;
        let library = Library::copied(Snapshot::take(&library[..], scratch)?);
        return Ok(Obtained { library, file, layer });
    }
    let library = if path.exists() {
        examine::copy(&path, scratch)?
    } else {
        examine::copy_named(source, scratch)?
    };
    Ok(Obtained { library, file: source.into(), layer: None })
}

/// Stages the profiles as they would be, and commits nothing. A plugin of one row that provides
/// the service of another row, as a loop does, takes that row's place, and its id is given.
async fn rehearse(
    plugin: &mut Installed,
    profiles: &[String],
    index: &Index,
    bundle: &'static Bundle,
    scratch: &Path,
) -> Result<Option<String>> {
    let home = index.folder().parent().unwrap_or(scratch);
    let host = Host::new(Sources::default(), bundle, home.into()).map_err(Error::msg)?;
    let mut known: Vec<_> = profiles
        .iter()
        .filter(|it| bundle.profile(it).is_some() || Path::new(it).is_file())
        .cloned()
        .collect();
    if known.is_empty() {
        known.push("headless".into());
    }
    let mut replaced = None;
    let candidate = scratch.join("candidate.json");
    let rehearsals = async {
        while let Some(profile) = known.last() {
            let absolute = |mut other: Installed| {
                other.current.file = index.folder().join(other.current.file);
                other
            };
            let tried =
                Installed { profiles: Some(vec![layers::profile_name(profile)]), ..plugin.clone() };
            fs::write(
                &candidate,
                serde_json::to_vec(
                    &index.plugins.iter().cloned().map(absolute).chain([tried]).collect::<Vec<_>>(),
                )?,
            )?;
            host.sources.replace(Sources {
                profile: profile.clone(),
                installed: Some(candidate.clone()),
                ..Sources::default()
            });
            let Err(error) = host.rehearse(plugin.plugins()).await else {
                known.pop();
                continue;
            };
            let message = error.message.replace(&format!("{}:1: ", candidate.display()), "");
            let rival = error
                .facts
                .get("rival")
                .and_then(Value::as_str)
                .filter(|_| replaced.is_none() && error.facts["replaceable"] == true);
            let (Some(rival), [row]) =
                (rival, &mut rows_of(&mut plugin.current.layer).collect::<Vec<_>>()[..])
            else {
                return Err(Error::msg(message));
            };
            row["id"] = rival.into();
            plugin.current.layer = json!([row]);
            replaced = Some(rival.to_owned());
        }
        Ok(())
    };
    let rehearsed = rehearsals.await;
    host.shut_down().await;
    rehearsed.map(|()| replaced)
}

pub fn roll_back(name: &str, bundle: &Bundle, home: &Path) -> Result<()> {
    let mut index = Index::open(home)?;
    let at = index.position(name)?;
    let plugin = &mut index.plugins[at];
    let Some(previous) = &mut plugin.previous else { bail!("`{name}` has no earlier version") };
    std::mem::swap(previous, &mut plugin.current);
    let message = format!("Back to {}.", describe(plugin));
    index.save(bundle).and_then(|()| print(message))
}

pub fn remove(name: &str, bundle: &Bundle, home: &Path) -> Result<()> {
    let mut index = Index::open(home)?;
    index.plugins.remove(index.position(name)?);
    index.save(bundle).and_then(|()| print(format!("Removed {name}.")))
}

pub fn list(as_json: bool, home: &Path) -> Result<()> {
    let index = Index::open(home)?;
    if index.plugins.is_empty() && !as_json {
        return print("No plugins are installed. Add one with `dsh-host plugin add`.");
    }
    index.plugins.iter().enumerate().try_for_each(|(at, plugin)| {
        let replaces = |later: &&Installed| later.current.layer[0]["id"] == *plugin.name;
        let rival = index.plugins[at + 1..].iter().find(replaces);
        let replaced = rival.map(|it| format!(", replaced by {}", it.name)).unwrap_or_default();
        let name = &plugin.name;
        let version = &plugin.current.version;
        let file = index.folder().join(&plugin.current.file);
        let previous = plugin.previous.as_ref().map(|old| &old.version);
        let json = json!({"name": name, "version": version, "library": file, "profiles": plugin.profiles, "previous": previous});
        print(if as_json { json.to_string() } else { describe(plugin) + &replaced })
    })
}

fn describe(plugin: &Installed) -> String {
    let profiles =
        plugin.profiles.as_ref().map_or("every agent profile".into(), |names| names.join(", "));
    let text = format!("{} {} for {profiles}", plugin.name, plugin.current.version);
    match plugin.plugins() {
        [_] => text,
        several => format!("{text}, with {}", several.join(", ")),
    }
}
