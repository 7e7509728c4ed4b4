//! The common `mcpServers` format. What other programs keep in its files is passed over.

use dsh_abi::{Context, Error, Result, secrets};
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::sync::LazyLock;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The servers, by name.
    #[serde(default)]
    pub mcp_servers: BTreeMap<String, Spec>,
    #[serde(flatten)]
    pub others: Map<String, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// `stdio` or `http`. The other keys imply it.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// The program of a server on this machine.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its variables, beyond PATH, HOME and the like.
    #[serde(deserialize_with = "as_text")]
    pub env: BTreeMap<String, String>,
    /// Where it starts. The default is the user's home, so that it loads nothing from the workspace.
    pub cwd: Option<String>,
    /// The address of a server that speaks streamable HTTP.
    pub url: String,
    /// Headers for that.
    pub headers: BTreeMap<String, String>,
    /// Leaves the server out.
    pub disabled: bool,
    /// How long it may take to start, and how long a call may. The default is a minute.
    pub timeout_ms: Option<u64>,
    #[serde(flatten)]
    _others: Map<String, Value>,
}

/// People leave the quotes off numbers.
fn as_text<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let text = |(name, value): (String, Value)| {
        (name, value.as_str().map_or(value.to_string(), Into::into))
    };
    Ok(Map::deserialize(input)?.into_iter().map(text).collect())
}

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}").expect("the expression is valid")
});

impl Spec {
    pub fn problem(&self) -> Option<&'static str> {
        match (self.command.is_empty(), self.url.is_empty()) {
            (true, true) => Some("a server needs a `command` or a `url`"),
            (false, false) => Some("give `command` or `url`, not both"),
            _ => None,
        }
    }

    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let values = self.env.values_mut().chain(self.headers.values_mut());
        [&mut self.command, &mut self.url]
            .into_iter()
            .chain(&mut self.args)
            .chain(&mut self.cwd)
            .chain(values)
    }

    /// The variables in it that look secret.
    pub fn secrets(&self) -> Vec<String> {
        let names = |text: &mut String| {
            VARIABLE.captures_iter(text).map(|found| found[1].to_owned()).collect::<Vec<_>>()
        };
        self.clone().texts().flat_map(names).filter(|name| secrets::looks_secret(name)).collect()
    }

    /// With each `${NAME}` replaced by that variable or stored secret.
    pub async fn expanded(&self, ctx: &Context) -> Result<Self> {
        let mut spec = self.clone();
        for text in spec.texts() {
            let mut expanded = String::new();
            let mut copied = 0;
            for found in VARIABLE.captures_iter(text) {
                let (name, Some(whole)) = (&found[1], found.get(0)) else { continue };
                let value = ctx
                    .call(&secrets::Get { name: name.into() })
                    .await?
                    .or(found.get(2).map(|it| it.as_str().into()));
                expanded += &text[copied..whole.start()];
                expanded += &value.ok_or_else(|| {
                    Error::msg(format_args!(
                        "{name} is not set; export it, or run `dsh-host secret set {name}`"
                    ))
                })?;
                copied = whole.end();
            }
            *text = expanded + &text[copied..];
        }
        Ok(spec)
    }
}
