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
    file.take(MAX_LAYER_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_LAYER_BYTES {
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
    /// The line of each value, by the keys and positions that lead to it.
    lines: FxHashMap<Vec<String>, usize>,
    /// The first tag that is not one of YAML's plain types, and its line.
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
        let is_named_json = path.extension().is_some_and(|it| it == "json" || it == "jsonc");
        if is_named_json && text.trim_start().starts_with(['{', '[', '/']) {
            text = json_as_yaml(text, &label)?;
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
        if self.text.contains('!')
            && let Some((tag, line)) = &self.index().first_tag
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

/// Checks JSON, and blanks its comments, since to YAML one would be a part of the next key.
fn json_as_yaml(mut text: String, label: &str) -> Result<String> {
    let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    json_strip_comments::strip(&mut text).context(|| format!("{label}: invalid JSON"))?;
    // Line breaks in a comment have become spaces, and an error must name the right line.
    for at in breaks {
        text.replace_range(at..=at, "\n");
    }
    if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(&text) {
        bail!("{label}:{}: invalid JSON: {error}", error.line());
    }
    // In JSON a tab is only ever white space, and YAML does not always take it for that.
    Ok(text.replace('\t', " "))
}

/// A list or a map that the parser is inside.
enum Level {
    /// The position of the next item.
    List(usize),
    /// The key whose value comes next, if it has been read.
    Map(Option<String>),
}

fn path_of(levels: &[Level]) -> Vec<String> {
    let step = |level: &Level| match level {
        Level::List(at) => at.to_string(),
        Level::Map(key) => key.clone().unwrap_or_default(),
    };
    levels.iter().map(step).collect()
}

/// An event's tag, unless it names one of YAML's plain types.
fn unknown_tag(event: &Event) -> Option<String> {
    let (Event::Scalar(.., Some(tag))
    | Event::SequenceStart(_, Some(tag))
    | Event::MappingStart(_, Some(tag))) = event
    else {
        return None;
    };
    let plain_types = ["str", "int", "float", "bool", "null", "seq", "map"];
    if tag.is_yaml_core_schema() && plain_types.contains(&&*tag.suffix) {
        return None;
    }
    Some(tag.suffix.clone())
}

impl Index {
    fn of(text: &str) -> Self {
        let mut index = Self::default();
        let mut levels = Vec::new();

        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let line = span.start.line();
            if let Some(tag) = unknown_tag(&event) {
                index.first_tag.get_or_insert((tag, line));
            }
            match (&event, levels.last_mut()) {
                (Event::Scalar(text, ..), Some(Level::Map(key @ None))) => {
                    *key = Some(text.to_string());
                    index.lines.insert(path_of(&levels), line);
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
                    index.lines.entry(path_of(&levels)).or_insert(line);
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
        let mut path = self.path.clone();
        path.push(step.to_string());
        Self { layer: self.layer.clone(), path }
    }

    /// Nothing for a bundled layer.
    pub fn file(&self) -> Option<&Path> {
        let path = &self.layer.path;
        if path.as_os_str().is_empty() { None } else { Some(path) }
    }

    /// The file that `path` means when it is written here.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.layer.folder.join(dsh_abi::in_home(path)).components().collect()
    }

    pub fn error(&self, message: impl Display) -> Error {
        if self.layer.label.is_empty() {
            return Error::msg(message);
        }
        Error::msg(format_args!("{self}: {message}"))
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
