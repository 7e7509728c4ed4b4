//! Opening a child, with no more than its parent has.

use crate::{Kind, Subagents, working};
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
    fn kind(&self, name: &str) -> Result<&Kind> {
        let kinds = &self.config.agents;
        let Some(kind) = kinds.get(name) else {
            let known: Vec<_> = kinds.keys().cloned().collect();
            bail!("there is no kind of agent `{name}`; there are: {}", known.join(", "));
        };
        Ok(kind)
    }

    pub async fn open(
        &self,
        resume: Option<String>,
        purpose: &SubagentPurpose,
        call: &ToolContext,
    ) -> Result<Child> {
        let kind = match &purpose.agent {
            Some(name) => Some(self.kind(name)?),
            None => None,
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
        let events = vec![
            Record::new(purpose)?,
            Record::new(&inherited_permissions(&parent, &grant))?,
            Record::new(&remaining_limits(&parent, call).await?)?,
        ];
        call.log(&child.id).write(events, false).await?;
        Ok(child)
    }
}

/// The parent's permissions, less those that would widen the call's grant.
fn inherited_permissions(parent: &State, grant: &Grant) -> Granted {
    let holds = |permission: &&String| {
        let mut widened: Restriction = grant.clone().restriction();
        widened.workspace = Some(parent.cwd.clone());
        widened.widen(permission) != Some(true)
    };
    let all = parent.granted.union(&parent.standing);
    Granted { permissions: all.filter(holds).cloned().collect() }
}

/// The steps and the time that a child has. Its tokens and cost count against its parents' own limits.
async fn remaining_limits(parent: &State, ctx: &Context) -> Result<Limits> {
    let limits = ctx.log(&parent.id).latest::<Limits>().await?.unwrap_or_default();
    let elapsed = dsh_abi::session::now().saturating_sub(parent.turn_started);
    let timeout_ms = limits.timeout_ms.map(|limit| limit.saturating_sub(elapsed));
    Ok(Limits { max_steps: limits.max_steps, timeout_ms, ..Limits::default() })
}

impl Child {
    /// Copies what the parent's model sees, up to the reply that makes this call.
    pub async fn inherit_history(&self, call: &ToolContext) -> Result<()> {
        let mut history = History::whole(&call.log(&call.agent), u64::MAX).await?;
        let last_reply = history.iter().rposition(|(_, message)| message.role == Role::Assistant);
        history.truncate(last_reply.unwrap_or(0));
        let events = history.into_iter().map(|(_, message)| record_of(message));
        call.log(&self.id).write(events.collect::<Result<_>>()?, false).await?;
        Ok(())
    }

    pub async fn send(&self, text: String) -> Result<()> {
        let send = SendMessage {
            agent: self.id.clone(),
            message: Message::user(text),
            queue: Queue::NextTurn,
            wake: true,
        };
        self.ctx.call(&send).await
    }
}

fn record_of(message: Message) -> Result<Record> {
    let at = Position::default();
    if message.role == Role::Assistant {
        Record::new(&AssistantMessage { at, message, usage: None, interrupted: false })
    } else if message.answer().is_some() {
        Record::new(&ToolResult { at, message, error: None, meta: Default::default() })
    } else {
        Record::new(&UserMessage(message))
    }
}
