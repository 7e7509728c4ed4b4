//! Tools, and the pipeline that every call of one goes through.

use super::is_default;
use crate::log::Position;
use crate::message::{Block, ToolCall};
use crate::models::{CallConfig, ToolSpec};
use crate::prompt::Assemble;
use crate::session::State;
use crate::{Call, Context, RawJson, Result, approval, event, service};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Codes of a failed tool call.
pub mod code {
    /// The request did not offer the tool.
    pub const UNKNOWN_TOOL: &str = "UNKNOWN_TOOL";
    /// The arguments are not JSON, or do not fit the tool.
    pub const INVALID_ARGS: &str = "INVALID_ARGS";
    /// A guard refused the call.
    pub const DENIED: &str = "DENIED";
}

/// Gives the tools that the call's scope has, sorted by name. Intercept it to hide some.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resolve {
    /// The agent.
    pub agent: String,
    /// The model that will be offered them.
    pub model: CallConfig,
    /// They are for a program of the model's, and not for the model itself.
    pub for_code: bool,
    /// Where its session stands, if the caller has just asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
}

service!(Resolve = "tools/resolve" -> Vec<ToolSpec>);

/// The tools are being resolved. Each listener names those that cannot work for this agent.
/// [`Context::offer_only_if`] listens for you.
#[derive(Serialize, Deserialize)]
pub struct Withhold {
    /// The agent, and where it stands.
    pub about: Assemble,
    /// How many parents it has.
    pub depth: u32,
    /// Its model.
    pub model: CallConfig,
    /// The names of all tools.
    pub tools: Vec<String>,
}

event!(Withhold = "tools/withhold" -> Vec<String>);

/// Runs the calls of the open step, and logs a result for each, in the model's order.
#[derive(Serialize, Deserialize)]
pub struct Run {
    /// The agent.
    pub agent: String,
    /// The calls.
    pub calls: Vec<ToolCall>,
    /// The open step, if the caller knows it.
    #[serde(default)]
    pub at: Option<Position>,
}
service!(Run = "tools/run" -> ());

/// One call of a tool. The member is the tool's name, and its registration has an [`About`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invoke {
    /// The agent.
    pub agent: String,
    /// The call's id.
    pub call_id: String,
    /// The tool.
    pub name: String,
    /// The arguments: a JSON object.
    pub arguments: Value,
    /// The call that makes this one, and whose grant it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<String>,
}
service!(Invoke = "tool/" -> Output);

/// The end of what a running call has printed so far. It is not logged.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The agent.
    pub agent: String,
    /// The call's id.
    pub call_id: String,
    /// The last lines.
    pub tail: String,
}
event!(Progress = "tools/progress");

/// A call has been approved, and its tool is about to run. The listeners are waited for.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Starting(pub Invoke);
event!(Starting = "tools/starting");

/// Gives, by call, the end of what an agent's calls had printed when they were cancelled.
#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    /// The agent.
    pub agent: String,
}
service!(Unfinished = "tools/unfinished" -> std::collections::BTreeMap<String, String>);

/// Runs one call through the whole pipeline: [`Execute`], [`PostExecute`] and [`Redact`].
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Dispatch(pub Invoke);
service!(Dispatch = "tools/dispatch" -> Output);

/// Asks the policies whether the person must approve a call. They see it as it will really run.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct PreExecute(pub Invoke);
event!(PreExecute = "tools/pre-execute" -> Vec<Ask>);

/// A policy wants the person's approval.
#[derive(Serialize, Deserialize)]
pub struct Ask {
    /// What is asked for, as `--allow` takes it.
    pub permission: String,
    /// Why.
    pub reason: Option<String>,
}

/// A call has succeeded. Intercept it to replace the result, add to it, or fail the call.
#[derive(Serialize, Deserialize)]
pub struct PostExecute {
    /// The call.
    pub call: Invoke,
    /// Its result.
    pub output: Output,
}
service!(PostExecute = "tools/post-execute" -> Output);

/// The last look at a result or an error, when nothing can add to it any more. Each listener
/// answers with the pieces of text that must be masked, so their order does not matter.
#[derive(Serialize, Deserialize)]
pub struct Redact {
    /// Every text in it.
    pub texts: Vec<String>,
}
event!(Redact = "tools/redact" -> Vec<String>);

/// The arguments with which a model asks for more than its sandbox allows. A tool that flattens
/// this into its own gets the wider grant once the person agrees.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Escalation {
    /// What the user must approve first, if anything.
    pub sandbox_permissions: Option<String>,
    /// Why, if you ask for that.
    pub justification: Option<String>,
}

impl Escalation {
    /// The names of the two arguments.
    pub const FIELDS: [&str; 2] = ["sandbox_permissions", "justification"];
}

impl Invoke {
    /// Exactly what the call would do, for the person who is asked: a command, a diff, or else its
    /// arguments.
    pub fn describe(&self) -> String {
        let text = |key: &str| self.arguments[key].as_str();
        let marked = |mark: &str, key| {
            text(key)
                .unwrap_or_default()
                .lines()
                .map(|line| format!("\n{mark}{line}"))
                .collect::<String>()
        };
        match (&*self.name, text("command"), text("file_path")) {
            ("bash", Some(command), _) => format!(
                "$ {command}{}",
                text("workdir").map(|it| format!("\n(in {it})")).unwrap_or_default()
            ),
            ("run_code", ..) => format!("run this program:{}", marked("  ", "code")),
            ("write", _, Some(path)) => format!("write {path}{}", marked("+", "content")),
            ("edit", _, Some(path)) => {
                let everywhere =
                    if self.arguments["replace_all"] == true { ", in every place" } else { "" };
                format!(
                    "edit {path}{everywhere}{}{}",
                    marked("-", "old_string"),
                    marked("+", "new_string")
                )
            }
            (name, ..) => {
                let mut arguments = self.arguments.clone();
                if let Some(all) = arguments.as_object_mut()
                    && all.contains_key(Escalation::FIELDS[0])
                {
                    all.retain(|key, _| !Escalation::FIELDS.contains(&&**key));
                }
                format!("{name} {arguments}")
            }
        }
    }
}

/// A call on its way to the approvals, the guards and the tool. Intercept it to wrap calls or change results.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Execute(pub Invoke);
service!(Execute = "tools/execute" -> Output);

/// Asks every guard about a call, just before it runs.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Guard(pub Invoke);
event!(Guard = "tools/guard" -> Option<Deny>);

/// A guard's refusal. A guard can give this or stay silent: it cannot allow.
///
/// ```
/// # fn f(ctx: dsh_abi::Context) -> dsh_abi::Result<()> {
/// ctx.guard(async |_call, _ctx| Ok(None))
/// # }
/// ```
///
/// ```compile_fail,E0308
/// # fn f(ctx: dsh_abi::Context) -> dsh_abi::Result<()> {
/// ctx.guard(async |_call, _ctx| Ok(Some(dsh_abi::approval::Decision::AllowedOnce)))
/// # }
/// ```
#[derive(Serialize, Deserialize)]
pub struct Deny {
    /// What the model is told.
    pub reason: String,
}

/// What a tool gives back.
#[derive(Default, Serialize, Deserialize)]
pub struct Output {
    /// What the model reads.
    pub content: Vec<Block>,
    /// Facts for interfaces and loops, which the model does not see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Value,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { content: vec![Block::Text { text }], meta: Value::Null }
    }
}

impl From<&str> for Output {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// How a tool describes itself.
#[derive(Serialize, Deserialize)]
pub struct About {
    /// What it does, for the model.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: RawJson,
    /// Whether its calls may overlap with other such calls.
    #[serde(default)]
    pub parallel: bool,
}

/// The call that a tool serves. Calls made through it carry the agent's grant.
pub struct ToolContext {
    /// The agent.
    pub agent: String,
    /// The call's id.
    pub call_id: String,
    /// The call that makes this one, if a program does and not the model.
    pub parent: Option<String>,
    tool: String,
    call: Call<Invoke>,
}

impl ToolContext {
    /// For a tool that is provided by hand: the context of a call, and its arguments.
    pub fn of(invoke: Invoke, call: Call<Invoke>) -> (Self, Value) {
        let Invoke { agent, call_id, name: tool, arguments, parent } = invoke;
        (Self { agent, call_id, parent, tool, call }, arguments)
    }

    /// Asks the person whether this call may do what `action` says, and fails unless they agree.
    pub async fn approve(&self, action: impl Into<String>) -> Result<()> {
        self.approve_as(format!("tool:{}", self.tool), action).await
    }

    /// Like [`approve`](Self::approve), for a permission that is narrower than the whole tool.
    pub async fn approve_as(&self, permission: String, action: impl Into<String>) -> Result<()> {
        let agent = self.agent.clone();
        let call_id = self.call_id.clone();
        let tool_name = self.tool.clone();

        self.require(approval::Question {
            agent,
            call_id,
            tool_name,
            permission,
            action: action.into(),
            reason: None,
        })
        .await
    }
}

impl std::ops::Deref for ToolContext {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.call
    }
}

/// Whether this can name a tool. Providers refuse the whole request over one that cannot.
pub fn is_name(name: &str) -> bool {
    name.len() <= 64 && crate::store::is_id(name)
}
