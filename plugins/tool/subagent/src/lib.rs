//! Child agents. Each is an ordinary agent with a log of its own, which is open only while it works.
//! Who is whose child stands in those logs, so none of this is state.

mod child;
mod control;
mod result;

use dsh_abi::agents::{Background, Children, Open, Outstanding};
use dsh_abi::prompt::{Placement, Section};
use dsh_abi::tools::ToolContext;
use dsh_abi::{Context, Error, Result, bail, code};
use futures_util::lock::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

/// The tools that an agent loses at the greatest depth.
const PARENT_TOOLS: [&str; 5] =
    ["subagent", "subagent_fork", "send_message", "interrupt_agent", "list_agents"];

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// Kinds of child that the model can choose, by name.
    agents: BTreeMap<String, Kind>,
    /// How many parents an agent may have.
    max_depth: u32,
    /// How many children of one agent may work at once.
    max_children: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { agents: BTreeMap::new(), max_depth: 3, max_children: 10 }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Kind {
    /// When to use it, for the model.
    description: String,
    /// A layer whose rows are this child's alone: an absolute path, or one from the home.
    preset: Option<PathBuf>,
    /// `PROVIDER/MODEL`. The default is the parent's.
    model: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Task {
    /// A few words, for the user.
    description: String,
    prompt: String,
    run_in_background: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct TaskForKind {
    #[serde(flatten)]
    task: Task,
    /// A kind of subagent that the system prompt lists.
    agent: Option<String>,
}

struct Subagents {
    config: Config,
    /// Held while a child is opened, sent a message or closed, so that none is lost or over the limit.
    changing: Mutex<()>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<Open>();
    for (name, kind) in &config.agents {
        if let Some(model) = &kind.model
            && let Err(error) = model.parse::<dsh_abi::models::CallConfig>()
        {
            let path = vec!["agents", name, "model"];
            return Err(Error::new(code::BAD_CONFIG, error).with("path", path));
        }
    }
    let kinds: String = config
        .agents
        .iter()
        .map(|(name, kind)| format!("\n- {name}: {}", kind.description))
        .collect();
    let max_depth = config.max_depth;
    let subagents = Rc::new(Subagents { config, changing: Mutex::new(()) });

    let fresh = "Give a task to a new agent with your tools and none of your history. By default it works in the background, and you are told its answer.";
    let this = subagents.clone();
    if kinds.is_empty() {
        ctx.parallel_tool("subagent", fresh, async move |task, call| {
            this.delegate(task, None, false, &call).await
        })?;
    } else {
        ctx.parallel_tool("subagent", fresh, async move |TaskForKind { task, agent }, call| {
            this.delegate(task, agent, false, &call).await
        })?;
        let text = format!("`subagent` has these kinds of agent:{kinds}");
        ctx.provide_member("subagents", &Placement { order: 140 }, async move |_: Section, _| {
            Ok(text.clone())
        })?;
    }
    let this = subagents.clone();
    let forked =
        "Give a task to a copy of you, with your history, and by default wait for its answer.";
    ctx.parallel_tool("subagent_fork", forked, async move |task, call| {
        this.delegate(task, None, true, &call).await
    })?;

    ctx.listen(async move |asked: dsh_abi::tools::Withhold, _| {
        let mut withheld = Vec::new();
        if asked.depth >= max_depth {
            withheld.extend(PARENT_TOOLS.map(String::from));
        }
        if asked.depth == 0 {
            withheld.push("report".into());
        }
        Ok(withheld)
    });
    ctx.listen(async |Outstanding { agent }, ctx| {
        let named = |id| Background { name: format!("subagent {id}"), ends: true };
        Ok(working(&agent, &ctx).await?.into_iter().map(named).collect())
    });
    let this = subagents.clone();
    ctx.reattaching().listen(async move |watch, ctx| this.watch(watch, &ctx).await);
    control::register(subagents, &ctx)
}

dsh_abi::plugin!(apply, shared);

/// The children of an agent that are open.
async fn working(parent: &str, ctx: &Context) -> Result<Vec<String>> {
    ctx.call(&Children { agent: parent.into() }).await
}

impl Subagents {
    async fn delegate(
        &self,
        task: Task,
        kind: Option<String>,
        forks: bool,
        call: &ToolContext,
    ) -> Result<String> {
        if task.prompt.trim().is_empty() {
            bail!("`prompt` is empty");
        }
        let purpose = dsh_abi::session::SubagentPurpose {
            description: task.description,
            agent: kind.filter(|it| !it.is_empty()),
        };
        let changing = self.changing.lock().await;
        let child = self.open(None, &purpose, call).await?;
        if forks {
            child.inherit_history(call).await?;
        }
        let role =
            "You are a subagent, and your last message goes to the agent that gave you this task";
        child.send(format!("{role}:\n\n{}", task.prompt)).await?;
        drop(changing);
        if task.run_in_background.unwrap_or(!forks) {
            return result::run_in_background(child, call).await;
        }
        self.conclude(&child.id, call, async |answer| answer).await
    }
}
