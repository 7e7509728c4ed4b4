//! Each agent's workspace, which never changes.

use dsh_abi::agents::Closed;
use dsh_abi::world::{Restriction, SandboxMode};
use dsh_abi::{Context, Result};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

#[derive(Default)]
pub struct Workspaces(RefCell<HashMap<String, PathBuf>>);

impl Workspaces {
    pub fn start(ctx: &Context) -> Rc<Self> {
        let workspaces = Rc::new(Self::default());
        let this = workspaces.clone();
        ctx.listen(async move |Closed { agent, .. }, _| {
            this.0.borrow_mut().remove(&agent);
            Ok(())
        });
        workspaces
    }

    /// A context that can ask the world about an agent's workspace, and change nothing.
    pub async fn reader(&self, agent: &str, ctx: &Context) -> Result<Context> {
        let mut workspace = self.0.borrow().get(agent).cloned();
        if workspace.is_none() {
            let cwd = ctx.log(agent).state().await?.cwd;
            self.0.borrow_mut().insert(agent.into(), cwd.clone());
            workspace = Some(cwd);
        }
        ctx.restricted(&Restriction {
            mode: Some(SandboxMode::ReadOnly),
            workspace,
            owner: Some(agent.into()),
            ..Restriction::default()
        })
    }
}
