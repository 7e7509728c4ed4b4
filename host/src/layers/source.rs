//! A layer's text, and places in it.

use dsh_abi::{Error, Result, ResultExt, bail};
use rustc_hash::FxHashMap;
use saphyr_parser::{Event, Parser};
use serde_json::Value;
use std::cell::OnceCell;
use std::fmt::{self, Display};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const MAX_LAYER_BYTES: u64 = 4 << 20;

pub fn read_file(path: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::File::open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        file => read_limited(file?).map(Some),
    }
}

pub fn read_limited(file: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_LAYER_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_LAYER_BYTES {
        bail!("a layer may have {} MiB; is this the right file?", MAX_LAYER_BYTES >> 20);
    }
    Ok(bytes)
}

#[derive(Default)]
pub struct Layer {
    pub label: String,
    /// Empty for a bundled layer.
    path: PathBuf,
    folder: PathBuf,
    text: String,
    pub value: Value,
    /// Worked out only when somebody asks, since serde's values carry no positions.
    index: OnceCell<Index>,
}

#[derive(Default)]
struct Index {
    lines: FxHashMap<Vec<String>, usize>,
    first_tag: Option<(String, usize)>,
}

impl Layer {
    pub fn parse(label: String, path: Option<&Path>, bytes: &[u8]) -> Result<Rc<Self>> {
        let Ok(text) = str::from_utf8(bytes) else {
            bail!("{label}: the file is not UTF-8; save it in that encoding");
        };
        // An editor that saves in place empties the file first, which must not drop its rows.
        if text.is_empty() {
            bail!("{label}: the file is empty; a layer that changes nothing is `[]`");
        }
        let path = path.map(Path::to_owned).unwrap_or_default();
        let folder = path.parent().map(Path::to_owned).unwrap_or_default();
        let mut text = text.trim_start_matches('\u{feff}').to_owned();
        // To YAML, a comment of this kind would be a part of the next key.
        let is_named_json = path.extension().is_some_and(|it| it == "json" || it == "jsonc");
        if is_named_json && text.trim_start().starts_with(['{', '[', '/']) {
            let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
            json_strip_comments::strip(&mut text).context(|| format!("{label}: invalid JSON"))?;
            // Those in a comment have become spaces, and an error must name the right line.
            breaks.into_iter().for_each(|at| text.replace_range(at..=at, "\n"));
            if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(&text) {
                bail!("{label}:{}: invalid JSON: {error}", error.line());
            }
            // In JSON a tab is only ever white space, and YAML does not always take it for that.
            text = text.replace('\t', " ");
        }
        let mut layer = Self { label, path, folder, text, ..Self::default() };
        layer.value = layer.read_value()?;
        Ok(Rc::new(layer))
    }

    fn read_value(&self) -> Result<Value> {
        let label = &self.label;
        let invalid = |error: serde_yaml::Error| {
            let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            let tabs = self.text.lines().any(|line| line.trim_start_matches(' ').starts_with('\t'));
            let hint = if tabs { "; indent with spaces, not tabs" } else { "" };
            Error::msg(format_args!("{label}{line}: invalid YAML: {error}{hint}"))
        };
        let mut value: serde_yaml::Value = match serde_yaml::from_str(&self.text) {
            Ok(value) => value,
            // JSON's way of escaping an emoji is not YAML.
            Err(error) if self.text.contains("\\u") => {
                return serde_json::from_str(&self.text).map_err(|_| invalid(error));
            }
            Err(error) => return Err(invalid(error)),
        };
        value.apply_merge().map_err(invalid)?;
        if let Some((tag, line)) =
            self.text.contains('!').then(|| self.index().first_tag.as_ref()).flatten()
        {
            bail!(
                "{label}:{line}: a layer runs no code, so the tag `{tag}` means nothing; use ${{VAR}} in a string"
            );
        }
        serde_json::to_value(value).map_err(|error| Error::msg(format_args!("{label}: {error}")))
    }

    pub fn identity(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.label.clone().into())
    }

    pub fn root(self: &Rc<Self>) -> Origin {
        Origin { layer: self.clone(), path: Vec::new() }
    }

    pub fn entries(self: &Rc<Self>) -> Result<impl Iterator<Item = (&Value, Origin)>> {
        let root = self.root();
        let entries = match &self.value {
            Value::Array(entries) => &entries[..],
            Value::Null => &[],
            _ => return Err(root.error("a layer is a list; start each entry with `- `")),
        };
        Ok(entries.iter().enumerate().map(move |(at, entry)| (entry, root.child(at))))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(&self.text))
    }
}

enum Level {
    List(usize),
    /// The key whose value comes next, if it has been read.
    Map(Option<String>),
}

impl Index {
    fn of(text: &str) -> Self {
        let mut index = Self::default();
        let mut levels = Vec::new();
        let path = |levels: &[Level]| {
            let step = |level: &Level| match level {
                Level::List(at) => at.to_string(),
                Level::Map(key) => key.clone().unwrap_or_default(),
            };
            levels.iter().map(step).collect()
        };
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let line = span.start.line();
            if let Event::Scalar(.., Some(tag))
            | Event::SequenceStart(_, Some(tag))
            | Event::MappingStart(_, Some(tag)) = &event
                && !(tag.is_yaml_core_schema()
                    && ["str", "int", "float", "bool", "null", "seq", "map"]
                        .contains(&&*tag.suffix))
            {
                index.first_tag.get_or_insert((tag.suffix.clone(), line));
            }
            match (&event, levels.last_mut()) {
                (Event::Scalar(text, ..), Some(Level::Map(key @ None))) => {
                    *key = Some(text.to_string());
                    index.lines.insert(path(&levels), line);
                    continue;
                }
                (Event::SequenceEnd | Event::MappingEnd, _) => _ = levels.pop(),
                (
                    Event::Scalar(..)
                    | Event::Alias(_)
                    | Event::SequenceStart(..)
                    | Event::MappingStart(..),
                    _,
                ) => {
                    index.lines.entry(path(&levels)).or_insert(line);
                }
                _ => continue,
            }
            match (event, levels.last_mut()) {
                (Event::SequenceStart(..), _) => levels.push(Level::List(0)),
                (Event::MappingStart(..), _) => levels.push(Level::Map(None)),
                (_, Some(Level::List(at))) => *at += 1,
                (_, Some(Level::Map(key))) => *key = None,
                (_, None) => {}
            }
        }
        index
    }
}

/// The place of a value in a layer.
#[derive(Clone)]
pub struct Origin {
    layer: Rc<Layer>,
    path: Vec<String>,
}

impl Origin {
    pub fn command_line(folder: PathBuf) -> Self {
        Self { layer: Rc::new(Layer { folder, ..Layer::default() }), path: Vec::new() }
    }

    pub fn child(&self, step: impl Display) -> Self {
        let path = self.path.iter().cloned().chain([step.to_string()]).collect();
        Self { layer: self.layer.clone(), path }
    }

    /// Nothing for a bundled layer.
    pub fn file(&self) -> Option<&Path> {
        Some(&*self.layer.path).filter(|path| !path.as_os_str().is_empty())
    }

    /// The file that `path` means when it is written here.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.layer.folder.join(dsh_abi::in_home(path)).components().collect()
    }

    pub fn error(&self, message: impl Display) -> Error {
        match self.layer.label.is_empty() {
            true => Error::msg(message),
            false => Error::msg(format_args!("{self}: {message}")),
        }
    }
}

impl Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.layer.label.is_empty() {
            return out.write_str("the command line");
        }
        let lines = &self.layer.index().lines;
        let line = (0..=self.path.len()).rev().find_map(|depth| lines.get(&self.path[..depth]));
        write!(out, "{}:{}", self.layer.label, line.unwrap_or(&1))
    }
}
