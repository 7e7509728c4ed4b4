//! Reads the keys of one entry or row, and refuses those that do not belong.

use super::{Origin, Row, Sourced, expand_text};
use crate::suggest;
use dsh_abi::Result;
use serde_json::{Map, Value};

const ROW_KEYS: [&str; 7] =
    ["id", "name", "config", "configFile", "disabled", "optional", "isolate"];
const ENTRY_KEYS: [&str; 5] = ["extends", "standalone", "insert", "before", "after"];

pub struct Fields<'a> {
    fields: &'a Map<String, Value>,
    pub origin: Origin,
    /// It is an entry of the home's layer, which may have `profiles`.
    in_home: bool,
}

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value, origin: Origin, in_home: bool) -> Result<Self> {
        let Value::Object(fields) = value else {
            return Err(origin.error("expected keys with values, such as `id: loop`"));
        };
        let entry = Self { fields, origin, in_home };
        entry.allow_only(&[&ROW_KEYS[..], &ENTRY_KEYS].concat())?;
        Ok(entry)
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    pub fn allow_only(&self, keys: &[&str]) -> Result<()> {
        let allowed = |key: &str| keys.contains(&key) || (self.in_home && key == "profiles");
        let Some(key) = self.fields.keys().find(|key| !allowed(key)) else { return Ok(()) };
        let message = match key.as_str() {
            "profiles" => "`profiles` works only on an entry of the home's patch.yml".into(),
            key if ROW_KEYS.contains(&key) || ENTRY_KEYS.contains(&key) => {
                format!(
                    "`{key}` does not go with `{}`; check its indentation, or start an entry with `- `",
                    keys[0]
                )
            }
            key => {
                format!("unknown key `{key}`; {}", suggest::instead_of(key, keys.iter().copied()))
            }
        };
        Err(self.origin.child(key).error(message))
    }

    fn get(&self, key: &str) -> Option<Sourced<&'a Value>> {
        Some(Sourced { value: self.fields.get(key)?, origin: self.origin.child(key) })
    }

    pub fn text(&self, key: &str) -> Result<Option<Sourced<String>>> {
        let Some(Sourced { value, origin }) = self.get(key) else { return Ok(None) };
        match value.as_str().filter(|text| !text.is_empty()) {
            Some(text) => Ok(Some(Sourced { value: text.into(), origin })),
            None => Err(origin.error(format_args!("`{key}` must be text, and is {value}"))),
        }
    }

    pub fn flag(&self, key: &str) -> Result<Option<Sourced<bool>>> {
        let Some(Sourced { value, origin }) = self.get(key) else { return Ok(None) };
        let flag = match value.as_str() {
            Some(text) => expand_text(text).map_err(|error| origin.error(error))?.parse().ok(),
            None => value.as_bool(),
        };
        match flag {
            Some(value) => Ok(Some(Sourced { value, origin })),
            None => {
                Err(origin.error(format_args!("`{key}` must be true or false, and is {value}")))
            }
        }
    }

    pub fn names(&self, key: &str) -> Result<Option<Vec<String>>> {
        let Some(Sourced { value, origin }) = self.get(key) else { return Ok(None) };
        let Ok(names) = serde_json::from_value(value.clone()) else {
            return Err(origin.error(format_args!("`{key}` must be a list of names, in brackets")));
        };
        Ok(Some(names))
    }

    pub fn id(&self) -> Result<Sourced<String>> {
        self.allow_only(&ROW_KEYS)?;
        let id = self.text("id")?.ok_or_else(|| self.origin.error("this needs an `id`"))?;
        if id.value.contains(|c: char| c == '/' || c.is_whitespace() || c.is_control()) {
            return Err(id.origin.error("an id cannot have a `/` or a space in it"));
        }
        Ok(id)
    }

    pub fn inserted(&self) -> Result<Vec<Row>> {
        let origin = self.origin.child("insert");
        let Some(Value::Array(rows)) = self.fields.get("insert") else {
            return Err(origin.error("`insert` must be a list of rows, each starting with `- id:`"));
        };
        let row = |(at, value)| Fields::of(value, origin.child(at), false)?.row();
        rows.iter().enumerate().map(row).collect()
    }

    pub fn row(&self) -> Result<Row> {
        let id = self.id()?;
        let unnamed =
            || id.origin.error(format_args!("row `{}` needs a `name`: its plugin", id.value));
        let name = self.text("name")?.ok_or_else(unnamed)?;
        let mut row = Row {
            id,
            name,
            config: None,
            config_file: None,
            disabled: None,
            optional: false,
            isolate: false,
        };
        self.update(&mut row)?;
        Ok(row)
    }

    /// Replaces, whole, each setting of `row` that is given here.
    pub fn update(&self, row: &mut Row) -> Result<()> {
        let config = self
            .get("config")
            .map(|Sourced { value, origin }| Sourced { value: value.clone(), origin });
        match (config, self.text("configFile")?) {
            (Some(_), Some(file)) => {
                return Err(file.origin.error("give `config` or `configFile`, not both"));
            }
            (None, None) => {}
            (config, file) => {
                row.config = config;
                row.config_file = file;
            }
        }
        if let Some(disabled) = self.flag("disabled")? {
            row.disabled = Some(disabled);
        }
        if let Some(optional) = self.flag("optional")? {
            row.optional = optional.value;
        }
        row.isolate = match self.get("isolate") {
            None => row.isolate,
            Some(given) if given.value == "process" => true,
            Some(given) if given.value == "none" => false,
            Some(given) => return Err(given.origin.error("`isolate` must be `process` or `none`")),
        };
        Ok(())
    }
}
