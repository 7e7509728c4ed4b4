//! The common `mcpServers` format. What other programs keep in its files is passed over.

use dsh_abi::{Context, Result, bail, secrets};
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
    let mut texts = BTreeMap::new();
    for (name, value) in Map::deserialize(input)? {
        let text = match value {
            Value::String(text) => text,
            other => other.to_string(),
        };
        texts.insert(name, text);
    }
    Ok(texts)
}

/// `${NAME}` or `${env:NAME}`, with an optional `:-default`.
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

    /// The texts that may have variables in them.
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
        let mut names = Vec::new();
        for text in self.clone().texts() {
            for variable in VARIABLE.captures_iter(text) {
                if secrets::looks_secret(&variable[1]) {
                    names.push(variable[1].to_owned());
                }
            }
        }
        names
    }

    /// With each `${NAME}` replaced by that variable or stored secret.
    pub async fn expanded(&self, ctx: &Context) -> Result<Self> {
        let mut spec = self.clone();
        for text in spec.texts() {
            *text = expand(text, ctx).await?;
        }
        Ok(spec)
    }
}

async fn expand(text: &str, ctx: &Context) -> Result<String> {
    let mut expanded = String::new();
    let mut copied = 0;
    for variable in VARIABLE.captures_iter(text) {
        let Some(whole) = variable.get(0) else { continue };
        let name = &variable[1];
        let default = variable.get(2).map(|default| default.as_str());
        let stored = ctx.call(&secrets::Get { name: name.into() }).await?;
        let Some(value) = stored.as_deref().or(default) else {
            bail!("{name} is not set; export it, or run `dsh-host secret set {name}`");
        };
        expanded += &text[copied..whole.start()];
        expanded += value;
        copied = whole.end();
    }
    Ok(expanded + &text[copied..])
}
