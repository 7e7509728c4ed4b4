//! Agents, their inboxes, and the loop that advances them. An agent's id is its session's.

use crate::log::{AssistantMessage, Canceller, EndReason, Position, Queue, UserMessage};
use crate::message::{Finish, Message};
use crate::models::{self, CallConfig, Reply};
use crate::session::{Log, State};
use crate::world::{Restriction, SandboxMode};
use crate::{Context, Pending, Result, Scope, event, service, tools};
use serde::{Deserialize, Serialize};
use std::ops::Deref;
use std::path::PathBuf;

/// Makes an agent for a new or a stored session.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Open {
    /// The workspace of a new session.
    pub cwd: PathBuf,
    /// The stored session to go on with.
    pub resume: Option<String>,
    /// The id of a new session, if it is not to be a random one.
    pub id: Option<String>,
    /// Changes the session's model.
    pub model: Option<CallConfig>,
    /// Changes the session's sandbox mode.
    pub sandbox: Option<SandboxMode>,
    /// A layer whose rows are this agent's alone.
    pub preset: Option<PathBuf>,
    /// Makes it a child of this agent: in a scope below that one's, and closed when that is cancelled.
    pub parent: Option<String>,
}
service!(Open = "agents/open" -> Agent);

/// A live agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Agent {
    /// Its id.
    pub id: String,
    /// What is registered here is this agent's alone.
    pub scope: Scope,
    /// For a subagent: its parent.
    #[serde(default)]
    pub parent: Option<String>,
}

/// An agent has been opened, and has not yet logged anything.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Opened(pub Agent);

event!(Opened = "agent/opened");

/// Cancels an agent and its children, and closes each when it has stopped. Their sessions stay.
#[derive(Serialize, Deserialize)]
pub struct Close {
    /// The agent. One that is not open is no error.
    pub agent: String,
}

service!(Close = "agents/close" -> ());

/// An agent has been closed. Its processes must end before the listeners return.
#[derive(Serialize, Deserialize)]
pub struct Closed {
    /// The agent.
    pub agent: String,
    /// For a subagent: its parent.
    #[serde(default)]
    pub parent: Option<String>,
}

event!(Closed = "agent/closed");

/// Waits until an agent is idle, and gives whether it is still open.
#[derive(Serialize, Deserialize)]
pub struct Wait {
    /// The agent.
    pub agent: String,
}

service!(Wait = "agents/wait" -> bool);

/// Gives an agent the result of background work, at its next step. One that is closed needs none.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The agent.
    pub agent: String,
    /// The result.
    pub message: Message,
    /// An idle agent is woken, unless this many of its turns in a row have begun that way.
    pub max_wakes: u32,
}

service!(Report = "agents/report" -> ());

/// Asks what runs in the background, and has yet to send an agent its result.
#[derive(Serialize, Deserialize)]
pub struct Outstanding {
    /// The agent.
    pub agent: String,
}

event!(Outstanding = "agent/outstanding" -> Vec<Background>);

/// Work that goes on between turns.
#[derive(Serialize, Deserialize)]
pub struct Background {
    /// What people call it.
    pub name: String,
    /// Whether it will end by itself, as a subagent does and a server does not.
    pub ends: bool,
}

/// Gives the live agents, oldest first.
#[derive(Serialize, Deserialize)]
pub struct List {}
service!(List = "agents/list" -> Vec<Agent>);

/// Gives an agent, if it is open.
#[derive(Serialize, Deserialize)]
pub struct Find {
    /// The agent.
    pub agent: String,
}
service!(Find = "agents/find" -> Option<Agent>);

/// Gives the ids of an agent's children that are open.
#[derive(Serialize, Deserialize)]
pub struct Children {
    /// The parent.
    pub agent: String,
}
service!(Children = "agents/children" -> Vec<String>);

/// Puts a message in an agent's inbox.
#[derive(Serialize, Deserialize)]
pub struct SendMessage {
    /// The agent.
    pub agent: String,
    /// The message.
    pub message: Message,
    /// When it is to be read.
    pub queue: Queue,
    /// Whether an idle agent starts on it.
    pub wake: bool,
}
service!(SendMessage = "agents/send" -> ());

/// Takes messages of the person's out of an agent's inbox, and gives them.
#[derive(Serialize, Deserialize)]
pub struct Withdraw {
    /// The agent.
    pub agent: String,
    /// The message's id. Without one, all are taken. One that has been read is no longer there.
    pub message: Option<String>,
}
service!(Withdraw = "agents/withdraw" -> Vec<Message>);

/// Stops an agent's turn, and closes its children. If the person does that, it also empties the
/// inbox, and nothing wakes the agent until they send it something. See [`Context::stop_agent`].
#[derive(Serialize, Deserialize)]
pub struct Cancel {
    /// The agent.
    pub agent: String,
    /// Who wants that.
    pub by: Canceller,
}
service!(Cancel = "agents/cancel" -> ());

impl Cancel {
    /// The person wants it.
    pub fn by_user(agent: String) -> Self {
        Self { agent, by: Canceller { kind: "user".into() } }
    }
}

/// An agent has started or stopped working.
#[derive(Serialize, Deserialize)]
pub struct Status {
    /// The agent.
    pub agent: String,
    /// Whether it works now.
    pub running: bool,
    /// What stopped it, if it could not even log the end of its turn.
    #[serde(default)]
    pub fault: Option<crate::Error>,
}
event!(Status = "agent/status");

/// Decides what enters a step. Intercept it to add or change messages, or to block the step.
#[derive(Serialize, Deserialize)]
pub struct PreStep {
    /// The agent.
    pub agent: String,
    /// The step that would begin.
    pub at: Position,
    /// What was taken from the inbox.
    pub messages: Vec<Message>,
}
service!(PreStep = "agent/pre-step" -> Option<Vec<Message>>);

/// A turn is about to end. A listener that answers with a message keeps it going.
#[derive(Serialize, Deserialize)]
pub struct TurnStopping {
    /// The agent.
    pub agent: String,
    /// Its last step.
    pub at: Position,
}
event!(TurnStopping = "agent/turn-stopping" -> Option<Message>);

/// Runs one step. [`Context::agent_loop`] provides it for you.
#[derive(Serialize, Deserialize)]
pub struct Advance {
    /// The agent.
    pub agent: String,
    /// Where its session stood when the step was asked for.
    #[serde(default)]
    pub state: Option<State>,
}
service!(Advance = "agent/loop" -> Outcome);

/// Logs the start of a step and its input. Gives nothing if a policy blocked it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BeginStep {
    /// The agent.
    pub agent: String,
    /// The plugin that runs the step.
    pub loop_name: String,
}
service!(BeginStep = "agents/begin-step" -> Option<Position>);

/// What follows a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Another step.
    Continue,
    /// The end of the turn, unless it completed and more input waits.
    Stop(EndReason),
}

impl Outcome {
    /// Fails the turn. An `Err` would say that the loop itself is broken, and bring back the one before it.
    pub fn give_up(reason: impl std::fmt::Display) -> Self {
        Self::Stop(EndReason::Error { error: crate::Error::new("GAVE_UP", reason) })
    }

    /// Another step if the reply called tools, and else the end of the turn.
    pub fn after(reply: &Reply) -> Self {
        match reply.finish {
            _ if reply.message.tool_calls().next().is_some() => Self::Continue,
            Finish::MaxTokens => Self::Stop(EndReason::MaxTokens),
            _ => Self::Stop(EndReason::Completed),
        }
    }
}

/// A step that has begun, with its input already in the log.
#[derive(Clone)]
pub struct Step {
    pub(crate) ctx: Context,
    /// The agent.
    pub agent: String,
    /// Which step it is.
    pub at: Position,
}

impl Step {
    /// The agent's log.
    pub fn log(&self) -> Log {
        self.ctx.log(&self.agent)
    }

    /// Tells the model something, from this plugin.
    pub async fn instruct(&self, text: impl Into<String>) -> Result<()> {
        self.log().append(&UserMessage(Message::from_plugin(self.ctx.plugin(), text))).await
    }

    /// Asks the model, and adds its reply to the history.
    pub async fn request(&self) -> Result<Reply> {
        self.ctx.call(&models::Request { agent: self.agent.clone(), side: None, trial: None }).await
    }

    /// Asks the model on the side, after a last `instruction` if there is one. The exchange is
    /// logged, but stays out of the history unless it is [adopted](Self::adopt).
    pub fn side_request(&self, instruction: Option<String>) -> Pending<Reply> {
        let side = Some(models::Side { instruction });
        self.ctx.call(&models::Request { agent: self.agent.clone(), side, trial: None })
    }

    /// Adds the reply to a side request to the history.
    pub async fn adopt(&self, reply: &Reply) -> Result<()> {
        // Its usage was counted with the side request.
        self.log().append(&AssistantMessage { usage: None, ..reply.logged(self.at) }).await
    }

    /// Runs the reply's tool calls, and logs their results.
    pub async fn run_tools(&self, reply: &Reply) -> Result<()> {
        let calls: Vec<_> = reply.message.tool_calls().cloned().collect();
        if calls.is_empty() {
            return Ok(());
        }
        self.ctx.call(&tools::Run { agent: self.agent.clone(), calls, at: Some(self.at) }).await
    }

    /// The same step, in which tools cannot write.
    pub fn read_only(&self) -> Result<Self> {
        let restriction =
            Restriction { mode: Some(SandboxMode::ReadOnly), ..Restriction::default() };
        Ok(Self { ctx: self.ctx.restricted(&restriction)?, ..self.clone() })
    }
}

impl Deref for Step {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.ctx
    }
}

/// The former name of [`SendMessage`].
#[deprecated = "use `SendMessage`"]
pub type Send = SendMessage;
