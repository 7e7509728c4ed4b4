//! The one error type that crosses between plugins.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt::{self, Display};

/// A result whose error can cross to another plugin.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Codes that the host and the SDK give. Interfaces add their own.
pub mod code {
    /// A failure with no more specific code.
    pub const FAILED: &str = "FAILED";
    /// The call was cancelled.
    pub const ABORTED: &str = "ABORTED";
    /// The plugin panicked.
    pub const PANIC: &str = "PANIC";
    /// The plugin's process ended. The fact `delivered` is false if that was before the call.
    pub const CRASHED: &str = "CRASHED";
    /// No row provides the service.
    pub const NO_SERVICE: &str = "NO_SERVICE";
    /// The kernel does not let this row do that.
    pub const REFUSED: &str = "REFUSED";
    /// A message does not fit its interface.
    pub const BAD_MESSAGE: &str = "BAD_MESSAGE";
    /// A row's config does not fit its schema.
    pub const BAD_CONFIG: &str = "BAD_CONFIG";
    /// The person gave bad arguments. From `main`, this exits with 2.
    pub const USAGE: &str = "USAGE";
}

/// Why a call failed. Any standard error converts to it with `?`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Error {
    /// For programs: an upper-case word such as `TIMEOUT`.
    pub code: String,
    /// For people: the thing, the cause and the way out.
    pub message: String,
    /// The row in which the error arose. The host fills it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<String>,
    /// Further facts, such as an HTTP `status`.
    #[serde(flatten)]
    pub facts: BTreeMap<String, Value>,
}

impl Error {
    /// An error with a code that callers can match.
    pub fn new(code: &str, message: impl Display) -> Self {
        Self { code: code.into(), message: message.to_string(), ..Self::default() }
    }

    /// An error that is only a message.
    pub fn msg(message: impl Display) -> Self {
        Self::new(code::FAILED, message)
    }

    /// Adds a fact.
    pub fn with(mut self, name: &str, fact: impl Into<Value>) -> Self {
        self.facts.insert(name.into(), fact.into());
        self
    }

    /// Whether the error has this code.
    pub fn is(&self, code: &str) -> bool {
        self.code == code
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            message = format!("{message}: {cause}");
        }
        Self::msg(message)
    }
}

/// Says what was being done when an error arose.
pub trait ResultExt<T> {
    /// Puts `what` before the error's message, and keeps its code.
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { message: format!("{}: {}", what(), error.message), ..error }
        })
    }
}

/// Returns early with an [`Error`]: `bail!("no {thing}")`, or `bail!(CODE => "no {thing}")`.
#[macro_export]
macro_rules! bail {
    ($code:path => $($message:tt)+) => {
        return Err($crate::Error::new($code, format_args!($($message)+)))
    };
    ($($message:tt)+) => {
        return Err($crate::Error::msg(format_args!($($message)+)))
    };
}
