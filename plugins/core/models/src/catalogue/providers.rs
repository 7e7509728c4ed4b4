//! The providers that need no row: where each is, and what its models have in common.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct KnownProvider {
    #[serde(skip)]
    pub name: &'static str,
    aliases: Vec<String>,
    /// A row with its address at one of these is this provider, whatever it is called.
    hosts: Vec<String>,
    /// Its id in the public source, if that is not its name.
    source: Option<String>,
    /// The variables that may hold its key, the usual one first.
    pub keys: Vec<String>,
    pub key_optional: bool,
    pub server: Option<ServerKind>,
    /// Those of a model that nothing else is known of.
    pub facts: Map<String, Value>,
    /// They correct the public source, in order.
    rules: Vec<Rule>,
}

/// How a server tells of its models.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServerKind {
    Anthropic,
    Openrouter,
    Ollama,
    LlamaCpp,
    LmStudio,
    /// By the usual list, which is asked for only for a model that the catalogue lacks.
    UnknownModels,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    /// It is for models with one of these in their id, and with none for all.
    models: Vec<String>,
    unless: Vec<String>,
    facts: Map<String, Value>,
}

/// Each stays text until it is used.
fn table() -> BTreeMap<&'static str, &'static RawValue> {
    serde_json::from_str(include_str!("providers.json")).expect("the table is valid")
}

fn parse((name, json): (&'static str, &RawValue)) -> KnownProvider {
    KnownProvider { name, ..serde_json::from_str(json.get()).expect("the table is valid") }
}

pub fn all() -> impl Iterator<Item = KnownProvider> {
    table().into_iter().map(parse)
}

pub fn find(name: &str, address: Option<&str>) -> Option<KnownProvider> {
    if let Some(entry) = table().remove_entry(name) {
        return Some(parse(entry));
    }
    let address = address.unwrap_or_default();
    let host = address.rsplit("://").next()?.split(['/', ':']).next()?;
    all().find(|it| {
        it.aliases.iter().any(|alias| alias == name) || it.hosts.iter().any(|it| it == host)
    })
}

impl KnownProvider {
    pub fn source(&self) -> &str {
        self.source.as_deref().unwrap_or(self.name)
    }

    /// Whether it runs on the person's own machines, so that the catalogue cannot know its models.
    pub fn is_local(&self) -> bool {
        matches!(
            self.server,
            Some(ServerKind::Ollama | ServerKind::LlamaCpp | ServerKind::LmStudio)
        )
    }

    pub fn corrections<'a>(
        &'a self,
        model: &'a str,
    ) -> impl Iterator<Item = &'a Map<String, Value>> {
        let has_any = |parts: &[String]| parts.iter().any(|part| model.contains(part));
        let applies = move |rule: &&Rule| {
            (rule.models.is_empty() || has_any(&rule.models)) && !has_any(&rule.unless)
        };
        self.rules.iter().filter(applies).map(|rule| &rule.facts)
    }
}
