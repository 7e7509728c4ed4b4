//! Keys and tokens, which configs name and never hold.

mod dotenv;
mod recognise;

pub use dotenv::{Mask, is_dotenv, masks_of_dotenv, unmask_dotenv};
pub use recognise::{has_password, is_secret, looks_secret, without_credentials};

use crate::{Context, Error, Result, service};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::BTreeSet;

/// What a tool's result shows in the place of a secret.
pub const MASK: &str = "***";

/// Gives a secret's value, if it is set.
#[derive(Serialize, Deserialize)]
pub struct Get {
    /// Its name, which is also that of the environment variable that can hold it.
    pub name: String,
}
service!(Get = "secrets/get" -> Option<String>);

/// Tells whether a secret is set, or has a command, without running that.
#[derive(Serialize, Deserialize)]
pub struct IsSet {
    /// Its name.
    pub name: String,
}
service!(IsSet = "secrets/is-set" -> bool);

/// Stores a secret in the home, where only the user can read it.
#[derive(Serialize, Deserialize)]
pub struct Set {
    /// Its name.
    pub name: String,
    /// Its value. Without one, the secret is removed.
    pub value: Option<String>,
}
service!(Set = "secrets/set" -> ());

/// Gives the names of the stored secrets.
#[derive(Serialize, Deserialize)]
pub struct Names {}
service!(Names = "secrets/names" -> BTreeSet<String>);

/// A key or a token in a config. A layer only names it, as `{secret: NAME}`, so no dump or log
/// can hold it. The value comes from the environment variable NAME, or else from
/// `dsh-host secret set NAME`. Commands do not get that variable, and tool results are masked.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Secret {
    /// The name of the environment variable or the stored secret.
    secret: String,
}

thread_local! {
    /// The secrets of the config that is being read.
    static NAMED: RefCell<Option<BTreeSet<String>>> = const { RefCell::new(None) };
}

/// Reads a row's config, and declares each [`Secret`] in it.
pub(crate) fn declare_those_in<C>(
    read_config: impl FnOnce() -> Result<C>,
    ctx: &Context,
) -> Result<C> {
    NAMED.set(Some(BTreeSet::new()));
    let config = read_config();
    for name in NAMED.take().unwrap_or_default() {
        ctx.declare_secret(&name)?;
    }
    config
}

impl Secret {
    /// The secret of this name, as the default of a config field.
    pub fn named(name: &str) -> Self {
        NAMED.with_borrow_mut(|named| named.as_mut().map(|named| named.insert(name.into())));
        Self { secret: name.into() }
    }

    /// Looks the value up now, so that a changed one needs no reload.
    pub async fn reveal(&self, ctx: &Context) -> Result<String> {
        let name = &self.secret;
        ctx.call(&Get { name: name.clone() }).await?.ok_or_else(|| {
            let message =
                format!("{name} is not set; export it, or run `dsh-host secret set {name}`");
            Error::new(crate::models::code::MISSING_CREDENTIAL, message)
        })
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // Serde's own message would quote what was given, which may be the secret itself.
        match Value::deserialize(input)?["secret"].as_str().filter(|name| is_name(name)) {
            Some(name) => Ok(Self::named(name)),
            None => Err(D::Error::custom(
                "a secret is named, not written out: write {secret: NAME}, and export NAME or run `dsh-host secret set NAME`",
            )),
        }
    }
}

/// Whether this can name a secret, as it could an environment variable.
pub fn is_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Marks a variable as secret, whatever its name looks like. See [`Context::declare_secret`].
#[derive(Serialize, Deserialize)]
pub struct Declared {}
service!(Declared = "secrets/declared/" -> ());
