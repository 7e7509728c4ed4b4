//! The system prompt, which is made of sections that rows register.

use crate::world::SandboxMode;
use crate::{Context, Effect, Result, service};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Gives the system prompt for the call's scope.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assemble {
    /// The agent.
    pub agent: String,
    /// The turn. A section should not change within one, or the provider's cache is lost.
    pub turn: u32,
    /// The workspace.
    pub cwd: PathBuf,
    /// The agent's sandbox mode.
    pub mode: SandboxMode,
}
service!(Assemble = "prompt/assemble" -> String);

/// Gives the text of one section, whose registration has a [`Placement`].
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Section(pub Assemble);
service!(Section = "prompt/section/" -> String);

/// Where a section stands.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// Lower comes first: identity is -100, persona 0, and guidance on tools 100 to 199.
    pub order: i32,
}

impl Context {
    /// Adds a fixed section to the system prompt.
    pub fn prompt_section(
        &self,
        name: &str,
        order: i32,
        text: impl Into<String>,
    ) -> Result<Effect> {
        let text = text.into();
        self.provide_member(name, &Placement { order }, async move |_: Section, _| Ok(text.clone()))
    }
}
