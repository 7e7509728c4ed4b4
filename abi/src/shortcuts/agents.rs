//! Providing a loop, a section of the prompt or a command, and reaching an agent.

use crate::agents::*;
use crate::commands::{About, Command, Reply};
use crate::log::EndReason;
use crate::message::Message;
use crate::prompt::{Placement, Section};
use crate::{Context, Effect, Result, Unread, models, tools};
use std::time::{Duration, Instant};

/// All that a loop needs of an [`Advance`].
#[derive(serde::Deserialize)]
struct OfAgent {
    agent: String,
}

impl Context {
    /// Provides the agent loop. `advance` runs one step, and keeps no state outside the log: the
    /// next step may be another loop's.
    pub fn agent_loop(
        &self,
        advance: impl AsyncFn(Step) -> Result<Outcome> + 'static,
    ) -> Result<()> {
        self.needs::<BeginStep>();
        self.needs::<models::Request>();
        self.needs::<tools::Run>();
        self.needs::<crate::prompt::Assemble>();
        self.provide(async move |request: Unread<Advance>, call| {
            let OfAgent { agent } = request.read()?;
            let begin = BeginStep { agent, loop_name: call.plugin().into() };
            match call.call(&begin).await? {
                Some(at) => advance(Step { ctx: (*call).clone(), agent: begin.agent, at }).await,
                None => Ok(Outcome::Stop(EndReason::Blocked)),
            }
        });
        Ok(())
    }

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

    /// Adds `/name` to every interface. `usage` is the name, and then what may follow it.
    pub fn command<R: Into<Reply>>(
        &self,
        usage: &str,
        description: &str,
        run: impl AsyncFn(Command, Context) -> Result<R> + 'static,
    ) -> Result<()> {
        let (name, hint) = usage.split_once(' ').unwrap_or((usage, ""));
        let about = About { description: description.into(), hint: hint.into(), switches: false };
        self.provide_member(name, &about, async move |command, call| {
            run(command, (*call).clone()).await.map(Into::into)
        })?;
        Ok(())
    }

    /// The agent with this id, if it is open.
    pub async fn live_agent(&self, id: &str) -> Result<Option<Agent>> {
        self.call(&Find { agent: id.into() }).await
    }

    /// A context in an open agent's scope that belongs to no call, for work that outlives a turn.
    pub async fn of_agent(&self, id: &str) -> Result<Self> {
        match self.live_agent(id).await? {
            Some(agent) => Ok(self.root().in_scope(agent.scope)),
            None => crate::bail!(crate::session::NOT_FOUND => "no agent {id} is open"),
        }
    }

    /// Makes a [`Report`] from this plugin.
    pub async fn report_to(&self, agent: &str, text: String, max_wakes: u32) -> Result<()> {
        let mut message = Message::from_plugin(self.plugin(), text);
        message.source.kind = "background".into();
        self.call(&Report { agent: agent.into(), message, max_wakes }).await
    }

    /// Waits until an agent is idle, with nothing under way that will wake it. Work that may never
    /// end gets only `patience`, and what is left of that is given. A turn that did not complete
    /// ends the wait.
    pub async fn until_quiet(&self, agent: &str, patience: Duration) -> Result<Vec<Background>> {
        const LOOK_AGAIN: Duration = Duration::from_millis(20);
        let log = self.log(agent);
        let mut idle_turn = 0;
        let mut idle_since = Instant::now();
        while self.call(&Wait { agent: agent.into() }).await? {
            let answers = self.parallel(&Outstanding { agent: agent.into() }).await?;
            let work: Vec<_> = answers.into_iter().flatten().collect();
            let state = log.state().await?;
            if idle_turn != state.at.turn {
                idle_turn = state.at.turn;
                idle_since = Instant::now();
            }
            let completed = log.last_end().await? == EndReason::Completed;
            let is_awaited = |it: &Background| it.ends || idle_since.elapsed() < patience;
            let may_be_woken = completed && work.iter().any(is_awaited);
            if !state.turn_open && !may_be_woken {
                return Ok(work);
            }
            self.sleep(LOOK_AGAIN).await?;
        }
        Ok(Vec::new())
    }
}
