//! Reads a row's config, and says where it is wrong in a form that the host can place in a file.

use crate::{Error, Result, code};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

pub fn parse<C: DeserializeOwned + JsonSchema>(config: Value) -> Result<C> {
    let empty = Value::Object(Map::new());
    if config.is_null() || config == empty {
        // No config suits both `()` and a struct whose fields all have defaults.
        return C::deserialize(&Value::Null).or_else(|_| strictly(&empty));
    }
    if C::deserialize(&Value::Null).is_ok() && size_of::<C>() == 0 {
        return Err(invalid("this plugin takes no config", Vec::new()));
    }
    strictly(&config)
}

fn strictly<C: DeserializeOwned + JsonSchema>(config: &Value) -> Result<C> {
    let mut unknown = None;
    let mut note_unknown = |path: Path| _ = unknown.get_or_insert_with(|| steps(&path));
    let input = serde_ignored::Deserializer::new(config, &mut note_unknown);
    let parsed = serde_path_to_error::deserialize(input);
    // A misspelt key also shows up as a missing one, and the spelling is the better clue.
    if let Some(path) = unknown {
        return Err(invalid("unknown key", path).with("schema", schemars::schema_for!(C)));
    }
    parsed.map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            _ => None,
        });
        invalid(error.inner(), path.collect())
    })
}

fn invalid(message: impl std::fmt::Display, path: Vec<String>) -> Error {
    Error::new(code::BAD_CONFIG, message).with("path", path)
}

fn steps(path: &Path) -> Vec<String> {
    let (parent, step) = match path {
        Path::Root => return Vec::new(),
        Path::Seq { parent, index } => (parent, Some(index.to_string())),
        Path::Map { parent, key } => (parent, Some(key.clone())),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => (parent, None),
    };
    steps(parent).into_iter().chain(step).collect()
}
