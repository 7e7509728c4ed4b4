//! Folds layers over an empty table of rows.

mod dump;
mod entry;
mod expand;
pub mod installed;
mod source;

pub use dump::dump;
pub use expand::{expand, expand_text};
pub use source::{Origin, read_file, read_limited};

use crate::bundle::Bundle;
use crate::suggest;
use dsh_abi::{Result, ResultExt, bail};
use entry::Fields;
use serde_json::Value;
use source::Layer;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const MAX_ROWS: usize = 5000;

/// Which layers to fold.
#[derive(Clone, Default)]
pub struct Sources {
    pub profile: String,
    pub patches: Vec<PathBuf>,
    /// Patches that a row has added, with choices that it saved. Their rows may have gone since.
    pub added: Vec<PathBuf>,
    /// Leave out every plugin that is not bundled.
    pub safe: bool,
    /// An index of installed plugins to use in the place of the home's.
    pub installed: Option<PathBuf>,
}

impl Sources {
    pub fn index_path(&self, home: &Path) -> PathBuf {
        self.installed.clone().unwrap_or_else(|| installed::index_path(home))
    }
}

/// What `profiles` lists call a profile.
pub fn profile_name(profile: &str) -> String {
    Path::new(profile).file_stem().unwrap_or_default().to_string_lossy().into()
}

pub fn parse_value(label: &str, bytes: &[u8]) -> Result<Value> {
    Ok(Layer::parse(label.into(), None, bytes)?.value.clone())
}

pub fn parse_config(path: &Path, bytes: &[u8]) -> Result<Sourced<Value>> {
    if bytes.is_empty() {
        dsh_abi::bail!("{}: the file is empty; one that sets nothing is `{{}}`", path.display());
    }
    let layer = Layer::parse(path.display().to_string(), Some(path), bytes)?;
    Ok(Sourced { value: layer.value.clone(), origin: layer.root() })
}

#[derive(Clone)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

/// A row as the layers give it. Its strings are not yet expanded.
#[derive(Clone)]
pub struct Row {
    pub id: Sourced<String>,
    pub name: Sourced<String>,
    pub config: Option<Sourced<Value>>,
    /// A file in some program's own format, to read in the place of `config`.
    pub config_file: Option<Sourced<String>>,
    pub disabled: Option<Sourced<bool>>,
    pub optional: bool,
    pub isolate: bool,
}

impl Row {
    pub fn is_disabled(&self) -> bool {
        self.disabled.as_ref().is_some_and(|disabled| disabled.value)
    }

    pub fn rename(&mut self, name: Sourced<String>) {
        if self.plugin_at(&name) != self.plugin_at(&self.name) {
            self.config = None;
            self.config_file = None;
        }
        self.name = name;
    }

    /// The row's plugin in a form that means the same in any file.
    pub fn plugin(&self) -> String {
        self.plugin_at(&self.name)
    }

    fn plugin_at(&self, name: &Sourced<String>) -> String {
        if is_library_path(&name.value) && !name.value.starts_with(['$', '~', '/']) {
            return name.origin.resolve(&name.value).display().to_string();
        }
        name.value.clone()
    }
}

pub fn is_library_path(name: &str) -> bool {
    let file = name.split('#').next().unwrap_or(name);
    name.contains('/') || file.ends_with(".so") || file.ends_with(".dylib")
}

pub fn is_layer_path(name: &str) -> bool {
    name.contains('/') || [".yml", ".yaml", ".json"].iter().any(|ending| name.ends_with(ending))
}

/// Gives a file's bytes, or `None` if there is no such file.
pub type Read<'a> = &'a mut dyn FnMut(&Path) -> Result<Option<Vec<u8>>>;

/// The rows of one file and of what it extends.
pub fn compose_alone(path: &Path, bundle: &Bundle, read: Read) -> Result<Vec<Row>> {
    let sources = Sources { profile: path.display().to_string(), ..Sources::default() };
    Ok(Fold::of_profile(&sources, bundle, read)?.rows)
}

pub fn compose(sources: &Sources, bundle: &Bundle, home: &Path, read: Read) -> Result<Vec<Row>> {
    let mut fold = Fold::of_profile(sources, bundle, read)?;
    if fold.standalone.is_none() && !fold.safe {
        fold.apply_installed(&sources.index_path(home))?;
    }
    if home.join("patch.yaml").exists() {
        tracing::warn!("{} is not read; call it patch.yml", home.join("patch.yaml").display());
    }
    fold.apply_home(&home.join("patch.yml"))?;
    for path in &sources.patches {
        fold.apply_patch(path, Kind::Patch)?;
    }
    for path in &sources.added {
        fold.apply_patch(path, Kind::Added)?;
    }
    let mut rows = fold.rows;
    if sources.safe {
        rows.retain(|row| bundle.plugin(&row.name.value).is_some());
    }
    Ok(rows)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Profile,
    Installed,
    Home,
    Patch,
    Added,
}

struct Fold<'a> {
    bundle: &'a Bundle,
    read: Read<'a>,
    safe: bool,
    /// The profile takes no installed plugin, and from the home's layer only changes to these rows.
    standalone: Option<Vec<String>>,
    profile: String,
    rows: Vec<Row>,
    /// Each layer so far.
    visited: Vec<Visited>,
}

struct Visited {
    identity: PathBuf,
    /// It has been applied to its end.
    finished: bool,
}

impl<'a> Fold<'a> {
    fn of_profile(sources: &Sources, bundle: &'a Bundle, read: Read<'a>) -> Result<Self> {
        let mut fold = Self {
            bundle,
            read,
            safe: sources.safe,
            standalone: None,
            profile: profile_name(&sources.profile),
            rows: Vec::new(),
            visited: Vec::new(),
        };
        let origin = Origin::command_line(std::env::current_dir()?);
        let profile = fold.profile(&sources.profile, &origin)?;
        fold.apply(&profile, Kind::Profile)?;
        if fold.rows.is_empty() {
            bail!(
                "{}: the profile has no rows; start it with `- extends: headless`, or insert some",
                profile.label
            );
        }
        Ok(fold)
    }

    fn file(&mut self, path: &Path) -> Result<Option<Rc<Layer>>> {
        let bytes = (self.read)(path).context(|| format!("cannot read {}", path.display()))?;
        let Some(bytes) = bytes else { return Ok(None) };
        Ok(Some(Layer::parse(path.display().to_string(), Some(path), &bytes)?))
    }

    fn profile(&mut self, name: &str, from: &Origin) -> Result<Rc<Layer>> {
        if let Some(bundled) = self.bundle.profile(name) {
            return Layer::parse(format!("<bundled>/{name}.yml"), None, bundled.bytes);
        }
        let path = from.resolve(name);
        if let Some(layer) = self.file(&path)? {
            return Ok(layer);
        }
        if is_layer_path(name) {
            return Err(from.error(format_args!("the layer {} does not exist", path.display())));
        }
        let hint = suggest::instead_of(name, self.bundle.profiles.iter().map(|it| it.name));
        Err(from.error(format_args!("no profile `{name}` is bundled; {hint}")))
    }

    fn apply(&mut self, layer: &Rc<Layer>, kind: Kind) -> Result<()> {
        let at = self.visited.len();
        self.visited.push(Visited { identity: layer.identity(), finished: false });
        self.apply_entries(layer.entries()?, kind)?;
        self.visited[at].finished = true;
        Ok(())
    }

    fn apply_patch(&mut self, path: &Path, kind: Kind) -> Result<()> {
        let Some(layer) = self.file(path)? else {
            bail!("the patch {} does not exist", path.display());
        };
        self.apply(&layer, kind)
    }

    fn apply_home(&mut self, path: &Path) -> Result<()> {
        let Some(ids) = self.standalone.clone() else {
            let Some(layer) = self.file(path)? else { return Ok(()) };
            return self.apply(&layer, Kind::Home);
        };
        if ids.is_empty() {
            return Ok(());
        }
        let before = self.rows.clone();
        let safe = std::mem::replace(&mut self.safe, true);
        if let Err(error) = self.apply_home_to_rows(path, &ids) {
            tracing::warn!("{error}; going on without that file");
            self.rows = before;
        }
        self.safe = safe;
        Ok(())
    }

    fn apply_home_to_rows(&mut self, path: &Path, ids: &[String]) -> Result<()> {
        let Some(layer) = self.file(path)? else { return Ok(()) };
        let wanted = layer.entries()?.filter(|(entry, _)| ids.iter().any(|id| entry["id"] == **id));
        self.apply_entries(wanted, Kind::Home)
    }

    fn apply_installed(&mut self, index: &Path) -> Result<()> {
        let Some(bytes) = (self.read)(index)? else { return Ok(()) };
        let plugins = installed::parse(index, &bytes)?;
        let layer = Layer::parse(index.display().to_string(), Some(index), &bytes)?;
        let is_agent = self.visited.iter().any(|it| it.identity == Path::new("<bundled>/base.yml"));
        for (plugin, (_, origin)) in plugins.iter().zip(layer.entries()?) {
            let entries = plugin.current.layer.as_array().map_or(&[][..], Vec::as_slice);
            let wanted =
                plugin.profiles.as_ref().map_or(is_agent, |names| names.contains(&self.profile));
            if wanted && !entries.iter().any(|entry| self.has_own_choice(entry, index)) {
                let origin = origin.child("current").child("layer");
                let placed = entries.iter().enumerate().map(|(at, it)| (it, origin.child(at)));
                self.apply_entries(placed, Kind::Installed)?;
            }
        }
        Ok(())
    }

    /// Whether the person's profile has itself named the plugin of a row that this entry sets up.
    /// Then it wins, as the profile beside a plugin's source must.
    fn has_own_choice(&self, entry: &Value, index: &Path) -> bool {
        let rows = entry["insert"].as_array().map_or(std::slice::from_ref(entry), Vec::as_slice);
        let mut chosen =
            self.rows.iter().filter(|row| row.name.origin.file().is_some_and(|file| file != index));
        chosen.any(|own| rows.iter().any(|row| row["id"] == *own.id.value))
    }

    fn apply_entries<'v>(
        &mut self,
        entries: impl Iterator<Item = (&'v Value, Origin)>,
        kind: Kind,
    ) -> Result<()> {
        let mut past_extends = false;
        for (value, origin) in entries {
            let entry = Fields::of(value, origin, kind == Kind::Home)?;
            if let Some(names) = entry.names("profiles")?
                && !names.contains(&self.profile)
            {
                self.warn_of_typo(&names, &entry.origin);
                continue;
            }
            if let Some(name) = entry.text("extends")? {
                if kind != Kind::Profile || past_extends {
                    return Err(name.origin.error("`extends` belongs at the top of a profile"));
                }
                entry.allow_only(&["extends"])?;
                self.extend(&name)?;
                continue;
            }
            past_extends = true;
            if kind == Kind::Profile
                && let Some(ids) = entry.names("standalone")?
            {
                self.standalone = Some(ids);
                entry.allow_only(&["standalone"])?;
                continue;
            }
            if entry.has("insert") { self.insert(entry)? } else { self.replace(entry, kind)? }
        }
        Ok(())
    }

    /// Any file can be a profile, so an unknown name is no error, and `chat2` is no typo.
    fn warn_of_typo(&self, names: &[String], origin: &Origin) {
        let own = &self.profile;
        let is_typo = |name: &&String| {
            strsim::osa_distance(name, own) == 1
                && self.bundle.profile(own).is_some()
                && self.bundle.profile(name).is_none()
                && !name.starts_with(own)
        };
        if let Some(name) = names.iter().find(is_typo) {
            tracing::warn!(
                "{origin}: this entry is for `{name}`, and is skipped; did you mean `{own}`?"
            );
        }
    }

    fn extend(&mut self, name: &Sourced<String>) -> Result<()> {
        let expanded = expand_text(&name.value).map_err(|error| name.origin.error(error))?;
        let layer = self.profile(&expanded, &name.origin)?;
        let identity = layer.identity();
        match self.visited.iter().find(|other| other.identity == identity) {
            Some(other) if other.finished => Ok(()),
            Some(_) => Err(name.origin.error(format_args!("{} extends itself", layer.label))),
            None => self.apply(&layer, Kind::Profile),
        }
    }

    fn insert(&mut self, entry: Fields) -> Result<()> {
        entry.allow_only(&["insert", "before", "after"])?;
        let first = match (entry.text("before")?, entry.text("after")?) {
            (Some(_), Some(after)) => {
                return Err(after.origin.error("give `before` or `after`, not both"));
            }
            (Some(before), None) => self.position(&before, "")?,
            (None, Some(after)) => self.position(&after, "")? + 1,
            (None, None) => self.rows.len(),
        };
        for (at, row) in (first..).zip(entry.inserted()?) {
            let id = &row.id;
            if let Some(twin) = self.rows.iter().find(|other| other.id.value == id.value) {
                let name = &id.value;
                let first = &twin.id.origin;
                return Err(id.origin.error(format_args!(
                    "the id `{name}` is taken by {first}; pick another, or change that row with `- id: {name}`"
                )));
            }
            if self.rows.len() == MAX_ROWS {
                let message = format!("a configuration may have {MAX_ROWS} rows");
                return Err(id.origin.error(message));
            }
            self.rows.insert(at, row);
        }
        Ok(())
    }

    fn replace(&mut self, entry: Fields, kind: Kind) -> Result<()> {
        let id = entry.id()?;
        let way_out = match kind {
            _ if entry.has("name") => " To add a row, put it under `- insert:`.",
            Kind::Home => " If the entry is not for every profile, give it `profiles: [NAME]`.",
            _ => "",
        };
        let at = match self.position(&id, way_out) {
            // The plugin whose place it took has gone.
            Err(_) if kind == Kind::Installed && entry.has("name") => {
                self.rows.push(entry.row()?);
                return Ok(());
            }
            // The entry may be for an installed plugin.
            Err(_) if self.safe && kind != Kind::Profile => return Ok(()),
            Err(_) if kind == Kind::Added => {
                tracing::warn!(
                    "{}: no row has the id `{}`, so this is skipped",
                    id.origin,
                    id.value
                );
                return Ok(());
            }
            at => at?,
        };
        let row = &mut self.rows[at];
        if let Some(name) = entry.text("name")? {
            if self.safe && self.bundle.plugin(&name.value).is_none() {
                // The rest of the entry is for that plugin, but what is switched off stays off.
                if let Some(disabled) = entry.flag("disabled")?
                    && disabled.value
                {
                    row.disabled = Some(disabled);
                }
                return Ok(());
            }
            row.rename(name);
        }
        entry.update(row)
    }

    fn position(&self, id: &Sourced<String>, way_out: &str) -> Result<usize> {
        if let Some(at) = self.rows.iter().position(|row| row.id.value == id.value) {
            return Ok(at);
        }
        let hint = suggest::instead_of(&id.value, self.rows.iter().map(|row| &*row.id.value));
        let stop = if hint.ends_with('?') || way_out.is_empty() { "" } else { "." };
        let message = format!("no row has the id `{}`; {hint}{stop}{way_out}", id.value);
        Err(id.origin.error(message))
    }
}
