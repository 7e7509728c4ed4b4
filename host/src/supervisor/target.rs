//! What a row should run: its library and its config, as the files give them now.

use super::Host;
use crate::layers::{self, Origin, Row, Sourced};
use crate::loader::{Library, split_member};
use crate::suggest;
use dsh_abi::{Error, Result, ResultExt, bail, code};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Begins the name of a config file in the home, which need not exist.
const IN_HOME: &str = "<home>/";

#[derive(Clone)]
pub struct Target {
    pub row: Row,
    /// `None` if the row is disabled.
    pub plan: Option<Result<Plan>>,
}

#[derive(Clone)]
pub struct Plan {
    pub library: Library,
    pub config: Value,
    /// Where the config is written.
    pub origin: Origin,
}

impl Target {
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()?.as_ref().ok()
    }

    /// Whether an instance that was started for one would do for the other.
    pub fn runs_like(&self, other: &Self) -> bool {
        let same_plan = match (&self.plan, &other.plan) {
            (Some(Ok(a)), Some(Ok(b))) => {
                a.library.is_same_plugin(&b.library) && a.config == b.config
            }
            (Some(Err(a)), Some(Err(b))) => a == b,
            (a, b) => a.is_none() && b.is_none(),
        };
        same_plan && self.row.isolate == other.row.isolate
    }

    /// Puts a failure of this row in its place in the layers.
    pub fn blame(&self, error: Error) -> Error {
        let row = &self.row;
        if !error.is(code::BAD_CONFIG) {
            return blame_plugin(row, error);
        }
        let path: Vec<String> = error
            .facts
            .get("path")
            .and_then(|path| serde_json::from_value(path.clone()).ok())
            .unwrap_or_default();
        let config = self.plan().map_or(&row.name.origin, |plan| &plan.origin);
        let origin = path.iter().fold(config.clone(), |origin, step| origin.child(step));
        let id = &row.id.value;
        let place =
            ["config".to_owned()].iter().chain(&path).cloned().collect::<Vec<_>>().join(".");
        match error.facts.get("schema").zip(path.last()) {
            Some((schema, key)) => {
                let hint = match keys_of(schema) {
                    keys if keys.contains(&&**key) => {
                        "it belongs at another depth, which `dsh-host plugin check` shows".into()
                    }
                    keys => suggest::instead_of(key, keys),
                };
                origin.error(format_args!("row `{id}`: unknown key `{place}`; {hint}"))
            }
            None => origin.error(format_args!("row `{id}`: `{place}`: {error}")),
        }
    }
}

fn blame_plugin(row: &Row, error: Error) -> Error {
    let placed =
        row.name.origin.error(format_args!("row `{}` ({}): {error}", row.id.value, row.name.value));
    Error { facts: error.facts, ..placed }
}

fn keys_of(schema: &Value) -> Vec<&str> {
    let own = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
    let below: Vec<_> = match schema {
        Value::Object(fields) => fields.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => Vec::new(),
    };
    own.map(String::as_str).chain(below.into_iter().flat_map(keys_of)).collect()
}

impl Host {
    pub(super) fn read_targets(&self) -> Result<Vec<Target>> {
        self.files.borrow_mut().begin_reading();
        let mut read = |path: &Path| self.read_layer(path);
        let rows = layers::compose(&self.sources.borrow(), self.bundle, &self.home, &mut read)?;
        Ok(rows.into_iter().map(|row| self.target(row)).collect())
    }

    pub(super) fn target(&self, row: Row) -> Target {
        if row.is_disabled() {
            return Target { row, plan: None };
        }
        let plan = self.config(&row).transpose().map(|config| {
            let (config, origin) = config?;
            let library = layers::expand_text(&row.name.value)
                .and_then(|name| self.library(&name, &row.name.origin));
            Ok(Plan {
                library: library.map_err(|error| blame_plugin(&row, error))?,
                config,
                origin,
            })
        });
        Target { row, plan }
    }

    /// Nothing for a row that waits for its file in the home, so that its library is not even loaded.
    fn config(&self, row: &Row) -> Result<Option<(Value, Origin)>> {
        let Some(Sourced { value: name, origin }) = &row.config_file else {
            let Some(config) = &row.config else {
                return Ok(Some((Value::Null, row.name.origin.clone())));
            };
            return Ok(Some((
                layers::expand(&config.value, &config.origin)?,
                config.origin.clone(),
            )));
        };
        let path = match name.strip_prefix(IN_HOME) {
            Some(name) => self.home.join(name),
            None => {
                origin.resolve(&layers::expand_text(name).map_err(|error| origin.error(error))?)
            }
        };
        match self.read_layer(&path).context(|| format!("cannot read {}", path.display()))? {
            Some(bytes) => layers::parse_config(&path, &bytes)
                .map(|config| Some((config.value, config.origin))),
            None if name.starts_with(IN_HOME) => Ok(None),
            None => Err(origin.error(format_args!("{} does not exist", path.display()))),
        }
    }

    /// The file of an installed plugin, and its name in that if it shares it.
    fn installed<'a>(&self, name: &'a str) -> Result<(PathBuf, Option<&'a str>)> {
        let index = self.sources.borrow().index_path(&self.home);
        let installs = match self.read_layer(&index)? {
            Some(bytes) => layers::installed::parse(&index, &bytes)?,
            None => Vec::new(),
        };
        let mut names: Vec<_> = self.bundle.plugins.iter().map(|plugin| plugin.name).collect();
        for install in &installs {
            if install.plugins().iter().any(|plugin| plugin == name) {
                let is_shared = !install.current.plugins.is_empty();
                return Ok((
                    index.with_file_name(&install.current.file),
                    is_shared.then_some(name),
                ));
            }
            names.extend(install.plugins().iter().map(String::as_str));
        }
        bail!(
            "no plugin has that name, and a path would start with `./`; {}",
            suggest::instead_of(name, names)
        )
    }

    pub(super) fn read_layer(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(snapshot) = self.files.borrow_mut().read(path)? else { return Ok(None) };
        layers::read_limited(std::fs::File::open(snapshot.path())?).map(Some)
    }

    pub(super) fn library(&self, name: &str, origin: &Origin) -> Result<Library> {
        if let Some(library) = Library::bundled(name, self.bundle, &self.home)? {
            return Ok(library);
        }
        let (path, member) = if layers::is_library_path(name) {
            let (file, member) = split_member(name);
            (origin.resolve(file), member)
        } else {
            self.installed(name)?
        };
        let content = self.files.borrow_mut().read(&path);
        match content.context(|| format!("cannot read {}", path.display()))? {
            Some(snapshot) => Ok(Library::copied(snapshot).with_member(member)),
            None => bail!("{} does not exist; build it, or correct the path", path.display()),
        }
    }
}
