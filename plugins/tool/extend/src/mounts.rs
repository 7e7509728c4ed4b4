//! What agents have mounted. Each plugin is a confined row in a scope that only this row calls into,
//! and its tools are offered from here, so that it can hide nothing that the agent has.

use dsh_abi::host::{Launch, Mount, OpenFolder, Release};
use dsh_abi::tools::{About, Invoke, code::DENIED};
use dsh_abi::world::{Confinement, Grant, Limits};
use dsh_abi::{Call, Context, Effect, Error, Handover, RawJson, Result, Scope, bail, service};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

const MAX_MOUNTED: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Add {
    pub agent: String,
    pub name: String,
    pub library: PathBuf,
    pub tools: Vec<String>,
}

service!(Add = "tool-extend/add" -> ());

#[derive(Serialize, Deserialize)]
pub struct Remove {
    pub agent: String,
    pub name: String,
}

service!(Remove = "tool-extend/remove" -> ());

#[derive(Serialize, Deserialize)]
pub struct Own {
    pub agent: String,
}

service!(Own = "tool-extend/own" -> String);

#[derive(Clone, Serialize, Deserialize)]
pub struct Plugin {
    agent: String,
    name: String,
    /// The agent's, and its own below that.
    scopes: (Scope, Scope),
    grant: Grant,
    /// The name and the description of each.
    tools: Vec<(String, RawJson)>,
}

pub struct Mounts {
    ctx: Context,
    all: RefCell<Vec<Mounted>>,
}

struct Mounted {
    plugin: Plugin,
    /// The registrations of its tools.
    effects: Vec<Effect>,
}

impl Mounts {
    pub fn new(ctx: &Context) -> Self {
        Self { ctx: ctx.root(), all: RefCell::default() }
    }

    pub fn names_of(&self, agent: &str) -> String {
        let names: Vec<_> = self.plugins_of(agent).into_iter().map(|plugin| plugin.name).collect();
        names.join(", ")
    }

    fn plugins_of(&self, agent: &str) -> Vec<Plugin> {
        let all = self.all.borrow();
        all.iter().map(|it| &it.plugin).filter(|it| it.agent == agent).cloned().collect()
    }

    /// An earlier version goes only once this one has started.
    pub async fn add(
        self: Rc<Self>,
        Add { agent, name, library, tools }: Add,
        call: Call<Add>,
    ) -> Result<()> {
        let own = self.plugins_of(&agent);
        let earlier = own.iter().find(|it| it.name == name);
        if earlier.is_none() && own.len() >= MAX_MOUNTED {
            bail!("you may have {MAX_MOUNTED} plugins; unmount one");
        }
        let is_replaced =
            |tool: &str| earlier.is_some_and(|it| it.tools.iter().any(|(name, _)| name == tool));
        let existing = call.members::<Invoke>().await?;
        let taken = existing.iter().find(|it| tools.contains(&it.name) && !is_replaced(&it.name));
        if let Some(taken) = taken {
            bail!("there already is a tool `{}`; choose another name", taken.name);
        }
        let grant = Grant::of(&call)?;
        let Limits { mut policy, mut env } = call.call(&Confinement {}).await?;
        if let Some(policy) = &mut policy {
            policy.readable.push(library.clone());
        }
        env.insert("DSH_WORKSPACE".into(), grant.workspace.display().to_string());
        let mount = Mount {
            id: name.clone(),
            name: Some(library.display().to_string()),
            in_place: true,
            launch: Some(Launch { env: Some(env), ..Launch::default() }),
            confine: Some(tools.iter().map(|tool| format!("tool/{tool}")).collect()),
            kept: true,
            ..Mount::default()
        };
        let outer = call.of_agent(&agent).await?;
        let sandboxed = outer.mount_sandboxed(&mount, policy.as_ref()).await?;
        let inner = outer.in_scope(sandboxed.scope);
        let found = async {
            let writable = policy.map_or(vec![grant.workspace.clone()], |policy| policy.writable);
            for path in writable.into_iter().filter(|path| path.exists()) {
                inner.call(&OpenFolder { path, kept: true }).await?;
            }
            describe_tools(&name, &tools, &inner).await
        };
        let tools = match found.await {
            Ok(tools) => tools,
            Err(error) => {
                outer.call(&Release { effect: inner.scope().into() }).await?;
                return Err(error);
            }
        };
        if earlier.is_some() {
            self.remove(&agent, &name).await?;
        }
        self.offer(Plugin { agent, name, scopes: (outer.scope(), inner.scope()), grant, tools })
    }

    fn offer(&self, plugin: Plugin) -> Result<()> {
        let (outer, inner) = plugin.scopes;
        let mut effects = Vec::new();
        for (tool, about) in &plugin.tools {
            let grant = plugin.grant.clone();
            let forward = async move |invoke: Invoke, call: Call<Invoke>| {
                if !Grant::of(&call)?.covers(&grant) {
                    bail!(DENIED => "its plugin may do more than this call may; mount it again");
                }
                let result = call.in_scope(inner).call_member(&invoke.name, &invoke).await;
                let output = result.map_err(explain_crash)?;
                // Any other block, once in the history, could break every later request.
                Ok(dsh_abi::message::text_of(&output.content).into())
            };
            effects.push(self.ctx.in_scope(outer).provide_member(tool, about, forward)?);
        }
        self.all.borrow_mut().push(Mounted { plugin, effects });
        Ok(())
    }

    pub async fn remove(&self, agent: &str, name: &str) -> Result<()> {
        let is_named = |it: &mut Mounted| it.plugin.agent == agent && it.plugin.name == name;
        let found = self.all.borrow_mut().extract_if(.., is_named).next();
        let Some(Mounted { plugin, effects }) = found else {
            bail!("you have mounted no `{name}`, and can unmount nothing else")
        };
        for effect in effects {
            effect.release();
        }
        self.ctx.call(&Release { effect: plugin.scopes.1.into() }).await
    }

    /// They end with the agent's scope.
    pub fn forget(&self, agent: &str) {
        self.all.borrow_mut().retain(|it| it.plugin.agent != agent);
    }
}

fn explain_crash(error: Error) -> Error {
    if error.is(dsh_abi::code::CRASHED) {
        return Error::msg(format_args!("{error}; mend it, and mount it again"));
    }
    error
}

async fn describe_tools(
    plugin: &str,
    tools: &[String],
    ctx: &Context,
) -> Result<Vec<(String, RawJson)>> {
    let mut listed = ctx.members::<Invoke>().await?;
    let start = format!("{}/", ctx.row());
    listed.retain(|it| it.row.starts_with(&start) && it.row.rsplit('/').next() == Some(plugin));
    if let Some(missing) = tools.iter().find(|tool| listed.iter().all(|it| it.name != **tool)) {
        bail!("it registers no tool `{missing}`");
    }
    if let Some(bad) = listed.iter().find(|it| !is_valid_description(&it.about)) {
        bail!(
            "the tool `{}` needs a description, and an object's schema as its parameters",
            bad.name
        );
    }
    Ok(listed.into_iter().map(|it| (it.name, it.about)).collect())
}

fn is_valid_description(about: &RawJson) -> bool {
    let Ok(about) = serde_json::from_str::<About>(about.get()) else { return false };
    let schema = serde_json::from_str::<serde_json::Value>(about.parameters.get());
    schema.is_ok_and(|schema| schema["type"] == "object")
}

impl Handover for Mounts {
    type Saved = Vec<Plugin>;

    async fn save(&self, _: &Context) -> Result<Vec<Plugin>> {
        Ok(self.all.borrow().iter().map(|it| it.plugin.clone()).collect())
    }

    fn restore(&self, saved: Vec<Plugin>) -> Result<()> {
        for plugin in saved {
            self.offer(plugin)?;
        }
        Ok(())
    }
}
