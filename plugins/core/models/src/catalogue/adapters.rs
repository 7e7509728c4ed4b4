//! Starts the adapter of a provider that has no row, when it is first used.

use super::overlay;
use super::providers::KnownProvider;
use dsh_abi::host::Mount;
use dsh_abi::message::new_id;
use dsh_abi::{Context, Result, bail, code, secrets};
use futures_util::lock::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::HashMap;

/// How a model of a known provider is reached.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    /// `chat`, which is the default, `responses` or `messages`.
    wire: Option<String>,
    /// The first whose variable is set counts.
    addresses: Vec<String>,
    /// What follows the address, unless that has it already.
    path: String,
    key_header: Option<String>,
}

impl Route {
    pub fn exists(&self) -> bool {
        !self.addresses.is_empty()
    }

    /// Or else the variable that is missing.
    pub fn address(&self) -> Result<String, &str> {
        let mut missing = "";
        for template in &self.addresses {
            let Some((before, rest)) = template.split_once("${") else {
                return Ok(self.with_path(template));
            };
            let (name, after) = rest.split_once('}').unwrap_or_default();
            match std::env::var(name) {
                Ok(value) if !value.trim().is_empty() => {
                    return Ok(self.with_path(&format!("{before}{}{after}", value.trim())));
                }
                // A region or a name is less to ask for than a whole address.
                _ if missing.is_empty() && !before.is_empty() => missing = name,
                _ => {}
            }
        }
        Err(missing)
    }

    fn with_path(&self, address: &str) -> String {
        let mut root = address.trim_end_matches('/');
        if !self.path.is_empty() {
            for ending in ["/v1", "/openai", "/anthropic"] {
                root = root.strip_suffix(ending).unwrap_or(root);
            }
        }
        format!("{root}{}", self.path)
    }
}

/// The name that each adapter has registered under, by its config.
#[derive(Default)]
pub struct Adapters(Mutex<HashMap<String, String>>);

impl Adapters {
    /// `own` is the person's config for the provider, which wins.
    pub async fn start(
        &self,
        name: &str,
        provider: &KnownProvider,
        route: &Route,
        own: &Map<String, Value>,
        ctx: &Context,
    ) -> Result<String> {
        let address = match (own.get("baseUrl"), route.address()) {
            (Some(address), _) => address.clone(),
            (None, Ok(address)) => address.into(),
            (None, Err(variable)) => bail!(code::USAGE =>
                "the provider `{name}` needs {variable}; export it, or set its `baseUrl` under `providers` of row `{}`",
                ctx.row()
            ),
        };
        let mut config = Map::new();
        config.insert("baseUrl".into(), address);
        config.insert("apiKeyEnv".into(), json!(key_of(provider, ctx).await?));
        config.insert("apiKeyOptional".into(), provider.key_optional.into());
        config.insert("apiKeyHeader".into(), json!(route.key_header));
        let wire = route.wire.as_deref().unwrap_or("chat");
        let plugin = if wire == "messages" { "model-anthropic" } else { "model-openai" };
        if wire != "messages" {
            config.insert("api".into(), wire.into());
        }
        overlay(&mut config, own);

        let identity = format!("{name} {}", json!(config));
        let mut started = self.0.lock().await;
        if let Some(member) = started.get(&identity) {
            return Ok(member.clone());
        }
        // The name must be free also for a row that the person adds, and for this row's successor.
        let member = format!("{name}#{}", new_id());
        config.insert("provider".into(), member.clone().into());
        let mount = Mount {
            id: member.replace('#', "-"),
            name: Some(plugin.into()),
            config: config.into(),
            ..Mount::default()
        };
        ctx.root().call(&mount).await?;
        started.insert(identity, member.clone());
        Ok(member)
    }
}

/// The first of its variables that is set, or else the usual one.
pub async fn key_of<'a>(provider: &'a KnownProvider, ctx: &Context) -> Result<Option<&'a String>> {
    for name in &provider.keys {
        if ctx.call(&secrets::IsSet { name: name.clone() }).await? {
            return Ok(Some(name));
        }
    }
    Ok(provider.keys.first())
}
