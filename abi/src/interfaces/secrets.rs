//! Keys and tokens, which configs name and never hold.

use crate::{Context, Effect, Result, service};
use serde::{Deserialize, Serialize};

/// Gives a secret's value, if it is set.
#[derive(Serialize, Deserialize)]
pub struct Get {
    /// Its name, which is also that of the environment variable that can hold it.
    pub name: String,
}
service!(Get = "secrets/get" -> Option<String>);

/// Marks a variable as secret, whatever its name looks like. See [`Context::declare_secret`].
#[derive(Serialize, Deserialize)]
pub struct Declared {}
service!(Declared = "secrets/declared/" -> ());

impl Context {
    /// Keeps the environment variable `name` from the agent's commands.
    pub fn declare_secret(&self, name: &str) -> Result<Effect> {
        let member = format!("{}/{name}", self.row());
        self.provide_member(&member, &name, async |_: Declared, _| Ok(()))
    }
}

/// Whether a variable or a config key with this name is likely to hold a secret.
pub fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words = ["KEY", "SECRET", "TOKEN", "PASSWORD", "PASSWD", "CREDENTIAL", "COOKIE"];
    let parts = ["AUTH", "AUTHORIZATION", "PASS", "PAT", "DSN"];
    words.iter().any(|word| name.contains(word))
        || name.split(['_', '-']).any(|part| parts.contains(&part))
}

/// Whether `value` is an address with a password in it.
pub fn has_password(value: &str) -> bool {
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    authority.and_then(|part| part.rsplit_once('@')).is_some_and(|(user, _)| user.contains(':'))
}
