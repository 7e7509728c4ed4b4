//! Opening a child, with no more than its parent has.

use crate::{Subagents, working};
use dsh_abi::agents::{Close, Open, SendMessage};
use dsh_abi::approval::Granted;
use dsh_abi::budget::Limits;
use dsh_abi::log::*;
use dsh_abi::message::{Message, Role};
use dsh_abi::models::Choose;
use dsh_abi::session::{History, State, SubagentPurpose};
use dsh_abi::tools::ToolContext;
use dsh_abi::world::{Grant, Restriction};
use dsh_abi::{Context, Result, bail};

/// A child that is closed when this is dropped, unless a watcher has taken it over.
pub struct Child {
    pub id: String,
    pub watched: bool,
    ctx: Context,
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.watched {
            self.ctx.root().detach(Close { agent: self.id.clone() });
        }
    }
}

impl Subagents {
    pub async fn open(
        &self,
        resume: Option<String>,
        descriptor: &SubagentPurpose,
        call: &ToolContext,
    ) -> Result<Child> {
        let kinds = &self.config.agents;
        let kind = match &descriptor.agent {
            Some(name) if !kinds.contains_key(name) => {
                bail!(
                    "there is no kind of agent `{name}`; there are: {}",
                    kinds.keys().cloned().collect::<Vec<_>>().join(", ")
                )
            }
            name => name.as_ref().map(|name| &kinds[name]),
        };
        if working(&call.agent, call).await?.len() >= self.config.max_children {
            bail!(
                "{} subagents are working, which is the limit; wait for one",
                self.config.max_children
            );
        }
        let model = match kind.and_then(|kind| kind.model.as_deref()) {
            Some(model) => model.parse()?,
            None => call.call(&Choose { agent: call.agent.clone(), ..Choose::default() }).await?,
        };
        // The call's grant may be narrower than the parent's own, and once approved also wider.
        let parent = call.log(&call.agent).state().await?;
        let grant = Grant::of(call)?;
        let open = Open {
            cwd: parent.cwd.clone(),
            resume,
            id: None,
            model: Some(model),
            sandbox: Some(grant.mode.min(parent.mode)),
            preset: kind.and_then(|kind| kind.preset.as_ref()).map(|path| call.home().join(path)),
            parent: Some(call.agent.clone()),
        };
        let child = Child { id: call.call(&open).await?.id, watched: false, ctx: (**call).clone() };
        let holds = |permission: &&String| {
            let mut widened: Restriction = grant.clone().restriction();
            widened.workspace = Some(parent.cwd.clone());
            widened.widen(permission) != Some(true)
        };
        let inherited = parent.granted.union(&parent.standing);
        let granted = Granted { permissions: inherited.filter(holds).cloned().collect() };
        let events = vec![
            Record::new(descriptor)?,
            Record::new(&granted)?,
            Record::new(&left_of(&parent, call).await?)?,
        ];
        call.log(&child.id).write(events, false).await.map(|_| child)
    }
}

/// The steps and the time that a child has. Its tokens and cost count against its parents' own limits.
async fn left_of(parent: &State, ctx: &Context) -> Result<Limits> {
    let limits = ctx.log(&parent.id).latest::<Limits>().await?.unwrap_or_default();
    let elapsed = dsh_abi::session::now().saturating_sub(parent.turn_started);
    let timeout_ms = limits.timeout_ms.map(|limit| limit.saturating_sub(elapsed));
    Ok(Limits { max_steps: limits.max_steps, timeout_ms, ..Limits::default() })
}

impl Child {
    /// Copies what the parent's model sees, up to the reply that makes this call.
    pub async fn inherit_history(&self, call: &ToolContext) -> Result<()> {
        let mut history = History::whole(&call.log(&call.agent), u64::MAX).await?;
        history.truncate(
            history.iter().rposition(|(_, message)| message.role == Role::Assistant).unwrap_or(0),
        );
        let at = Position::default();
        let event = |(_, message): (u64, Message)| match message.role {
            Role::Assistant => {
                Record::new(&AssistantMessage { at, message, usage: None, interrupted: false })
            }
            _ if message.answer().is_some() => {
                Record::new(&ToolResult { at, message, error: None, meta: Default::default() })
            }
            _ => Record::new(&UserMessage(message)),
        };
        call.log(&self.id)
            .write(history.into_iter().map(event).collect::<Result<_>>()?, false)
            .await
            .map(drop)
    }

    pub async fn send(&self, text: String) -> Result<()> {
        let message = Message::user(text);
        self.ctx
            .call(&SendMessage {
                agent: self.id.clone(),
                message,
                queue: Queue::NextTurn,
                wake: true,
            })
            .await
    }
}
