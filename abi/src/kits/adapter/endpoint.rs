//! The settings that every provider has.

/// Declares a row's config, with the fields of an [`Endpoint`](crate::adapter::Endpoint) and these.
/// Serde's `flatten` would hide misspelt keys.
#[macro_export]
macro_rules! endpoint_config {
    ($(#[$about:meta])* $visibility:vis struct $name:ident { $($own:tt)* }) => {
        $(#[$about])*
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $visibility struct $name {
            /// The provider's name, as in `--model NAME/MODEL`. The default is the row's id.
            pub provider: Option<String>,
            /// The address, without the wire's own path. Without a scheme it is `http`.
            pub base_url: String,
            /// The port for a `baseUrl` that has neither a scheme nor a port.
            pub default_port: Option<u16>,
            /// The environment variable that holds the key.
            pub api_key_env: Option<String>,
            /// The header that carries the key, if not the usual one of the wire.
            pub api_key_header: Option<String>,
            /// Whether to go on without a key when that variable is not set.
            #[serde(default)]
            pub api_key_optional: bool,
            /// Further request headers.
            #[serde(default)]
            pub headers: std::collections::BTreeMap<String, String>,
            /// Further fields of each request, such as `temperature`.
            #[serde(default)]
            pub body: serde_json::Map<String, serde_json::Value>,
            /// How many tokens its models take. Without it, its server or the catalogue says.
            pub context_window: Option<u64>,
            /// The limit on output, unless the session sets one.
            pub max_tokens: Option<u64>,
            /// A model takes images if its name has one of these in it, and `''` fits all. Without
            /// it, its server or the catalogue says.
            pub image_models: Option<Vec<String>>,
            /// How long the first byte of a reply may take. The default is 10 minutes.
            pub first_byte_timeout_ms: Option<u64>,
            /// How long a reply may pause after that. The default is 5 minutes.
            pub silence_timeout_ms: Option<u64>,
            $($own)*
        }
    };
}

endpoint_config! {
    /// Where a provider is, and how to ask it.
    pub struct Endpoint {}
}

impl Endpoint {
    /// The common part of a config that [`endpoint_config!`](crate::endpoint_config) declared.
    pub fn of(config: &impl serde::Serialize) -> crate::Result<Self> {
        Ok(serde_json::from_value(serde_json::to_value(config)?)?)
    }

    /// The address of a wire's path. What the base already has of that path is not repeated.
    pub fn url(&self, wire_path: &str) -> String {
        let given = self.base_url.trim();
        let (base, query) = given.split_at(given.find('?').unwrap_or(given.len()));
        let (scheme, rest) =
            base.split_once("://").map_or((None, base), |(scheme, rest)| (Some(scheme), rest));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let port = self.default_port.filter(|_| scheme.is_none() && !has_port);
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();

        let mut steps: Vec<_> = path.split('/').filter(|step| !step.is_empty()).collect();
        let wanted: Vec<_> = wire_path.split('/').collect();
        let shared = (0..=wanted.len()).rfind(|count| steps.ends_with(&wanted[..*count]));
        steps.extend(&wanted[shared.unwrap_or(0)..]);
        format!("{}://{host}{port}/{}{query}", scheme.unwrap_or("http"), steps.join("/"))
    }

    /// The address of a path that begins where the base's `/v1` does.
    pub(super) fn url_beside_api(&self, path: &str) -> String {
        let base = self.url("");
        let base = base.split('?').next().unwrap_or_default().trim_end_matches('/');
        format!("{}{path}", base.strip_suffix("/v1").unwrap_or(base))
    }

    /// Without the parts that may hold a credential.
    pub(super) fn shown_base_url(&self) -> &str {
        let before_query = self.base_url.split('?').next().unwrap_or_default();
        before_query.rsplit('@').next().unwrap_or_default()
    }
}
