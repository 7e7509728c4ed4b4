//! The system prompt, which is made of sections that rows register.

use crate::agents::Closed;
use crate::world::{Restriction, SandboxMode};
use crate::{Context, Result, service};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

/// Gives the system prompt for the call's scope.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assemble {
    /// The agent.
    pub agent: String,
    /// The turn. A section is asked once in each, and again if the mode changes or a row is reloaded.
    pub turn: u32,
    /// The workspace.
    pub cwd: PathBuf,
    /// The agent's sandbox mode.
    pub mode: SandboxMode,
}
service!(Assemble = "prompt/assemble" -> String);

impl Assemble {
    /// The grant under which to read the workspace for the prompt.
    pub fn grant(&self) -> Restriction {
        let workspace = Some(self.cwd.clone());
        let owner = Some(self.agent.clone());
        Restriction { mode: Some(self.mode), workspace, owner, ..Restriction::default() }
    }
}

/// For each agent, a value that is worked out once a turn.
pub struct PerTurn<T>(RefCell<HashMap<String, Rc<Latest<T>>>>);

/// Locked while it is worked out, so that two who ask at once share the work.
type Latest<T> = futures_util::lock::Mutex<Option<(u32, T)>>;

impl<T: Clone + 'static> PerTurn<T> {
    /// While starting: an empty one, which forgets an agent when that is closed.
    pub fn new(ctx: &Context) -> Rc<Self> {
        let values = Rc::new(Self(RefCell::default()));
        let heard = values.clone();
        ctx.listen(async move |Closed { agent, .. }, _| {
            heard.0.borrow_mut().remove(&agent);
            Ok(())
        });
        values
    }

    /// This turn's value, which `make` gives if there is none yet.
    pub async fn get(&self, about: &Assemble, make: impl Future<Output = Result<T>>) -> Result<T> {
        let latest = self.0.borrow_mut().entry(about.agent.clone()).or_default().clone();
        let mut latest = latest.lock().await;
        if let Some((_, value)) = latest.as_ref().filter(|(turn, _)| *turn == about.turn) {
            return Ok(value.clone());
        }
        let value = Box::pin(make).await?;
        *latest = Some((about.turn, value.clone()));
        Ok(value)
    }
}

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
